"""Decides when each worker may start. No I/O.

A start is mostly CPU time, and it has a deadline. If every package started at once, as listing the
tools after a restart asks for, healthy versions would miss that deadline together. So only a few
start at a time, and a start's clock begins when it gets its slot.

A start that failed beside others is tried again once no other is running. It does not hold up those
that come after it, since it may hang for the whole of its deadline. If one of them spoils it, it
gets a third try on the same terms, and that one counts whatever happens.
"""

import contextlib
import enum
import os
from collections.abc import AsyncIterator

import trio

# More than one a core, because an `activate` may well spend its time waiting.
_SLOTS_PER_CORE = 4
# A container's CPU quota can be far below the cores that it sees.
_MOST_SLOTS = 16


class StartPriority(enum.IntEnum):
    """The lowest goes first."""

    CHANGE = 0  # a promotion or a rollback, which shutdown and later changes wait for
    USE = 1  # a call, a listing or a restart
    SECOND_TRY = 2
    THIRD_TRY = 3

    def of_next_try(self) -> "StartPriority":
        is_first = self < StartPriority.SECOND_TRY
        return StartPriority.SECOND_TRY if is_first else StartPriority.THIRD_TRY


class StartSlot:
    def __init__(self, priority: StartPriority) -> None:
        self.priority = priority
        self.granted = trio.Event()
        self.was_shared = False  # another start overlapped this one


class StartQueue:
    def __init__(self) -> None:
        self._capacity = min(_SLOTS_PER_CORE * len(os.sched_getaffinity(0)), _MOST_SLOTS)
        self._waiting: list[StartSlot] = []
        self._running: list[StartSlot] = []

    @contextlib.asynccontextmanager
    async def slot(self, priority: StartPriority) -> AsyncIterator[StartSlot]:
        slot = StartSlot(priority)
        self._waiting.append(slot)
        self._waiting.sort(key=lambda each: each.priority)
        try:
            self._grant()
            await slot.granted.wait()
            yield slot
        finally:
            (self._running if slot.granted.is_set() else self._waiting).remove(slot)
            self._grant()

    def _grant(self) -> None:
        while self._waiting and self._has_room_for(self._waiting[0]):
            self._running.append(self._waiting.pop(0))
            self._running[-1].granted.set()
            for slot in self._running:
                slot.was_shared |= len(self._running) > 1

    def _has_room_for(self, slot: StartSlot) -> bool:
        if slot.priority >= StartPriority.SECOND_TRY:
            return not self._running
        return len(self._running) < self._capacity
