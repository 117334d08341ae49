"""The engines of one blocking or asyncio supervisor, in one process.

A caller borrows an engine that its own thread created, or creates one, and gives it back after its
command. Engines never pass between threads, so a warden always has the rights of the thread whose
commands it runs. A call that interrupts another, such as a signal handler's, finds the first engine
lent and simply takes a second.

An idle engine saves the next command the start of a warden, but holds two processes and some
descriptors. So it is closed when its thread ends, and only the most recently used ones are kept.
"""

import os
import sys
import weakref
from functools import partial
from typing import Any

from supervisor._engine.drivers.guard import GuardedEngine
from supervisor._engine.drivers.slots import Slots, SlotsOfEachLoop
from supervisor._engine.drivers.waiting import finish_blocking
from supervisor._engine.host.network import SharedNetwork
from supervisor._engine.host.threads import Wakeup, this_thread
from supervisor._engine.model.limits import Limits

_MAX_IDLE_ENGINES = 64
_DESCRIPTORS_OF_AN_ENGINE = 10


def _idle_limit() -> int:
    """Idle engines may take a quarter of the descriptors that the host is allowed."""
    affordable = os.sysconf("SC_OPEN_MAX") // (4 * _DESCRIPTORS_OF_AN_ENGINE)
    return max(min(affordable, _MAX_IDLE_ENGINES), 1)


def can_wait_for(guard: GuardedEngine) -> bool:
    """Whether this thread can wait for an engine that another thread may be driving.

    It cannot if Python is exiting and has stopped that thread. Nor can a finalizer that runs on one
    of our own threads, since the other thread may be waiting for this one. The exception is an
    engine that the finalizer made itself.
    """
    is_safe = not this_thread.is_ours or guard.creator is this_thread.token
    return is_safe and not sys.is_finalizing()


class Engines:
    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self.command_slots = Slots(limits.max_running, limits.max_waiting)
        share = limits.max_on_a_loop
        self.loop_slots = SlotsOfEachLoop(share, None) if share else None
        self.job_slots = Slots(limits.max_jobs, 0)
        self.network = SharedNetwork()
        self.closed = False
        self._pid = os.getpid()
        self.loans_to_loops: dict[int, Any] = {}  # by the id of the event loop
        self._last_used: dict[GuardedEngine, int] = {}
        self._uses = 0

    def is_open(self) -> bool:
        return not (self.closed or sys.is_finalizing())

    @property
    def is_inherited(self) -> bool:
        """Whether this is a forked copy of the host, which must leave its parent's work alone."""
        return self._pid != os.getpid()

    def all(self) -> list[GuardedEngine]:
        return [*self._last_used.copy()]

    def lend(self, borrower: object) -> GuardedEngine:
        """Even if this is interrupted, `take_back` finds what it has lent."""
        token = this_thread.token
        for guard in self.all():
            is_usable = guard.creator is token and not guard.is_spent
            if is_usable and guard.borrow(borrower):
                break
        else:
            guard = GuardedEngine()
            guard.borrow(borrower)
            self.add(guard)
            guard.watch = weakref.ref(this_thread.lifetime, partial(self._on_thread_end, guard))
        self._last_used[guard] = self._uses = self._uses + 1
        return guard

    def add(self, guard: GuardedEngine) -> None:
        self._last_used[guard] = self._uses

    def take_back(self, borrower: object, end_grace: bool = False) -> bool:
        """End a loan, and close the engines that are not to be kept. Repeat it until it is True."""
        for guard in self.all():
            if guard.is_lent_to(borrower):
                if not guard.is_spent:
                    guard.give_back(borrower)
                # `close` may have come just now. It leaves a lent engine for its borrower to free.
                must_discard = guard.is_spent and guard.borrow(borrower)
                if must_discard and not self.advance_discarding(guard, end_grace):
                    return False
        if len(self._last_used) > 1 and len(self._last_used) > (limit := _idle_limit()):
            idle = [(use, guard) for guard, use in self._last_used.copy().items() if guard.is_idle]
            if len(idle) > limit:
                _, oldest = min(idle, key=lambda entry: entry[0])
                oldest.retired = True
                oldest.borrow(borrower)
                return self.take_back(borrower, end_grace)
        return True

    def advance_discarding(self, guard: GuardedEngine, end_grace: bool) -> bool:
        """For the engine's borrower: close it and forget it. Repeat this until it returns True."""
        if not (guard.advance_closing(end_grace) and guard.release()):
            return False
        self._last_used.pop(guard, None)
        return True

    def discard_if_idle(self, guard: GuardedEngine) -> None:
        """This blocks, but only for as long as a warden with no command takes to exit."""
        if guard.borrow(object()):
            finish_blocking(partial(self.advance_discarding, guard), Wakeup().wait)

    def _on_thread_end(self, guard: GuardedEngine, _: object) -> None:
        # A fork ends all other threads in the child, and Python's exit ends all daemon threads.
        if not (sys.is_finalizing() or self.is_inherited):
            guard.retired = True  # if a loop has it, it is closed when it comes back
            self.discard_if_idle(guard)
