"""One HTTP request and its response, on a stream that h11 parses."""

import contextlib
import json
import math
from collections.abc import AsyncIterator, Iterable, Mapping, MutableMapping
from http import HTTPStatus
from typing import Any
from urllib.parse import unquote

import h11
import trio

from supervisor._common import codes
from supervisor._common.documents import Document, error_document
from supervisor._mcp.http.limits import HttpLimits
from supervisor.errors import SupervisorError

JSON = {"content-type": "application/json", "cache-control": "no-store"}

_READ_BYTES = 64 * 1024
_INVALID_REQUEST = -32600


class Refusal(SupervisorError):
    """An error with the status of its response."""

    def __init__(
        self, status: int, code: str, message: str, headers: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(code, message)
        self.status = status
        self.headers = headers or {}


class Wire:
    """A connection's stream, and the state of HTTP on it."""

    def __init__(self, stream: trio.abc.Stream, limits: HttpLimits) -> None:
        self.http = h11.Connection(h11.SERVER, max_incomplete_event_size=limits.header_bytes)
        self.limits = limits
        self.scope = trio.CancelScope()  # cancel it to hang up
        self._stream = stream
        self._writing = trio.StrictFIFOLock()

    def hang_up_after(self, seconds: float) -> None:
        """It replaces the last such limit, and costs far less than a cancel scope."""
        self.scope.deadline = trio.current_time() + seconds

    async def read(self) -> None:
        self.http.receive_data(bytes(await self._stream.receive_some(_READ_BYTES)))

    async def write(self, *events: h11.Event) -> None:
        """A write that fails or is cut short hangs up, which cancels the request."""
        try:
            self._writing.acquire_nowait()
        except trio.WouldBlock:
            await self._writing.acquire()
        try:
            self.hang_up_after(self.limits.transfer_seconds)
            await self._stream.send_all(b"".join([self.http.send(each) or b"" for each in events]))
            self.hang_up_after(math.inf)
        except (trio.BrokenResourceError, trio.ClosedResourceError):
            self.scope.cancel()
            await trio.lowlevel.checkpoint_if_cancelled()
        except trio.Cancelled:
            self.scope.cancel()
            raise
        finally:
            self._writing.release()


class BodyRoom:
    """The memory that the bodies of all open requests share."""

    def __init__(self, size: int) -> None:
        self.free = size


class Exchange:
    def __init__(self, wire: Wire, request: h11.Request) -> None:
        self.method = request.method.decode()
        path, _, self.query = request.target.decode("latin-1").partition("?")
        self.path = unquote(path)
        self.body = bytearray()
        self.has_token = False
        self.endless: trio.CancelScope | None = None
        self.awaits_json = False  # see `keep_alive`
        self._wire = wire
        self._raw_headers = list(request.headers)
        self._headers: dict[str, str] = {}
        for name, value in self._raw_headers:
            key, text = name.decode(), value.decode("latin-1")
            self._headers[key] = f"{self._headers[key]}, {text}" if key in self._headers else text
        self._head: list[h11.Event] = []

    def header(self, name: str) -> str | None:
        """The values of a repeated header are joined, so that no check sees only one of them."""
        return self._headers.get(name)

    @property
    def header_bytes(self) -> int:
        sizes = (len(name) + len(value) for name, value in self._raw_headers)
        return len(self.path) + len(self.query) + sum(sizes)

    @property
    def has_begun(self) -> bool:
        return self._wire.http.our_state is not h11.SEND_RESPONSE

    async def read_body(self, room: BodyRoom) -> None:
        """Takes the size of `body` from the room, even if it fails. Without the token it is 0."""
        wire = self._wire
        limit = wire.limits.body_bytes if self.has_token else 0
        if int(self.header("content-length") or 0) > limit:
            raise _too_large(limit)
        if wire.http.they_are_waiting_for_100_continue:
            await wire.write(h11.InformationalResponse(status_code=100, headers=[]))
        deadline = trio.current_time() + wire.limits.transfer_seconds
        while not isinstance(event := wire.http.next_event(), h11.EndOfMessage):
            if not isinstance(event, h11.Data):
                with trio.move_on_at(deadline) as waiting:
                    await wire.read()
                if waiting.cancelled_caught:
                    raise Refusal(408, codes.INVALID_ARGUMENT, "The body is too slow. Nothing ran.")
            elif len(self.body) + len(event.data) > limit:
                raise _too_large(limit)
            elif len(event.data) > room.free:
                raise busy("Too many large requests are under way.")
            else:
                room.free -= len(event.data)
                self.body += event.data

    def begin(self, status: int, headers: Iterable[tuple[Any, Any]]) -> None:
        """It is sent with the first `write`, since each packet wakes the client."""
        reason = HTTPStatus(status).phrase
        self._head = [h11.Response(status_code=status, headers=list(headers), reason=reason)]

    async def write(self, data: bytes, *, is_last: bool = False) -> None:
        events, self._head = self._head, []
        if data and self.method != "HEAD":
            events.append(h11.Data(data))
        if is_last:
            events.append(h11.EndOfMessage())
        await self._wire.write(*events)

    async def respond(
        self, status: int, body: bytes = b"", headers: Mapping[str, str] | None = None
    ) -> None:
        self.begin(status, [*(headers or {}).items(), ("content-length", str(len(body)))])
        await self.write(body, is_last=True)

    async def refuse(self, refusal: Refusal) -> None:
        document: Document = {"error": error_document(refusal)}
        if self.path.startswith("/mcp"):
            error = {"code": _INVALID_REQUEST, "message": str(refusal)}
            document = {"jsonrpc": "2.0", "id": None, "error": error}
        headers = {**JSON, **refusal.headers}
        if self._wire.http.their_state is not h11.DONE:
            headers["connection"] = "close"  # the rest of the body will not be read
        await self.respond(refusal.status, json.dumps(document).encode(), headers)

    @contextlib.asynccontextmanager
    async def until_told_to_end(self) -> AsyncIterator[trio.CancelScope]:
        """For a stream of notifications. Cancelling `endless` ends it in good order."""
        with trio.CancelScope() as self.endless:
            yield self.endless
        if self._wire.http.our_state is h11.SEND_BODY:
            await self.write(b"", is_last=True)

    async def keep_alive(self) -> None:
        """Send a space ahead of the JSON, so that nobody takes a long call for a dead one."""
        if self.awaits_json:
            if not self.has_begun:
                self.begin(200, (JSON | {"x-accel-buffering": "no"}).items())
            await self.write(b" ")

    async def answer_with(self, asgi_app: Any) -> None:
        """The application hears of a client that has left by being cancelled."""
        unread = [{"type": "http.request", "body": bytes(self.body)}]

        async def receive() -> Document:
            if not unread:
                await trio.sleep_forever()
            return unread.pop()

        async def send(message: MutableMapping[str, Any]) -> None:
            if message["type"] == "http.response.start":
                self.awaits_json = False
                if not self.has_begun:
                    self.begin(message["status"], message["headers"])
            else:
                await self.write(message.get("body", b""), is_last=not message.get("more_body"))

        scope = {
            "type": "http",
            "method": self.method,
            "path": self.path,
            "query_string": self.query.encode("latin-1"),
            "headers": self._raw_headers,
        }
        try:
            await asgi_app(scope, receive, send)
        finally:
            self.awaits_json = False


def busy(why: str) -> Refusal:
    return Refusal(503, codes.BUSY, f"{why} Nothing ran; try again soon.", {"retry-after": "1"})


def wrong_method(*allowed: str) -> Refusal:
    methods = ", ".join(allowed)
    return Refusal(405, codes.INVALID_ARGUMENT, f"Use {methods} here.", {"allow": methods})


def _too_large(limit: int) -> Refusal:
    message = f"The body may hold {limit} bytes. Nothing ran. Pass large data in a file."
    return Refusal(413, codes.TOO_LARGE, message)
