"""What the host process is, and whether this machine lets us keep the promise."""

import contextlib
import os
import re

from supervisor.errors import SupervisorError
from supervisor.exec._guard import linux

_PAGE_BYTES = 4096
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
            "UNSUPPORTED_PLATFORM",
            "/proc is missing or belongs to another pid namespace, so its pids would name the "
            "wrong processes. Mount a fresh one, as `unshare --mount-proc` does.",
        )
    try:
        os.close(linux.pidfd_open(os.getpid()))
    except OSError as error:
        raise SupervisorError(
            "UNSUPPORTED_PLATFORM",
            f"This system refuses pidfd_open ({error.strerror}). It takes Linux 5.4 or later, "
            "and a container profile that allows the call.",
        ) from None


class Identity:
    """Reads what a child of this thread would inherit, so that a stale pool can be told."""

    def __init__(self) -> None:
        # `os.umask` cannot read without writing, which other threads would notice.
        self._status = os.open("/proc/thread-self/status", os.O_RDONLY)
        try:
            self._limits = os.open("/proc/thread-self/limits", os.O_RDONLY)
        except OSError:
            os.close(self._status)
            raise

    def read(self) -> object:
        size = _PAGE_BYTES
        while len(status := os.pread(self._status, size, 0)) == size:
            size *= 4  # hundreds of groups
        # The lines between these change by themselves.
        inherited = [status[status.find(first) : status.find(end)] for first, end in _INHERITED]
        limits = os.pread(self._limits, _PAGE_BYTES, 0)
        return inherited, os.getgroups(), limits, os.getpriority(os.PRIO_PROCESS, 0)

    def close(self) -> None:
        os.close(self._status)
        os.close(self._limits)
