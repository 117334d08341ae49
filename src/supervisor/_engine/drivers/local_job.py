"""A job under trio, on the thread that runs its engine."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import trio

from supervisor._engine.drivers.driver import Driver
from supervisor._engine.drivers.engine_job import EngineJob
from supervisor._engine.model.limits import too_many_jobs
from supervisor._engine.model.options import Spec
from supervisor.errors import ExecError

if TYPE_CHECKING:
    from supervisor._engine.pool.engine import Engine

T = TypeVar("T")


class LocalJob(EngineJob):
    def __init__(
        self, driver: Driver, spec: Spec, on_ended: Callable[[], None] = lambda: None
    ) -> None:
        self._driver = driver
        self._on_ended = on_ended
        self._ended = trio.Event()
        self._waiters = trio.lowlevel.ParkingLot()
        super().__init__(spec, self._waiters.unpark_all)
        self.command.network = driver.network

    @classmethod
    @trio.lowlevel.enable_ki_protection
    async def start(cls, driver: Driver, spec: Spec) -> "LocalJob":
        """Start a job, and return when it runs. The caller must `close` it."""
        await trio.lowlevel.checkpoint_if_cancelled()
        job = cls(driver, spec)
        job.submit()
        try:
            await job.started()
        except BaseException:
            await job.close()
            raise
        return job

    def submit(self) -> None:
        driver, queue_key = self._driver, self.command.queue_key
        if driver.jobs[queue_key] >= driver.max_jobs and not driver.engine.closing:
            raise too_many_jobs(driver.max_jobs)
        driver.jobs[queue_key] += 1
        try:
            driver.engine.submit(self.command)
        except ExecError:
            driver.jobs[queue_key] -= 1
            raise

    @trio.lowlevel.enable_ki_protection
    async def ask(self, op: str, *arguments: Any) -> Any:
        await trio.lowlevel.checkpoint()
        return await getattr(self, op)(*arguments)

    @trio.lowlevel.enable_ki_protection
    async def close(self) -> None:
        """Stop the job and wait until it is gone, even if cancelled."""
        if not self.over:
            self._engine.stop([self.command], "stopped")
        await self._driver.wait_until_gone(self._ended, [self.command])

    @property
    def _engine(self) -> "Engine":
        return self._driver.engine

    def _on_command_end(self) -> None:
        super()._on_command_end()
        self._driver.jobs[self.command.queue_key] -= 1
        self._ended.set()
        self._waiters.unpark_all()
        self._on_ended()

    async def _until(self, condition: Callable[[], object], seconds: float = math.inf) -> None:
        with trio.move_on_after(seconds):
            while not (condition() or self.over):
                await self._waiters.park()

    async def _call_blocking(self, function: Callable[[], T]) -> T:
        return await trio.to_thread.run_sync(function, abandon_on_cancel=True)

    def _now(self) -> float:
        return trio.current_time()
