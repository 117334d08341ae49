"""What the host process is, and whether this machine lets us keep the promise."""

import contextlib
import os
import re
import resource

from supervisor.errors import SupervisorError
from supervisor.exec._guard import linux

_LIMITS = sorted({value for name, value in vars(resource).items() if name.startswith("RLIMIT_")})
_STATUS_BYTES = 16 * 1024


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

    def read(self) -> object:
        size = _STATUS_BYTES
        while len(status := os.pread(self._status, size, 0)) == size:
            size *= 4  # thousands of groups
        return (
            _between(status, b"\nUmask:", b"\nState:"),
            _between(status, b"\nUid:", b"\nFDSize:"),
            os.getgroups(),
            _between(status, b"\nCapInh:", b"\nvoluntary"),  # also seccomp and CPU affinity
            list(map(resource.getrlimit, _LIMITS)),
            os.getpriority(os.PRIO_PROCESS, 0),
        )

    def close(self) -> None:
        os.close(self._status)


def _between(status: bytes, first: bytes, last: bytes) -> bytes:
    start = status.find(first)
    return status[start : status.find(last, start)]
