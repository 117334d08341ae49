"""`supervisor.exec` for synchronous code. Ctrl-C cleans up before it goes on.

result = blocking.run(["git", "status"], timeout=10)
"""

import contextlib
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from re import Pattern
from typing import Any, Generic, Literal, Unpack, cast, overload

from supervisor._common.coroutines import run_without_loop
from supervisor._engine import (
    CHUNK_BYTES,
    MAX_JOBS,
    MAX_RUNNING,
    CommandRequest,
    ExecOptions,
    JobOutput,
    StrPath,
    ThreadedDriver,
    ThreadedJob,
    ThreadRequest,
    Undo,
    check_limits,
    job_options,
    make_spec,
    shared_driver,
)
from supervisor._engine import Job as AsyncJob
from supervisor._result import ExecResult, Output

__all__ = ["Job", "Supervisor", "open_supervisor", "run"]


class BlockingJob(Generic[Output]):
    """As `supervisor.exec.Job`, with methods that block."""

    def __init__(self, job: AsyncJob[Output]) -> None:
        self._job: AsyncJob[Output] = job
        self.pid = job.pid
        self.argv = job.argv

    @property
    def dropped(self) -> int:
        return self._job.dropped

    def read_from(
        self, cursor: int = 0, *, max_bytes: int = CHUNK_BYTES, wait: float | None = 0
    ) -> JobOutput[Output]:
        return run_without_loop(self._job.read_from(cursor, max_bytes=max_bytes, wait=wait))

    def read(self) -> Output:
        return run_without_loop(self._job.read())

    def readline(self) -> Output:
        return run_without_loop(self._job.readline())

    def __iter__(self) -> Iterator[Output]:
        while line := self.readline():
            yield line

    def write(self, data: str | bytes) -> None:
        run_without_loop(self._job.write(data))

    def close_stdin(self) -> None:
        run_without_loop(self._job.close_stdin())

    def signal(self, signal: int | str) -> None:
        run_without_loop(self._job.signal(signal))

    def wait(self) -> ExecResult[Output]:
        return run_without_loop(self._job.wait())

    def stop(self) -> ExecResult[Output]:
        return run_without_loop(self._job.stop())

    def poll(self) -> ExecResult[Output] | None:
        return run_without_loop(self._job.poll())

    def listening_ports(self) -> list[int]:
        return run_without_loop(self._job.listening_ports())

    def wait_for_port(self, port: int | None = None, *, timeout: float | None = 30) -> int:
        return run_without_loop(self._job.wait_for_port(port, timeout=timeout))

    def wait_for_line(
        self, pattern: Output | Pattern[Output], *, timeout: float | None = 30
    ) -> Output:
        return run_without_loop(self._job.wait_for_line(pattern, timeout=timeout))


class BlockingSupervisor:
    """As `supervisor.exec.Supervisor`, with methods that block. Threads may share one."""

    def __init__(self, driver: ThreadedDriver) -> None:
        self._driver = driver

    @overload
    def exec(
        self, argv: Sequence[StrPath], *, text: Literal[True] = True, **options: Unpack[ExecOptions]
    ) -> ExecResult[str]: ...

    @overload
    def exec(
        self, argv: Sequence[StrPath], *, text: Literal[False], **options: Unpack[ExecOptions]
    ) -> ExecResult[bytes]: ...

    def exec(self, argv: Sequence[StrPath], **options: Any) -> ExecResult[Any]:
        if not self._driver.can_wait():
            with self._temporary_supervisor() as runner:
                return runner.exec(argv, **options)
        request = CommandRequest(make_spec(argv, options), self._driver.launcher())
        return cast(ExecResult[Any], self._driver.wait_for(request))

    @overload
    def start(
        self, argv: Sequence[StrPath], *, text: Literal[True] = True, **options: Unpack[ExecOptions]
    ) -> AbstractContextManager[BlockingJob[str]]: ...

    @overload
    def start(
        self, argv: Sequence[StrPath], *, text: Literal[False], **options: Unpack[ExecOptions]
    ) -> AbstractContextManager[BlockingJob[bytes]]: ...

    def start(
        self, argv: Sequence[StrPath], **options: Any
    ) -> AbstractContextManager[BlockingJob[Any]]:
        return self._start(argv, job_options(options))

    @contextlib.contextmanager
    def _start(self, argv: object, options: dict[str, Any]) -> Iterator[BlockingJob[Any]]:
        async def wait_for(request: ThreadRequest, undo: Undo | None) -> Any:
            return self._driver.wait_for(request, undo)

        if not self._driver.can_wait():
            with self._temporary_supervisor() as runner, runner._start(argv, options) as other:
                yield other
            return
        threaded_job = ThreadedJob(wait_for)
        job = run_without_loop(
            threaded_job.start(make_spec(argv, options), self._driver.launcher())
        )
        try:
            yield BlockingJob(job)
        finally:
            run_without_loop(threaded_job.close())

    def _temporary_supervisor(self) -> AbstractContextManager["BlockingSupervisor"]:
        """Another supervisor, for a finalizer that has interrupted a thread of this one's."""
        self._driver.check_open()
        return open_supervisor()

    def close(self) -> None:
        """Refuse new commands, stop the others, and wait until no process of ours remains."""
        self._driver.wait_for(self._driver.closing())


# The names under which these classes were released.
Job = BlockingJob
Supervisor = BlockingSupervisor


@contextlib.contextmanager
def open_supervisor(
    max_running: int = MAX_RUNNING, max_waiting: int | None = None, max_jobs: int = MAX_JOBS
) -> Iterator[BlockingSupervisor]:
    """As `supervisor.exec.open_supervisor`."""
    driver = ThreadedDriver(check_limits(max_running, max_waiting, max_jobs))
    runner = BlockingSupervisor(driver)
    with driver.opening() as opening:
        try:
            driver.wait_for(opening)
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
    """`exec`, on a supervisor that the whole process shares and that closes at its exit."""
    return BlockingSupervisor(shared_driver()).exec(argv, **options)
