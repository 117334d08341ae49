"""How a caller waits, so that the code for blocking and for asyncio callers can be the same."""

from abc import ABC, abstractmethod
from collections.abc import Callable

from supervisor._engine.host.threads import GreenletWakeup, Wakeup, gevent_hub

# One attempt at a clean-up. It is told whether to end the grace, and says whether it is complete.
CleanUp = Callable[[bool], bool]

_FIRST_PAUSE_SECONDS = 0.0002
_LONGEST_PAUSE_SECONDS = 0.05
_MAX_FAILED_ATTEMPTS = 10


def next_pause(pause: float) -> float:
    return min(max(1.25 * pause, _FIRST_PAUSE_SECONDS), _LONGEST_PAUSE_SECONDS)


class Waiter(ABC):
    """Serves one call."""

    # The event loop or hub that runs while it waits, or None. A hub is false until it has started.
    scheduler: object = None
    can_wait = True  # if not, `finish` only begins a clean-up

    @abstractmethod
    def wake(self) -> None:
        """End the present or the next `wait`. Any thread may call this."""

    @abstractmethod
    async def wait(self) -> None:
        """Wait for `wake`. It may also return early."""

    @abstractmethod
    async def finish(self, clean_up: CleanUp) -> BaseException | None:
        """Repeat `clean_up` until it is complete, whatever interrupts. Returns what did."""


class BlockingWaiter(Waiter):
    """Its coroutines never suspend, so `run_without_loop` can run whatever awaits them."""

    def __init__(self) -> None:
        self.scheduler = hub = gevent_hub()
        self.wakeup = Wakeup() if hub is None else GreenletWakeup(hub)

    def wake(self) -> None:
        self.wakeup.set()

    async def wait(self) -> None:
        self.wakeup.wait()

    async def finish(self, clean_up: CleanUp) -> BaseException | None:
        return finish_blocking(clean_up, self.wakeup.wait)


def finish_blocking(clean_up: CleanUp, wait: Callable[[float], object]) -> BaseException | None:
    """Repeat `clean_up` until it is complete. An interruption ends the grace, and is returned.

    A clean-up takes a bounded time. But if it fails many times in a row, its error is raised.
    """
    interruption = None
    pause, failures = 0.0, 0
    while True:
        try:
            failures += 1
            while not clean_up(interruption is not None):
                failures = 0
                wait(pause := next_pause(pause))
            return interruption
        except BaseException as error:
            interruption, pause = error, 0.0
            if failures >= _MAX_FAILED_ATTEMPTS:
                raise
