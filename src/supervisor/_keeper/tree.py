"""Finds and signals the descendants of this process, which must be a subreaper.

The tree is read from /proc, and it changes while we read: processes fork, exit and get new parents.
So a walk can miss a process, and nothing here proves that a tree is gone. Only reaping can.

`terminate` is a best effort. It walks the tree once and sends each process one SIGTERM. `sweep`
must not miss anything, so it does not rely on a walk. It kills our direct children, which makes
their children ours, and repeats until the caller's `reap` finds no child left.

A pid can be reused as soon as its process is reaped, and a signal must never hit a stranger. So
there are only two ways in which a process is signalled. Our own child, or the group that it leads,
is signalled by number, which is safe because only we can reap it. Any other process is signalled
through a pidfd, after a check that the pidfd names the process that the walk saw.

A /proc that is mounted with `hidepid` hides some processes. They still appear in their parent's
list of children, so they are stopped like the others, but their names are unknown.
"""

import contextlib
import os
import select
import signal
import time
from collections.abc import Callable, Container
from typing import NamedTuple

from . import linux
from .messages import MAX_LISTED, SWEEP_SECONDS

ChildLister = Callable[[int], list[int]]

# Reaping without a bound would let a fast forker keep us from ever killing it.
REAP_BATCH = 256

# A tree may grow as fast as we walk it.
_WALK_SECONDS = 1.0

# Stands for the name of a process that /proc hides, as it does when mounted with `hidepid`.
UNKNOWN_NAME = "?"


class Process(NamedTuple):
    pid: int
    name: str
    parent: int
    group: int
    born: int | None  # clock ticks since boot, which tell a reused pid; None if /proc hides it
    status: int | None  # of `waitpid`, once no thread of it runs


def _read(path: str) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.readall()
    except OSError:
        return b""  # it ended meanwhile


def describe(pid: int) -> Process | None:
    head, _, tail = _read(f"/proc/{pid}/stat").rpartition(b") ")
    if not head:
        return None
    fields = tail.split()
    # A leader that left before its threads shows as a zombie too.
    finished = fields[0] in (b"Z", b"X") and int(fields[17]) <= 1
    name = head.partition(b"(")[2].decode(errors="replace")
    status = int(fields[49]) if finished else None
    return Process(pid, name, int(fields[1]), int(fields[2]), int(fields[19]), status)


def is_running(pid: int) -> bool:
    """Whether any thread of it runs. This needs no /proc, so it works for a hidden process."""
    try:
        pidfd = linux.pidfd_open(pid)
    except OSError:
        return False
    try:
        return not linux.is_readable(pidfd)
    finally:
        linux.close(pidfd)


def _describe_child(pid: int, parent: int) -> Process | None:
    """Like `describe`, but also for a child of `parent` that /proc hides."""
    if process := describe(pid):
        return process
    try:
        group = os.getpgid(pid)
    except OSError:
        return None
    return Process(pid, UNKNOWN_NAME, parent, group, None, None if is_running(pid) else 0)


def listed_children(pid: int) -> list[int]:
    """A process's children, as the kernel lists them for each of its threads."""
    try:
        threads = os.listdir(f"/proc/{pid}/task")
    except OSError:
        return []
    lists = (_read(f"/proc/{pid}/task/{thread}/children") for thread in threads)
    return [int(child) for children in lists for child in children.split()]


def scanned_children() -> ChildLister:
    """List children from one scan of every process, for kernels built without those lists."""
    children: dict[int, list[int]] = {}
    for entry in os.listdir("/proc"):
        if entry.isdigit() and (process := describe(int(entry))):
            children.setdefault(process.parent, []).append(process.pid)
    return lambda pid: children.get(pid, [])


def best_child_lister() -> ChildLister:
    return listed_children if os.path.exists("/proc/thread-self/children") else scanned_children()


