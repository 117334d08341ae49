"""`supervisor.exec` for asyncio. Cancelling a task cleans up before the cancellation goes on.

result = await aio.run(["git", "status"], timeout=10)
"""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from typing import Any, Literal, Unpack, overload

from supervisor.exec._bridge import Bridge, Errand, Work, is_unclean, job_work, nothing, shared
from supervisor.exec._driver import MAX_JOBS, Driver
from supervisor.exec._executor import Executor
from supervisor.exec._job import Job
from supervisor.exec._local_job import LocalJob
from supervisor.exec._options import ExecOptions, StrPath, make_spec
from supervisor.exec._result import ExecResult
from supervisor.exec._supervisor import check_limits

__all__ = ["Supervisor", "open_supervisor", "run"]


async def _wait_for(bridge: Bridge, work: Work, undo: Callable[[Any], Work] | None = None) -> Any:
    """As `Bridge.wait_for`."""
    loop = asyncio.get_running_loop()
    finished = asyncio.Event()

    def on_done() -> None:
        with contextlib.suppress(RuntimeError):  # the loop was closed under its task
            loop.call_soon_threadsafe(finished.set)

    errand = Errand(work, on_done)
    bridge.send(errand)
    try:
        await finished.wait()
    except asyncio.CancelledError:
        bridge.cancel(errand)
        while not errand.done:
            with contextlib.suppress(asyncio.CancelledError):
                await finished.wait()
        if is_unclean(errand):
            errand.result()
        if undo and errand.value:
            await _wait_for(bridge, undo(errand.value))
        raise
    return errand.result()


class _Link:
    def __init__(self, bridge: Bridge, local: LocalJob) -> None:
        self._bridge, self._local, self._pid = bridge, local, os.getpid()

    async def ask(self, op: str, *arguments: Any) -> Any:
        return await _wait_for(self._bridge, job_work(self._pid, self._local, op, *arguments))


class Supervisor(Executor):
    """As `supervisor.exec.Supervisor`. Any number of event loops and threads may share one."""

    def __init__(self, bridge: Bridge) -> None:
        self._bridge = bridge

    async def _exec(self, argv: object, options: Mapping[str, Any]) -> ExecResult[Any]:
        spec = make_spec(argv, options)
        result: ExecResult[Any] = await _wait_for(self._bridge, lambda driver: driver.run(spec))
        return result

    @contextlib.asynccontextmanager
    async def _start(self, argv: object, options: Mapping[str, Any]) -> AsyncIterator[Job[Any]]:
        spec, pid = make_spec(argv, options), os.getpid()

        def closing(local: LocalJob) -> Work:
            return lambda _driver: local.close()

        local = await _wait_for(self._bridge, lambda d: LocalJob.start(d, spec), closing)
        try:
            yield Job(_Link(self._bridge, local), spec, local.pid)
        finally:
            if pid == os.getpid():
                await _wait_for(self._bridge, closing(local))

    async def aclose(self) -> None:
        """Refuse new commands, stop the others, and wait until no process of ours remains."""
        await _wait_for(self._bridge, Driver.aclose)


@contextlib.asynccontextmanager
async def open_supervisor(
    max_running: int = 64, max_waiting: int | None = None, max_jobs: int = MAX_JOBS
) -> AsyncIterator[Supervisor]:
    """As `supervisor.exec.open_supervisor`."""
    bridge = Bridge(check_limits(max_running, max_waiting, max_jobs))
    runner = Supervisor(bridge)
    try:
        await _wait_for(bridge, nothing)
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
    return await Supervisor(shared())._exec(argv, options)
