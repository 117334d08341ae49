"""A package's jobs. They run under the runtime, so each operation is a question to it."""

import contextlib
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any

import trio

from supervisor.errors import ExecError, SupervisorError
from supervisor.exec import Job
from supervisor.exec._options import Spec
from supervisor.sdk import _protocol as protocol

# Each keeps its buffer, so the oldest that have ended make way.
_NAMED_JOBS_KEPT = 64


class _Question:
    def __init__(self) -> None:
        self.answered = trio.Event()
        self.answer: protocol.JobAnswer | None = None


class _Link:
    def __init__(self, jobs: "RemoteJobs", job_id: int) -> None:
        self._jobs = jobs
        self.id = job_id

    async def ask(self, op: Any, *arguments: Any) -> Any:
        await trio.lowlevel.checkpoint_if_cancelled()
        return await self._jobs.ask(protocol.AskJob(self._jobs.new_id(), self.id, op, [*arguments]))


class RemoteJobs:
    def __init__(self, send: Callable[[protocol.ToRuntime], None], ids: Iterator[int]) -> None:
        self.named: dict[str, Job[Any]] = {}
        self._named_ids: dict[str, int] = {}
        self._naming = trio.Lock()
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
            raise ExecError("EXEC_DISPOSED", "The worker is ending, and its jobs with it.")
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

    async def _start(self, call: int, name: str | None, spec: Spec) -> tuple[Job[Any], int]:
        await trio.lowlevel.checkpoint_if_cancelled()
        job_id = self.new_id()
        with trio.CancelScope(shield=True):  # or it would run with nobody to hold it
            pid = await self.ask(protocol.StartJob(job_id, call, name, spec))
        return Job(_Link(self, job_id), spec, pid), job_id

    @contextlib.asynccontextmanager
    async def scoped(self, call: int, spec: Spec) -> AsyncIterator[Job[Any]]:
        job, job_id = await self._start(call, None, spec)
        try:
            yield job
        finally:
            with trio.CancelScope(shield=True):
                await job.stop()
            self._send(protocol.Withdraw(job_id))

    async def start_named(self, call: int, name: str, spec: Spec) -> Job[Any]:
        async with self._naming:
            if name in self.named and await self.named[name].poll() is None:
                message = f"The job {name!r} is still running. Stop it first, or use another name."
                raise SupervisorError("CONFLICT", message)
            for old in list(self.named):
                if len(self.named) >= _NAMED_JOBS_KEPT and await self.named[old].poll():
                    self._forget(old)
            job, job_id = await self._start(call, name, spec)
            if name in self.named:
                self._forget(name)
            self.named[name], self._named_ids[name] = job, job_id
            return job

    def _forget(self, name: str) -> None:
        del self.named[name]
        self._send(protocol.Withdraw(self._named_ids.pop(name)))
