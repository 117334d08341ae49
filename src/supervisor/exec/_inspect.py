"""Looks at the live processes under a keeper. Never on the path of a plain command."""

import contextlib
import os
import socket
from collections.abc import Iterator

from supervisor.exec._guard.tree import best_child_lister

# A tree may grow as fast as we walk it.
_MAX_PROCESSES = 10_000
_TCP_LISTEN = 10


def descendants(keeper_pid: int) -> list[int]:
    # Not psutil's `children`, which reads every process on the machine.
    children_of = best_child_lister()
    pids = list(children_of(keeper_pid))
    for pid in pids:
        if len(pids) < _MAX_PROCESSES:
            pids += children_of(pid)
    return list(dict.fromkeys(pids))


def uses_more_memory(keeper_pid: int, limit: int) -> bool:
    import psutil

    resident = {}
    for pid in descendants(keeper_pid):
        with contextlib.suppress(psutil.Error):
            process = psutil.Process(pid)
            resident[process] = process.memory_info().rss
    if sum(resident.values()) <= limit:
        return False
    # That sum counts a shared page once for each sharer. The fair figure is slower to get.
    for process in resident:
        try:
            resident[process] = process.memory_full_info().pss
        except psutil.NoSuchProcess:
            resident[process] = 0
        except psutil.AccessDenied:
            continue
    return sum(resident.values()) > limit


def listening_ports(keeper_pid: int, *, own_network: bool) -> list[int]:
    """The TCP ports on which these processes listen. It blocks, and the first use is slow."""
    # With no descriptor free this raises, where each look below would seem to find nothing.
    os.close(os.open("/proc", os.O_PATH))
    pids = descendants(keeper_pid)
    inodes = {inode for pid in pids for inode in _socket_inodes(pid)}
    if not inodes:
        return []
    listeners = _listeners_seen_by(pids) if own_network else _listeners_here()
    return sorted({port for inode, port in listeners if inode in inodes})


def _socket_inodes(pid: int) -> Iterator[int]:
    with contextlib.suppress(OSError):
        for fd in os.listdir(f"/proc/{pid}/fd"):
            with contextlib.suppress(OSError):
                if (target := os.readlink(f"/proc/{pid}/fd/{fd}")).startswith("socket:["):
                    yield int(target[8:-1])


def _listeners_here() -> Iterator[tuple[int, int]]:
    from pyroute2.netlink.diag import DiagSocket
    from pyroute2.netlink.exceptions import NetlinkError

    try:
        with DiagSocket() as diag:
            diag.bind()
            for family in (socket.AF_INET, socket.AF_INET6):
                for entry in diag.get_sock_stats(family=family, states=1 << _TCP_LISTEN):
                    yield entry["idiag_inode"], entry["idiag_sport"]
    except (NetlinkError, OSError):  # sock_diag is an option of the kernel's
        yield from _listeners_seen_by([os.getpid()])


def _listeners_seen_by(pids: list[int]) -> Iterator[tuple[int, int]]:
    """A netlink socket of ours cannot see into another network namespace, but /proc can."""
    seen = set()
    for pid in pids:
        with contextlib.suppress(OSError):
            namespace = os.readlink(f"/proc/{pid}/ns/net")
            for table in () if namespace in seen else ("tcp", "tcp6"):
                with open(f"/proc/{pid}/net/{table}") as lines:
                    rows = [line.split() for line in lines][1:]
                seen.add(namespace)
                for row in rows:
                    if int(row[3], 16) == _TCP_LISTEN:
                        yield int(row[9]), int(row[1].rpartition(":")[2], 16)
