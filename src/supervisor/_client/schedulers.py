"""The few ways of waiting that a client needs: for threads, for trio and for asyncio.

A client's logic is written once, with `async def`. Under `ThreadScheduler` every wait blocks, so
those coroutines never suspend and need no event loop. Neither loop is imported until it is used.
"""

import contextlib
import select
import sys
import threading
from collections.abc import Awaitable, Callable
from typing import Any, Protocol, TypeVar

T = TypeVar("T")


class WakeEvent(Protocol):
    def set(self) -> None: ...

    async def wait(self) -> object: ...


class Scheduler(Protocol):
    def new_wakeup(self) -> WakeEvent: ...

    async def checkpoint_if_cancelled(self) -> None: ...

    async def wait_ready(self, poller: select.epoll) -> None: ...

    async def run_blocking(self, work: Callable[[], T]) -> T:
        """If the caller is cancelled, `work` goes on without it."""

    async def finish_uncancellable(self, work: Callable[[], Awaitable[None]]) -> None:
        """For a clean-up. Only Ctrl-C cuts it short."""


class _ThreadWakeEvent:
    """A bare lock, because a Ctrl-C inside `threading.Event.set` can leave its waiter stuck."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._lock.acquire()

    def set(self) -> None:
        with contextlib.suppress(RuntimeError):  # it is already set
            self._lock.release()

    async def wait(self) -> None:
        self._lock.acquire()


class ThreadScheduler:
    def new_wakeup(self) -> WakeEvent:
        return _ThreadWakeEvent()

    async def checkpoint_if_cancelled(self) -> None:
        """A thread cannot be cancelled."""

    async def wait_ready(self, poller: select.epoll) -> None:
        poller.poll(maxevents=1)

    async def run_blocking(self, work: Callable[[], T]) -> T:
        return work()

    async def finish_uncancellable(self, work: Callable[[], Awaitable[None]]) -> None:
        await work()


class TrioScheduler:
    def __init__(self) -> None:
        import trio

        self._trio = trio

    def new_wakeup(self) -> WakeEvent:
        return self._trio.Event()

    async def checkpoint_if_cancelled(self) -> None:
        await self._trio.lowlevel.checkpoint_if_cancelled()

    async def wait_ready(self, poller: select.epoll) -> None:
        await self._trio.lowlevel.wait_readable(poller)

    async def run_blocking(self, work: Callable[[], T]) -> T:
        return await self._trio.to_thread.run_sync(work, abandon_on_cancel=True)

    async def finish_uncancellable(self, work: Callable[[], Awaitable[None]]) -> None:
        with self._trio.CancelScope(shield=True):
            await work()


class AsyncioScheduler:
    def __init__(self) -> None:
        import asyncio

        self._asyncio = asyncio

    def new_wakeup(self) -> WakeEvent:
        return self._asyncio.Event()

    async def checkpoint_if_cancelled(self) -> None:
        """Asyncio cancels a task only while it waits."""

    async def wait_ready(self, poller: select.epoll) -> None:
        loop, ready, fd = self._asyncio.get_running_loop(), self._asyncio.Event(), poller.fileno()
        loop.add_reader(fd, ready.set)
        try:
            await ready.wait()
        finally:
            loop.remove_reader(fd)

    async def run_blocking(self, work: Callable[[], T]) -> T:
        return await self._asyncio.to_thread(work)

    async def finish_uncancellable(self, work: Callable[[], Awaitable[None]]) -> None:
        task, cancelled = self._asyncio.ensure_future(work()), None
        # A scope of anyio's would cancel us at every turn of the loop, and use a whole core.
        anyio: Any = sys.modules.get("anyio")
        with anyio.CancelScope(shield=True) if anyio else contextlib.nullcontext():
            while not task.done():
                try:
                    await self._asyncio.wait([task])
                except self._asyncio.CancelledError as error:
                    cancelled = error
        task.result()
        if cancelled:
            raise cancelled


def scheduler_of_running_loop() -> Scheduler:
    trio: Any = sys.modules.get("trio")
    with contextlib.suppress(RuntimeError):
        if trio and trio.lowlevel.current_task():
            return TrioScheduler()
    return AsyncioScheduler()
