"""A generation with its worker on this machine, from the worker's start to its disposal.

It lives in a task of its own, `_live`, which prepares the version, waits for a slot,
starts the worker, and waits to be told to end.

Its package only moves it from state to state (see `states.py`). However it
ends, `_live` takes the same way out: stop the commands, let the tools finish, run `dispose`, end
the worker. Calls hear of a worker's death only after that, when nothing of it is alive.
"""

import contextlib
import itertools
import math
from collections.abc import Callable
from functools import partial

import msgspec
import trio

from supervisor._common import codes
from supervisor._common.tasks import finish_uncancellable
from supervisor._service.workers import states
from supervisor._service.workers.crowding import LingeringProcesses, excused_if_crowded
from supervisor._service.workers.generation import Generation
from supervisor._service.workers.host import WorkerHost
from supervisor._service.workers.jobs import GenerationJobs
from supervisor._service.workers.owners import CommandOwner, RunningCall, ToolCall
from supervisor._service.workers.probes import Starved, WorkerProbe, within_own_time
from supervisor._service.workers.process import Failure, WorkerProcess
from supervisor._service.workers.program import Program
from supervisor._service.workers.requests import configuration, relayed_message, serve_request
from supervisor._service.workers.start_queue import StartPriority
from supervisor._store import Settings
from supervisor._version import VERSION
from supervisor._worker import protocol
from supervisor.errors import SupervisorError

# A dying worker's socket closes a moment before its exit status is known.
_EXIT_SECONDS = 3


