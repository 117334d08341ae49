"""The public face of the engine."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any, Literal, Unpack, overload

from supervisor._common import checks
from supervisor._engine.drivers.driver import MAX_JOBS, MAX_RUNNING, Driver
from supervisor._engine.drivers.local_job import LocalJob
from supervisor._engine.job import Job
from supervisor._engine.model.options import ExecOptions, StrPath, job_options, make_spec
from supervisor._result import ExecResult


class Executor(ABC):
    """Gives a class the typed `exec` and `start` methods."""

    @overload
    async def exec(
        self, argv: Sequence[StrPath], *, text: Literal[True] = True, **options: Unpack[ExecOptions]
    ) -> ExecResult[str]: ...

    @overload
    async def exec(
        self, argv: Sequence[StrPath], *, text: Literal[False], **options: Unpack[ExecOptions]
    ) -> ExecResult[bytes]: ...

    @overload
    async def exec(
        self, argv: Sequence[StrPath], *, text: bool, **options: Unpack[ExecOptions]
    ) -> ExecResult[Any]: ...

    async def exec(self, argv: Sequence[StrPath], **options: Any) -> ExecResult[Any]:
        """Run `argv`, with no shell, and return once it and all its descendants are gone.

        That holds when it raises or is cancelled too; the one exception is `EXEC_CLEANUP`.

        Options, with times in seconds:
            cwd: the folder to run in.
            env: laid over the inherited environment; a `None` value removes a name.
            inherit_env (True): `False` starts from an empty environment.
            input: text or bytes for stdin, which is otherwise /dev/null.
            timeout (60): from the spawn; `None` for none.
            linger (0.25): how long descendants get to end by themselves after the exit.
            grace (2): between SIGTERM and SIGKILL.
            max_bytes (1 MiB): stdout and stderr together; one byte more stops the command.
            allow_truncated (False): return a marked prefix on overflow or bad UTF-8.
            text (True): `False` gives bytes.
            check (False): raise `EXEC_FAILED` on a non-zero code or a signal that was not ours.
            tail_bytes: run on past `max_bytes`, and keep this much of each stream's end.
            spill, max_spill_bytes (1 GiB): run on past `max_bytes`, with all output in this file.
            merge_stderr (False): stderr goes to stdout, in the true order.
            errors ("strict"): "replace" goes on past bad UTF-8, and sets `invalid_utf8`.
            pty (False), pty_size ((24, 80)): run on a terminal of so many rows and columns.
            idle_timeout: stop it after so long without output.
            max_memory: stop it when its whole tree is seen to use more bytes. Sampled.
            network ("host"): "loopback" gives it a network of its own, with only `lo`.
            daemons ("stop"): "keep" lets what left its process group live until the owner closes.
        """
        return await self._exec(argv, options)

    @overload
    def start(
        self, argv: Sequence[StrPath], *, text: Literal[True] = True, **options: Unpack[ExecOptions]
    ) -> AbstractAsyncContextManager[Job[str]]: ...

    @overload
    def start(
        self, argv: Sequence[StrPath], *, text: Literal[False], **options: Unpack[ExecOptions]
    ) -> AbstractAsyncContextManager[Job[bytes]]: ...

    def start(
        self, argv: Sequence[StrPath], **options: Any
    ) -> AbstractAsyncContextManager[Job[Any]]:
        """Run `argv` as a job, for the length of an `async with` block, which then stops it.

        The options are those of `exec`, but `timeout` is `None` and `merge_stderr` is `True`.
        `max_bytes` bounds the unread output, past which the job is held back; with `tail_bytes`
        it is never held back, and unread output older than that is dropped.
        """
        return self._start(argv, job_options(options))

    @abstractmethod
    def _start(
        self, argv: object, options: Mapping[str, Any]
    ) -> AbstractAsyncContextManager[Job[Any]]: ...

    @abstractmethod
    async def _exec(self, argv: object, options: Mapping[str, Any]) -> ExecResult[Any]: ...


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
