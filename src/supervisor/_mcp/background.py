"""Tasks that outlive the request that started them."""

from collections.abc import Awaitable, Callable

import trio

_FINISH_SECONDS = 5

Task = Callable[[], Awaitable[None]]


class Background:
    """Unlike a nursery, it takes tasks before it runs, and ignores those that come too late."""

    def __init__(self) -> None:
        self._early: list[Task] = []
        self._nursery: trio.Nursery | None = None
        self._has_ended = False

    def start(self, task: Task) -> None:
        if self._nursery:
            self._nursery.start_soon(task)
        elif not self._has_ended:
            self._early.append(task)

    async def finish(self, task: Task) -> None:
        """For clean-up: even a cancelled caller waits a while for it, unless all is ending."""
        done = trio.Event()

        async def run() -> None:
            try:
                await task()
            finally:
                done.set()

        if self._nursery:
            self.start(run)
            with trio.move_on_after(_FINISH_SECONDS, shield=True):
                await done.wait()

    async def run(self) -> None:
        async with trio.open_nursery() as self._nursery:
            try:
                while self._early:
                    self.start(self._early.pop())
                await trio.sleep_forever()
            finally:
                self._nursery, self._has_ended = None, True
