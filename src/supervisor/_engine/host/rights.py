"""What the host process is, and whether this machine lets us keep the promise."""

import contextlib
import os

from supervisor._engine.host.threads import this_thread
from supervisor._keeper import linux

_PAGE_BYTES = 4096
_THREAD_STATUS = "/proc/thread-self/status"
_INHERITED = (
    (b"\nUmask:", b"\nState:"),
    (b"\nUid:", b"\nFDSize:"),
    (b"\nCapInh:", b"\nvoluntary"),  # also seccomp and CPU affinity
)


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


class InheritedState:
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
