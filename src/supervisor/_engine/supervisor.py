"""The public supervisor for trio."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Any

from supervisor._engine.drivers.driver import Driver
from supervisor._engine.drivers.local_job import LocalJob
from supervisor._engine.executor import Executor
from supervisor._engine.job import Job
from supervisor._engine.model.limits import MAX_JOBS, MAX_RUNNING, Limits
from supervisor._engine.model.options import make_spec
from supervisor._result import ExecResult


class Supervisor(Executor):
    """Runs commands and jobs under trio, and owns their processes.

    Get one from `open_supervisor`. Any number of tasks may use it at once.
    """

    def __init__(self, driver: Driver) -> None:
        self._driver = driver

    async def _exec(self, argv: object, options: Mapping[str, Any]) -> ExecResult[Any]:
        return await self._driver.run(make_spec(argv, options))

    @asynccontextmanager
    async def _start(self, argv: object, options: Mapping[str, Any]) -> AsyncIterator[Job[Any]]:
        spec = make_spec(argv, options)
        local = await LocalJob.start(self._driver, spec)
        try:
            yield Job(local, spec, local.pid)
        finally:
            await local.close()

    async def aclose(self) -> None:
        """Refuse new commands, stop the others, and wait until all their processes are gone.

        The callers of those commands get `EXEC_DISPOSED`. Leaving the supervisor's block calls this
        method. It may be called more than once, and cancellation does not cut it short.

        Raises:
            ExecError: `EXEC_CLEANUP` if a process of a command that it stopped could not be killed.
        """
        await self._driver.aclose()


@asynccontextmanager
async def open_supervisor(
    max_running: int = MAX_RUNNING, max_waiting: int | None = None, max_jobs: int = MAX_JOBS
) -> AsyncIterator[Supervisor]:
    """Open a supervisor for the length of an `async with` block.

    Leaving the block stops every command and job that still runs, and waits until they are gone.

    Args:
        max_running: How many commands may run at once. Further ones wait in order.
        max_waiting: How many commands may wait. Further ones get `BUSY`. `None` sets no limit.
        max_jobs: How many jobs may run at once. Further ones get `BUSY`. Jobs never wait, and do
            not count towards `max_running`.

    Yields:
        The supervisor.

    Raises:
        SupervisorError: `INVALID_ARGUMENT` for a bad limit, or `UNSUPPORTED_PLATFORM` if commands
            cannot be supervised on this machine.
        ExecError: `EXEC_SPAWN` if this process is out of descriptors or threads. On leaving the
            block, `EXEC_CLEANUP` if a process could not be killed.

    Example:
        ```python
        async with open_supervisor(max_running=4) as runner:
            result = await runner.exec(["git", "status"], timeout=10)
        ```
    """
    limits = Limits(max_running, max_waiting, max_jobs)
    driver = Driver(limits.max_running, limits.max_waiting, limits.max_jobs)
    try:
        yield Supervisor(driver)
    finally:
        await driver.aclose()
