"""One client's connection: it takes requests in turn, and cancels one whose client leaves.

This stands on h11, and not on a whole server. Hypercorn is the only one for trio, and it has no
limit on connections, nor a way to give up a write to a client that has stopped reading.
"""

import contextlib
import ssl
import traceback
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

import h11
import trio

from supervisor._common import codes
from supervisor._mcp.http.exchange import BodyRoom, Exchange, Refusal, Wire
from supervisor._mcp.http.limits import HttpLimits
from supervisor._service import Log

Handler = Callable[[Exchange], Awaitable[None]]

_LINGER_SECONDS = 2


@dataclass(frozen=True)
class Site:
    """What all connections share. `route` sees a request before its body is read."""

    route: Callable[[Exchange], Handler]
    tls: ssl.SSLContext | None
    limits: HttpLimits
    room: BodyRoom
    log: Log


class Connection:
    def __init__(self, stream: trio.SocketStream, site: Site, on_idle: Callable[[], None]) -> None:
        self.exchange: Exchange | None = None
        self.has_shown_token = False
        self.idle_since = trio.current_time()
        self._socket = stream
        self._site = site
        self._on_idle = on_idle
        secured = site.tls and trio.SSLStream(
            stream, site.tls, server_side=True, https_compatible=True
        )
        self._wire = Wire(secured or stream, site.limits)
        self._handling = trio.CancelScope()

    def hang_up(self) -> None:
        self._wire.scope.cancel()

    def end_stream(self) -> None:
        """End a response that would go on for ever, in good order."""
        self._handling.cancel()

    async def run(self) -> None:
        with self._socket.socket, self._wire.scope:
            try:
                await self._take_requests()
                await self._linger()
            except (trio.BrokenResourceError, OSError):
                pass
            except Exception:  # a bug of ours costs one connection, and not the runtime
                self._site.log("request_failed", traceback=traceback.format_exc())

    async def _take_requests(self) -> None:
        http = self._wire.http
        try:
            while request := await self._next_request():
                await self._serve(Exchange(self._wire, request))
                if http.our_state is not h11.DONE or http.their_state is not h11.DONE:
                    return
                http.start_next_cycle()
        except h11.RemoteProtocolError as error:
            # Its text may quote the request, and so the token.
            if http.our_state in (h11.IDLE, h11.SEND_RESPONSE):
                headers = [("content-length", "0"), ("connection", "close")]
                head = h11.Response(status_code=error.error_status_hint, headers=headers)
                with trio.move_on_after(_LINGER_SECONDS):
                    await self._wire.write(head, h11.EndOfMessage())

    async def _next_request(self) -> h11.Request | None:
        """The time for the first request includes the handshake of TLS."""
        wire, limits = self._wire, self._site.limits
        if self.has_shown_token and not wire.http.trailing_data[0]:
            with trio.move_on_after(limits.keep_alive_seconds) as waiting:
                await wire.read()
            if waiting.cancelled_caught:
                return None
        with trio.move_on_after(limits.header_seconds):
            event = await wire.next_event()
            return event if isinstance(event, h11.Request) else None
        return None

    async def _serve(self, exchange: Exchange) -> None:
        site, self.exchange = self._site, exchange
        try:
            if exchange.header_bytes > site.limits.header_bytes:  # h11 counts only unfinished ones
                message = f"The headers may hold {site.limits.header_bytes} bytes."
                raise Refusal(431, codes.TOO_LARGE, message)
            handler = site.route(exchange)
            self.has_shown_token |= exchange.has_token
            await exchange.read_body(site.room)
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._hang_up_if_client_leaves)
                await self._handle(handler, exchange)
                nursery.cancel_scope.cancel()
        except Refusal as refusal:
            await exchange.refuse(refusal)
        finally:
            site.room.free += len(exchange.body)
            self.exchange, self.idle_since = None, trio.current_time()
            self._on_idle()

    async def _handle(self, handler: Handler, exchange: Exchange) -> None:
        with trio.CancelScope() as self._handling:
            try:
                await handler(exchange)
            except Refusal as refusal:
                await exchange.refuse(refusal)
            except Exception as error:
                self._site.log("request_failed", traceback=traceback.format_exc())
                if not exchange.has_begun:
                    message = f"The runtime failed unexpectedly: {error!r}"
                    await exchange.refuse(Refusal(500, codes.UNAVAILABLE, message))
        if self._handling.cancelled_caught and self._wire.http.our_state is h11.SEND_BODY:
            await exchange.write(b"", is_last=True)

    async def _hang_up_if_client_leaves(self) -> None:
        """What it sends meanwhile is its next request, of which we keep only so much."""
        http, room = self._wire.http, self._site.limits.header_bytes
        with contextlib.suppress(trio.BrokenResourceError):
            while size := await self._wire.read():
                if (room := room - size) < 0:
                    await trio.sleep_forever()
        if http.our_state in (h11.SEND_RESPONSE, h11.SEND_BODY):
            self.hang_up()

    async def _linger(self) -> None:
        """To close with input unread would reset the connection, and could lose our last answer."""
        await self._socket.send_eof()
        with trio.move_on_after(_LINGER_SECONDS):
            while await self._socket.receive_some():
                pass
