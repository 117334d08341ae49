"""What the kernel says of our descendants."""

import contextlib
import ctypes
import os
import select
import signal
from pathlib import Path
from typing import NamedTuple

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_libc = ctypes.CDLL(None)


def adopt_orphans():
    """From now on nothing that we start can leave our tree."""
    _libc.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def end_with_parent():
    _libc.prctl(_PR_SET_PDEATHSIG, signal.SIGTERM, 0, 0, 0)


class Process(NamedTuple):
    pid: int
    name: str
    state: str
    parent: int
    born: int

    def read(self, name):
        with contextlib.suppress(OSError):
            return Path(f"/proc/{self.pid}/{name}").read_text(errors="replace")
        return ""

    def now(self):
        """The same process as it is now, or `None` once it has been reaped."""
        again = look_at(self.pid)
        return again if again and again.born == self.born else None

    def descriptors(self):
        with contextlib.suppress(OSError):
            return len(os.listdir(f"/proc/{self.pid}/fd"))
        return 0

    def memory(self):
        """KiB of its own, resident or swapped."""
        lines = self.read("status").splitlines()
        return sum(int(line.split()[1]) for line in lines if line.startswith(("RssAnon", "VmSwap")))

    def kill(self):
        """Returns once it has died; False if it had gone already."""
        try:
            pidfd = os.pidfd_open(self.pid)
        except OSError:
            return False
        try:
            if not self.now():  # the pid is another's by now
                return False
            with contextlib.suppress(ProcessLookupError):
                signal.pidfd_send_signal(pidfd, signal.SIGKILL)
            select.select([pidfd], [], [])
            return True
        finally:
            os.close(pidfd)


def look_at(pid):
    try:
        stat = Path(f"/proc/{pid}/stat").read_text(errors="replace")
    except OSError:
        return None
    head, _, tail = stat.rpartition(") ")
    fields = tail.split()
    return Process(pid, head.partition("(")[2], fields[0], int(fields[1]), int(fields[19]))


class Snapshot:
    def __init__(self):
        found = (look_at(int(name)) for name in os.listdir("/proc") if name.isdigit())
        self.everyone = [process for process in found if process]

    def children(self, *pids):
        return [process for process in self.everyone if process.parent in pids]

    def descendants(self, pid):
        found = self.children(pid)
        for process in found:
            found += self.children(process.pid)
        return found


class Witness:
    """A FIFO that a command opens first of all, and that its descendants inherit.

    The kernel counts its writers, so one read tells whether any of them lives, however fast they
    fork and wherever they have gone.
    """

    def __init__(self, path):
        self.path = str(path)
        os.mkfifo(path)
        self._fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK)

    def is_held(self):
        try:
            return os.read(self._fd, 1) != b""
        except BlockingIOError:
            return True
