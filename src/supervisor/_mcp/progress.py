"""Progress notifications for one call."""

import math
from collections.abc import Awaitable, Callable

import trio

from supervisor._api import calls

_SILENCE_SECONDS = 5


class ProgressReporter:
    def __init__(self, send: Callable[[float, float | None, str | None], Awaitable[None]]) -> None:
        self._send = send
        self._began = self._last_sent = trio.current_time()
        self._done: float | None = None
        self._total: float | None = None

    async def report(self, report: calls.Progress) -> None:
        # MCP wants a number that rises with every report, where ours may repeat or be missing.
        done = report.done or 0.0
        if self._done is not None:
            done = max(done, math.nextafter(self._done, math.inf))
        self._done, self._total, self._last_sent = done, report.total, trio.current_time()
        await self._send(done, report.total, report.message)

    async def keep_alive(self) -> None:
        """Reports while the tool is silent, since some clients give up on a call that is."""
        while True:
            await trio.sleep_until(self._last_sent + _SILENCE_SECONDS)
            if (now := trio.current_time()) >= self._last_sent + _SILENCE_SECONDS:
                message = f"Still running after {now - self._began:.0f} s"
                await self.report(calls.Progress(None, self._total, message))
