"""The work that a blocking or asyncio caller hands to the trio thread."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

import trio

from supervisor._common import codes
from supervisor._engine.drivers.driver import Driver
from supervisor._engine.model.options import Spec
from supervisor._engine.pool.command import Command
from supervisor.errors import ExecError

if TYPE_CHECKING:
    from supervisor._engine.host.launcher import Launcher

Work = Callable[[Driver], Awaitable[Any]]


class ThreadRequest(ABC):
    """One piece of work, and its value or error.

    The caller sets `on_done`, sends the request, and reads the result once it is `done`. `begin`
    and `cancel` run on the trio thread.
    """

    is_clean_up = False  # a clean-up is done even for a caller who cannot wait for it
    has_result = True

    def __init__(self) -> None:
        self.on_done: Callable[[], None] = lambda: None  # called once
        self.begun = self.done = self.cancelled = False
        self.value: Any = None
        self.error: BaseException | None = None
        self._pending: set[ThreadRequest] = set()

    def keep_in(self, pending: "set[ThreadRequest]") -> None:
        """Stay in the `pending` set until done. Any thread may call this."""
        self._pending = pending
        pending.add(self)
        if self.done:
            pending.discard(self)

    @abstractmethod
    def begin(self, driver: Driver) -> None: ...

    @abstractmethod
    def cancel(self, driver: Driver, *, end_grace: bool) -> None:
        """With `end_grace`, a request that is already stopping processes kills them now."""

    def finish(self, error: BaseException | None = None) -> None:
        if not self.done:
            self.error, self.done = error, True
            self._pending.discard(self)
            self.on_done()

    def result(self) -> Any:
        if self.error:
            raise self.error
        return self.value

    def raise_cleanup_error(self) -> None:
        """Raise `EXEC_CLEANUP` if a process may be alive, even for a caller who has left."""
        if isinstance(self.error, ExecError) and self.error.code == codes.EXEC_CLEANUP:
            raise self.error


class TaskRequest(ThreadRequest):
    """Runs an async function in a trio task."""

    def __init__(self, work: Work, *, is_clean_up: bool = False, has_result: bool = False) -> None:
        super().__init__()
        self.is_clean_up, self.has_result = is_clean_up, has_result
        self._work = work
        self._task: trio.lowlevel.Task | None = None
        self._scope: trio.CancelScope | None = None

    def begin(self, driver: Driver) -> None:
        self._task = trio.lowlevel.spawn_system_task(self._run, driver)

    async def _run(self, driver: Driver) -> None:
        try:
            with trio.CancelScope() as self._scope:
                if self.cancelled:  # it starts all the same, since a close must still happen
                    self._scope.cancel()
                self.value = await self._work(driver)
        except Exception as error:
            self.finish(error)
        else:
            self.finish()

    def cancel(self, driver: Driver, *, end_grace: bool) -> None:
        if end_grace and self._task:
            driver.end_grace(self._task)
        if self._scope:
            self._scope.cancel()


class CommandRequest(ThreadRequest):
    """Does what `Driver.run` does, but without a task, which saves two turns of trio's loop."""

    def __init__(self, spec: Spec, launcher: "Launcher") -> None:
        super().__init__()
        self._command = Command(spec, self._on_ended, launcher=launcher)

    def begin(self, driver: Driver) -> None:
        if self.cancelled:
            self.finish()
        else:
            driver.engine.submit(self._command)

    def _on_ended(self) -> None:
        # Break the reference cycle, or the output would stay in memory until a garbage collection.
        self._command.on_settled = lambda: None
        try:
            self.value = self._command.result()
        except Exception as error:
            self.finish(error)
        else:
            self.finish()

    def cancel(self, driver: Driver, *, end_grace: bool) -> None:
        grace = 0 if end_grace and self.cancelled else None
        driver.engine.stop([self._command], "stopped", longest_grace=grace)
