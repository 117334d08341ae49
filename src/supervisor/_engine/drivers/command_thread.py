"""A thread and an engine for one command that must be looked after while its caller is away.

That is a job, a command that may leave daemons, one whose files need a thread anyway, or one
whose limits a blocked event loop would fail to check. The caller starts the thread, so the command
has the caller's rights. No signal handler runs here, so Ctrl-C cannot break this engine, and with
it a job or daemons that must outlive the interruption. The thread ends, and takes its warden along,
when the command and its daemons have.
"""

from functools import partial

from supervisor._engine.drivers.engines import Engines
from supervisor._engine.drivers.guard import GuardedEngine
from supervisor._engine.drivers.waiting import finish_blocking
from supervisor._engine.host.threads import Wakeup, start_thread
from supervisor._engine.model.signals import raise_if_from_handler
from supervisor._engine.model.start_errors import cannot_start, owner_is_closing
from supervisor._engine.pool.command import Command
from supervisor.errors import ExecError


class CommandThread:
    """After `start` or `stop`, the command's `on_settled` will be called, perhaps repeatedly."""

    def __init__(self, engines: Engines, command: Command) -> None:
        self.guard = GuardedEngine(has_thread=True)
        self.guard.borrow(self)
        self._engines = engines
        self._command, command.network = command, engines.network
        # An interrupted caller cannot know whether the thread started. So the thread tries to store
        # True under the key 0, and `stop` False. The first to do so decides if the command runs.
        self._runs: dict[int, bool] = {}

    def start(self) -> None:
        try:
            start_thread(self._run)
        except OSError as error:
            raise_if_from_handler(error)
            self._runs[0] = False
            self._refuse(cannot_start(error))

    def stop(self, end_grace: bool = False) -> None:
        if self._runs.setdefault(0, False):
            self.guard.stop(self._command, end_grace=end_grace)
        else:
            self._refuse(owner_is_closing())

    def _refuse(self, error: ExecError) -> None:
        self.guard.gone = True
        self._engines.advance_discarding(self.guard, False)
        self._command.end = self._command.end or error
        self._finish()

    def _run(self) -> None:
        if not self._runs.setdefault(0, True):
            return
        guard, command = self.guard, self._command
        try:
            self._engines.add(guard)  # only now is there a thread for `close` to wait for
            guard.submit(command, self._engines.is_open)
            while guard.engine and self._is_needed():
                guard.engine.wait(self._serve())
                guard.poll()
            if not guard.broken:
                self._finish()
        finally:
            finish_blocking(partial(self._engines.advance_discarding, guard), self._pause)
            self._finish()

    def _is_needed(self) -> bool:
        command = self._command
        has_daemons = command.daemons is not None and command.daemons.end is None
        return (command.end is None or has_daemons) and not self.guard.broken

    def _pause(self, seconds: float) -> None:
        if self.guard.engine and not self.guard.broken:
            self.guard.engine.wait(seconds)
        else:
            Wakeup().wait(seconds)

    def _serve(self) -> float | None:
        """Do a subclass's work between polls. Returns how long the next wait may last."""
        return None

    def _finish(self) -> None:
        self._command.end = self._command.end or owner_is_closing()
        self._command.on_settled()
