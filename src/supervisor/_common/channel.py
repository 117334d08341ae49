"""Whole messages over a stream socket, under trio.

Many tasks send on one channel, and any of them may be cancelled. If a send could wait, a
cancellation could leave half a message in the stream and ruin all that follows. So `send` never
waits. It writes what the socket takes at once, and a background task writes the rest, in order.

The price is that nothing slows a sender down. One whose messages are optional should look at
`backed_up` first, and one that must not run ahead should await `flush`.

Only one task may receive at a time. `serve` does that, and runs the work that messages ask for.
"""

import contextlib
import socket
from collections.abc import Awaitable, Callable

import trio

from supervisor._common.frames import FrameReader, frame

_RECEIVE_BYTES = 64 * 1024

Work = Callable[[], Awaitable[None]]


class Channel:
    """One end of a connection. It owns the socket."""

    def __init__(self, peer: socket.socket) -> None:
        peer.setblocking(False)
        self._socket = peer
        self._frames = FrameReader()
        self._unsent = bytearray()
        self._flushed = trio.Event()
        self._flushed.set()

    @property
    def backed_up(self) -> bool:
        return bool(self._unsent)

    def send(self, payload: bytes) -> None:
        """Queue a message. A peer that has gone is no error here: `receive` reports it."""
        was_empty = not self._unsent
        self._unsent += frame(payload)
        if was_empty and not self._send_some():
            self._flushed = trio.Event()
            trio.lowlevel.spawn_system_task(self._send_rest, self._flushed)

    def _send_some(self) -> bool:
        """True once nothing is left to send."""
        try:
            del self._unsent[: self._socket.send(self._unsent, socket.MSG_NOSIGNAL)]
        except BlockingIOError:
            pass
        except OSError:
            self._unsent = bytearray()
        return not self._unsent

    async def _send_rest(self, flushed: trio.Event) -> None:
        with contextlib.suppress(trio.ClosedResourceError):
            while not self._send_some():
                await trio.lowlevel.wait_writable(self._socket)
        flushed.set()

    async def flush(self) -> None:
        await self._flushed.wait()

    async def receive(self) -> bytes | None:
        """The next message, or `None` at the end. Raises `TOO_LARGE` on a damaged stream."""
        while (payload := self._frames.next()) is None:
            await trio.lowlevel.wait_readable(self._socket)
            try:
                data = self._socket.recv(_RECEIVE_BYTES)
            except BlockingIOError:
                continue
            except ConnectionError:
                return None
            if not data:
                return None
            self._frames.feed(data)
        return payload

    async def serve(
        self, nursery: trio.Nursery, next_work: Callable[[], Awaitable[Work | None]]
    ) -> None:
        """Run each piece of work from `next_work` in a task of its own, until it gives `None`.

        Usually one message arrives at a time. Its work then runs in this very task while a new task
        takes over the listening, which saves a pass through the event loop. If more messages have
        already arrived, they are read first, since one of them may cancel the work.
        """
        follows_other_work = False
        while work := await next_work():
            if self._frames.empty and not follows_other_work:
                nursery.start_soon(self.serve, nursery, next_work)
                await work()
                return
            nursery.start_soon(work)
            follows_other_work = not self._frames.empty

    def stop_receiving(self) -> None:
        """Make `receive` end once it has returned what has already arrived."""
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RD)

    def close(self) -> None:
        if self._socket.fileno() >= 0:
            trio.lowlevel.notify_closing(self._socket)
            self._socket.close()
