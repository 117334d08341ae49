"""Accepts HTTP connections, and keeps their number within the limit."""

import contextlib
import json
import select
import socket

import trio

from supervisor._common import codes
from supervisor._common.documents import error_document
from supervisor._common.tasks import Notifier
from supervisor._mcp.http.connection import Connection, Site
from supervisor._mcp.http.exchange import Exchange, busy
from supervisor._mcp.http.options import HttpOptions
from supervisor.errors import SupervisorError

# A client whose machine has vanished sends nothing to say so. These find that out in a minute.
_SOCKET_OPTIONS = (
    (socket.SOL_SOCKET, socket.SO_REUSEADDR, 1),
    (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1),
    (socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 30),
    (socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, 10),
    (socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 60_000),
)


def listen(options: HttpOptions) -> socket.socket:
    with contextlib.ExitStack() as on_failure:
        try:
            listener = on_failure.enter_context(socket.socket(options.family))
            for option in _SOCKET_OPTIONS:  # connections inherit them
                listener.setsockopt(*option)
            listener.bind(options.address)
            listener.listen(socket.SOMAXCONN)
        except OSError as error:
            raise SupervisorError(
                codes.UNAVAILABLE,
                f"Cannot listen at {options.url(int(options.address[1]))}: {error.strerror}. "
                "Choose another address, or port 0 for any that is free.",
            ) from None
        on_failure.pop_all()
    listener.setblocking(False)
    return listener


class Listener:
    def __init__(self, listener: socket.socket, site: Site) -> None:
        self._listener = listener
        self._site = site
        self._connections: dict[int, Connection] = {}  # by descriptor
        self._changed = Notifier()

    async def run(self) -> None:
        """Until cancelled, which hangs up on every client."""
        # One watch on all clients. A task that reads beside each request would slow every call.
        with select.epoll() as self._departures:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._note_departures)
                nursery.start_soon(self._keep_calls_alive, nursery)
                while True:
                    await self._accept(nursery)

    async def finish_requests(self) -> None:
        """End the streams of notifications, and wait until every request has had its answer."""
        for exchange in self._exchanges():
            if exchange.endless:
                exchange.endless.cancel()
        await self._changed.until(lambda: not any(each.has_token for each in self._exchanges()))

    def _exchanges(self) -> list[Exchange]:
        return [each.exchange for each in self._connections.values() if each.exchange]

    async def _accept(self, nursery: trio.Nursery) -> None:
        await trio.lowlevel.wait_readable(self._listener)
        has_room = await self._make_room()
        try:
            peer, _ = self._listener.accept()
        except OSError:
            await trio.sleep(0.05)  # out of descriptors: the client waits in the backlog
            return
        if not has_room:
            self._turn_away(peer)
            return
        stream = trio.SocketStream(trio.socket.from_stdlib_socket(peer))
        self._connections[peer.fileno()] = Connection(stream, self._site, self._changed.notify)
        nursery.start_soon(self._serve, stream.socket)

    async def _serve(self, peer: trio.socket.SocketType) -> None:
        with peer, contextlib.ExitStack() as at_end, contextlib.suppress(OSError):
            at_end.callback(self._changed.notify)
            at_end.callback(self._connections.pop, peer.fileno())
            self._departures.register(peer, select.EPOLLRDHUP | select.EPOLLONESHOT)
            at_end.callback(self._departures.unregister, peer)
            await self._connections[peer.fileno()].run()

    async def _note_departures(self) -> None:
        while True:
            await trio.lowlevel.wait_readable(self._departures.fileno())
            for descriptor, _ in self._departures.poll(0):
                self._connections[descriptor].note_client_left()

    async def _keep_calls_alive(self, nursery: trio.Nursery) -> None:
        while True:
            earlier = set(self._exchanges())
            await trio.sleep(self._site.limits.ping_seconds / 2)
            for exchange in earlier.intersection(self._exchanges()):
                nursery.start_soon(exchange.keep_alive)

    async def _make_room(self) -> bool:
        """Connections that say nothing, or lack the token, must not keep out one that has it."""
        if len(self._connections) < self._site.limits.connections:
            return True
        if not (idle := [each for each in self._connections.values() if not _is_at_work(each)]):
            return False
        dropped = min(idle, key=lambda each: (each.has_shown_token, each.idle_since))
        dropped.hang_up()
        await self._changed.until(lambda: dropped not in self._connections.values())
        return True

    def _turn_away(self, peer: socket.socket) -> None:
        """At once, since a wait would hold a descriptor. So under TLS it cannot be told why."""
        refusal = busy(f"All {self._site.limits.connections} connections are in use.")
        body = json.dumps({"error": error_document(refusal)})
        response = (
            "HTTP/1.1 503 Service Unavailable\r\nconnection: close\r\nretry-after: 1\r\n"
            f"content-type: application/json\r\ncontent-length: {len(body)}\r\n\r\n{body}"
        )
        with peer, contextlib.suppress(OSError):
            if not self._site.tls:
                peer.send(response.encode(), socket.MSG_DONTWAIT | socket.MSG_NOSIGNAL)
                peer.recv(64 * 1024, socket.MSG_DONTWAIT)  # unread input would cause a reset


def _is_at_work(connection: Connection) -> bool:
    return connection.exchange is not None and connection.exchange.has_token
