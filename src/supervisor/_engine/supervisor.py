"""The public face of the engine."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Any

from supervisor._common import checks
from supervisor._engine.drivers.driver import MAX_JOBS, MAX_RUNNING, Driver
from supervisor._engine.drivers.local_job import LocalJob
from supervisor._engine.executor import Executor
from supervisor._engine.job import Job
from supervisor._engine.model.options import make_spec
from supervisor._result import ExecResult


class Supervisor(Executor):
    """Runs commands, and owns them. Get one from `open_supervisor`."""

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
        """Refuse new commands, stop the others, and wait until no process of ours remains.

        Their callers get `EXEC_DISPOSED`. It is idempotent, and cancellation does not cut it
        short. Raises `EXEC_CLEANUP` if one of the commands that it stopped cannot be killed.
        """
        await self._driver.aclose()


@asynccontextmanager
async def open_supervisor(
    max_running: int = MAX_RUNNING, max_waiting: int | None = None, max_jobs: int = MAX_JOBS
) -> AsyncIterator[Supervisor]:
    """Open a supervisor. Leaving the block closes it.

    Past `max_running`, commands wait in order; past `max_waiting`, they get `BUSY`. Jobs do not
    count as running and never wait: past `max_jobs`, they get `BUSY`.
    """
    driver = Driver(*check_limits(max_running, max_waiting, max_jobs))
    try:
        yield Supervisor(driver)
    finally:
        await driver.aclose()


def check_limits(
    max_running: int, max_waiting: int | None, max_jobs: int
) -> tuple[int, int | None, int]:
    return (
        checks.count("max_running", max_running, minimum=1),
        None if max_waiting is None else checks.count("max_waiting", max_waiting),
        checks.count("max_jobs", max_jobs),
    )
