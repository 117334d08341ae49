"""Small tools for trio: waiting for state to change, and work that outlives its caller."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, Generic, TypeVar

import trio

T = TypeVar("T")


async def finish_uncancellable(
    step: Callable[[], Awaitable[None]], on_interrupt: Callable[[], None] = lambda: None
) -> None:
    """Finish a step despite cancellation and Ctrl-C, and only then raise the Ctrl-C.

    No shield keeps a Ctrl-C out, so the step is begun again after one. It must be safe to repeat.
    """
    interrupt = None
    with trio.CancelScope(shield=True):
        while True:
            try:
                await step()
                break
            except KeyboardInterrupt as error:
                interrupt = error
                on_interrupt()
    if interrupt:
        raise interrupt


class Notifier:
    """Wakes everyone who waits for some state to change."""

    def __init__(self) -> None:
        self._waiters = trio.lowlevel.ParkingLot()

    def notify(self) -> None:
        self._waiters.unpark_all()

    async def wait(self) -> None:
        await self._waiters.park()

    async def until(self, condition: Callable[[], object]) -> None:
        """No other task runs between the condition holding and the return."""
        while not condition():
            await self._waiters.park()


class BackgroundTask(Generic[T]):
    """Work that goes on even if whoever asked for it is cancelled."""

    def __init__(self, work: Callable[[], Awaitable[T]], on_done: Callable[[], None]) -> None:
        self._done = trio.Event()
        self._error: Exception | None = None
        # A system task needs no nursery, and is out of reach of the caller's cancellation.
        trio.lowlevel.spawn_system_task(self._run, work, on_done)

    async def _run(self, work: Callable[[], Awaitable[T]], on_done: Callable[[], None]) -> None:
        try:
            self._value = await work()
        except Exception as error:  # if it reached trio, it would end the whole program
            self._error = error
        self._done.set()
        on_done()

    async def result(self) -> T:
        await self._done.wait()
        if self._error:
            raise self._error
        return self._value


class TaskSet:
    """Background tasks that can be waited for together."""

    def __init__(self) -> None:
        self._running: set[BackgroundTask[Any]] = set()
        self._changed = Notifier()

    def __len__(self) -> int:
        return len(self._running)

    def start(self, work: Callable[..., Awaitable[T]], *arguments: Any) -> BackgroundTask[T]:
        def on_done() -> None:
            self._running.remove(task)
            self._changed.notify()

        task = BackgroundTask(partial(work, *arguments), on_done)
        self._running.add(task)
        return task

    async def wait_for_current(self) -> None:
        """Wait for the tasks that are running now, and for none that starts meanwhile."""
        awaited = self._running.copy()
        await self._changed.until(lambda: awaited.isdisjoint(self._running))

    async def wait_until_empty(self) -> None:
        await self._changed.until(lambda: not self._running)
