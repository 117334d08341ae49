"""Reaping, which is the only proof that a command is gone."""

import os
import resource

from .tree import REAP_BATCH

# The kernel's counts of resident pages are approximate.
_RSS_SLACK_KIB = 1024


class Children:
    """What reaping has shown of one command."""

    def __init__(self, leader: int) -> None:
        self.leader = leader
        self.status: int | None = None
        self.gone = False
        self.backlog = False
        self.cpu_time = 0.0
        self._max_rss_kib = 0
        # A child's peak starts at its spawner's, so a figure at or below ours says nothing.
        self._rss_floor_kib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss + _RSS_SLACK_KIB

    def reap(self) -> bool:
        """Collect a batch of ended children. True once there is no child at all."""
        self.backlog = False
        for _ in range(REAP_BATCH):
            try:
                pid, status, usage = os.wait4(-1, os.WNOHANG)
            except ChildProcessError:
                self.gone = True
                return True
            if pid == 0:
                return False
            if pid == self.leader and self.status is None:
                self.status = status
            self.cpu_time += usage.ru_utime + usage.ru_stime
            self._max_rss_kib = max(self._max_rss_kib, usage.ru_maxrss)
        self.backlog = True
        return False

    def max_rss(self) -> int | None:
        return self._max_rss_kib * 1024 if self._max_rss_kib > self._rss_floor_kib else None
