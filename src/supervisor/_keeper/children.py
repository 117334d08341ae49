"""Reaps a keeper's children. Having no child left is the only proof that a command is gone."""

import ctypes
import errno
import os
import resource

from .linux import libc
from .tree import REAP_BATCH

# The kernel's counts of resident pages are approximate.
_RSS_SLACK_KIB = 1024

# We call libc's `wait4` with these buffers. `os.wait4` is slower: it imports a module and builds
# 16 fields for each child, and raises an exception when there are no more.
_status = (ctypes.c_int * 1)()
_usage = (ctypes.c_long * 34)()  # struct rusage, all longs in glibc, with room to spare


class Children:
    """What reaping has shown of one command. `leader` is the pid of the program itself."""

    # A child's peak memory starts at its parent's, so a figure at or below ours says nothing.
    _rss_floor_kib = 0

    def __init__(self, leader: int) -> None:
        self.leader = leader
        self.status: int | None = None
        self.gone = False
        self.more_to_reap = False
        self.cpu_time = 0.0
        self._max_rss_kib = 0

    def reap(self) -> bool:
        """Collect a batch of ended children. True once there is no child at all."""
        self.more_to_reap = False
        for _ in range(REAP_BATCH):
            pid = libc.wait4(-1, _status, os.WNOHANG, _usage)
            if pid <= 0:
                self.gone = pid < 0 and ctypes.get_errno() == errno.ECHILD
                return self.gone
            if pid == self.leader and self.status is None:
                self.status = _status[0]
            user, user_micros, system, system_micros, max_rss_kib = _usage[:5]
            self.cpu_time += user + system + (user_micros + system_micros) / 1e6
            if max_rss_kib > self._max_rss_kib:
                self._max_rss_kib = max_rss_kib
        self.more_to_reap = True
        return False

    def max_rss(self) -> int | None:
        if self._max_rss_kib > Children._rss_floor_kib:  # our own peak can only have risen
            ours = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
            Children._rss_floor_kib = ours + _RSS_SLACK_KIB
        return self._max_rss_kib * 1024 if self._max_rss_kib > Children._rss_floor_kib else None
