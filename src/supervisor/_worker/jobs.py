"""A package's jobs, as its worker sees them.

Jobs run under the runtime, so each method of a `Job` sends a question and waits for the answer.
A job is tied to no thread and no loop, so a plain `def` and an `async def` can use the same one.
"""

import contextlib
import threading
import weakref
from collections import deque
from collections.abc import AsyncIterator
from typing import Any

from supervisor._common import codes
from supervisor._engine import Job, Spec
from supervisor._worker import protocol
from supervisor._worker.connection import Connection
from supervisor._worker.schedulers import Event, current_scheduler
from supervisor.errors import ExecError, SupervisorError

# A job keeps its output in memory. Past this many, the oldest that have ended are forgotten.
_NAMED_JOBS_KEPT = 64


async def _ask(connection: Connection, request: protocol.StartJob | protocol.AskJob) -> Any:
    scheduler = current_scheduler()
    await scheduler.checkpoint_if_cancelled()
    pending = connection.request(request, scheduler.new_event())
    try:
        await scheduler.wait(pending.arrived)
    except scheduler.cancellation:
        connection.withdraw(request.id)
        raise
    answer = pending.result()
    assert isinstance(answer, protocol.JobAnswer)
    return answer.outcome or answer.value


class _RemoteJobLink:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self.id = connection.new_id()

    async def ask(self, op: Any, *arguments: Any) -> Any:
        question = protocol.AskJob(self._connection.new_id(), self.id, op, [*arguments])
        return await _ask(self._connection, question)


class _SharedLock:
    """A lock that both tasks and threads can wait for. They get it in the order of asking."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._queue: deque[Event] = deque()  # the first holds the lock
        self._queue_lock = threading.Lock()

    @contextlib.asynccontextmanager
    async def held(self) -> AsyncIterator[None]:
        scheduler = current_scheduler()
        granted = scheduler.new_event()
        self._connection.end_if_forked_copy()  # where the holder is gone, and would never let go
        with self._queue_lock:
            self._queue.append(granted)
            must_wait = len(self._queue) > 1
        try:
            if must_wait:
                await scheduler.wait(granted)
            yield
        finally:
            with self._queue_lock:
                was_first = self._queue[0] is granted
                self._queue.remove(granted)
                if was_first and self._queue:
                    self._connection.call_soon(self._queue[0].set)


class RemoteJobs:
    def __init__(self, connection: Connection) -> None:
        self.named: dict[str, Job[Any]] = {}  # replaced and never changed, since threads read it
        self._starting: str | None = None  # a job has its record before it is in `named`
        self._names_lock = _SharedLock(connection)
        self._connection = connection

    async def _start(self, call: int, name: str | None, spec: Spec, label: str = "") -> Job[Any]:
        """Call it inside a shield, or the job could start with no handle to it."""
        connection = self._connection
        link = _RemoteJobLink(connection)
        pid = await _ask(connection, protocol.StartJob(link.id, call, name, spec, label))
        # The runtime keeps the job's result and output until its handle here is collected. That
        # can happen in any thread, or in the middle of a send, so the message is sent later.
        weakref.finalize(link, connection.call_soon, connection.withdraw, link.id).atexit = False
        return Job(link, spec, pid)

    @contextlib.asynccontextmanager
    async def scoped(self, call: int, spec: Spec) -> AsyncIterator[Job[Any]]:
        scheduler, job = current_scheduler(), None
        await scheduler.checkpoint_if_cancelled()
        try:
            with scheduler.shield():
                job = await self._start(call, None, spec)
            yield job
        finally:
            if job:
                with scheduler.shield():
                    await job.stop()

    async def start_named(self, call: int, name: str, spec: Spec, label: str) -> Job[Any]:
        scheduler = current_scheduler()
        async with self._names_lock.held():
            if name in self.named and await self.named[name].poll() is None:
                message = f"The job {name!r} is still running. Stop it first, or use another name."
                raise SupervisorError(codes.CONFLICT, message)
            await scheduler.checkpoint_if_cancelled()
            with scheduler.shield():
                self._starting = name
                try:
                    job = await self._start(call, name, spec, label)
                    self.named = self._all_but(name) | {name: job}
                finally:
                    self._starting = None
                await self._forget_the_oldest(keep=name)
            return job

    def is_own(self, name: str) -> bool:
        return name == self._starting or name in self.named

    async def save_error(self, name: str) -> str | None:
        if name not in self.named:
            raise SupervisorError(codes.NOT_FOUND, f"There is no job {name!r} in `ctx.jobs`.")
        error: str | None = await self.named[name]._link.ask("save_error")
        return error

    async def _forget_the_oldest(self, keep: str) -> None:
        for name, job in self.named.items():
            # A job that could not be killed is kept, so that it goes on raising `EXEC_CLEANUP`.
            with contextlib.suppress(ExecError):
                if len(self.named) > _NAMED_JOBS_KEPT and name != keep and await job.poll():
                    self.named = self._all_but(name)

    def _all_but(self, name: str) -> dict[str, Job[Any]]:
        return {other: job for other, job in self.named.items() if other != name}
