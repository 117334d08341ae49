"""Who owns a package's commands.

A worker can be killed at any instant, so it spawns nothing itself: it asks the runtime for each
command. Every such command has an owner, which is a call or else the generation as a whole. Closing
an owner stops its commands and refuses new ones, and that is what keeps a call from leaving any.
"""

import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import partial
from typing import Protocol

from supervisor._common import codes
from supervisor._common.tasks import Notifier
from supervisor._engine import Command, Spec, raise_unless_gone
from supervisor._service.handlers import OnProgress
from supervisor._service.observing import CallNotes
from supervisor._service.workers.host import WorkerHost
from supervisor._service.workers.process import Failure, WorkerProcess
from supervisor._worker import protocol
from supervisor.errors import ExecError, SupervisorError


class Disposable(Protocol):
    async def wait_disposed(self) -> None: ...


@dataclass(slots=True)
class ToolCall:
    """All that a generation needs to run a tool."""

    tool: str
    arguments: bytes  # a JSON object
    texts: list[tuple[str, str]]  # name=value pairs, to be read by the tool's own types
    env: dict[bytes, bytes] = field(repr=False)
    actor: str
    notes: CallNotes
    # It is given the generation, if the tool runs on there after the call has ended.
    on_stuck: Callable[[Disposable], None]
    key: str | None = None
    on_progress: OnProgress | None = None
    lenient: bool = False  # text is taken for a number, say, since models often write "2" for 2
    node: str | None = None  # of a fleet, if the caller has named one
    relay: bytes | None = None  # a `Relay` as JSON, for a wrapped server
    # Once it has been sent to a worker: passes on its client's answer to that server.
    answer_server: Callable[[bytes], None] | None = None


class CommandOwner:
    """`on_daemons` is given the daemons that a command leaves under `daemons="keep"`."""

    def __init__(
        self, host: WorkerHost, worker: WorkerProcess, on_daemons: Callable[[Command], None]
    ) -> None:
        self.commands: dict[Hashable, Command] = {}
        self.open = True
        self.on_end: dict[Hashable, Callable[[Command], None]] = {}  # by the keys of `commands`
        self._host = host
        self._worker = worker
        self._on_daemons = on_daemons
        self._with_survivors: list[Command] = []
        self._changed = Notifier()

    def programs(self) -> list[Command]:
        """Its commands, with the running stages of a pipeline in place of the whole."""
        stages = (each for whole in self.commands.values() for each in whole.stages or [whole])
        return [each for each in stages if each.end is None]

    def adopt(self, key: Hashable, command: Command) -> None:
        """Own a command until it is released."""
        self.commands[key] = command
        if not self.open:
            self._stop([command])

    def release(self, key: Hashable) -> Command:
        """The command has ended."""
        command = self.commands.pop(key)
        if on_end := self.on_end.pop(key, None):
            on_end(command)
        if not self._host.note_ended(command, self._worker.mask):
            self._with_survivors.append(command)
        if command.daemons and command.daemons.end is None:
            self._on_daemons(command.daemons)
        if not self.open:
            self._changed.notify()
        return command

    def stop_command(self, key: Hashable) -> None:
        if command := self.commands.get(key):
            self._stop([command])

    def close(self) -> None:
        """Accept no more commands, and stop those that there are."""
        if self.open:
            self.open = False
            if self.commands:
                self._stop(list(self.commands.values()))

    def _stop(self, commands: list[Command]) -> None:
        # The reason "disposed" would end kept daemons too, and those belong to the generation.
        self._host.driver.engine.stop(commands, "stopped", self._host.timings.longest_grace)

    async def wait_commands_gone(self) -> None:
        """Only once it is closed."""
        await self._changed.until(lambda: not self.commands)

    def raise_unless_clean(self) -> None:
        """No answer may hide a survivor, even if the tool has caught the error."""
        raise_unless_gone(self._with_survivors)


class RunningCall(CommandOwner):
    """A tool, or `activate`, while it runs in a worker."""

    def __init__(
        self,
        host: WorkerHost,
        worker: WorkerProcess,
        name: str,
        on_daemons: Callable[[Command], None],
        on_progress: OnProgress | None = None,
        notes: CallNotes | None = None,
    ) -> None:
        super().__init__(host, worker, on_daemons)
        self._notes = notes
        self.name = name
        self.caller = notes.caller if notes else None
        self.started = time.monotonic()
        self.on_progress = on_progress
        self.answer: protocol.ToolAnswer | None = None
        self.ended = False

    def note_command(self, spec: Spec, owner: CommandOwner, key: Hashable) -> Spec:
        """Note a command or a job that this call starts, and return the spec to run."""
        if self._notes:
            spec, owner.on_end[key] = self._notes.command_begins(spec)
        return spec

    def run_command(self, request: protocol.RunCommand) -> None:
        """No other task runs between the check that the call is open and the command's start."""
        if not self.open:
            refuse_command(self._worker, request.id)
            return
        on_ended = partial(self._report_end, request.id)
        spec = self.note_command(request.spec, self, request.id)
        command = Command(spec, on_ended, queue_key=self._worker.package)
        command.network = self._worker.network
        self.commands[request.id] = command
        try:
            self._host.driver.engine.submit(command)
        except ExecError as error:
            self.release(request.id)
            refuse_command(self._worker, request.id, error)

    def _report_end(self, command_id: int) -> None:
        command = self.release(command_id)
        if isinstance(command.end, ExecError):
            refuse_command(self._worker, command_id, command.end)
            return
        try:
            self._worker.send(protocol.CommandEnded(command_id, command.end, None))
        except SupervisorError as error:  # it is too large, and raising would end the engine
            refuse_command(self._worker, command_id, error)

    def end(self, answer: protocol.ToolAnswer | None) -> None:
        """The tool is over: it has answered, or its worker is gone."""
        if not self.ended:
            self.answer, self.ended = answer, True
            self.close()
            self._changed.notify()

    async def wait_ended(self) -> None:
        await self._changed.until(lambda: self.ended)

    def value_or_raise(self, failure: Failure | None) -> bytes:
        """Once it has ended. `failure` is that of its generation, if that has failed."""
        if self.answer and self.answer.fault:
            raise self.answer.fault.error()
        if self.answer and self.answer.value is not None:
            return self.answer.value
        cause = failure.cause if failure else "its worker was ended"
        raise SupervisorError(
            codes.WORKER_LOST,
            f"{self.name} gave no answer, so check how far it got before you repeat it: {cause}",
        )


def refuse_command(
    worker: WorkerProcess, command_id: int, error: SupervisorError | None = None
) -> None:
    error = error or ExecError(
        codes.EXEC_DISPOSED, "The command did not start: its call has ended."
    )
    worker.send(protocol.CommandEnded(command_id, None, protocol.Fault.of(error)))
