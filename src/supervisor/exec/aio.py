"""Run commands and jobs from asyncio code.

The options, results, errors and jobs are those of `supervisor.exec`. Cancelling a task stops its
command, and `CancelledError` is raised once its processes are gone. A command is looked after by
the event loop that asked for it. Only a job, `spill`, a `Path`, `"tee"` and `daemons="keep"` need
a thread.

```python
import asyncio
from supervisor.exec import aio

result = asyncio.run(aio.run(["echo", "hello"], timeout=10))
print(result.stdout, end="")  # hello
```
"""

import contextlib
import sys
from collections.abc import AsyncIterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, Unpack, overload

from supervisor._common import checks
from supervisor._engine import (
    MAX_JOBS,
    MAX_RUNNING,
    ExecOptions,
    Executor,
    Job,
    Limits,
    Stages,
    StrPath,
    make_spec,
)
from supervisor._result import ExecResult

# Elsewhere the import must succeed, so that opening can say what is wrong.
if TYPE_CHECKING or sys.platform == "linux":
    from supervisor._engine import (
        AsyncioCall,
        AsyncioWaiter,
        SharedDriver,
        ThreadedJob,
        shared_driver,
    )

__all__ = ["Supervisor", "open_supervisor", "pipeline", "run"]


class AsyncioSupervisor(Executor):
    """Runs commands and jobs under asyncio, and owns their processes.

    Get one from `open_supervisor`. Any number of tasks, event loops and threads may share it. This
    class is also available as `aio.Supervisor`.
    """

    def __init__(self, driver: "SharedDriver") -> None:
        self._driver = driver

    async def _exec(self, argv: object, options: Mapping[str, Any]) -> ExecResult[Any]:
        return await AsyncioCall(self._driver.engines(), make_spec(argv, options)).run()

    @contextlib.asynccontextmanager
    async def _start(self, argv: object, options: Mapping[str, Any]) -> AsyncIterator[Job[Any]]:
        link = ThreadedJob(self._driver.engines(), make_spec(argv, options), AsyncioWaiter)
        try:
            yield await link.start()
        finally:
            await link.close()

    async def aclose(self) -> None:
        """Refuse new commands, stop the others, and wait until all their processes are gone.

        The callers of those commands get `EXEC_DISPOSED`. Leaving the supervisor's block calls this
        method. It may be called more than once, and cancellation does not cut it short.

        Raises:
            ExecError: `EXEC_CLEANUP` if a process of a command that it stopped could not be killed.
        """
        await self._driver.close(AsyncioWaiter())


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
        ExecError: `EXEC_SPAWN` if this process is out of descriptors. On leaving the
            block, `EXEC_CLEANUP` if a process could not be killed.

    Example:
        ```python
        async with aio.open_supervisor(max_running=4) as runner:
            result = await runner.exec(["git", "status"], timeout=10)
        ```
    """
    limits = Limits(max_running, max_waiting, max_jobs)
    checks.require_linux()
    runner = AsyncioSupervisor(SharedDriver(limits))
    try:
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
    checks.require_linux()
    return await AsyncioCall(shared_driver().engines(), make_spec(argv, options)).run()


@overload
async def pipeline(
    stages: Sequence[Sequence[StrPath]],
    *,
    text: Literal[True] = True,
    **options: Unpack[ExecOptions],
) -> ExecResult[str]: ...


@overload
async def pipeline(
    stages: Sequence[Sequence[StrPath]], *, text: Literal[False], **options: Unpack[ExecOptions]
) -> ExecResult[bytes]: ...


async def pipeline(stages: Sequence[Sequence[StrPath]], **options: Any) -> ExecResult[Any]:
    """Run programs with each one's stdout joined to the next one's stdin, and no shell.

    This is `Supervisor.pipeline` on the supervisor that `run` uses.

    Example:
        ```python
        result = await aio.pipeline([["seq", "1000000"], ["head", "-n", "2"]], check=True)
        ```
    """
    checks.require_linux()
    return await AsyncioCall(shared_driver().engines(), make_spec(Stages(stages), options)).run()