class Tree:
    """Our descendants, except the children in `spared` and their descendants."""

    def __init__(
        self, spared: Container[int] = (), lister: Callable[[], ChildLister] = best_child_lister
    ) -> None:
        self._spared = spared
        self._lister = lister
        self._saw_all = True  # whether the last walk was complete
        self._stopped: dict[int, tuple[int, str, bool]] = {}

    def stopped(self, but: Container[int | None]) -> tuple[tuple[int, str, bool], ...]:
        """The pid and name of each process that we signalled, and whether with SIGKILL."""
        return tuple(entry for pid, entry in self._stopped.items() if pid not in but)

    def children(self) -> list[int]:
        return [pid for pid in self._lister()(os.getpid()) if pid not in self._spared]

    def alive(self) -> tuple[tuple[int, str], ...]:
        return tuple((p.pid, p.name) for p in self._walk() if p.status is None)

    def group_is_gone(self, group: int) -> bool:
        """Whether our descendants have left the group, whose leader we have reaped."""
        # A pid is used again only once no process has it as its group.
        if _exists(group) or not _exists(-group):
            return True
        # The group may be a stranger's by now, or hold only zombies that a daemon never reaps.
        members = [process for process in self._walk() if process.group == group]
        me = os.getpid()
        if any(process.status is None or process.parent == me for process in members):
            return False
        return bool(members) or self._saw_all

    def terminate(self, only_group: int | None = None) -> None:
        """Send SIGTERM, and SIGCONT so that a stopped process can act on it."""
        self._signal_all((signal.SIGTERM, signal.SIGCONT), only_group)

    def kill(self, only_group: int | None = None) -> None:
        self._signal_all((signal.SIGKILL,), only_group)

    def sweep(self, reap: Callable[[], bool], child_signals: int) -> tuple[int, ...]:
        """Kill until `reap` says that nothing is left. Returns the pids that outlive the limit."""
        deadline = time.monotonic() + SWEEP_SECONDS
        self.kill()
        while True:
            self._kill_children()
            linux.discard_pending(child_signals)
            if reap():
                return ()
            if time.monotonic() > deadline:
                break
            select.select([child_signals], [], [], 0.01)
        self.kill()
        alive = [pid for pid, _ in self.alive()]
        # Zero stands for a survivor that /proc hides from us.
        return () if reap() else tuple((alive or self.children() or [0])[:MAX_LISTED])

    def _kill_children(self) -> None:
        children = self.children()
        # A process that keeps forking is among the newest. Kill those first, before reading /proc.
        for pid in reversed(children):
            with contextlib.suppress(OSError):
                os.kill(pid, signal.SIGKILL)
        for pid in children:
            process = _describe_child(pid, os.getpid())
            if process and (process.status in (None, signal.SIGKILL) or _was_killed(process)):
                self._note(process, forced=True)

    def _walk(self) -> list[Process]:
        """A snapshot of the tree, parents first."""
        deadline = time.monotonic() + _WALK_SECONDS
        me = os.getpid()
        children_of = self._lister()
        found: dict[int, Process] = {}
        self._saw_all = True
        # List our children twice, since we adopt the children of a process that ends mid-walk.
        for _ in range(2):
            pending = [(pid, me) for pid in children_of(me) if pid not in self._spared]
            for pid, parent in pending:
                if time.monotonic() > deadline:
                    self._saw_all = False
                    break
                process = None if pid in found else _describe_child(pid, parent)
                if process and (process.parent == me or process.parent in found):
                    found[pid] = process
                    pending += [(child, pid) for child in children_of(pid)]
                    if process.born is None and process.status is None:
                        self._saw_all = False  # its children are hidden with it
        return list(found.values())

    def _signal_all(self, numbers: tuple[int, ...], only_group: int | None) -> None:
        # The snapshot comes first, so that what a trap starts in order to clean up is left alone.
        processes = [p for p in self._walk() if only_group in (None, p.group)]
        # Signalling a whole group is atomic, so a member cannot fork a child that is missed.
        me = os.getpid()
        groups = {p.pid for p in processes if p.parent == me and p.group == p.pid}
        for group in groups:
            for number in numbers:
                with contextlib.suppress(OSError):
                    os.killpg(group, number)
        for process in processes:
            if process.status is None:
                self._note(process, forced=signal.SIGKILL in numbers)
                _signal_unless_in(groups, process, numbers)

    def _note(self, process: Process, *, forced: bool) -> None:
        if process.pid in self._stopped or len(self._stopped) < MAX_LISTED:
            self._stopped[process.pid] = (process.pid, process.name, forced)


def _exists(pid_or_minus_group: int) -> bool:
    try:
        os.kill(pid_or_minus_group, 0)
    except OSError as error:
        return not isinstance(error, ProcessLookupError)
    return True


def _was_killed(child: Process) -> bool:
    """Whether SIGKILL ended, or is ending, a child that /proc hides. It stays unreaped."""
    if child.born is not None:
        return False
    end = os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    return end is None or (end.si_code, end.si_status) == (os.CLD_KILLED, signal.SIGKILL)


def _signal_unless_in(groups: set[int], process: Process, numbers: tuple[int, ...]) -> None:
    """Signal a process through a pidfd, unless it got the signal as a member of `groups`.

    Many programs take a second SIGTERM as an order to skip their clean-up.
    """
    try:
        pidfd = linux.pidfd_open(process.pid)
    except OSError:
        return
    now = _describe_child(process.pid, process.parent)
    if now and now.born is not None and process.born is not None:
        is_same = now.born == process.born
    else:  # a hidden process has no start time, so check that it is still in the tree
        is_same = process.pid in listed_children(process.parent) + listed_children(os.getpid())
    if now and is_same and now.group not in groups:
        for number in numbers:
            linux.pidfd_signal(pidfd, number)
    os.close(pidfd)
