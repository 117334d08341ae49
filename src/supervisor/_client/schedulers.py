"""The few ways of waiting that a client needs: for threads, for trio and for asyncio.

A client's logic is written once, with `async def`. Under `ThreadScheduler` every wait blocks, so
those coroutines never suspend and need no event loop. Neither loop is imported until it is used.
"""

import contextlib
import select
import sys
import threading
from collections.abc import Awaitable, Callable
from typing import Any, Protocol


class WakeEvent(Protocol):
    def set(self) -> None: ...

    async def wait(self) -> object: ...


class Scheduler(Protocol):
    def new_wakeup(self) -> WakeEvent: ...

    async def wait_ready(self, poller: select.epoll) -> None: ...

    async def run_blocking(self, work: Callable[[], None]) -> None:
        """If the caller is cancelled, `work` goes on without it."""

    async def finish_uncancellable(self, work: Callable[[], Awaitable[None]]) -> None:
        """For a clean-up. Only Ctrl-C cuts it short."""


class _ThreadWakeEvent:
    def __init__(self) -> None:
        self._event = threading.Event()

    def set(self) -> None:
        self._event.set()

    async def wait(self) -> None:
        self._event.wait()


class ThreadScheduler:
    def new_wakeup(self) -> WakeEvent:
        return _ThreadWakeEvent()

    async def wait_ready(self, poller: select.epoll) -> None:
        poller.poll(maxevents=1)

    async def run_blocking(self, work: Callable[[], None]) -> None:
        work()

    async def finish_uncancellable(self, work: Callable[[], Awaitable[None]]) -> None:
        await work()


class TrioScheduler:
    def __init__(self) -> None:
        import trio

        self._trio = trio

    def new_wakeup(self) -> WakeEvent:
        return self._trio.Event()

    async def wait_ready(self, poller: select.epoll) -> None:
        await self._trio.lowlevel.wait_readable(poller)

    async def run_blocking(self, work: Callable[[], None]) -> None:
        await self._trio.to_thread.run_sync(work, abandon_on_cancel=True)

    async def finish_uncancellable(self, work: Callable[[], Awaitable[None]]) -> None:
        with self._trio.CancelScope(shield=True):
            await work()


class AsyncioScheduler:
    def __init__(self) -> None:
        import asyncio

        self._asyncio = asyncio

    def new_wakeup(self) -> WakeEvent:
        return self._asyncio.Event()

    async def wait_ready(self, poller: select.epoll) -> None:
        loop, ready, fd = self._asyncio.get_running_loop(), self._asyncio.Event(), poller.fileno()
        loop.add_reader(fd, ready.set)
        try:
            await ready.wait()
        finally:
            loop.remove_reader(fd)

    async def run_blocking(self, work: Callable[[], None]) -> None:
        await self._asyncio.to_thread(work)

    async def finish_uncancellable(self, work: Callable[[], Awaitable[None]]) -> None:
        task, cancelled = self._asyncio.ensure_future(work()), None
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
