"""Whole messages over a stream socket.

Many tasks send on one channel, and any of them may be cancelled. If a send could wait, a
cancellation could leave half a message in the stream and ruin all that follows. So `send` never
waits. It writes what the socket takes at once, and a background task writes the rest, in order.

The price is that nothing slows a sender down. One whose messages are optional should look at
`backed_up` first, and one that must not run ahead should await `flush`.

Only one task may receive at a time. `serve` does that, and runs the work that messages ask for.

`Channel` is for trio. A worker, which also has threads and may run on asyncio, builds on the steps
of `MessageSocket`.
"""

import contextlib
import socket
from collections.abc import Awaitable, Callable

import trio

from supervisor._common.frames import FrameReader, frame

_RECEIVE_BYTES = 64 * 1024

Work = Callable[[], Awaitable[None]]


class MessageSocket:
    """One end of a connection, with the steps that never wait. It owns the socket."""

    def __init__(self, peer: socket.socket) -> None:
        peer.setblocking(False)
        self.socket = peer
        self.frames = FrameReader()
        self._unsent = bytearray()

    @property
    def backed_up(self) -> bool:
        return bool(self._unsent)

    @property
    def backlog(self) -> int:
        """In bytes."""
        return len(self._unsent)

    def begin_send(self, payload: bytes) -> bool:
        """Queue a message. If this gives True, call `send_some` until all has been sent."""
        was_empty = not self._unsent
        self._unsent += frame(payload)
        return was_empty and not self.send_some()

    def send_some(self) -> bool:
        """True once nothing is left to send. A peer that has gone is no error here."""
        try:
            del self._unsent[: self.socket.send(self._unsent, socket.MSG_NOSIGNAL)]
        except BlockingIOError:
            pass
        except OSError:
            self._unsent = bytearray()
        return not self._unsent

    def receive_some(self) -> bool:
        """Add what has arrived to `frames`. False at the end of the stream."""
        try:
            data = self.socket.recv(_RECEIVE_BYTES)
        except BlockingIOError:
            return True
        except ConnectionError:
            return False
        self.frames.feed(data)
        return bool(data)


class Channel(MessageSocket):
    """A `MessageSocket` that does its waiting under trio."""

    def __init__(self, peer: socket.socket) -> None:
        super().__init__(peer)
        self._flushed = trio.Event()
        self._flushed.set()

    def send(self, payload: bytes) -> None:
        """Queue a message. A peer that has gone is no error here: `receive` reports it."""
        if self.begin_send(payload):
            self.send_rest(self.send_some)

    def send_rest(self, send_some: Callable[[], bool]) -> None:
        """In the background, call `send_some` whenever there is room, until it gives True."""
        self._flushed = trio.Event()
        trio.lowlevel.spawn_system_task(self._keep_sending, send_some, self._flushed)

    async def _keep_sending(self, send_some: Callable[[], bool], flushed: trio.Event) -> None:
        with contextlib.suppress(trio.ClosedResourceError):
            while not send_some():
                await trio.lowlevel.wait_writable(self.socket)
        flushed.set()

    async def flush(self) -> None:
        await self._flushed.wait()

    async def receive(self) -> bytes | None:
        """The next message, or `None` at the end. Raises `TOO_LARGE` on a damaged stream."""
        while (payload := self.frames.next()) is None:
            await trio.lowlevel.wait_readable(self.socket)
            if not self.receive_some():
                return None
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
            if self.frames.empty and not follows_other_work:
                nursery.start_soon(self.serve, nursery, next_work)
                await work()
                return
            nursery.start_soon(work)
            follows_other_work = not self.frames.empty

    def stop_receiving(self) -> None:
        """Make `receive` end once it has returned what has already arrived."""
        with contextlib.suppress(OSError):
            self.socket.shutdown(socket.SHUT_RD)

    def close(self) -> None:
        if self.socket.fileno() >= 0:
            trio.lowlevel.notify_closing(self.socket)
            self.socket.close()
