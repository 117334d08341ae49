"""One call on a worker, and the commands that it owns."""

import json
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from supervisor._engine import Command, raise_unless_gone
from supervisor._service.services import Changes, Services
from supervisor._service.worker_process import WorkerProcess
from supervisor._worker import protocol
from supervisor.errors import ExecError, SupervisorError

OnProgress = Callable[[protocol.Progress], None]


@dataclass(slots=True)
class CallRequest:
    tool: str
    arguments: bytes  # a JSON object
    texts: list[tuple[str, str]]  # name=value pairs, to be read by the tool's own types
    env: dict[bytes, bytes] = field(repr=False)
    actor: str
    key: str | None = None
    on_progress: OnProgress | None = None
    lenient: bool = False  # text is taken for a number, say, since models often write "2" for 2


@dataclass(slots=True)
class Answer:
    json: bytes
    digest: str  # of the version that gave it
    replayed: bool = False  # the tool did not run for this call
    info: protocol.ToolInfo | None = None

    def value(self) -> Any:
        try:
            return json.loads(self.json)
        except RecursionError:
            message = "The tool ran, but its result is nested too deeply to be read. Flatten it."
            raise SupervisorError("TOO_LARGE", message) from None


class Call:
    """An owner of commands: a tool's run, a worker's activation, or a generation as a whole."""

    def __init__(
        self,
        services: Services,
        worker: WorkerProcess,
        package: str,
        name: str,
        on_daemons: Callable[[Command], None],
        on_progress: OnProgress | None = None,
    ) -> None:
        self.name = name
        self.started = time.monotonic()
        self.on_progress = on_progress
        self.commands: dict[int, Command] = {}
        self.answer: protocol.ToolAnswer | None = None
        self._services = services
        self._worker = worker
        self._package = package
        self._on_daemons = on_daemons
        self.open = True
        self.ended = False
        self._unclean: list[Command] = []
        self._changes = Changes()

    def run_command(self, request: protocol.RunCommand) -> None:
        """Checks that the call is open and records the command, with no checkpoint between."""
        if not self.open:
            refuse_command(self._worker, request.id)
            return
        command = Command(
            request.spec, partial(self._on_settled, request.id), queue_key=self._package
        )
        self.commands[request.id] = command
        try:
            self._services.driver.engine.submit(command)
        except ExecError as error:
            del self.commands[request.id]
            refuse_command(self._worker, request.id, error)

    def stop_command(self, command_id: int) -> None:
        if command := self.commands.get(command_id):
            self._stop([command])

    def _stop(self, commands: list[Command]) -> None:
        # Not "disposed", which would take kept daemons too. Those are the generation's.
        self._services.driver.engine.stop(commands, "stopped", self._services.timings.longest_grace)

    def _on_settled(self, command_id: int) -> None:
        command = self.release(command_id)
        if isinstance(command.end, ExecError):
            refuse_command(self._worker, command_id, command.end)
        else:
            self._worker.send(protocol.CommandEnded(command_id, command.end, None))

    def adopt(self, command_id: int, command: Command) -> None:
        """Own a command that is already running, until it is released."""
        self.commands[command_id] = command
        if not self.open:
            self._stop([command])

    def release(self, command_id: int) -> Command:
        """The command has settled."""
        command = self.commands.pop(command_id)
        if not self._services.note_settled(command):
            self._unclean.append(command)
        if command.daemons and command.daemons.end is None:
            self._on_daemons(command.daemons)
        if not self.open:
            self._changes.announce()
        return command

    def close(self) -> None:
        """Admit no more commands, and stop those that there are."""
        if self.open:
            self.open = False
            if self.commands:
                self._stop(list(self.commands.values()))

    def end(self, answer: protocol.ToolAnswer | None) -> None:
        """The handler is over: it answered, or its worker is gone."""
        if not self.ended:
            self.answer, self.ended = answer, True
            self.close()
            self._changes.announce()

    async def wait_ended(self) -> None:
        await self._changes.until(lambda: self.ended)

    async def wait_commands_gone(self) -> None:
        await self._changes.until(lambda: not self.commands)

    def raise_unless_clean(self) -> None:
        """Whatever the tool made of the error: no answer may hide a survivor."""
        raise_unless_gone(self._unclean)


def refuse_command(
    worker: WorkerProcess, command_id: int, error: SupervisorError | None = None
) -> None:
    error = error or ExecError("EXEC_DISPOSED", "The command did not start: its call has ended.")
    worker.send(protocol.CommandEnded(command_id, None, protocol.Fault.of(error)))
