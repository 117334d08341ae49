"""Run commands and jobs from ordinary synchronous code.

The options, results and errors are those of `supervisor.exec`. Ctrl-C stops the command, and
`KeyboardInterrupt` is raised once its processes are gone. A command is looked after by the thread
that asked for it. Only a job, `spill`, a `Path`, `"tee"` and `daemons="keep"` need another.

```python
from supervisor.exec import blocking

result = blocking.run(["echo", "hello"], timeout=10)
print(result.stdout, end="")  # hello
```
"""

import contextlib
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, Unpack, overload

from supervisor._common import checks
from supervisor._common.coroutines import run_without_loop
from supervisor._engine import (
    MAX_JOBS,
    MAX_RUNNING,
    BlockingExecutor,
    BlockingJob,
    ExecOptions,
    Limits,
    Stages,
    StrPath,
    make_spec,
)
from supervisor._result import ExecResult

# Elsewhere the import must succeed, so that opening can say what is wrong.
if TYPE_CHECKING or sys.platform == "linux":
    from supervisor._engine import (
        BlockingCall,
        BlockingWaiter,
        SharedDriver,
        ThreadedJob,
        shared_driver,
    )

__all__ = ["Job", "Supervisor", "open_supervisor", "pipeline", "run"]


class BlockingSupervisor(BlockingExecutor):
    """Runs commands and jobs, and owns their processes. Its methods block.

    Get one from `open_supervisor`. Threads may share it, and each command gets the rights of the
    thread that asked for it. This class is also available as `blocking.Supervisor`.
    """

    def __init__(self, driver: "SharedDriver") -> None:
        self._driver = driver

    def _exec(self, argv: object, options: Mapping[str, Any]) -> ExecResult[Any]:
        return BlockingCall(self._driver.engines(), make_spec(argv, options)).run()

    @contextlib.contextmanager
    def _start(self, argv: object, options: Mapping[str, Any]) -> Iterator[BlockingJob[Any]]:
        link = ThreadedJob(self._driver.engines(), make_spec(argv, options), BlockingWaiter)
        try:
            yield BlockingJob(run_without_loop(link.start()))
        finally:
            run_without_loop(link.close())

    def close(self) -> None:
        """Refuse new commands, stop the others, and wait until all their processes are gone.

        The callers of those commands get `EXEC_DISPOSED`. Leaving the supervisor's block calls this
        method. It may be called more than once, and Ctrl-C only skips the rest of the grace.

        Raises:
            ExecError: `EXEC_CLEANUP` if a process of a command that it stopped could not be killed.
        """
        run_without_loop(self._driver.close(BlockingWaiter()))


# The names under which these classes were released.
Job = BlockingJob
Supervisor = BlockingSupervisor


@contextlib.contextmanager
def open_supervisor(
    max_running: int = MAX_RUNNING, max_waiting: int | None = None, max_jobs: int = MAX_JOBS
) -> Iterator[BlockingSupervisor]:
    """Open a supervisor for the length of a `with` block.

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
        with blocking.open_supervisor(max_running=4) as runner:
            result = runner.exec(["git", "status"], timeout=10)
        ```
    """
    limits = Limits(max_running, max_waiting, max_jobs)
    checks.require_linux()
    runner = BlockingSupervisor(SharedDriver(limits))
    try:
        yield runner
    finally:
        runner.close()


@overload
def run(
    argv: Sequence[StrPath], *, text: Literal[True] = True, **options: Unpack[ExecOptions]
) -> ExecResult[str]: ...


@overload
def run(
    argv: Sequence[StrPath], *, text: Literal[False], **options: Unpack[ExecOptions]
) -> ExecResult[bytes]: ...


def run(argv: Sequence[StrPath], **options: Any) -> ExecResult[Any]:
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
        result = blocking.run(["git", "status"], timeout=10, check=True)
        ```
    """
    checks.require_linux()
    return BlockingCall(shared_driver().engines(), make_spec(argv, options)).run()


@overload
def pipeline(
    stages: Sequence[Sequence[StrPath]],
    *,
    text: Literal[True] = True,
    **options: Unpack[ExecOptions],
) -> ExecResult[str]: ...


@overload
def pipeline(
    stages: Sequence[Sequence[StrPath]], *, text: Literal[False], **options: Unpack[ExecOptions]
) -> ExecResult[bytes]: ...


def pipeline(stages: Sequence[Sequence[StrPath]], **options: Any) -> ExecResult[Any]:
    """Run programs with each one's stdout joined to the next one's stdin, and no shell.

    This is `Supervisor.pipeline` on the supervisor that `run` uses.

    Example:
        ```python
        result = blocking.pipeline([["seq", "1000000"], ["head", "-n", "2"]], check=True)
        ```
    """
    checks.require_linux()
    return BlockingCall(shared_driver().engines(), make_spec(Stages(stages), options)).run()
