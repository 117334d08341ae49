"""Accepts HTTP connections, and keeps their number within the limit."""

import contextlib
import json
import socket

import trio

from supervisor._common import codes
from supervisor._common.documents import error_document
from supervisor._common.tasks import Notifier
from supervisor._mcp.http.connection import Connection, Site
from supervisor._mcp.http.exchange import busy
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
        self._connections: set[Connection] = set()
        self._changed = Notifier()

    async def run(self) -> None:
        """Until cancelled, which hangs up on every client."""
        async with trio.open_nursery() as nursery:
            while True:
                await trio.lowlevel.wait_readable(self._listener)
                has_room = await self._make_room()
                try:
                    peer, _ = self._listener.accept()
                except OSError:
                    await trio.sleep(0.05)  # out of descriptors: the client waits in the backlog
                    continue
                if not has_room:
                    self._turn_away(peer)
                    continue
                stream = trio.SocketStream(trio.socket.from_stdlib_socket(peer))
                connection = Connection(stream, self._site, self._changed.notify)
                self._connections.add(connection)
                nursery.start_soon(self._serve, connection)

    async def finish_requests(self) -> None:
        """End the streams of notifications, and wait until every request has had its answer."""
        for connection in self._connections:
            if connection.exchange and connection.exchange.is_endless:
                connection.end_stream()
        await self._changed.until(lambda: not any(map(_is_at_work, self._connections)))

    async def _serve(self, connection: Connection) -> None:
        try:
            await connection.run()
        finally:
            self._connections.remove(connection)
            self._changed.notify()

    async def _make_room(self) -> bool:
        """Connections that say nothing, or lack the token, must not keep out one that has it."""
        if len(self._connections) < self._site.limits.connections:
            return True
        if not (idle := [each for each in self._connections if not _is_at_work(each)]):
            return False
        dropped = min(idle, key=lambda each: (each.has_shown_token, each.idle_since))
        dropped.hang_up()
        await self._changed.until(lambda: dropped not in self._connections)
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
