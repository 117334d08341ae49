"""One call on a worker, and the commands that it owns."""

import time
from collections.abc import Callable
from functools import partial

from supervisor.errors import ExecError, SupervisorError
from supervisor.exec._command import Command
from supervisor.exec._driver import raise_unless_gone
from supervisor.runtime._services import Changes, Services
from supervisor.runtime._worker_process import WorkerProcess
from supervisor.sdk import _protocol as protocol

OnProgress = Callable[[protocol.Progress], None]


class Call:
    """A tool's run, or a worker's activation."""

    def __init__(
        self,
        services: Services,
        worker: WorkerProcess,
        package: str,
        name: str,
        on_progress: OnProgress | None = None,
    ) -> None:
        self.name = name
        self.started = time.monotonic()
        self.on_progress = on_progress
        self.commands: dict[int, Command] = {}
        self.answer: protocol.Answer | None = None
        self._services = services
        self._worker = worker
        self._package = package
        self._open = True
        self._ended = False
        self._stopped: list[Command] = []
        self._changes = Changes()

    def run_command(self, request: protocol.RunCommand) -> None:
        """Checks that the call is open and records the command, with no checkpoint between."""
        if not self._open:
            refuse_command(self._worker, request.id)
            return
        command = Command(request.spec, partial(self._on_settled, request.id), lane=self._package)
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
        self._services.driver.engine.stop(
            commands, "disposed", self._services.timings.longest_grace
        )

    def _on_settled(self, command_id: int) -> None:
        command = self.commands.pop(command_id)
        self._services.note_settled(command)
        if isinstance(command.end, ExecError):
            refuse_command(self._worker, command_id, command.end)
        else:
            self._worker.send(protocol.CommandEnded(command_id, command.end, None))
        if not self._open:
            self._changes.announce()

    def close(self) -> None:
        """Admit no more commands, and stop those that there are."""
        if self._open:
            self._open = False
            if self.commands:
                self._stopped = list(self.commands.values())
                self._stop(self._stopped)

    def end(self, answer: protocol.Answer | None) -> None:
        """The handler is over: it answered, or its worker is gone."""
        if not self._ended:
            self.answer, self._ended = answer, True
            self.close()
            self._changes.announce()

    @property
    def ended(self) -> bool:
        return self._ended

    async def wait_ended(self) -> None:
        await self._changes.until(lambda: self._ended)

    async def wait_commands_gone(self) -> None:
        await self._changes.until(lambda: not self.commands)

    def raise_unless_clean(self) -> None:
        raise_unless_gone(self._stopped)


def refuse_command(
    worker: WorkerProcess, command_id: int, error: SupervisorError | None = None
) -> None:
    error = error or ExecError("EXEC_DISPOSED", "The command did not start: its call has ended.")
    worker.send(protocol.CommandEnded(command_id, None, protocol.Fault.of(error)))
