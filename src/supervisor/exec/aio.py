"""`supervisor.exec` for asyncio. Cancelling a task cleans up before the cancellation goes on.

result = await aio.run(["git", "status"], timeout=10)
"""

import asyncio
import contextlib
import functools
from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Any, Literal, Unpack, overload

from supervisor._engine import (
    MAX_JOBS,
    MAX_RUNNING,
    CommandRequest,
    ExecOptions,
    Executor,
    Job,
    StrPath,
    ThreadedDriver,
    ThreadedJob,
    ThreadRequest,
    Undo,
    check_limits,
    make_spec,
    shared_driver,
)
from supervisor._result import ExecResult

__all__ = ["Supervisor", "open_supervisor", "run"]


async def _wait_for(
    driver: ThreadedDriver, request: ThreadRequest, undo: Undo | None = None
) -> Any:
    """As `ThreadedDriver.wait_for`."""
    loop = asyncio._get_running_loop()
    if loop is None and not request.is_clean_up:
        raise RuntimeError("no running event loop")
    if loop is None or not driver.can_wait():  # the collector is closing an abandoned coroutine
        return driver.send_without_waiting(request)
    finished = asyncio.Event()

    def on_done() -> None:
        with contextlib.suppress(RuntimeError):  # the loop was closed under its task
            loop.call_soon_threadsafe(finished.set)

    request.on_done = on_done
    driver.send(request)
    try:
        await finished.wait()
    except GeneratorExit:  # its task was abandoned, and can wait for nothing any more
        driver.abandon(request, undo)
        raise
    except asyncio.CancelledError:
        driver.cancel(request)
        while not request.done:
            with contextlib.suppress(asyncio.CancelledError):
                await finished.wait()
        request.raise_cleanup_error()
        if undo and request.value:
            await _wait_for(driver, undo(request.value))
        raise
    return request.result()


class AsyncioSupervisor(Executor):
    """As `supervisor.exec.Supervisor`. Any number of event loops and threads may share one."""

    def __init__(self, driver: ThreadedDriver) -> None:
        self._driver = driver

    async def _exec(self, argv: object, options: Mapping[str, Any]) -> ExecResult[Any]:
        if not self._driver.can_wait():
            async with self._temporary_supervisor() as runner:
                return await runner._exec(argv, options)
        request = CommandRequest(make_spec(argv, options), self._driver.launcher())
        result: ExecResult[Any] = await _wait_for(self._driver, request)
        return result

    @contextlib.asynccontextmanager
    async def _start(self, argv: object, options: Mapping[str, Any]) -> AsyncIterator[Job[Any]]:
        if not self._driver.can_wait():
            async with (
                self._temporary_supervisor() as runner,
                runner._start(argv, options) as other,
            ):
                yield other
            return
        threaded_job = ThreadedJob(functools.partial(_wait_for, self._driver))
        job = await threaded_job.start(make_spec(argv, options), self._driver.launcher())
        try:
            yield job
        finally:
            await threaded_job.close()

    def _temporary_supervisor(self) -> contextlib.AbstractAsyncContextManager["AsyncioSupervisor"]:
        """Another supervisor, for a finalizer that has interrupted a thread of this one's."""
        self._driver.check_open()
        return open_supervisor()

    async def aclose(self) -> None:
        """Refuse new commands, stop the others, and wait until no process of ours remains."""
        await _wait_for(self._driver, self._driver.closing())


# The name under which this class was released.
Supervisor = AsyncioSupervisor


@contextlib.asynccontextmanager
async def open_supervisor(
    max_running: int = MAX_RUNNING, max_waiting: int | None = None, max_jobs: int = MAX_JOBS
) -> AsyncIterator[AsyncioSupervisor]:
    """As `supervisor.exec.open_supervisor`."""
    driver = ThreadedDriver(check_limits(max_running, max_waiting, max_jobs))
    runner = AsyncioSupervisor(driver)
    with driver.opening() as opening:
        try:
            await _wait_for(driver, opening)
            yield runner
        finally:
            await runner.aclose()


@overload
async def run(
    argv: Sequence[StrPath], *, text: Literal[True] = True, **options: Unpack[ExecOptions]
) -> ExecResult[str]: ...


@overload
async def run(
    argv: Sequence[StrPath], *, text: Literal[False], **options: Unpack[ExecOptions]
) -> ExecResult[bytes]: ...


async def run(argv: Sequence[StrPath], **options: Any) -> ExecResult[Any]:
    """`exec`, on a supervisor that the whole process shares and that closes at its exit."""
    return await AsyncioSupervisor(shared_driver())._exec(argv, options)
