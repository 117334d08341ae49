"""What the host process is, and whether this machine lets us keep the promise."""

import contextlib
import os
import re

from supervisor._common import codes
from supervisor._engine.host.threads import this_thread
from supervisor._keeper import linux
from supervisor.errors import SupervisorError

_PAGE_BYTES = 4096
_THREAD_STATUS = "/proc/thread-self/status"
_INHERITED = (
    (b"\nUmask:", b"\nState:"),
    (b"\nUid:", b"\nFDSize:"),
    (b"\nCapInh:", b"\nvoluntary"),  # also seccomp and CPU affinity
)


def check_machine() -> None:
    """Raise `UNSUPPORTED_PLATFORM` unless this process can find and signal its descendants."""
    pids = None
    with contextlib.suppress(FileNotFoundError), open("/proc/self/status", "rb") as status:
        # One pid for each namespace from that of /proc down to ours.
        pids = re.findall(rb"\n(?:NSpid|Pid):\t([^\n]*)", status.read())
    if not pids or pids[-1].split() != [b"%d" % os.getpid()]:
        raise SupervisorError(
            codes.UNSUPPORTED_PLATFORM,
            "/proc is missing or belongs to another pid namespace, so its pids would name the "
            "wrong processes. Mount a fresh one, as `unshare --mount-proc` does.",
        )
    try:
        linux.close(linux.pidfd_open(os.getpid()))
    except OSError as error:
        raise SupervisorError(
            codes.UNSUPPORTED_PLATFORM,
            f"This system refuses pidfd_open ({os.strerror(error.errno or 0)}). It takes Linux "
            "5.4 or later, and a container profile that allows the call.",
        ) from None


def _read_status(fd: int) -> bytes:
    size = _PAGE_BYTES
    while len(status := os.pread(fd, size, 0)) == size:
        size *= 4  # hundreds of groups
    return status


def _thread_status() -> bytes:
    # A file object, since a Ctrl-C on the caller's thread could leak a bare descriptor.
    with open(_THREAD_STATUS, "rb", buffering=0) as status:
        return _read_status(status.fileno())


def _inherited(status: bytes) -> tuple[object, ...]:
    # The lines between these change by themselves.
    lines = [status[status.find(first) : status.find(end)] for first, end in _INHERITED]
    return *lines, *os.getgroups(), os.getpriority(os.PRIO_PROCESS, 0), linux.secure_bits()


def _seccomp_lines(status: bytes) -> bytes:
    return status[status.find(b"\nSeccomp") : status.find(b"\nSpeculation")]


# Filters that are there this early, such as a container's, are taken to be every thread's.
_common_seccomp = b""
with contextlib.suppress(OSError):
    _common_seccomp = _seccomp_lines(_thread_status())


def thread_rights() -> object:
    """Equal for two threads if their children would have the same rights, Landlock apart."""
    status = _thread_status()
    # /proc only counts seccomp filters, so two threads with one more each may well differ.
    has_own_filter = _seccomp_lines(status) != _common_seccomp
    return _inherited(status), has_own_filter and this_thread.token


def can_inspect(pid: int) -> bool:
    """False, among other cases, if this thread has a Landlock rule that the process has not."""
    try:
        os.readlink(f"/proc/{pid}/ns/pid")  # unlike the other links, it lasts until the reaping
    except OSError:
        return False
    return True


class Identity:
    """Reads what a child of this thread would inherit, so that a stale pool can be told."""

    def __init__(self) -> None:
        # `os.umask` cannot read without writing, which other threads would notice.
        self._status = os.open(_THREAD_STATUS, os.O_RDONLY)
        try:
            self._limits = os.open("/proc/thread-self/limits", os.O_RDONLY)
        except OSError:
            linux.close(self._status)
            raise

    def read(self) -> object:
        return _inherited(_read_status(self._status)), os.pread(self._limits, _PAGE_BYTES, 0)

    def close(self) -> None:
        linux.close(self._status)
        linux.close(self._limits)
