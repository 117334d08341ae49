"""`BlockingContext`, the `ctx` of a plain `def`. It runs the methods of a `Context` to the end."""

import contextlib
from collections.abc import Coroutine, Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Any, Literal, TypeVar, Unpack, overload

from supervisor._engine import BlockingExecutor, BlockingJob, ExecOptions, Job, StrPath
from supervisor._result import ExecResult, Output
from supervisor._worker.base_context import BaseContext
from supervisor._worker.context import Context
from supervisor._worker.schedulers import ThreadScheduler, current_scheduler

T = TypeVar("T")


class _PackageJob(BlockingJob[Output]):
    def __init__(self, job: Job[Any], scheduler: ThreadScheduler) -> None:
        def run(method: Coroutine[Any, Any, T]) -> T:
            # A package may keep a job for later calls, beyond the reach of this one's cancellation.
            return (ThreadScheduler() if scheduler.has_ended else scheduler).run(method)

        super().__init__(job, run)

    def stop(self) -> ExecResult[Output]:
        """It works in the `finally` block of a cancelled call, since a `def` has no shield."""

        async def stop() -> ExecResult[Output]:
            with current_scheduler().shield():
                return await self._job.stop()

        return self._run(stop())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _PackageJob) and other._job is self._job

    def __hash__(self) -> int:
        return hash(self._job)


class BlockingContext(BaseContext, BlockingExecutor):
    """The `ctx` of a tool or a hook that is a plain `def`: a `Context`, without `await`.

    Its commands and jobs follow the same rules. Threads that the function starts may use it too.

    When the call is cancelled or times out, its commands are stopped. Then `exec`, `start`,
    `start_job`, `progress` and the methods of its jobs raise an exception that `except Exception`
    does not catch. Let that end the function.

    ```python
    @tool
    def count(ctx: BlockingContext, path: str) -> int:
        "Count the lines of a file."
        return int(ctx.exec(["wc", "-l", ctx.path(path)], check=True).stdout.split()[0])
    ```
    """

    def __init__(self, context: Context, scheduler: ThreadScheduler) -> None:
        super().__init__(context._link, context._name, context.workspace, context._env, context.key)
        self._origin = context._origin
        self._context = context
        self._scheduler = scheduler

    def progress(
        self,
        done: float | str | None = None,
        total: float | None = None,
        message: str | None = None,
    ) -> None:
        """Tell the caller how far the call has come.

        A report is dropped if the caller is not listening, or is not keeping up. Call this now and
        then in a long computation, which then also ends when its call is cancelled.

        Args:
            done: How much is done, in any unit. A string here is taken as the message.
            total: How much there is to do, if that is known.
            message: What is happening. Only its first 1000 characters are sent.

        Raises:
            SupervisorError: `INVALID_ARGUMENT` if `done` or `total` is not a finite number.
        """
        self._scheduler.run(self._context.progress(done, total, message))

    @property
    def jobs(self) -> Mapping[str, BlockingJob[Any]]:
        """A snapshot of the jobs from `start_job`, by name, oldest first.

        It includes those that an `async def` has started. A job that has ended stays until its name
        is used again, or until there are more than 64.
        """
        jobs = self._context.jobs.items()
        return MappingProxyType({name: _PackageJob(job, self._scheduler) for name, job in jobs})

    @overload
    def start_job(
        self,
        name: str,
        argv: Sequence[StrPath],
        *,
        label: str = "",
        text: Literal[True] = True,
        **options: Unpack[ExecOptions],
    ) -> BlockingJob[str]: ...

    @overload
    def start_job(
        self,
        name: str,
        argv: Sequence[StrPath],
        *,
        label: str = "",
        text: Literal[False],
        **options: Unpack[ExecOptions],
    ) -> BlockingJob[bytes]: ...

    def start_job(
        self, name: str, argv: Sequence[StrPath], *, label: str = "", **options: Any
    ) -> BlockingJob[Any]:
        """Start a job that outlives this call, as `Context.start_job` does.

        ```python
        job = ctx.start_job("web", ["python3", "-um", "http.server", "0"])
        port = job.wait_for_port()
        ```

        Args:
            name: 1 to 100 printable characters. Later calls find the job under it in `jobs`.
            argv: The program and its arguments. No shell reads them.
            label: What `past_jobs` will say of it, since the arguments are not stored.
            **options: Those of `start`, except that `tail_bytes` defaults to 1 MiB and `errors`
                to `"replace"`.

        Returns:
            The running job.

        Raises:
            SupervisorError: `CONFLICT` if a job of that name is still running, or
                `INVALID_ARGUMENT` for a wrong name or option.
            ExecError: `EXEC_SPAWN` if the program cannot start, `BUSY` if too many jobs are
                running, or `EXEC_DISPOSED` if this call has ended.
        """
        job = self._scheduler.run(self._context.start_job(name, argv, label=label, **options))
        return _PackageJob(job, self._scheduler)

    def job_save_error(self, name: str) -> str | None:
        """Find out whether a job's output and end are being saved for `past_jobs`.

        Args:
            name: That of a job in `jobs`.

        Returns:
            Why the latest write failed, such as `"No space left on device"`, or `None`.

        Raises:
            SupervisorError: `NOT_FOUND` if there is no such job.
        """
        return self._scheduler.run(self._context.job_save_error(name))

    @contextlib.contextmanager
    def _start(self, argv: object, options: Mapping[str, Any]) -> Iterator[BlockingJob[Any]]:
        block = self._context._start(argv, options)
        job = self._scheduler.run(block.__aenter__())
        try:
            yield _PackageJob(job, self._scheduler)
        finally:
            self._scheduler.run(block.__aexit__(None, None, None))

    def _exec(self, argv: object, options: Mapping[str, Any]) -> ExecResult[Any]:
        return self._scheduler.run(self._context._exec(argv, options))
