"""One session of the 2025 revisions: carries messages between HTTP and the SDK's session loop.

The SDK has a transport for this, but it sends either every answer as an event, which the SDK's own
client refuses above 1 MiB, or no notification at all. Nor can it cancel the calls of a client that
has gone, and keep its session. Here an answer is plain JSON unless something comes before it, as
in the SDK's handling of 2026-07-28.
"""

import contextlib
import math
import secrets
from collections import deque
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import anyio
import trio
from mcp import types
from mcp.server import Server
from mcp.server.runner import serve_loop
from mcp.shared.message import ServerMessageMetadata, SessionMessage

from supervisor._common import codes
from supervisor._common.tasks import Notifier
from supervisor._mcp import sizes
from supervisor._mcp.http.exchange import JSON, Exchange, Refusal, busy
from supervisor._mcp.http.limits import HttpLimits
from supervisor._mcp.streams import LentStream

SESSION_HEADER = "mcp-session-id"

_EVENTS = {
    "content-type": "text/event-stream",
    "cache-control": "no-cache, no-transform",
    "x-accel-buffering": "no",
}
_PING = b": ping\r\n\r\n"  # so that a proxy does not take the stream for dead
_MESSAGES_KEPT = 64
_REQUEST_CANCELLED = -32800  # as the SDK's transport answers

_Answer = types.JSONRPCResponse | types.JSONRPCError


class _Outbox:
    """The messages for one response. A sender waits for a reader that is slow, but not for none."""

    def __init__(self, *, has_reader: bool) -> None:
        self.has_reader = has_reader
        self._messages: deque[types.JSONRPCMessage] = deque()
        self._changed = Notifier()

    async def put(self, message: types.JSONRPCMessage) -> None:
        await self._changed.until(
            lambda: len(self._messages) < _MESSAGES_KEPT or not self.has_reader
        )
        if len(self._messages) >= _MESSAGES_KEPT:
            self._messages.popleft()
        self.put_at_once(message)

    def put_at_once(self, message: types.JSONRPCMessage) -> None:
        self._messages.append(message)
        self._changed.notify()

    async def take(self, seconds: float) -> types.JSONRPCMessage | None:
        """None if there has been none for so long."""
        with trio.move_on_after(seconds):
            await self._changed.until(lambda: self._messages)
            self._changed.notify()
            return self._messages.popleft()
        return None

    def lose_reader(self) -> None:
        self.has_reader = False
        self._changed.notify()


