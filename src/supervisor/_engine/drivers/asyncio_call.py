"""Drives an engine from an asyncio event loop.

All commands that one loop runs on a supervisor share a `_Loan`: the loop borrows an engine, watches
its descriptor, and gives it back once the engine has nothing left to do.

A loop can be closed under its tasks, and tells nobody. But it then drops its callbacks. So a weak
reference to one of those stands in for the news, and the commands of that loop are stopped.
"""

import asyncio
import math
import sys
import weakref
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

from supervisor._engine.drivers.call import Call
from supervisor._engine.drivers.engines import Engines
from supervisor._engine.drivers.guard import GuardedEngine
from supervisor._engine.drivers.waiting import CleanUp, Waiter, finish_blocking, next_pause
from supervisor._engine.host.threads import Wakeup
from supervisor._engine.model.options import Spec
from supervisor._engine.model.signals import suppress
from supervisor._engine.model.start_errors import owner_is_closing
from supervisor._engine.pool.command import raise_unless_gone
from supervisor._result import ExecResult


class AsyncioWaiter(Waiter):
    def __init__(self) -> None:
        # There is none while the collector is closing an abandoned coroutine.
        self._loop: asyncio.AbstractEventLoop | None = asyncio._get_running_loop()
        self.scheduler, self.can_wait = self._loop, self._loop is not None
        self._future: asyncio.Future[None] | None = None
        self._woken = False

    def wake(self) -> None:
        if self._loop:
            with suppress(RuntimeError):  # the loop was closed under its task
                self._loop.call_soon_threadsafe(self.wake_from_loop)

    def wake_from_loop(self) -> None:
        self._woken = True
        if self._future and not self._future.done():
            self._future.set_result(None)

    async def wait(self) -> None:
        if not self._woken:
            self._future = asyncio.get_running_loop().create_future()
            await self._future
        self._woken = False

    async def finish(self, clean_up: CleanUp) -> BaseException | None:
        interruption: BaseException | None = None
        pause = 0.0
        while not clean_up(isinstance(interruption, KeyboardInterrupt)) and self._loop:
            timer = self._loop.call_later(pause := next_pause(pause), self.wake_from_loop)
            try:
                await self.wait()
            except (asyncio.CancelledError, KeyboardInterrupt) as error:
                if not isinstance(interruption, KeyboardInterrupt):
                    interruption = error
            timer.cancel()
        return interruption


class _Loan:
    def __init__(self, engines: Engines, loop: asyncio.AbstractEventLoop) -> None:
        self.to_wake: deque[AsyncioWaiter] = deque()  # the engine may be stepped by any thread
        self.guard: GuardedEngine = engines.lend(self)
        self._engines = engines
        self._key = id(loop)
        self._loop = weakref.ref(loop)
        self._fd: int | None = None  # while it is watched
        self._reader: object = None

    @classmethod
    def of(cls, engines: Engines, loop: asyncio.AbstractEventLoop) -> "_Loan":
        loan: _Loan | None = engines.loans_to_loops.get(id(loop))
        if loan is None or loan._loop() is not loop or loan.guard.is_spent:
            loan = engines.loans_to_loops[id(loop)] = cls(engines, loop)
        return loan

    def after_step(self) -> None:
        """Watch the engine or give it back, and wake the tasks whose commands have ended."""
        guard, loop = self.guard, self._loop()
        if loop and guard.is_lent_to(self):
            if not guard.engine or guard.broken or guard.gone or self._is_quiet():
                self._end()
            elif self._fd is None:
                reader = partial(self._on_readable)
                self._reader = weakref.ref(reader, self._on_loop_closed)
                loop.add_reader(guard.engine.fileno(), reader)
                self._fd = guard.engine.fileno()
        while self.to_wake:
            self.to_wake[0].wake_from_loop()
            self.to_wake.popleft()

    def _is_quiet(self) -> bool:
        engine = self.guard.engine
        return not (self.guard.closing or (engine and engine.has_work_to_watch()))

    def _on_readable(self) -> None:
        if self._engines.is_inherited:
            return
        try:
            if self.guard.closing:
                self.guard.advance_closing()
            else:
                self.guard.poll()
        finally:
            self.after_step()

    def _end(self) -> None:
        """This blocks the loop while an engine closes, which takes long only if it is broken."""
        if self._engines.loans_to_loops.get(self._key) is self:
            del self._engines.loans_to_loops[self._key]
        was_watched, self._reader = self._reader, None
        if was_watched and (loop := self._loop()) and self.guard.engine:
            loop.remove_reader(self.guard.engine.fileno())
        if interruption := finish_blocking(partial(self._engines.take_back, self), Wakeup().wait):
            raise interruption

    def _on_loop_closed(self, _: object) -> None:
        if not (sys.is_finalizing() or self._engines.is_inherited):
            self._reader = None
            self.guard.retired = True
            self._end()
            self.to_wake.clear()


class AsyncioCall(Call):
    _loan: _Loan | None = None

    def __init__(self, engines: Engines, spec: Spec) -> None:
        self._loop = asyncio.get_running_loop()
        self._waiter = AsyncioWaiter()
        super().__init__(engines, spec, self._waiter)

    async def run(self) -> ExecResult[Any]:
        try:
            await self._run()
        except GeneratorExit:  # its task was abandoned, and can wait for nothing any more
            self._abandon()
            raise
        except BaseException:
            interruption = await self._waiter.finish(self._clean_up)
            raise_unless_gone([self._command])
            if isinstance(interruption, KeyboardInterrupt):
                raise interruption from None
            raise
        return self._result()

    async def _run(self) -> None:
        self._join_line_of_loop()
        if self._must_wait_for_slot():
            await self._wait_without_loan(self._must_wait_for_slot)
        if self._command.end is None and self._start_on_thread_if_needed():
            await self._wait_without_loan(self._is_running)
        elif self._command.end is None:
            self._loan = _Loan.of(self._engines, self._loop)
            self._guard = self._loan.guard
            self._guard.submit(self._command, self._engines.is_open)
            self._loan.after_step()
        while self._is_running():
            await self._waiter.wait()
        self._leave_line()

    async def _wait_without_loan(self, goes_on: Callable[[], bool]) -> None:
        """The timer never fires. A loop that is closed drops it, and so abandons this call."""
        watch = weakref.ref(self._loop.call_later(math.inf, self._abandon), self._abandon)
        try:
            while goes_on():
                await self._waiter.wait()
        finally:
            timer = watch()
            del watch
            if timer:
                timer.cancel()

    def _abandon(self, _: object = None) -> None:
        if sys.is_finalizing():
            return
        if self._is_running():
            self._stop(False)
        else:
            self._command.end = self._command.end or owner_is_closing()
            self._leave_line()

    def _on_settled(self) -> None:
        if self._loan:
            self._loan.to_wake.append(self._waiter)
        super()._on_settled()

    def _clean_up(self, end_grace: bool) -> bool:
        if self._is_running():
            self._stop(end_grace)
        if self._loan and not self._engines.is_inherited:
            self._loan.after_step()
        if self._is_running():
            return False
        self._leave_line()
        return True
