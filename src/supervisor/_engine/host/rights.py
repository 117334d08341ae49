"""Reads what a child of the calling thread would inherit: its ids, rights and limits.

Keepers are reused, so a command inherits from a warden that may have started long ago. The values
read here are only compared with earlier ones, to notice when that warden is out of date.
"""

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
        size *= 4  # a user with hundreds of groups needs more than a page
    return status


def _thread_status() -> bytes:
    # Use a file object, since a Ctrl-C on the caller's thread could leak a bare descriptor.
    with open(_THREAD_STATUS, "rb", buffering=0) as status:
        return _read_status(status.fileno())


def _inherited(status: bytes) -> tuple[object, ...]:
    # Only these ranges of lines are compared. The others, such as memory use, change all the time.
    lines = [status[status.find(first) : status.find(end)] for first, end in _INHERITED]
    return *lines, *os.getgroups(), os.getpriority(os.PRIO_PROCESS, 0), linux.secure_bits()


def _seccomp_lines(status: bytes) -> bytes:
    return status[status.find(b"\nSeccomp") : status.find(b"\nSpeculation")]


# We assume that filters which exist at import time, such as a container's, bind every thread.
_common_seccomp = b""
with contextlib.suppress(OSError):
    _common_seccomp = _seccomp_lines(_thread_status())


def thread_rights() -> object:
    """A value that is equal for two threads with the same rights, apart from Landlock rules."""
    status = _thread_status()
    # /proc only counts seccomp filters, so two threads with one more each may well differ.
    has_own_filter = _seccomp_lines(status) != _common_seccomp
    return _inherited(status), has_own_filter and this_thread.token


def can_inspect(pid: int) -> bool:
    """Whether this thread may look into a process. It may not if it has more Landlock rules."""
    try:
        os.readlink(f"/proc/{pid}/ns/pid")  # unlike the other links, it lasts until the reaping
    except OSError:
        return False
    return True


class InheritedState:
    """Reads what a child of the thread that created this object would inherit now.

    It keeps its /proc files open, because they are read before every batch of commands.
    """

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
