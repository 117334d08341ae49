"""One running instance of a version, from its worker's start to its disposal."""

import contextlib
import itertools
import os
import time
from collections.abc import Callable, Iterator
from functools import partial

import msgspec
import trio

from supervisor._service import lifecycle
from supervisor._service.call import Call, CallRequest, refuse_command
from supervisor._service.forerunners import Forerunners
from supervisor._service.jobs import Jobs
from supervisor._service.services import Changes, Services, see_through
from supervisor._service.start_queue import StartPriority
from supervisor._service.worker_clock import Starved, within_own_time
from supervisor._service.worker_process import Failure, WorkerProcess
from supervisor._version import VERSION
from supervisor._worker import protocol
from supervisor.errors import SupervisorError

# A dying worker's socket closes a moment before its exit status is known.
_EXIT_SECONDS = 3
_CROWDED = (
    "an earlier worker of this version, or what a killed runtime left, is still ending and may be "
    "in its way. Try again when that is gone. Beside it,"
)
_NOT_ALONE = "other packages were starting, and may have been in its way. Try again. Beside them,"
# For a worker that has not cancelled a call: to show that its event loop turns, and to say why not.
_PONG_SECONDS = 0.25
_BLOCKER_SECONDS = 1


class Generation:
    """Starts when it gets a slot. `on_change` is called when it is ready, and once disposed."""

    def __init__(
        self,
        services: Services,
        package: str,
        digest: str,
        on_change: Callable[["Generation"], None],
        forerunners: Forerunners,
        priority: StartPriority,
    ) -> None:
        self.package = package
        self.digest = digest
        self.priority = priority
        self._forerunners = forerunners
        self._born = time.monotonic()
        self.state: lifecycle.State = "starting"
        self.tools: dict[str, protocol.ToolInfo] = {}  # empty until it has been ready
        self.failure: Failure | None = None  # final once it is disposed
        self.worker: WorkerProcess | None = None
        self.calls: dict[int, Call] = {}
        self.jobs: Jobs | None = None
        self._services = services
        self._on_change = on_change
        self._call_ids = itertools.count(protocol.ACTIVATION + 1)
        self._changes = Changes()
        self._hung_up = False
        self._died = False
        self._pongs = 0
        self._blocker: str | None = None  # the tool that was seen to block the worker's event loop
        self._reservations = 0
        self._queued = trio.CancelScope()
        trio.lowlevel.spawn_system_task(self._live, name=f"generation of {package}")

    @property
    def age(self) -> float:
        return time.monotonic() - self._born

    def _owners(self) -> list[Call]:
        """The generation's own comes last: a call's command may leave it daemons."""
        return [*self.calls.values(), *([self.jobs.owner] if self.jobs else [])]

    def job_names(self) -> list[str]:
        """Of the jobs and kept daemons that its disposal will stop, or has stopped."""
        return self.jobs.names() if self.jobs else []

    # What its package does with it.

    async def wait_started(self) -> None:
        """Until it is ready, or has begun to end."""
        await self._changes.until(lambda: self.state != "starting")

    async def wait_disposed(self) -> None:
        await self._changes.until(lambda: self.state == "disposed")

    async def wait_for_another_try(self) -> bool:
        """Once it is disposed. True if others may have spoilt its start, and it can avoid them."""
        is_crowded = self.failure is not None and self.failure.kind == "crowded"
        return is_crowded and await self._forerunners.wait_gone()

    async def ping(self) -> None:
        """If it is still ready afterwards, it was alive after this began."""
        if self.state == "ready" and self.worker:
            pongs = self._pongs
            self.worker.send(protocol.Ping())
            await self._expect(
                lambda: self._pongs > pongs or self.state != "ready",
                self._services.timings.ping,
                "its worker stopped answering",
            )

    async def _expect(self, condition: Callable[[], bool], limit: float, complaint: str) -> None:
        """Fail the start, unless `condition` comes to hold in time."""
        assert self.worker
        failure = Failure("start", complaint, timed_out=True)
        try:
            await within_own_time(partial(self._changes.until, condition), limit, self._keeper_pids)
        except Starved:
            failure = Failure("host", "the machine left it almost no CPU")
        if self.worker.pid is None:
            failure = Failure("host", f"no worker had started after {limit:g} s")
        if not condition():
            self.dispose(failure)

    def _keeper_pids(self) -> list[int]:
        """Of the worker, and of the commands and jobs that it may be waiting for."""
        assert self.worker
        commands = [each for owner in self._owners() for each in owner.commands.values()]
        return [pid for each in (self.worker.command, *commands) if (pid := each.keeper_pid)]

    def swap_in(self) -> None:
        self._move("swap_in")

    def retire(self) -> None:
        """Take no more calls, and be disposed when those that were admitted have ended."""
        self._move("retire")
        if self.state == "disposing":
            self.dispose()
        self._dispose_if_drained()

    def dispose(self, failure: Failure | None = None) -> None:
        """Begin to end: in good order, or by force after a failure. The first cause stands."""
        if self.state not in ("disposing", "disposed"):
            self.failure = failure
            self._move("end")
            if failure and self.worker:
                self.worker.kill()
        self._queued.cancel()
        for owner in self._owners():
            owner.close()

    @contextlib.contextmanager
    def reserved(self) -> Iterator["Generation"]:
        """For a call of several steps: if it is replaced meanwhile, it still takes the rest."""
        self._reservations += 1
        try:
            yield self
        finally:
            self._reservations -= 1
            self._dispose_if_drained()

    def raise_unless_serving(self, tool: str) -> None:
        if self.state not in ("active", "draining"):
            message = f"{tool} did not begin, because its worker had just ended. Try again."
            raise SupervisorError("UNAVAILABLE", message)

    async def call(self, request: CallRequest, step: protocol.Step = "run") -> bytes:
        """The tool's value as JSON. However this ends, the call's commands are gone by then."""
        tool = request.tool
        self.raise_unless_serving(tool)
        assert self.worker and self.jobs
        call_id = next(self._call_ids)
        given = (request.arguments, request.texts, request.env, request.key)
        self.worker.send(protocol.RunTool(call_id, tool, *given, step, request.lenient))
        adopt = self.jobs.adopt_daemons
        call = Call(self._services, self.worker, self.package, tool, adopt, request.on_progress)
        self.calls[call_id] = call
        try:
            await call.wait_ended()
        finally:
            try:
                if call.commands or not call.ended:
                    await see_through(partial(self._wind_up, call_id, call))
            finally:
                del self.calls[call_id]
                self._dispose_if_drained()
            call.raise_unless_clean()
        if call.answer and call.answer.fault:
            raise call.answer.fault.error()
        if call.answer and call.answer.value is not None:
            return call.answer.value
        cause = self.failure.cause if self.failure else "its worker was ended"
        raise SupervisorError(
            "WORKER_LOST",
            f"{tool} gave no answer, so check how far it got before you repeat it: {cause}",
        )

    async def _wind_up(self, call_id: int, call: Call) -> None:
        assert self.worker
        if not call.ended:
            self.worker.send(protocol.Cancel(call_id))
        call.close()
        await call.wait_commands_gone()
        # The caller waits for this too, or its next call could land on a worker that is stuck.
        with trio.move_on_after(self._services.timings.yield_after_cancel):
            await call.wait_ended()
        if not call.ended:
            why = await self._why_stuck(call)
            if not call.ended:
                self.dispose(Failure("host", f"its worker was replaced, because {why}"))
                await call.wait_ended()

    async def _why_stuck(self, call: Call) -> str:
        """A call that does not end may be only the victim of another that blocks the event loop."""
        assert self.worker
        pongs, self._blocker = self._pongs, None

        def answered() -> bool:
            return self._pongs > pongs or self._blocker is not None or self._hung_up

        self.worker.send(protocol.Ping())
        with trio.move_on_after(_PONG_SECONDS):
            await self._changes.until(answered)
        if not answered():
            self.worker.ask_what_blocks()
            with trio.move_on_after(_BLOCKER_SECONDS):
                await self._changes.until(answered)
        if self._pongs > pongs:
            return f"it could not cancel {call.name} in time"
        return f"{self._blocker or 'something'} blocked its event loop"

    def _dispose_if_drained(self) -> None:
        if self.state != "draining" or self._reservations:
            return
        if self.calls.keys() <= {protocol.ACTIVATION}:
            self.dispose()

    def _move(self, move: lifecycle.Move) -> None:
        self.state = lifecycle.after(self.state, move)
        self._changes.announce()

    # Its own life.

    async def _live(self) -> None:
        services, was_shared = self._services, False
        async with trio.open_nursery() as listener:
            with self._queued:
                async with services.starts.slot(self.priority) as slot:
                    with trio.CancelScope(shield=True):
                        await self._start_worker(listener)
                    was_shared = slot.was_shared and self.priority != StartPriority.THIRD_TRY
            await self._changes.until(lambda: self.state == "disposing")
            if self.worker:
                await self._end_worker(self.worker)
        if self.worker:
            self.worker.channel.close()
            if self._died:
                self.failure = self.worker.explain_death(was_ready=bool(self.tools))
        await self._excuse_if_crowded(was_shared)
        services.note_stopped_jobs(self.package, self.digest, self.job_names())
        self._move("gone")
        self._on_change(self)
        for call in self.calls.values():
            call.end(None)

    async def _start_worker(self, listener: trio.Nursery) -> None:
        """Returns when it is ready, or has begun to end."""
        services, limit = self._services, self._services.timings.start
        try:
            source = await services.in_store(services.store.load, self.package, self.digest)
            if self.state != "starting":
                return
            worker = self.worker = WorkerProcess(services, self.package, self.digest)
        except SupervisorError as error:
            self.dispose(Failure("host", error.message, error.code))
            return
        jobs = self.jobs = Jobs(services, worker, self.package, self._owners)
        name = f"{self.package}.activate"
        activation = Call(services, worker, self.package, name, jobs.adopt_daemons)
        self.calls[protocol.ACTIVATION] = activation
        listener.start_soon(self._listen, worker, source)
        late = f"it had not loaded and activated after {limit:g} s"
        await self._expect(lambda: self.state != "starting", limit, late)

    async def _excuse_if_crowded(self, was_shared: bool) -> None:
        """A start that others may have spoilt says nothing of the version, and is tried again."""
        failure = None if self.tools else self.failure
        if failure is None or failure.kind not in ("start", "crash"):
            return
        if self._forerunners.were_there:
            self.failure = Failure("crowded", f"{_CROWDED} {failure.cause}")
        elif was_shared and (failure.timed_out or await self._has_served()):
            self.failure = Failure("crowded", f"{_NOT_ALONE} {failure.cause}")

    async def _has_served(self) -> bool:
        history = self._services.store.history
        try:
            return await self._services.in_store(history.has_served, self.package, self.digest)
        except SupervisorError:
            return True  # a second try costs less than a wrong verdict

    async def _end_worker(self, worker: WorkerProcess) -> None:
        if self._died:
            with trio.move_on_after(_EXIT_SECONDS):
                await worker.gone.wait()
        elif self.tools and not self.failure:
            await self._wait_commands_gone()
            with trio.move_on_after(self._services.timings.dispose):
                await self._changes.until(lambda: self._hung_up or self._handlers_settled())
                worker.send(protocol.Dispose())
                await worker.gone.wait()
        worker.kill()
        await worker.gone.wait()
        await self._wait_commands_gone()

    def _handlers_settled(self) -> bool:
        return all(call.ended for call in self.calls.values())

    async def _wait_commands_gone(self) -> None:
        for owner in self._owners():
            await owner.wait_commands_gone()

    async def _listen(self, worker: WorkerProcess, source: bytes) -> None:
        try:
            while (payload := await worker.channel.receive()) is not None:
                self._handle(worker, protocol.decode_for_runtime(payload), source)
        except (msgspec.DecodeError, SupervisorError, ValueError) as error:
            cause = f"its worker sent something that is not our protocol ({error})"
            self.dispose(Failure("host" if worker.pid is None else "crash", cause))
        self._hung_up = True
        self._died = self.state != "disposing"
        self.dispose()
        self._changes.announce()

    def _handle(self, worker: WorkerProcess, message: protocol.ToRuntime, source: bytes) -> None:
        match message:
            case protocol.RunCommand():
                call = self.calls.get(message.call)
                if call is None:
                    refuse_command(worker, message.id)
                elif call.open and self.jobs and (refusal := self.jobs.refusal_of(message.spec)):
                    refuse_command(worker, message.id, refusal)
                else:
                    call.run_command(message)
            case protocol.ToolAnswer() if call := self.calls.get(message.call):
                call.end(message)
                if self.state == "disposing":  # only then does anyone wait for the handlers
                    self._changes.announce()
            case protocol.StopCommand() if call := self.calls.get(message.call):
                call.stop_command(message.id)
            case protocol.Progress() if call := self.calls.get(message.call):
                if call.on_progress:
                    call.on_progress(message)
            case protocol.AskJob() if self.jobs:
                self.jobs.ask(message)
            case protocol.StartJob() if self.jobs:
                self.jobs.start(message, self.calls.get(message.call))
            case protocol.Withdraw() if self.jobs:
                self.jobs.withdraw(message.id)
            case protocol.Hello():
                worker.greeted(message.pid)
                if message.release == VERSION:
                    workspace = os.fsencode(self._services.location.workspace)
                    worker.send(protocol.Load(self.package, source, workspace))
                else:
                    cause = f"release {message.release} has replaced {VERSION}; restart the runtime"
                    self.dispose(Failure("host", cause))
            case protocol.Ready():
                self.tools = {info.name: info for info in message.tools}
                self.calls[protocol.ACTIVATION].end(None)
                self._move("ready")
                self._on_change(self)
            case protocol.LoadFailed():
                blame = message.blame
                self.dispose(Failure("start" if blame == "package" else blame, message.cause))
            case protocol.Pong():
                self._pongs += 1
                self._changes.announce()
            case protocol.Blocked():
                self._blocker = message.tool
                self._changes.announce()