class Session(LentStream):
    """It is also the stream to which the SDK writes."""

    def __init__(self, server: Server[Any], limits: HttpLimits) -> None:
        self.id = secrets.token_hex(16)
        self.server = server
        self.left_at = trio.current_time()  # when its last request ended
        self.is_established = False
        self.is_ending = False
        self.ended = trio.Event()
        self._limits = limits
        self._to_server, self._from_client = trio.open_memory_channel[SessionMessage](math.inf)
        self._unanswered: dict[types.RequestId, _Outbox] = {}
        self._unprompted = _Outbox(has_reader=False)  # for the GET stream
        self._listening: trio.CancelScope | None = None
        self._exchanges = 0
        self._alarm = trio.CancelScope()

    @property
    def is_idle(self) -> bool:
        return not (self._exchanges or self._unanswered)

    async def run(self) -> None:
        """Until the session ends. The commands of its calls are gone by then."""
        try:
            async with self.server.lifespan(self.server) as state, trio.open_nursery() as nursery:
                nursery.start_soon(self._watch_absence)
                await serve_loop(
                    self.server, self._from_client, self, lifespan_state=state, session_id=self.id
                )
                nursery.cancel_scope.cancel()
        finally:
            self.is_ending = True
            self.ended.set()
            for request_id in list(self._unanswered):
                self._answer(sizes.error_response(request_id, _REQUEST_CANCELLED, "Session ended"))
            if self._listening:
                self._listening.cancel()

    def end(self) -> None:
        self.is_ending = True
        self._to_server.close()

    async def _watch_absence(self) -> None:
        while True:
            with self._alarm:
                await trio.sleep_forever()
            self._alarm = trio.CancelScope()
            if self._exchanges or self.is_ending:
                continue
            absence = trio.current_time() - self.left_at
            if absence < self._limits.abandoned_seconds:  # it came back as the alarm rang
                self._alarm.deadline = self.left_at + self._limits.abandoned_seconds
            elif absence < self._limits.idle_session_seconds:
                self._cancel_requests()
                self._alarm.deadline = self.left_at + self._limits.idle_session_seconds
            else:
                self.end()

    def _cancel_requests(self) -> None:
        for request_id in self._unanswered:
            cancellation = types.JSONRPCNotification(
                jsonrpc="2.0", method="notifications/cancelled", params={"requestId": request_id}
            )
            self._to_server.send_nowait(SessionMessage(cancellation))

    @contextlib.contextmanager
    def _connected(self) -> Iterator[None]:
        self._exchanges += 1
        try:
            yield
        finally:
            self._exchanges -= 1
            self.left_at = trio.current_time()
            if not self._exchanges:
                self._alarm.deadline = self.left_at + self._limits.abandoned_seconds

    # What the client sends.

    async def post(
        self, exchange: Exchange, messages: Sequence[types.JSONRPCMessage], *, is_batch: bool
    ) -> None:
        ids = [each.id for each in messages if isinstance(each, types.JSONRPCRequest)]
        if len(set(ids)) < len(ids) or not self._unanswered.keys().isdisjoint(ids):
            raise Refusal(400, codes.CONFLICT, "A request with that id is under way. Nothing ran.")
        if len(self._unanswered) + len(ids) > self._limits.session_requests:
            raise busy(f"A session may have {self._limits.session_requests} requests under way.")
        outbox = _Outbox(has_reader=True)
        with self._connected(), contextlib.ExitStack() as at_end:
            at_end.callback(outbox.lose_reader)
            for message in messages:
                metadata = ServerMessageMetadata()
                if isinstance(message, types.JSONRPCRequest):
                    self._unanswered[message.id] = outbox
                    metadata.on_request_unanswered = partial(self._answer_cancelled, message.id)
                self._to_server.send_nowait(SessionMessage(message, metadata))
            if ids:
                await self._send_answers(exchange, outbox, len(ids), is_batch)
            else:
                await exchange.respond(202)

    async def _send_answers(
        self, exchange: Exchange, outbox: _Outbox, awaited: int, is_batch: bool
    ) -> None:
        own = {SESSION_HEADER: self.id}
        message = await outbox.take(self._limits.ping_seconds)
        if isinstance(message, _Answer) and not is_batch:
            await exchange.respond(200, _encode(message), JSON | own)
            return
        exchange.begin(200, (_EVENTS | own).items())
        while True:
            awaited -= isinstance(message, _Answer)
            await exchange.write(_event(message), is_last=not awaited)
            if not awaited:
                return
            message = await outbox.take(self._limits.ping_seconds)

    async def listen(self, exchange: Exchange) -> None:
        """A new stream replaces the last, whose connection may be dead without our knowing."""
        if self._listening:
            self._listening.cancel()
        exchange.begin(200, (_EVENTS | {SESSION_HEADER: self.id}).items())
        async with exchange.until_told_to_end() as scope:
            self._listening, self._unprompted.has_reader = scope, True
            try:
                with self._connected():
                    await exchange.write(_PING)
                    while True:
                        message = await self._unprompted.take(self._limits.ping_seconds)
                        await exchange.write(_event(message))
            finally:
                if self._listening is scope:
                    self._listening = None
                    self._unprompted.lose_reader()

    # What the server sends.

    async def send(self, item: SessionMessage) -> None:
        message = item.message
        if isinstance(message, _Answer):
            self.is_established |= isinstance(message, types.JSONRPCResponse)
            self._answer(message)
            return
        cause = getattr(item.metadata, "related_request_id", None)
        outbox = self._unprompted if cause is None else self._unanswered.get(cause)
        if isinstance(message, types.JSONRPCRequest) and not (outbox and outbox.has_reader):
            raise anyio.BrokenResourceError  # or its sender would wait for an answer in vain
        if outbox:
            await outbox.put(message)

    async def _answer_cancelled(self, request_id: types.RequestId) -> None:
        """Only an answer ends a request's response."""
        self._answer(sizes.error_response(request_id, _REQUEST_CANCELLED, "Request cancelled"))

    def _answer(self, answer: _Answer) -> None:
        if answer.id is not None and (outbox := self._unanswered.pop(answer.id, None)):
            outbox.put_at_once(answer)


def _encode(message: types.JSONRPCMessage) -> bytes:
    return message.model_dump_json(by_alias=True, exclude_unset=True).encode()


def _event(message: types.JSONRPCMessage | None) -> bytes:
    return b"event: message\r\ndata: %s\r\n\r\n" % _encode(message) if message else _PING