class LocalGeneration(Generation):
    _probe: WorkerProbe  # once there is a worker

    def __init__(
        self,
        host: WorkerHost,
        package: str,
        digest: str,
        settings: Settings,
        priority: StartPriority,
        lingering: LingeringProcesses,
        on_change: Callable[[Generation], None],
    ) -> None:
        super().__init__(package, digest, settings, priority, on_change)
        self.worker: WorkerProcess | None = None
        self.calls: dict[int, RunningCall] = {}
        self.jobs: GenerationJobs | None = None
        self.on_jobs_changed: Callable[[], None] = lambda: None
        self.host = host
        self._lingering = lingering
        self._call_ids = itertools.count(protocol.ACTIVATION + 1)
        self._died = False  # the worker hung up without being asked to
        self._stuck: Failure | None = None  # a `def` tool runs on, although its call has ended
        self._before_start = trio.CancelScope()
        trio.lowlevel.spawn_system_task(self._live, name=f"generation of {package}")

    def job_names(self) -> list[str]:
        return self.worker.mask(self.jobs.names()) if self.worker and self.jobs else []

    @property
    def has_running_jobs(self) -> bool:
        return bool(self.jobs and self.jobs.running())

    @property
    def last_job_start(self) -> float:
        return self.jobs.last_named_start if self.jobs else -math.inf

    # What its package does with it.

    async def wait_for_another_try(self) -> bool:
        is_crowded = self.failure is not None and self.failure.kind == "crowded"
        return is_crowded and await self._lingering.wait_until_gone()

    async def ping(self) -> None:
        if not (self.can_swap_in and self.worker):
            return
        pongs, limit = self._probe.pongs, self.host.timings.ping

        def is_settled() -> bool:
            return self._probe.pongs > pongs or not self.can_swap_in

        self.worker.send(protocol.Ping())
        if self.state == "ready":
            await self._expect(is_settled, limit, "its worker stopped answering")
            return
        with contextlib.suppress(Starved):
            await within_own_time(
                partial(self._changed.until, is_settled), limit, self._keeper_pids
            )
        if not is_settled():
            message = f"The canary of {self.package} does not answer, so nothing was changed."
            raise SupervisorError(codes.UNAVAILABLE, message)

    def dispose(self, failure: Failure | None = None) -> None:
        if self.state not in ("disposing", "disposed"):
            self.failure = failure
            self._move("end")
            if self.jobs:
                self.jobs.explain_stop(has_failed=bool(failure) or self._died)
            if failure and self.worker:
                self.worker.kill()
        self._before_start.cancel()
        for owner in self._owners():
            owner.close()

    def _dispose_if_drained(self) -> None:
        if self.state != "draining" or self._reservations:
            return
        if self.calls.keys() <= {protocol.ACTIVATION}:
            self.dispose(self._stuck)

    def _owners(self) -> list[CommandOwner]:
        """The generation's own comes last, since a call's command may hand it daemons."""
        return [*self.calls.values(), *([self.jobs.owner] if self.jobs else [])]

    # Calls.

    def has_call_older_than(self, moment: float) -> bool:
        return any(not call.ended and call.started <= moment for call in self.calls.values())

    async def call(self, wanted: ToolCall, step: protocol.Step = "run") -> bytes:
        try:
            return await self._call(wanted, step)
        except SupervisorError as error:
            if self.worker:
                self.worker.mask.apply_to(error)
            raise

    async def _call(self, wanted: ToolCall, step: protocol.Step) -> bytes:
        tool = wanted.tool
        self.raise_unless_serving(tool)
        assert self.worker and self.jobs
        call_id = next(self._call_ids)
        notes = wanted.notes
        notes.digest, notes.mask = self.digest, self.worker.mask
        given = (wanted.arguments, wanted.texts, wanted.env, wanted.key, step, wanted.lenient)
        self.worker.send(
            protocol.RunTool(call_id, tool, *given, notes.id, notes.caller, wanted.relay)
        )
        if wanted.relay:
            send = self.worker.send
            wanted.answer_server = lambda message: send(protocol.ClientAnswer(call_id, message))
        call = RunningCall(
            self.host, self.worker, tool, self.jobs.adopt_daemons, wanted.on_progress, notes
        )
        self.calls[call_id] = call
        try:
            await call.wait_ended()
        finally:
            try:
                if call.commands or not call.ended:
                    await finish_uncancellable(partial(self._end_call, call_id, call, wanted, step))
            finally:
                del self.calls[call_id]
                self._dispose_if_drained()
            call.raise_unless_clean()
        return call.value_or_raise(self.failure)

    async def _end_call(
        self, call_id: int, call: RunningCall, wanted: ToolCall, step: protocol.Step
    ) -> None:
        assert self.worker
        if not call.ended:
            self.worker.send(protocol.Cancel(call_id))
        call.close()
        await call.wait_commands_gone()
        # The caller waits for the tool too, or its next call could land on a worker that is stuck.
        with trio.move_on_after(self.host.timings.yield_after_cancel):
            await call.wait_ended()
        if call.ended:
            return
        if not (call.name in self.tools and self.tools[call.name].needs_thread(step)):
            why = await self._probe.why_stuck(call.name)
        else:
            why = f"{call.name} ran on in its thread after its call had ended"
            if self._has_calls_besides(call_id, wanted):
                self._set_aside(why)
                wanted.on_stuck(self)
                return
        if not call.ended:
            self.dispose(Failure("host", f"its worker was replaced, because {why}"))
            await call.wait_ended()

    def _has_calls_besides(self, call_id: int, wanted: ToolCall) -> bool:
        own_reservations = 0 if wanted.key is None else 1
        return self.state in states.SERVING and (
            self._reservations > own_reservations
            or bool(self.calls.keys() - {protocol.ACTIVATION, call_id})
        )

    def _set_aside(self, why: str) -> None:
        """Only the worker's end can stop a thread. It comes when the other calls have ended."""
        self._stuck = Failure("host", f"its worker was replaced, because {why}")
        self.host.log("worker_set_aside", package=self.package, digest=self.digest, reason=why)
        self.retire()
        self._on_change(self)

    # Its own life.

    async def _live(self) -> None:
        was_shared, program = False, Program(self.host, self.package, self.digest)
        async with trio.open_nursery() as listener:
            try:
                with self._before_start:
                    load = await program.prepare()
                    async with self.host.starts.slot(self.priority) as slot:
                        with trio.CancelScope(shield=True):
                            await self._start_worker(listener, program, load)
                        was_shared = slot.was_shared and self.priority != StartPriority.THIRD_TRY
            except SupervisorError as error:
                self.dispose(Failure("host", error.message, error.code))
            await self._changed.until(lambda: self.state == "disposing")
            if self.worker:
                await self._end_worker(self.worker)
        if self.worker:
            self.worker.channel.close()
            if self._died:
                self.failure = self.worker.explain_death(was_ready=bool(self.tools))
        await program.clean_up()
        if self.failure and not self.tools:
            self.failure = await excused_if_crowded(
                self.host, (self.package, self.digest), self.failure, self._lingering, was_shared
            )
        self.host.note_stopped_jobs(self.package, self.digest, self.job_names())
        self._move("gone")
        self._on_change(self)
        for call in self.calls.values():
            call.end(None)

    async def _start_worker(
        self, listener: trio.Nursery, program: Program, load: protocol.Load
    ) -> None:
        """Returns when the generation is ready, or has begun to end."""
        host, limit = self.host, self.host.timings.start
        if self.state != "starting":
            return
        worker = self.worker = WorkerProcess(host, program, self.settings.mask())
        self._probe = WorkerProbe(worker, self._changed)
        self.jobs = GenerationJobs(host, worker, self._owners, self.on_jobs_changed)
        activation = RunningCall(host, worker, f"{self.package}.activate", self.jobs.adopt_daemons)
        self.calls[protocol.ACTIVATION] = activation
        listener.start_soon(self._listen, worker, load)
        awaited = "answered MCP on its stdout" if load.wrap else "loaded and activated"
        late = f"it had not {awaited} after {limit:g} s"
        await self._expect(lambda: self.state != "starting", limit, late)

    async def _expect(self, condition: Callable[[], bool], limit: float, complaint: str) -> None:
        """Fail the start, unless `condition` comes to hold in time."""
        assert self.worker
        failure = Failure("start", complaint, timed_out=True)
        try:
            await within_own_time(partial(self._changed.until, condition), limit, self._keeper_pids)
        except Starved:
            failure = Failure("host", "the machine left it almost no CPU")
        if self.worker.pid is None:
            failure = Failure("host", f"no worker had started after {limit:g} s")
        if not condition():
            self.dispose(failure)

    def _keeper_pids(self) -> list[int]:
        """Those of the worker, and of the commands and jobs that it may be waiting for."""
        assert self.worker
        commands = [each for owner in self._owners() for each in owner.programs()]
        return [pid for each in (self.worker.command, *commands) if (pid := each.keeper_pid)]

    async def _end_worker(self, worker: WorkerProcess) -> None:
        if self._died:
            with trio.move_on_after(_EXIT_SECONDS):
                await worker.gone.wait()
        elif self.tools and not self.failure:
            await self._wait_commands_gone()
            with trio.move_on_after(self.host.timings.dispose):
                await self._changed.until(lambda: self._probe.hung_up or self._calls_have_ended())
                worker.send(protocol.Dispose())
                await worker.gone.wait()
        worker.kill()
        await worker.gone.wait()
        await self._wait_commands_gone()
        if self.jobs:
            await self.jobs.wait_recorded()

    def _calls_have_ended(self) -> bool:
        return all(call.ended for call in self.calls.values())

    async def _wait_commands_gone(self) -> None:
        for owner in self._owners():
            await owner.wait_commands_gone()

    # What its worker says.

    async def _listen(self, worker: WorkerProcess, load: protocol.Load) -> None:
        try:
            while (payload := await worker.channel.receive()) is not None:
                self._handle(worker, protocol.decode_for_runtime(payload), load)
        except (msgspec.DecodeError, SupervisorError, ValueError) as error:
            cause = f"its worker sent something that is not our protocol ({error})"
            self.dispose(Failure("host" if worker.pid is None else "crash", cause))
        self._died = self.state != "disposing"
        self.dispose()
        self._probe.hear(None)

    def _handle(
        self, worker: WorkerProcess, message: protocol.ToRuntime, load: protocol.Load
    ) -> None:
        assert self.jobs
        match message:
            case protocol.ToolAnswer() if call := self.calls.get(message.call):
                call.end(message)
                if self.state == "disposing":  # only then does `_end_worker` wait for the calls
                    self._changed.notify()
            case protocol.Hello():
                worker.greeted(message.pid)
                if message.release == VERSION:
                    worker.send(load)
                else:
                    cause = f"release {message.release} has replaced {VERSION}; restart the runtime"
                    self.dispose(Failure("host", cause))
            case protocol.WantSettings():
                self.declared_keys = message.keys
                self.settings = self.settings.with_secret_keys(message.secret_keys)
                worker.mask = self.settings.mask()
                worker.send(configuration(message, self.settings))
            case protocol.Ready():
                self.tools = {info.name: info for info in message.tools}
                self.calls[protocol.ACTIVATION].end(None)
                self._move("ready")
                self._on_change(self)
            case protocol.LoadFailed():
                blame, cause = message.blame, worker.mask(message.cause)
                self.dispose(Failure("start" if blame == "package" else blame, cause))
            case protocol.Relayed(call=None):
                self.announce(relayed_message(message, worker), message.tools)
            case protocol.Pong() | protocol.Blocked():
                self._probe.hear(message)
            case _:
                serve_request(message, worker, self.calls, self.jobs)
