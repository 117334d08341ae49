"""How a worker's code waits, and how it is cancelled: in a thread, on trio or on asyncio.

The rules for calls, commands and jobs are written once, with `async def`, and do all their waiting
through the `Scheduler` of the thread that runs them. In the main thread that is the package's event
loop. A plain `def` has a thread of its own with a `ThreadScheduler`, whose waits block. So there
the same coroutines never suspend, and need no loop.

Only the main thread reads the runtime's messages, so only it sets an `Event`.
"""

import contextlib
import threading
from collections.abc import Callable, Coroutine, Iterator
from contextlib import AbstractContextManager
from typing import Any, Protocol, TypeVar

from supervisor._common.channel import Work
from supervisor._common.checks import invalid
from supervisor._common.coroutines import run_without_loop

T = TypeVar("T")


class Event(Protocol):
    def set(self) -> None: ...


class Scope(Protocol):
    """Like `trio.CancelScope`: it cancels the code in its block, and ends the cancellation."""

    @property
    def cancel_called(self) -> bool: ...

    def cancel(self) -> None: ...

    def __enter__(self) -> object: ...

    def __exit__(self, kind: Any, error: Any, traceback: Any, /) -> bool: ...


class Scheduler(Protocol):
    @property
    def cancellation(self) -> type[BaseException]:
        """What a wait raises when it is cancelled."""

    def new_event(self) -> Event: ...

    async def wait(self, event: Any) -> None:
        """Wait for an event from `new_event`."""

    def shield(self) -> AbstractContextManager[object]:
        """No wait in the block is cancelled. A cancellation is raised on leaving it, or later."""

    async def checkpoint_if_cancelled(self) -> None: ...

    async def checkpoint(self, *, call_is_cancelled: bool = False) -> None:
        """Let other tasks run. asyncio cancels only once, so it must be told to do so again."""


class EventLoop(Scheduler, Protocol):
    """The scheduler of the main thread, which also serves the socket to the runtime."""

    def run(
        self,
        start: Work,
        handle: Callable[[bytes | None], Work | None],
        on_crash: Callable[[], None],
    ) -> None:
        """Run `start`, and the work that `handle` gives for each message, as tasks, for ever.

        `handle` gets `None` at the end of the stream. `on_crash` is called if the loop must end.
        """

    def new_scope(self) -> Scope: ...

    def call_soon(self, function: Callable[..., object], *arguments: object) -> None:
        """Call a function in the main thread. Any thread may ask for this."""

    def send_rest(self, send_some: Callable[[], bool]) -> None:
        """Call `send_some` whenever the socket has room, until it gives True."""

    def call_first_in_fork(self, function: Callable[[], object]) -> None:
        """In the child of a fork: call this as soon as the running task returns to the loop."""


class _ThreadState(threading.local):
    scheduler: Scheduler | None = None


_this_thread = _ThreadState()


def current_scheduler() -> Scheduler:
    if _this_thread.scheduler is None:
        raise invalid(
            "The `ctx` of an `async def`, and its jobs, work only on the package's event loop. "
            "To use them in a thread, make the tool a plain `def`."
        )
    return _this_thread.scheduler


@contextlib.contextmanager
def scheduled_by(scheduler: Scheduler) -> Iterator[None]:
    previous, _this_thread.scheduler = _this_thread.scheduler, scheduler
    try:
        yield
    finally:
        _this_thread.scheduler = previous


class CallCancelled(BaseException):
    """The call was cancelled, or has timed out. `except Exception` does not catch this."""


class _ThreadEvent:
    def __init__(self) -> None:
        self.is_set = False
        self.wakeup = threading.Lock()
        self.wakeup.acquire()

    def set(self) -> None:
        self.is_set = True
        self.wake()

    def wake(self) -> None:
        with contextlib.suppress(RuntimeError):  # it has been woken already
            self.wakeup.release()


class ThreadScheduler:
    """The scheduler, and the scope, of one call of a plain `def` and of the threads that it starts.

    As on trio, once it is cancelled every wait raises, and not only the first.
    """

    cancellation = CallCancelled

    def __init__(self) -> None:
        self.cancel_called = False
        self.has_ended = False
        self._awaited: set[_ThreadEvent] = set()

    def run(self, coroutine: Coroutine[Any, Any, T]) -> T:
        """Block until it ends. A thread that is already running a call stays with that call."""
        current = _this_thread.scheduler
        if isinstance(current, ThreadScheduler):
            return run_without_loop(coroutine)
        if current is not None:
            coroutine.close()
            raise invalid(
                "The `ctx` of a plain `def`, and its jobs, would block the event loop. "
                "In an `async def`, use that function's own `ctx` and `ctx.jobs`."
            )
        with scheduled_by(self):
            return run_without_loop(coroutine)

    def cancel(self) -> None:
        self.cancel_called = True
        for event in self._awaited.copy():
            event.wake()

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: object, traceback: object) -> bool:
        self.has_ended = True
        return self.cancel_called and isinstance(error, CallCancelled)

    def new_event(self) -> Event:
        return _ThreadEvent()

    async def wait(self, event: _ThreadEvent) -> None:
        self._awaited.add(event)  # before the check, so that no cancellation falls between the two
        while not (event.is_set or self.cancel_called):
            event.wakeup.acquire()
        self._awaited.remove(event)
        await self.checkpoint_if_cancelled()

    def shield(self) -> AbstractContextManager[None]:
        return scheduled_by(ThreadScheduler())

    async def checkpoint_if_cancelled(self) -> None:
        if self.cancel_called:
            raise CallCancelled("its call was cancelled, or has timed out")

    async def checkpoint(self, *, call_is_cancelled: bool = False) -> None:
        await self.checkpoint_if_cancelled()
