"""What the host reads of a keeper's descendants, to measure them. It never signals one."""

import contextlib
import os
from collections.abc import Callable

from supervisor._keeper import linux

ChildLister = Callable[[int], list[int]]


def _read(path: str) -> bytes:
    with contextlib.suppress(OSError), open(path, "rb", buffering=0) as file:
        return file.readall()
    return b""  # it ended meanwhile


def is_running(pid: int, *, if_unknown: bool = False) -> bool:
    """Whether any thread of it runs. This needs no /proc, so it works for a hidden process."""
    try:
        pidfd = linux.pidfd_open(pid)
    except OSError as error:  # it is gone, or we have no descriptor free
        return if_unknown and not isinstance(error, ProcessLookupError)
    try:
        return not linux.is_readable(pidfd)
    finally:
        linux.close(pidfd)


def is_stopped(pid: int) -> bool:
    return _read(f"/proc/{pid}/stat").rpartition(b") ")[2].startswith(b"T")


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
    for entry in filter(str.isdigit, os.listdir("/proc")):
        if after_name := _read(f"/proc/{entry}/stat").rpartition(b") ")[2]:
            children.setdefault(int(after_name.split()[1]), []).append(int(entry))
    return lambda pid: children.get(pid, [])


def best_child_lister() -> ChildLister:
    return listed_children if os.path.exists("/proc/thread-self/children") else scanned_children()
