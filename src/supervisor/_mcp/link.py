"""A client that stays: many requests at once, under trio, across the runtime's deaths."""

import contextlib
import itertools
import json
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

import trio

from supervisor._client import dial as blocking
from supervisor._common.channel import Channel
from supervisor._common.documents import Document, error_from
from supervisor._common.location import Location
from supervisor.errors import SupervisorError

OnProgress = Callable[[Document], Awaitable[None]]

_FIRST_RETRY_SECONDS = 0.1
_LONGEST_RETRY_SECONDS = 2
# An attempt that starts a runtime in vain is costly, so a pause is at least a multiple of it.
_PAUSE_PER_FAILED_SECOND = 30
_LONGEST_PAUSE_SECONDS = 60
_PROGRESS_KEPT = 64


class _Inbox:
    """One request's answers. A slow reader loses old progress, never the end, which comes last."""

    def __init__(self) -> None:
        self._messages: deque[Document | None] = deque(maxlen=_PROGRESS_KEPT)
        self._reader = trio.lowlevel.ParkingLot()

    def put(self, message: Document | None) -> None:
        self._messages.append(message)
        self._reader.unpark_all()

    async def get(self) -> Document | None:
        while not self._messages:
            await self._reader.park()
        return self._messages.popleft()


class _Connection:
    def __init__(self, client: blocking.Client) -> None:
        self._client = client
        self._channel = Channel(client.lend_socket())
        self._ids = itertools.count(1)
        self._inboxes: dict[int, _Inbox] = {}
        self.serving = client.serving
        self.lost = False

    async def listen(self) -> None:
        """Until the runtime hangs up."""
        try:
            while (payload := await self._channel.receive()) is not None:
                message = blocking.decode(payload)
                if inbox := self._inboxes.get(message["id"]):
                    inbox.put(message)
        finally:
            self.lost = True
            self._channel.close()
            for inbox in self._inboxes.values():
                inbox.put(None)

    def _send(self, op: str, params: Document) -> int:
        request_id = next(self._ids)
        self._channel.send(json.dumps({"id": request_id, "op": op, "params": params}).encode())
        return request_id

    async def request(self, op: str, on_progress: OnProgress | None, params: Document) -> Any:
        if self.lost:
            raise blocking.not_sent()
        request_id = self._send(op, params)
        inbox = self._inboxes[request_id] = _Inbox()
        try:
            while (message := await inbox.get()) and "progress" in message:
                if on_progress:
                    await on_progress(message["progress"])
        except BaseException:
            self._send("cancel", {"request": request_id})
            raise
        finally:
            del self._inboxes[request_id]
        if message is None:
            raise self._client.no_answer()
        if "error" in message:
            raise error_from(message["error"])
        return message["result"]


class Link:
    """After a crash it starts another runtime. After a shutdown it only joins someone else's."""

    def __init__(self, location: Location, door: str, on_news: Callable[[], None]) -> None:
        self._location = location
        self._door = door
        self._on_news = on_news
        self._may_start = True
        self._connection: _Connection | None = None
        self._failure = SupervisorError("UNAVAILABLE", "No runtime has been reached yet.")
        self._attempt_over = trio.Event()
        self._pause = trio.CancelScope()
        self._first_try = True
        self.stopped_jobs: list[str] = []  # by the exit that our leaving caused

    async def request(self, op: str, on_progress: OnProgress | None = None, **params: Any) -> Any:
        """Never repeated: a request that a dying runtime may have begun is an error."""
        return await (await self.reach()).request(op, on_progress, params)

    async def reach(self) -> _Connection:
        """With no runtime, it tries for one at once, and raises if that attempt fails."""
        if self._connection is None or self._connection.lost:
            self._pause.cancel()
            await self._attempt_over.wait()
        if self._connection is None:
            failure = self._failure
            raise SupervisorError(failure.code, failure.message, **failure.details)
        return self._connection

    async def stay_connected(self) -> None:
        """Until cancelled. Our calls' commands are gone by the time that it returns."""
        delay = _FIRST_RETRY_SECONDS
        while True:
            self._pause = trio.CancelScope()
            began, wasted = trio.current_time(), 0.0
            try:
                async with self._connect() as client:
                    await self._converse(_Connection(client))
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
        self._first_try = False
        self._attempt_over.set()
        self._attempt_over = trio.Event()

    @contextlib.asynccontextmanager
    async def _connect(self) -> AsyncIterator[blocking.Client]:
        stack = contextlib.ExitStack()
        connection = blocking.connect(self._location, may_start=self._may_start)
        # If abandoned, this process is ending, and a runtime ends with its last client.
        client = await trio.to_thread.run_sync(
            stack.enter_context, connection, abandon_on_cancel=True
        )
        try:
            yield client
        finally:
            with trio.CancelScope(shield=True):
                await trio.to_thread.run_sync(stack.close)
            self.stopped_jobs += client.stopped_jobs

    async def _converse(self, connection: _Connection) -> None:
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._watch, connection, nursery.cancel_scope)
                await connection.listen()
        finally:
            self._connection = None

    async def _watch(self, connection: _Connection, conversation: trio.CancelScope) -> None:
        async def on_report(_: Document) -> None:
            # The first report says that the watch stands. After a gap, anything may have changed.
            if not self._first_try:
                self._on_news()
            if self._connection is None:
                # Whoever runs `serve` restarts it, or has meant it to end.
                self._connection, self._may_start = connection, not connection.serving
                self._end_attempt()

        try:
            await connection.request(
                "introduce", None, {"door": self._door, "env": blocking.environment()}
            )
            await connection.request("watch", on_report, {})
            self._may_start = False
            self._failure = SupervisorError("SHUTTING_DOWN", "The runtime is shutting down.")
        except SupervisorError as error:
            self._failure = blocking.not_sent() if connection.lost else error
        if self._connection is None:
            conversation.cancel()  # later requests wait for the next attempt, so there must be one
            self._end_attempt()
