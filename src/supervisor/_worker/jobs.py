"""A package's jobs, as its worker sees them.

Jobs run under the runtime, so each method of a `Job` sends a question and waits for the answer.
"""

import contextlib
import weakref
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any

import trio

from supervisor._common import codes
from supervisor._engine import Job, Spec
from supervisor._worker import protocol
from supervisor.errors import ExecError, SupervisorError

# A job keeps its output in memory. Past this many, the oldest that have ended are forgotten.
_NAMED_JOBS_KEPT = 64


class _Question:
    def __init__(self) -> None:
        self.answered = trio.Event()
        self.answer: protocol.JobAnswer | None = None


class _RemoteJobLink:
    def __init__(self, jobs: "RemoteJobs", job_id: int) -> None:
        self._jobs = jobs
        self.id = job_id

    async def ask(self, op: Any, *arguments: Any) -> Any:
        await trio.lowlevel.checkpoint_if_cancelled()
        return await self._jobs.ask(protocol.AskJob(self._jobs.new_id(), self.id, op, [*arguments]))


class RemoteJobs:
    def __init__(self, send: Callable[[protocol.ToRuntime], None], ids: Iterator[int]) -> None:
        self.named: dict[str, Job[Any]] = {}
        self._names_lock = trio.Lock()
        self._send = send
        self._ids = ids
        self._questions: dict[int, _Question] = {}
        self._abandoned = False

    def new_id(self) -> int:
        return next(self._ids)

    async def ask(self, request: protocol.StartJob | protocol.AskJob) -> Any:
        self._send(request)
        question = self._questions[request.id] = _Question()
        try:
            if not self._abandoned:
                await question.answered.wait()
        except trio.Cancelled:
            self._send(protocol.Withdraw(request.id))
            raise
        finally:
            del self._questions[request.id]
        if question.answer is None:
            raise ExecError(codes.EXEC_DISPOSED, "The worker is ending, and its jobs with it.")
        if question.answer.fault:
            raise question.answer.fault.error()
        return question.answer.outcome or question.answer.value

    def deliver(self, answer: protocol.JobAnswer) -> None:
        if question := self._questions.get(answer.id):
            question.answer = answer
            question.answered.set()

    def abandon(self) -> None:
        self._abandoned = True
        for question in self._questions.values():
            question.answered.set()

    async def _start(self, call: int, name: str | None, spec: Spec) -> Job[Any]:
        await trio.lowlevel.checkpoint_if_cancelled()
        link = _RemoteJobLink(self, self.new_id())
        with trio.CancelScope(shield=True):  # or the job could start with no handle to it
            pid = await self.ask(protocol.StartJob(link.id, call, name, spec))
        # The runtime keeps the job's result and output until its handle here is collected. That
        # can happen in any thread, or in the middle of a send, so the message is sent later.
        later = trio.lowlevel.current_trio_token().run_sync_soon
        weakref.finalize(link, later, self._send, protocol.Withdraw(link.id)).atexit = False
        return Job(link, spec, pid)

    @contextlib.asynccontextmanager
    async def scoped(self, call: int, spec: Spec) -> AsyncIterator[Job[Any]]:
        job = await self._start(call, None, spec)
        try:
            yield job
        finally:
            with trio.CancelScope(shield=True):
                await job.stop()

    async def start_named(self, call: int, name: str, spec: Spec) -> Job[Any]:
        async with self._names_lock:
            if name in self.named and await self.named[name].poll() is None:
                message = f"The job {name!r} is still running. Stop it first, or use another name."
                raise SupervisorError(codes.CONFLICT, message)
            job = await self._start(call, name, spec)
            self.named.pop(name, None)
            self.named[name] = job
            with trio.CancelScope(shield=True):  # the job runs, so its caller should get it
                await self._forget_the_oldest(keep=name)
            return job

    async def _forget_the_oldest(self, keep: str) -> None:
        for name, job in list(self.named.items()):
            # A job that could not be killed is kept, so that it goes on raising `EXEC_CLEANUP`.
            with contextlib.suppress(ExecError):
                if len(self.named) > _NAMED_JOBS_KEPT and name != keep and await job.poll():
                    del self.named[name]
