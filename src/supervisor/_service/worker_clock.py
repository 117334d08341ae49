"""Time limits on a worker that a busy machine cannot make it miss.

The kernel counts, for each thread, how long it has waited for a CPU. A limit is stretched by the
waits of the worker and of the commands that it runs, since those are the machine's doing.
"""

import contextlib
import os
from collections.abc import Awaitable, Callable

import trio

from supervisor._engine import _live_threads

_LONGEST_STRETCH = 10  # times the limit
# A command that ends between two looks takes its count with it, so there are many looks.
_LOOKS_PER_LIMIT = 30


class Starved(Exception):
    """The limit has stretched as far as it may, and the worker has still had little CPU."""


async def within_own_time(
    wait: Callable[[], Awaitable[None]], limit: float, keeper_pids: Callable[[], list[int]]
) -> None:
    """Run the repeatable `wait`, until what runs under these keepers has had `limit` seconds."""
    began, stretch, before = trio.current_time(), 0.0, _cpu_waits(keeper_pids())
    while trio.current_time() - began < limit + stretch:
        if trio.current_time() - began >= _LONGEST_STRETCH * limit:
            raise Starved
        with trio.move_on_after(limit / _LOOKS_PER_LIMIT):
            await wait()
            return
        now = _cpu_waits(keeper_pids())
        # Threads wait side by side, so the longest wait is the delay, and not the sum.
        stretch += max([0, *(waited - before.get(thread, 0) for thread, waited in now.items())])
        before |= now


def _cpu_waits(keeper_pids: list[int]) -> dict[str, float]:
    """Seconds by thread. It lacks those that have just ended, or that the kernel does not count."""
    waits: dict[str, float] = {}
    for keeper_pid in keeper_pids:
        with contextlib.suppress(OSError):
            for pid in _live_threads(keeper_pid)[0]:
                waits |= _cpu_waits_of(pid)
    return waits


def _cpu_waits_of(pid: int) -> dict[str, float]:
    waits = {}
    with contextlib.suppress(OSError):
        for thread in os.listdir(f"/proc/{pid}/task"):
            with open(f"/proc/{pid}/task/{thread}/schedstat") as counters:
                waits[thread] = int(counters.read().split()[1]) / 1e9
    return waits
