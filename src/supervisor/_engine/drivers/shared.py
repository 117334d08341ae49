"""The driver of a blocking or asyncio supervisor, which any number of threads and loops may share.

It has no thread and no engine of its own. Callers drive engines that they borrow (`engines.py`),
and `slots.py` keeps the limits across all of them. Start reading at `call.py`, then `guard.py`.

A finalizer or a signal handler can call in between any two lines, on the same thread. So nothing in
these modules takes a lock. Shared state changes only by single operations such as `setdefault`.

A forked child has a copy of these objects. So state is kept by process id, and a child starts
afresh and leaves its parent's commands alone.
"""

import atexit
import os
import sys
from functools import partial

from supervisor._common.coroutines import run_without_loop
from supervisor._engine.drivers.engines import Engines, can_wait_for
from supervisor._engine.drivers.guard import GuardedEngine
from supervisor._engine.drivers.waiting import BlockingWaiter, Waiter
from supervisor._engine.host.processes import check_machine
from supervisor._engine.model.limits import MAX_JOBS, MAX_RUNNING, Limits
from supervisor._engine.model.signals import raise_if_from_handler
from supervisor._engine.model.start_errors import cannot_supervise, owner_is_closing
from supervisor._engine.pool.command import raise_unless_gone


class SharedDriver:
    """Raises `UNSUPPORTED_PLATFORM` if commands cannot be supervised on this machine."""

    def __init__(self, limits: Limits) -> None:
        try:
            check_machine()
        except OSError as error:
            raise_if_from_handler(error)
            raise cannot_supervise(error) from None
        self._limits = limits
        self._by_pid: dict[int, Engines] = {}

    def engines(self) -> Engines:
        pid = os.getpid()
        return self._by_pid.get(pid) or self._by_pid.setdefault(pid, Engines(self._limits))

    async def close(self, waiter: Waiter) -> None:
        """Refuse new commands, stop the others and wait until all is gone, whatever interrupts."""
        engines = self.engines()
        is_first = not engines.closed
        engines.closed = True
        if sys.is_finalizing():
            return
        engines.command_slots.wake_all()
        if engines.loop_slots:
            engines.loop_slots.wake_all()
        # An engine that is added after this finds the supervisor closed, and starts nothing.
        guards = engines.all()
        interruption = await waiter.finish(partial(_advance_closing, engines, guards, waiter))
        if all(guard.gone for guard in guards):
            engines.network.close()
        if is_first:
            raise_unless_gone([command for guard in guards for command in guard.stopped])
        if interruption:
            raise interruption


def _advance_closing(
    engines: Engines, guards: list[GuardedEngine], closer: Waiter, end_grace: bool
) -> bool:
    """The borrower of an engine may be unable to close it: a stopped loop, or our own caller."""
    is_done = True
    for guard in guards:
        guard.begin_closing(end_grace)
        if not (can_wait_for(guard) and closer.can_wait):
            engines.discard_if_idle(guard)
        elif guard.borrow(closer):
            is_done &= engines.advance_discarding(guard, end_grace)
        else:
            is_done &= guard.gone if guard.has_thread else guard.advance_closing(end_grace)
    return is_done


# A blocked event loop keeps its slots, and may be waiting for another thread's command. The spare
# slots let that command run.
_SPARE_SLOTS = 8
_shared: list[SharedDriver] = []


def shared_driver() -> SharedDriver:
    """The driver behind the `run` functions. It closes when the interpreter exits."""
    if sys.is_finalizing():
        raise owner_is_closing()
    if not _shared:
        limits = Limits(MAX_RUNNING + _SPARE_SLOTS, None, MAX_JOBS)
        limits.max_on_a_loop = MAX_RUNNING
        driver = SharedDriver(limits)
        atexit.register(lambda: run_without_loop(driver.close(BlockingWaiter())))
        _shared.append(driver)  # if two threads race, both use the first
    return _shared[0]
