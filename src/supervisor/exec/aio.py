"""Run commands and jobs from asyncio code.

The options, results, errors and jobs are those of `supervisor.exec`. Cancelling a task stops its
command, and `CancelledError` is raised once its processes are gone. The first use starts a
background thread, which lasts as long as the process.

```python
import asyncio
from supervisor.exec import aio

result = asyncio.run(aio.run(["echo", "hello"], timeout=10))
print(result.stdout, end="")  # hello
```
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
    """Send a request and await its value. This is `ThreadedDriver.wait_for` for asyncio."""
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
    """Runs commands and jobs under asyncio, and owns their processes.

    Get one from `open_supervisor`. Any number of tasks, event loops and threads may share it. This
    class is also available as `aio.Supervisor`.
    """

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
        """Another supervisor, for a finalizer that is running on one of our own threads."""
        self._driver.check_open()
        return open_supervisor()

    async def aclose(self) -> None:
        """Refuse new commands, stop the others, and wait until all their processes are gone.

        The callers of those commands get `EXEC_DISPOSED`. Leaving the supervisor's block calls this
        method. It may be called more than once, and cancellation does not cut it short.

        Raises:
            ExecError: `EXEC_CLEANUP` if a process of a command that it stopped could not be killed.
        """
        await _wait_for(self._driver, self._driver.closing())


# The name under which this class was released.
Supervisor = AsyncioSupervisor


@contextlib.asynccontextmanager
async def open_supervisor(
    max_running: int = MAX_RUNNING, max_waiting: int | None = None, max_jobs: int = MAX_JOBS
) -> AsyncIterator[AsyncioSupervisor]:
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
        async with aio.open_supervisor(max_running=4) as runner:
            result = await runner.exec(["git", "status"], timeout=10)
        ```
    """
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
    """Run a program, and return once it and every process that it started are gone.

    This is `exec` on a supervisor that the whole process shares, which closes when Python exits.

    Args:
        argv: The program and its arguments. No shell is involved.
        **options: The options of `supervisor.exec.Supervisor.exec`, such as `timeout` (60
            seconds by default), `cwd`, `env`, `input`, `check` and `text`.

    Returns:
        How the command ended, and its output.

    Raises:
        SupervisorError: `INVALID_ARGUMENT` for a bad `argv` or option.
        ExecError: The command could not start, went past a limit, or failed with `check` set.
            The codes are those of `supervisor.exec.Supervisor.exec`.

    Example:
        ```python
        result = await aio.run(["git", "status"], timeout=10, check=True)
        ```
    """
    return await AsyncioSupervisor(shared_driver())._exec(argv, options)
