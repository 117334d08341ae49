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
    Bridge,
    BridgedJob,
    CommandErrand,
    Errand,
    ExecOptions,
    Executor,
    Job,
    StrPath,
    Undo,
    check_limits,
    make_spec,
    shared,
)
from supervisor._result import ExecResult

__all__ = ["Supervisor", "open_supervisor", "run"]


async def _wait_for(bridge: Bridge, errand: Errand, undo: Undo | None = None) -> Any:
    """As `Bridge.wait_for`."""
    loop = asyncio._get_running_loop()
    if loop is None and not errand.is_clean_up:
        raise RuntimeError("no running event loop")
    if loop is None or not bridge.can_wait():  # the collector is closing an abandoned coroutine
        return bridge.send_without_waiting(errand)
    finished = asyncio.Event()

    def on_done() -> None:
        with contextlib.suppress(RuntimeError):  # the loop was closed under its task
            loop.call_soon_threadsafe(finished.set)

    errand.on_done = on_done
    bridge.send(errand)
    try:
        await finished.wait()
    except GeneratorExit:  # its task was abandoned, and can wait for nothing any more
        bridge.abandon(errand, undo)
        raise
    except asyncio.CancelledError:
        bridge.cancel(errand)
        while not errand.done:
            with contextlib.suppress(asyncio.CancelledError):
                await finished.wait()
        errand.raise_if_unclean()
        if undo and errand.value:
            await _wait_for(bridge, undo(errand.value))
        raise
    return errand.result()


class Supervisor(Executor):
    """As `supervisor.exec.Supervisor`. Any number of event loops and threads may share one."""

    def __init__(self, bridge: Bridge) -> None:
        self._bridge = bridge

    async def _exec(self, argv: object, options: Mapping[str, Any]) -> ExecResult[Any]:
        if not self._bridge.can_wait():
            async with self._stand_in() as runner:
                return await runner._exec(argv, options)
        errand = CommandErrand(make_spec(argv, options), self._bridge.launcher())
        result: ExecResult[Any] = await _wait_for(self._bridge, errand)
        return result

    @contextlib.asynccontextmanager
    async def _start(self, argv: object, options: Mapping[str, Any]) -> AsyncIterator[Job[Any]]:
        if not self._bridge.can_wait():
            async with self._stand_in() as runner, runner._start(argv, options) as other:
                yield other
            return
        bridged = BridgedJob(functools.partial(_wait_for, self._bridge))
        job = await bridged.start(make_spec(argv, options), self._bridge.launcher())
        try:
            yield job
        finally:
            await bridged.close()

    def _stand_in(self) -> contextlib.AbstractAsyncContextManager["Supervisor"]:
        """Another supervisor, for a finalizer that has interrupted a thread of this one's."""
        self._bridge.check_open()
        return open_supervisor()

    async def aclose(self) -> None:
        """Refuse new commands, stop the others, and wait until no process of ours remains."""
        await _wait_for(self._bridge, self._bridge.closing())


@contextlib.asynccontextmanager
async def open_supervisor(
    max_running: int = MAX_RUNNING, max_waiting: int | None = None, max_jobs: int = MAX_JOBS
) -> AsyncIterator[Supervisor]:
    """As `supervisor.exec.open_supervisor`."""
    bridge = Bridge(check_limits(max_running, max_waiting, max_jobs))
    runner = Supervisor(bridge)
    with bridge.opening() as opening:
        try:
            await _wait_for(bridge, opening)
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
