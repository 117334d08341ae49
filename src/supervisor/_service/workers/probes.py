"""Finds out whether a worker is slow, starved of CPU, or blocked by one of its tools.

A time limit on a worker must not blame its version for a busy machine. The kernel counts, for each
thread, how long it has waited for a CPU. So a limit is stretched by the waits of the worker and of
the commands that it runs.
"""

import contextlib
import os
from collections.abc import Awaitable, Callable

import trio

from supervisor._common.tasks import Notifier
from supervisor._engine import live_threads
from supervisor._service.workers.process import WorkerProcess
from supervisor._worker import protocol

# For a worker that has not cancelled a call: to show that its event loop turns, and to say why not.
_PONG_SECONDS = 0.25
_BLOCKER_SECONDS = 1
_LONGEST_STRETCH = 10  # times the limit
# A command that ends between two looks takes its count with it, so there are many looks.
_LOOKS_PER_LIMIT = 30


class WorkerProbe:
    """Asks a worker whether it is responsive. Its generation passes the answers on."""

    def __init__(self, worker: WorkerProcess, changed: Notifier) -> None:
        self.pongs = 0
        self.hung_up = False
        self._worker = worker
        self._changed = changed
        self._blocker: str | None = None  # the tool that was seen to block the event loop

    def hear(self, message: protocol.Pong | protocol.Blocked | None) -> None:
        """`None` means that the worker has hung up."""
        match message:
            case protocol.Pong():
                self.pongs += 1
            case protocol.Blocked():
                self._blocker = message.tool
            case None:
                self.hung_up = True
        self._changed.notify()

    async def why_stuck(self, tool: str) -> str:
        """Why a cancelled call has not ended. It may be the victim of another that blocks."""
        pongs, self._blocker = self.pongs, None

        def answered() -> bool:
            return self.pongs > pongs or self._blocker is not None or self.hung_up

        self._worker.send(protocol.Ping())
        with trio.move_on_after(_PONG_SECONDS):
            await self._changed.until(answered)
        if not answered():
            self._worker.ask_what_blocks()
            with trio.move_on_after(_BLOCKER_SECONDS):
                await self._changed.until(answered)
        if self.pongs > pongs:
            return f"it could not cancel {tool} in time"
        return f"{self._blocker or 'something'} blocked its event loop"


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
            for pid in live_threads(keeper_pid)[0]:
                waits |= _cpu_waits_of(pid)
    return waits


def _cpu_waits_of(pid: int) -> dict[str, float]:
    waits = {}
    with contextlib.suppress(OSError):
        for thread in os.listdir(f"/proc/{pid}/task"):
            with open(f"/proc/{pid}/task/{thread}/schedstat") as counters:
                waits[thread] = int(counters.read().split()[1]) / 1e9
    return waits
