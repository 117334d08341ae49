"""Finds the memory use and listening ports of the processes under a keeper, through /proc.

/proc does not show everything. It hides the sockets of a process that is not dumpable or is another
user's, and if it is mounted with `hidepid` it hides the process itself. So each answer here also
says what was hidden. A command without `max_memory` or a wait for a port pays for none of this.
"""

import _socket
import os
from collections.abc import Iterator
from typing import NamedTuple

from supervisor._common import codes
from supervisor._engine.host.threads import is_patched
from supervisor._engine.model.signals import raise_if_from_handler, suppress
from supervisor._keeper import linux, procfs
from supervisor.errors import SupervisorError

# A tree may grow as fast as we walk it.
_MAX_PROCESSES = 10_000
_TCP_LISTEN = 10


class Memory(NamedTuple):
    exceeded: bool
    partly_hidden: bool


class Ports(NamedTuple):
    certain: list[int]
    # Somebody listens on these, and it may be one of `hidden_pids`. None if that may be any port.
    possible: list[int] | None
    hidden_pids: list[int]

    def in_doubt(self, port: int | None = None) -> bool:
        """Whether a hidden process may listen on this port, or on any."""
        return self.possible is None or (port in self.possible if port else bool(self.possible))


def check_machine() -> None:
    """Raise `UNSUPPORTED_PLATFORM` unless this process can find and signal its descendants."""
    pids = None
    with suppress(FileNotFoundError), open("/proc/self/status", "rb") as status:
        # One pid for each namespace from that of /proc down to ours.
        pids = [line.split()[1:] for line in status if line.startswith((b"NSpid:", b"Pid:"))]
    if not pids or pids[-1] != [b"%d" % os.getpid()]:
        raise SupervisorError(
            codes.UNSUPPORTED_PLATFORM,
            "/proc is missing or belongs to another pid namespace, so its pids would name the "
            "wrong processes. Mount a fresh one, as `unshare --mount-proc` does.",
        )
    try:
        linux.check_pidfd_open()
    except OSError as error:
        raise_if_from_handler(error)
        raise SupervisorError(
            codes.UNSUPPORTED_PLATFORM,
            f"This system refuses pidfd_open ({os.strerror(error.errno or 0)}). It takes Linux "
            "5.4 or later, and a container profile that allows the call.",
        ) from None


def live_threads(keeper_pid: int) -> tuple[dict[int, int], list[int]]:
    """A running thread of each descendant, by pid, and the descendants that /proc hides."""
    # Raise now if no descriptor is free. Otherwise every read below would seem to find nothing.
    os.listdir("/proc/thread-self/ns")
    if not _live_thread(keeper_pid) and procfs.is_running(keeper_pid):
        return {}, [keeper_pid]
    # psutil's `children` is too slow here, because it reads every process on the machine.
    children_of = procfs.best_child_lister()
    pids = list(children_of(keeper_pid))
    for pid in pids:
        if len(pids) < _MAX_PROCESSES:
            pids += children_of(pid)
    threads, hidden = {}, []
    for pid in dict.fromkeys(pids):
        if thread := _live_thread(pid):
            threads[pid] = thread
        elif not os.access(f"/proc/{pid}/statm", os.R_OK, effective_ids=True) and procfs.is_running(
            pid
        ):
            hidden.append(pid)
    return threads, hidden


def _live_thread(pid: int) -> int | None:
    """Once the main thread has exited, /proc shows memory and descriptors only for the others."""
    if _has_memory(pid):
        return pid
    with suppress(OSError):
        return next(filter(_has_memory, map(int, os.listdir(f"/proc/{pid}/task"))), None)
    return None


def _has_memory(thread: int) -> bool:
    with suppress(OSError), open(f"/proc/{thread}/statm", "rb", buffering=0) as statm:
        return statm.read(2) != b"0 "
    return False


def check_memory(keeper_pid: int, limit: int) -> Memory:
    import psutil

    threads, hidden = live_threads(keeper_pid)
    resident = {}
    for thread in threads.values():
        with suppress(psutil.Error):
            process = psutil.Process(thread)
            resident[process] = process.memory_info().rss
    if sum(resident.values()) > limit:
        # That sum counts a shared page once for each sharer. The fair figure is slower to get.
        for process in resident:
            try:
                resident[process] = process.memory_full_info().pss
            except psutil.NoSuchProcess:
                resident[process] = 0
            except psutil.AccessDenied:
                continue
    return Memory(sum(resident.values()) > limit, bool(hidden))


def listening_ports(keeper_pid: int, *, network: str) -> Ports:
    """The TCP ports on which these processes listen. It blocks, and the first use is slow."""
    threads, hidden = live_threads(keeper_pid)
    inodes: set[int] = set()
    for pid, thread in threads.items():
        try:
            inodes.update(_socket_inodes(thread))
        except PermissionError:
            if _has_memory(thread):  # a thread that is merely exiting gives the same error
                hidden.append(pid)
    if not inodes and not hidden:
        return Ports([], [], [])
    is_here = network == "host"
    if not (is_here or threads):
        return Ports([], None, hidden)
    listeners = list(_listeners_here() if is_here else _listeners_seen_by([*threads.values()]))
    certain = {port for inode, port in listeners if inode in inodes}
    others = {port for _, port in listeners} - certain if hidden else set()
    if network == "loopback":  # every listener in that network belongs to the command
        return Ports(sorted(certain | others), [], [])
    return Ports(sorted(certain), sorted(others), hidden)


def _socket_inodes(thread: int) -> Iterator[int]:
    with suppress(FileNotFoundError, ProcessLookupError):
        for fd in os.listdir(f"/proc/{thread}/fd"):
            with suppress(FileNotFoundError):
                if (target := os.readlink(f"/proc/{thread}/fd/{fd}")).startswith("socket:["):
                    yield int(target[8:-1])


def _listeners_here() -> Iterator[tuple[int, int]]:
    if is_patched():  # pyroute2 would use gevent's sockets
        yield from _listeners_seen_by([os.getpid()])
        return

    from pyroute2.netlink.diag import DiagSocket
    from pyroute2.netlink.exceptions import NetlinkError

    try:
        with DiagSocket() as diag:
            diag.bind()
            for family in (_socket.AF_INET, _socket.AF_INET6):
                for entry in diag.get_sock_stats(family=family, states=1 << _TCP_LISTEN):
                    yield entry["idiag_inode"], entry["idiag_sport"]
    except (NetlinkError, OSError):  # the kernel may be built without sock_diag
        yield from _listeners_seen_by([os.getpid()])


def _listeners_seen_by(threads: list[int]) -> Iterator[tuple[int, int]]:
    """A netlink socket of ours cannot see into another network namespace, but /proc can."""
    seen = set()
    for thread in threads:
        for table in ("tcp", "tcp6"):
            with suppress(OSError), open(f"/proc/{thread}/net/{table}") as lines:
                # Each namespace's table has an inode of its own.
                if (inode := os.fstat(lines.fileno()).st_ino) in seen:
                    continue
                rows = [line.split() for line in lines][1:]
                seen.add(inode)
                for row in rows:
                    if int(row[3], 16) == _TCP_LISTEN:
                        yield int(row[9]), int(row[1].rpartition(":")[2], 16)
