"""`supervisor.exec` for synchronous code. Ctrl-C cleans up before it goes on.

result = blocking.run(["git", "status"], timeout=10)
"""

import contextlib
from collections.abc import Coroutine, Iterator, Sequence
from contextlib import AbstractContextManager
from re import Pattern
from typing import Any, Generic, Literal, TypeVar, Unpack, cast, overload

from supervisor._engine import (
    MAX_JOBS,
    MAX_RUNNING,
    Bridge,
    BridgedJob,
    CommandErrand,
    Errand,
    ExecOptions,
    JobOutput,
    StrPath,
    Undo,
    check_limits,
    job_options,
    make_spec,
    shared,
)
from supervisor._engine import job as _job
from supervisor._result import ExecResult, Output

__all__ = ["Job", "Supervisor", "open_supervisor", "run"]

T = TypeVar("T")


def _finish(steps: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine that never suspends, because all that it awaits blocks instead."""
    try:
        steps.send(None)
    except StopIteration as end:
        return cast(T, end.value)
    raise RuntimeError("a blocking job's link must not suspend")


class Job(Generic[Output]):
    """As `supervisor.exec.Job`, with methods that block."""

    def __init__(self, job: _job.Job[Output]) -> None:
        self._job: _job.Job[Output] = job
        self.pid = job.pid
        self.argv = job.argv

    @property
    def dropped(self) -> int:
        return self._job.dropped

    def read_from(
        self, cursor: int = 0, *, max_bytes: int = _job.CHUNK_BYTES, wait: float | None = 0
    ) -> JobOutput[Output]:
        return _finish(self._job.read_from(cursor, max_bytes=max_bytes, wait=wait))

    def read(self) -> Output:
        return _finish(self._job.read())

    def readline(self) -> Output:
        return _finish(self._job.readline())

    def __iter__(self) -> Iterator[Output]:
        while line := self.readline():
            yield line

    def write(self, data: str | bytes) -> None:
        _finish(self._job.write(data))

    def close_stdin(self) -> None:
        _finish(self._job.close_stdin())

    def signal(self, signal: int | str) -> None:
        _finish(self._job.signal(signal))

    def wait(self) -> ExecResult[Output]:
        return _finish(self._job.wait())

    def stop(self) -> ExecResult[Output]:
        return _finish(self._job.stop())

    def poll(self) -> ExecResult[Output] | None:
        return _finish(self._job.poll())

    def listening_ports(self) -> list[int]:
        return _finish(self._job.listening_ports())

    def wait_for_port(self, port: int | None = None, *, timeout: float | None = 30) -> int:
        return _finish(self._job.wait_for_port(port, timeout=timeout))

    def wait_for_line(
        self, pattern: Output | Pattern[Output], *, timeout: float | None = 30
    ) -> Output:
        return _finish(self._job.wait_for_line(pattern, timeout=timeout))


class Supervisor:
    """As `supervisor.exec.Supervisor`, with methods that block. Threads may share one."""

    def __init__(self, bridge: Bridge) -> None:
        self._bridge = bridge

    @overload
    def exec(
        self, argv: Sequence[StrPath], *, text: Literal[True] = True, **options: Unpack[ExecOptions]
    ) -> ExecResult[str]: ...

    @overload
    def exec(
        self, argv: Sequence[StrPath], *, text: Literal[False], **options: Unpack[ExecOptions]
    ) -> ExecResult[bytes]: ...

    def exec(self, argv: Sequence[StrPath], **options: Any) -> ExecResult[Any]:
        if not self._bridge.can_wait():
            with self._stand_in() as runner:
                return runner.exec(argv, **options)
        errand = CommandErrand(make_spec(argv, options), self._bridge.launcher())
        return cast(ExecResult[Any], self._bridge.wait_for(errand))

    @overload
    def start(
        self, argv: Sequence[StrPath], *, text: Literal[True] = True, **options: Unpack[ExecOptions]
    ) -> AbstractContextManager[Job[str]]: ...

    @overload
    def start(
        self, argv: Sequence[StrPath], *, text: Literal[False], **options: Unpack[ExecOptions]
    ) -> AbstractContextManager[Job[bytes]]: ...

    def start(self, argv: Sequence[StrPath], **options: Any) -> AbstractContextManager[Job[Any]]:
        return self._start(argv, job_options(options))

    @contextlib.contextmanager
    def _start(self, argv: object, options: dict[str, Any]) -> Iterator[Job[Any]]:
        async def wait_for(errand: Errand, undo: Undo | None) -> Any:
            return self._bridge.wait_for(errand, undo)

        if not self._bridge.can_wait():
            with self._stand_in() as runner, runner._start(argv, options) as other:
                yield other
            return
        bridged = BridgedJob(wait_for)
        job = _finish(bridged.start(make_spec(argv, options), self._bridge.launcher()))
        try:
            yield Job(job)
        finally:
            _finish(bridged.close())

    def _stand_in(self) -> AbstractContextManager["Supervisor"]:
        """Another supervisor, for a finalizer that has interrupted a thread of this one's."""
        self._bridge.check_open()
        return open_supervisor()

    def close(self) -> None:
        """Refuse new commands, stop the others, and wait until no process of ours remains."""
        self._bridge.wait_for(self._bridge.closing())


@contextlib.contextmanager
def open_supervisor(
    max_running: int = MAX_RUNNING, max_waiting: int | None = None, max_jobs: int = MAX_JOBS
) -> Iterator[Supervisor]:
    """As `supervisor.exec.open_supervisor`."""
    bridge = Bridge(check_limits(max_running, max_waiting, max_jobs))
    runner = Supervisor(bridge)
    with bridge.opening() as opening:
        try:
            bridge.wait_for(opening)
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
    return Supervisor(shared()).exec(argv, **options)
