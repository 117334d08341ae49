"""A job of a blocking or asyncio supervisor. It runs on a thread of its own.

For each method, the caller puts a `_Request` in the thread's inbox and waits in its own way. The
methods are the coroutines of `EngineJob`. Here one suspends by yielding its deadline, and the
thread resumes them all after every poll, which is all the event loop that a single job needs. An
interrupted caller only marks its request as cancelled, so the job itself is not disturbed.

Once the job is over no method has anything to wait for, so from then on callers run them directly.

The garbage collector also runs finalizers on our own threads. If those waited for each other, they
could deadlock. So they wait only for a job that they have started themselves.
"""

import math
import sys
import time
import types
from collections import deque
from collections.abc import Callable, Coroutine, Generator
from typing import Any, TypeVar

from supervisor._common import codes
from supervisor._common.coroutines import run_without_loop
from supervisor._engine.drivers.command_thread import CommandThread
from supervisor._engine.drivers.engine_job import EngineJob
from supervisor._engine.drivers.engines import Engines, can_wait_for
from supervisor._engine.drivers.slots import Ticket
from supervisor._engine.drivers.waiting import Waiter
from supervisor._engine.job import Job
from supervisor._engine.model.limits import too_many_jobs
from supervisor._engine.model.options import Spec
from supervisor._engine.model.start_errors import owner_is_closing
from supervisor._engine.pool.command import raise_unless_gone
from supervisor._engine.pool.engine import Engine
from supervisor.errors import ExecError

T = TypeVar("T")

_LONGEST_WAIT_SECONDS = 3600


class _Request:
    value: Any = None
    error: Exception | None = None
    done = cancelled = False

    def __init__(self, op: str, arguments: tuple[Any, ...], wake: Callable[[], None]) -> None:
        self.op, self.arguments, self.wake = op, arguments, wake
        self._runner: dict[int, str] = {}

    def claim(self, runner: str) -> bool:
        """As the job ends, both its thread and the caller may be about to run this."""
        return self._runner.setdefault(0, runner) == runner


@types.coroutine
def _suspend(deadline: float) -> Generator[float, None, None]:
    yield deadline


class _Methods(EngineJob):
    def __init__(self, spec: Spec, engine: Callable[[], Engine | None]) -> None:
        super().__init__(spec, self._on_change)
        self.changed = False
        self.on_ended: Callable[[], None] = lambda: None
        self._get_engine = engine

    def _on_change(self) -> None:
        self.changed = True

    def _on_command_end(self) -> None:
        super()._on_command_end()
        self.changed = True
        self.on_ended()

    @property
    def _engine(self) -> Engine:
        engine = self._get_engine()
        assert engine
        return engine

    async def _until(self, condition: Callable[[], object], seconds: float = math.inf) -> None:
        deadline = time.monotonic() + seconds
        while not (condition() or self.over) and time.monotonic() < deadline:
            await _suspend(deadline)

    async def _call_blocking(self, function: Callable[[], T]) -> T:
        await _suspend(0)  # poll first, so that a stream of requests cannot starve the engine
        return function()  # blocking is harmless, since this thread has no other job


class _JobThread(CommandThread):
    def __init__(self, engines: Engines, spec: Spec) -> None:
        self.methods = _Methods(spec, lambda: self.guard.engine)
        self.inbox: deque[_Request] = deque()
        self.has_left = False  # it takes no more requests
        self._begun: dict[_Request, Coroutine[float, None, Any]] = {}
        super().__init__(engines, self.methods.command)

    def _serve(self) -> float | None:
        while self.inbox:
            request = self.inbox.popleft()
            if request.claim("thread"):
                self._begun[request] = getattr(self.methods, request.op)(*request.arguments)
        self.methods.changed = False
        deadline = min(map(self._resume, [*self._begun]), default=math.inf)
        if self.methods.changed:  # one method has changed what another waits for
            return 0
        return min(max(deadline - time.monotonic(), 0), _LONGEST_WAIT_SECONDS)

    def _resume(self, request: _Request) -> float:
        method = self._begun[request]
        try:
            deadline: float = method.send(None)  # even if cancelled, so a stop or a write is made
            if not request.cancelled:
                return deadline
            method.close()
        except StopIteration as end:
            request.value = end.value
        except Exception as error:
            request.error = error
        del self._begun[request]
        request.done = True
        request.wake()
        return math.inf

    def _finish(self) -> None:
        super()._finish()
        self.has_left = True
        while self.inbox or self._begun:
            self._serve()


class ThreadedJob:
    """The link of a `Job`. Call `close` whatever happens, even if `start` was interrupted."""

    def __init__(self, engines: Engines, spec: Spec, new_waiter: Callable[[], Waiter]) -> None:
        self._engines = engines
        self._spec = spec
        self._new_waiter = new_waiter
        self._ticket = Ticket(lambda: None, None)
        self._thread = _JobThread(engines, spec)
        self._thread.methods.on_ended = self._on_ended
        self._closer: Waiter | None = None

    async def start(self) -> Job[Any]:
        if not self._engines.is_open():
            raise owner_is_closing()
        if not self._engines.job_slots.enter(self._ticket):
            raise too_many_jobs(self._engines.limits.max_jobs)
        self._thread.start()
        return Job(self, self._spec, await self.ask("started"))

    def _on_ended(self) -> None:
        self._ticket.leave()
        if self._closer:
            self._closer.wake()

    async def ask(self, op: str, *arguments: Any) -> Any:
        thread = self._thread
        if self._engines.is_inherited:
            raise ExecError(codes.EXEC_DISPOSED, "This job belongs to the process that started it.")
        if not thread.has_left:
            if not can_wait_for(thread.guard):
                raise self._refusal(op)
            waiter = self._new_waiter()
            request = _Request(op, arguments, waiter.wake)
            try:
                thread.inbox.append(request)
                thread.guard.wake()
                while not (request.done or (thread.has_left and request.claim("caller"))):
                    await waiter.wait()
            finally:
                request.cancelled = True
            if request.error:
                raise request.error
            if request.done:
                return request.value
        return run_without_loop(getattr(thread.methods, op)(*arguments))

    def _refusal(self, op: str) -> ExecError:
        if op == "stop":
            self._thread.stop()
        done = "The job is being stopped" if op == "stop" else "Nothing was done"
        return ExecError(
            codes.UNAVAILABLE,
            f"This finalizer runs where it cannot wait for the job's thread. {done}. "
            "Use a job before it becomes garbage, or only leave its block.",
        )

    async def close(self) -> None:
        """Stop the job and wait until it is gone, whatever interrupts."""
        if self._engines.is_inherited or sys.is_finalizing():
            return
        if not can_wait_for(self._thread.guard):
            self._stop(False)
            return
        self._closer = self._new_waiter()
        interruption = await self._closer.finish(self._stop)
        raise_unless_gone([self._thread.methods.command])
        if interruption:
            raise interruption

    def _stop(self, end_grace: bool) -> bool:
        if not self._thread.methods.over:
            self._thread.stop(end_grace)
        if self._thread.methods.over:
            self._ticket.leave()
        return self._thread.methods.over
