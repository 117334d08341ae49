"""A generation's jobs and kept daemons, and its worker's questions about them.

A job runs under the runtime like any command, so each of its methods that a tool calls arrives here
as a question. A job from `ctx.start` belongs to its call. One from `ctx.start_job` has a name and
belongs to the generation, as do the daemons that any command leaves under `daemons="keep"`.
"""

import math
import os
import time
from collections import deque
from collections.abc import Callable, Hashable
from functools import partial

import trio

from supervisor._common import codes
from supervisor._common.limits import DAEMON_SETS
from supervisor._engine import Command, LocalJob, Outcome, Spec, cleanup_error
from supervisor._service.workers.host import WorkerHost
from supervisor._service.workers.owners import CommandOwner, RunningCall
from supervisor._service.workers.process import WorkerProcess
from supervisor._service.workers.recorded_job import RecordedJob
from supervisor._worker import protocol
from supervisor.errors import ExecError, SupervisorError


class GenerationJobs:
    """`on_change` is called when a named job or a set of daemons begins, ends or is let go."""

    def __init__(
        self,
        host: WorkerHost,
        worker: WorkerProcess,
        owners: Callable[[], list[CommandOwner]],
        on_change: Callable[[], None],
    ) -> None:
        self.owner = CommandOwner(host, worker, self.adopt_daemons)  # of whatever outlives a call
        self.last_named_start = -math.inf  # when a job with a name was last started
        self._owners = owners  # gives all of the generation's
        # The names of the jobs that tools have started and can still find, whether or not they run.
        self.held_by_tools: dict[int, str] = {}
        self._on_change = on_change
        self._host = host
        self._worker = worker
        self._labels: dict[Hashable, str] = {}  # of the commands of `owner`
        self._daemon_keys: set[Hashable] = set()
        self._stopped: list[str] = []  # the labels of those that the closing of `owner` ended
        self._jobs: dict[int, LocalJob] = {}
        self._recording: list[RecordedJob] = []
        self._questions: dict[int, trio.CancelScope] = {}
        self._unbegun: deque[tuple[int, LocalJob, str, list[object]]] = deque()

    def running(self) -> list[tuple[str, Command]]:
        return [(label, self.owner.commands[key]) for key, label in self._labels.items()]

    def daemons(self) -> set[Hashable]:
        """A key for each command whose daemons are kept."""
        return self._daemon_keys.copy()

    def names(self) -> list[str]:
        """The names of what the generation's end will stop, or has stopped."""
        return sorted([*self._stopped, *self._labels.values()])

    def explain_stop(self, *, has_failed: bool) -> None:
        """Call it before the generation's end stops the jobs, so that their records say why."""
        if has_failed:
            because = "its package's worker died or was replaced"
        elif self._host.lifecycle.closing:
            because = "its runtime shut down"
        else:
            because = "its package was replaced, reconfigured or stopped"
        for job in self._recording:
            if not job.command.stop_asked:
                job.stopped_because = because

    async def wait_recorded(self) -> None:
        """Once the jobs are gone. A disk that stalls delays the generation's end only so long."""
        with trio.move_on_after(self._host.timings.dispose):
            for job in self._recording:
                await job.recorded.wait()

    def refusal_of(self, spec: Spec) -> ExecError | None:
        """The error for a command or a job that may leave daemons, if there is no room for more."""
        if spec.daemons != "keep":
            return None
        commands = (command for owner in self._owners() for command in owner.commands.values())
        under_way = sum(command.spec.daemons == "keep" for command in commands)
        if under_way + len(self._daemon_keys) < DAEMON_SETS:
            return None
        message = f"{DAEMON_SETS} commands have kept daemons, or may yet, which is the limit."
        return ExecError(codes.BUSY, f"{message} End some.")

    def adopt_daemons(self, daemons: Command) -> None:
        key = object()
        self._daemon_keys.add(key)
        program = os.path.basename(daemons.spec.argv[0]).decode(errors="replace")
        self._labels[key] = f"daemons of {program}"
        daemons.on_settled = partial(self._release, self.owner, key)
        self.owner.adopt(key, daemons)
        self._on_change()

    def _release(self, owner: CommandOwner, key: Hashable) -> None:
        label = self._labels.pop(key, None)
        self._daemon_keys.discard(key)
        command = owner.release(key)
        if label and not owner.open and isinstance(command.end, Outcome):
            if cleanup_error(command.spec, command.end):
                self._stopped.append(f"{label} (may still be running)")
            else:
                self._stopped.append(label)
        if label:
            self._on_change()

    def start(self, request: protocol.StartJob, call: RunningCall | None) -> None:
        """No other task runs between the check that its owner is open and the job's start."""
        if not (call and call.open and self.owner.open):
            self._fail(request.id, ExecError(codes.EXEC_DISPOSED, "The job's call has ended."))
            return
        if refusal := self.refusal_of(request.spec):
            self._fail(request.id, refusal)
            return
        owner = call if request.name is None else self.owner
        spec = call.note_command(request.spec, owner, request.id)
        on_ended = partial(self._release, owner, request.id)
        if request.name is None:
            job = LocalJob(self._host.driver, spec, on_ended)
        else:
            job = RecordedJob(self._host, self._worker, request, spec, call.caller, on_ended)
        job.command.queue_key, job.command.network = self._worker.package, self._worker.network
        owner.commands[request.id] = job.command
        if request.name is not None:
            self._labels[request.id] = request.name
            self.last_named_start = time.monotonic()
            if request.call != protocol.ACTIVATION:
                self.held_by_tools[request.id] = request.name
            self._on_change()
        try:
            job.submit()
        except ExecError as error:
            self._let_go(request.id)
            self._release(owner, request.id)
            self._fail(request.id, error)
            return
        self._jobs[request.id] = job
        if isinstance(job, RecordedJob):
            self._recording = [*(j for j in self._recording if not j.recorded.is_set()), job]
        self._begin(request.id, job, "started", [])

    def ask(self, request: protocol.AskJob) -> None:
        if job := self._jobs.get(request.job):
            self._begin(request.id, job, request.op, request.arguments)
        else:
            self._fail(request.id, ExecError(codes.EXEC_DISPOSED, "That job has been let go."))

    def _let_go(self, key: int) -> None:
        self._jobs.pop(key, None)
        if self.held_by_tools.pop(key, None):
            self._on_change()

    def withdraw(self, key: int) -> None:
        self._let_go(key)
        if scope := self._questions.get(key):
            scope.cancel()

    def _begin(self, key: int, job: LocalJob, op: str, arguments: list[object]) -> None:
        self._questions[key] = trio.CancelScope()
        # trio starts tasks in any order, but writes to a job must keep theirs.
        self._unbegun.append((key, job, op, arguments))
        trio.lowlevel.spawn_system_task(self._answer_next)

    async def _answer_next(self) -> None:
        """Answer the oldest question. It is answered when the job ends, at the latest."""
        key, job, op, arguments = self._unbegun.popleft()
        try:
            with self._questions[key]:
                value = await getattr(job, op)(*arguments)
                outcome = value if isinstance(value, Outcome) else None
                self._worker.send(
                    protocol.JobAnswer(key, None if outcome else value, outcome, None)
                )
        except Exception as error:  # whatever a worker sends must not end the runtime
            self._let_go(key)  # one that did not start
            self._fail(key, error)
        del self._questions[key]

    def _fail(self, key: int, error: Exception) -> None:
        if not isinstance(error, SupervisorError):
            error = SupervisorError(codes.UNAVAILABLE, f"The job could not be reached: {error!r}")
        self._worker.send(protocol.JobAnswer(key, None, None, protocol.Fault.of(error)))
