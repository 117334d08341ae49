"""Reads what a child of the calling thread would inherit: its ids, rights and limits.

Keepers are reused, so a command inherits from a warden that may have started long ago. The values
read here are only compared with earlier ones, to notice when that warden is out of date.

Linux keeps capabilities, no_new_privs, seccomp filters and Landlock rules for each thread. Filters
can only be counted and rules cannot be read at all, so two threads never count as equal. Within one
thread, filters and rules are only ever added. The count shows a new filter. A new rule shows in
that the thread can no longer inspect a process that it started earlier.
"""

import os

from supervisor._engine.host.resources import Resources
from supervisor._engine.host.threads import this_thread
from supervisor._engine.model.signals import raise_if_from_handler
from supervisor._keeper import linux

_PAGE_BYTES = 4096
_INHERITED = (
    (b"\nUmask:", b"\nState:"),
    (b"\nUid:", b"\nFDSize:"),
    (b"\nCapInh:", b"\nvoluntary"),  # also seccomp and CPU affinity
)


def inherited_state(resources: Resources) -> object:
    # `os.umask` cannot read without writing, which other threads would notice.
    status = _read(resources, "/proc/thread-self/status")
    # Only these ranges of lines are compared. The others, such as memory use, change all the time.
    lines = [status[status.find(first) : status.find(end)] for first, end in _INHERITED]
    limits = _read(resources, "/proc/thread-self/limits")
    priority = os.getpriority(os.PRIO_PROCESS, 0)
    return this_thread.token, lines, limits, os.getgroups(), priority, linux.secure_bits()


def _read(resources: Resources, path: str) -> bytes:
    fd = resources.open(os.open, path, os.O_RDONLY)
    try:
        size = _PAGE_BYTES
        while len(content := os.pread(fd, size, 0)) == size:
            size *= 4  # a user with hundreds of groups needs more than a page
        return content
    finally:
        resources.close(fd)


def can_inspect(pid: int) -> bool:
    """Whether this thread may look into a process. It may not if it has more Landlock rules."""
    try:
        os.readlink(f"/proc/{pid}/ns/pid")  # unlike the other links, it lasts until the reaping
    except OSError as error:
        raise_if_from_handler(error)
        return False
    return True
