"""Keeps the MCP server connected to a runtime, and tells it when the tools may have changed.

Unlike other clients it connects ahead of any request, because it must hear of changes. After a
crash it starts another runtime. After a shutdown, or if the runtime was `serve`, it only joins one
that somebody else has started: whoever ends a runtime does not want an agent to bring it back.
"""

import contextlib
from collections.abc import Callable

import trio

from supervisor._api import ReplyT, Request, runtime
from supervisor._client import NotSent, OnProgress, ReconnectingClient, TrioScheduler
from supervisor._common import codes
from supervisor._common.location import Location
from supervisor.errors import SupervisorError

_FIRST_RETRY_SECONDS = 0.1
_LONGEST_RETRY_SECONDS = 2
# An attempt that starts a runtime in vain is costly, so a pause is at least a multiple of it.
_PAUSE_PER_FAILED_SECOND = 30
_LONGEST_PAUSE_SECONDS = 60


class RuntimeWatcher:
    def __init__(self, location: Location, on_change: Callable[[], None]) -> None:
        self.stopped_jobs: list[str] = []  # by the exit that our leaving caused
        self._location = location
        self._on_change = on_change
        self._may_start = True
        self._client: ReconnectingClient | None = None  # only while its watch stands
        self._failure = SupervisorError(codes.UNAVAILABLE, "No runtime has been reached yet.")
        self._attempt_over = trio.Event()
        self._pause = trio.CancelScope()
        self._is_first_attempt = True

    async def request(
        self, request: Request[ReplyT], on_progress: OnProgress | None = None
    ) -> ReplyT:
        return await (await self.reach()).request(request, on_progress)

    async def reach(self) -> ReconnectingClient:
        """With no runtime, it tries for one at once, and raises if that attempt fails."""
        if self._client is None or not self._client.is_connected:
            self._pause.cancel()
            await self._attempt_over.wait()
        if self._client is None:
            failure = self._failure
            raise SupervisorError(failure.code, failure.message, **failure.details)
        return self._client

    async def stay_connected(self) -> None:
        """Until cancelled. Our calls' commands are gone by the time that it returns."""
        delay = _FIRST_RETRY_SECONDS
        while True:
            self._pause = trio.CancelScope()
            began, wasted = trio.current_time(), 0.0
            try:
                await self._attempt()
            except SupervisorError as error:
                self._failure, wasted = error, trio.current_time() - began
                self._pause = trio.CancelScope()  # those who asked have their answer
                self._end_attempt()
            if trio.current_time() - began > _LONGEST_RETRY_SECONDS:
                delay = _FIRST_RETRY_SECONDS
            with self._pause:
                await trio.sleep(
                    max(delay, min(_PAUSE_PER_FAILED_SECOND * wasted, _LONGEST_PAUSE_SECONDS))
                )
            delay = min(2 * delay, _LONGEST_RETRY_SECONDS)

    def _end_attempt(self) -> None:
        self._is_first_attempt = False
        self._attempt_over.set()
        self._attempt_over = trio.Event()

    async def _attempt(self) -> None:
        """Connect, and stay until the runtime hangs up. Raises if there is none to connect to."""
        client = ReconnectingClient(
            self._location, TrioScheduler(), via="mcp", may_start=self._may_start, reconnects=False
        )
        async with contextlib.AsyncExitStack() as stack:
            stack.callback(lambda: self.stopped_jobs.extend(client.stopped_jobs))
            stack.push_async_callback(client.aclose)
            connection = await client.connect()

            async def on_report(_: object) -> None:
                # The first report says that the watch stands. After a gap, anything may be new.
                if not self._is_first_attempt:
                    self._on_change()
                if self._client is None:
                    self._client, self._may_start = client, not connection.runtime.serving
                    self._end_attempt()

            try:
                await client.request(runtime.WatchRequest(), on_report)
                self._may_start = False
                self._failure = SupervisorError(
                    codes.SHUTTING_DOWN, "The runtime is shutting down."
                )
            except SupervisorError as error:
                self._failure = NotSent() if connection.lost else error
            if self._client is None:
                self._end_attempt()
                return
            try:
                await connection.wait_lost()  # calls that it has accepted are still answered
            finally:
                self._client = None
