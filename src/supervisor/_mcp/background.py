"""Tasks that outlive the request that started them."""

import math
from collections.abc import Awaitable, Callable

import trio


class Background:
    """Unlike a nursery, it takes tasks before it runs, and ignores those that come too late."""

    def __init__(self) -> None:
        self._queue, self._queued = trio.open_memory_channel[Callable[[], Awaitable[None]]](
            math.inf
        )

    def start(self, task: Callable[[], Awaitable[None]]) -> None:
        self._queue.send_nowait(task)

    async def run(self) -> None:
        async with trio.open_nursery() as nursery:
            async for task in self._queued:
                nursery.start_soon(task)
