"""One client's connection: it takes requests in turn, and is cancelled if the client leaves.

This stands on h11, and not on a whole server. Hypercorn is the only one for trio, and it has no
limit on connections, nor a way to give up a write to a client that has stopped reading.
"""

import math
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
from supervisor.errors import SupervisorError

Handler = Callable[[Exchange], Awaitable[None]]

_LINGER_SECONDS = 2
_STATUSES = {codes.INVALID_ARGUMENT: 400, codes.NOT_FOUND: 404}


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
        self._client_has_left = False

    def hang_up(self) -> None:
        self._wire.scope.cancel()

    def note_client_left(self) -> None:
        """It may have sent a whole request first, which has not been read yet."""
        self._client_has_left = True
        if self.exchange and self._wire.http.our_state in (h11.SEND_RESPONSE, h11.SEND_BODY):
            self.hang_up()

    async def run(self) -> None:
        with self._wire.scope:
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
            wire.hang_up_after(limits.keep_alive_seconds)
            await wire.read()
        wire.hang_up_after(limits.header_seconds)
        while (event := wire.http.next_event()) is h11.NEED_DATA:
            await wire.read()
        wire.hang_up_after(math.inf)
        return event if isinstance(event, h11.Request) else None

    async def _serve(self, exchange: Exchange) -> None:
        site, self.exchange = self._site, exchange
        try:
            if exchange.header_bytes > site.limits.header_bytes:  # h11 counts only unfinished ones
                message = f"The headers may hold {site.limits.header_bytes} bytes."
                raise Refusal(431, codes.TOO_LARGE, message)
            handler = site.route(exchange)
            self.has_shown_token |= exchange.has_token
            await exchange.read_body(site.room)
            if self._client_has_left:
                self.hang_up()
            await self._handle(handler, exchange)
        except Refusal as refusal:
            await exchange.refuse(refusal)
        finally:
            site.room.free += len(exchange.body)
            self.exchange, self.idle_since = None, trio.current_time()
            self._on_idle()

    async def _handle(self, handler: Handler, exchange: Exchange) -> None:
        try:
            await handler(exchange)
        except Refusal:
            raise
        except SupervisorError as error:
            raise Refusal(_STATUSES.get(error.code, 503), error.code, error.message) from None
        except Exception as error:
            if exchange.has_begun:
                raise
            self._site.log("request_failed", traceback=traceback.format_exc())
            message = f"The runtime failed unexpectedly: {error!r}"
            raise Refusal(500, codes.UNAVAILABLE, message) from None

    async def _linger(self) -> None:
        """To close with input unread would reset the connection, and could lose our last answer."""
        await self._socket.send_eof()
        with trio.move_on_after(_LINGER_SECONDS):
            while await self._socket.receive_some():
                pass
