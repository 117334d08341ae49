"""Many requests at once over one socket, with no thread or task of its own.

Whoever is waiting for an answer does the I/O. One waiter at a time is the *reader*: it waits for
the socket, sends what is queued, and hands each answer to the request that it belongs to. The
others sleep until they have an answer, or until the reader leaves and one must take over. So a
request that comes alone wakes nobody else, which keeps a call through a client cheap.

The reader waits on an epoll instance rather than on the socket. Another thread can then queue a
large request and add "writable" to what the reader waits for, without interrupting it.
"""

import contextlib
import itertools
import select
import socket
import threading
from collections import deque
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from supervisor._api import ReplyT, Request, calls, wire
from supervisor._client.dial import RuntimeSocket
from supervisor._client.schedulers import Scheduler, WakeEvent
from supervisor._common import codes
from supervisor._common.documents import Document
from supervisor._common.frames import FrameReader, frame
from supervisor.errors import SupervisorError

OnProgress = Callable[[calls.Progress], Awaitable[None]]

_RECEIVE_BYTES = 64 * 1024
# A slow `on_progress` loses old reports, but never the answer, which comes last.
_MESSAGES_KEPT = 64


class NotSent(SupervisorError):
    """Only this error allows a second attempt. A tool's own may have the same code and details."""

    def __init__(self) -> None:
        message = "The runtime ended before it was asked, so nothing ran. Try again."
        super().__init__(codes.UNAVAILABLE, message, outcome="not_sent")


class _Exchange:
    """One request, and the messages that have come for it."""

    def __init__(self, request_id: int) -> None:
        self.id = request_id
        self.messages: deque[Document] = deque(maxlen=_MESSAGES_KEPT)
        self.end_offset = 0  # where it ends in the stream of all that was queued for sending


class Connection:
    def __init__(self, runtime: RuntimeSocket, scheduler: Scheduler) -> None:
        self.runtime = runtime
        self.lost = False  # the runtime has hung up
        self.stopped_jobs: list[str] = []  # by the exit that our leaving caused
        self._scheduler = scheduler
        self._socket = runtime.socket
        self._socket.setblocking(False)
        self._poller = select.epoll()
        self._poller.register(self._socket, select.EPOLLIN)
        self._ids = itertools.count(1)
        self._exchanges: dict[int, _Exchange] = {}
        self._sleepers: dict[_Exchange, WakeEvent] = {}
        # Holds the reader's exchange. Unlike a lock, it cannot be left taken by a Ctrl-C.
        self._roles: dict[str, _Exchange] = {}
        self._frames: FrameReader | None = FrameReader()  # None once a part of the stream is lost
        self._sending = threading.Lock()
        self._unsent = bytearray()
        self._queued_bytes = 0
        self._sent_bytes = 0
        self._may_send = True
        self._waits_to_write = False
        self._is_leaving = False
        self._out_of_patience = False

    async def request(
        self, request: Request[ReplyT], on_progress: OnProgress | None = None
    ) -> ReplyT:
        """If the caller is cancelled or interrupted, so is the request."""
        exchange = _Exchange(next(self._ids))
        message = frame(wire.encode_request(exchange.id, request))
        try:
            self._send(exchange, message)
            while (answer := await self._next_message(exchange)) and "progress" in answer:
                if on_progress:
                    await on_progress(calls.Progress.from_json(answer["progress"]))
        except GeneratorExit:  # its event loop is gone, so it cannot wait for anything
            raise
        except BaseException:
            if isinstance(request, calls.CallRequest):  # its commands must be gone before we go on
                await self._scheduler.finish_uncancellable(partial(self._cancel_and_wait, exchange))
            else:
                del self._exchanges[self._send_cancellation(exchange).id]
            raise
        finally:
            self._exchanges.pop(exchange.id, None)
        if answer is None:
            raise self._no_answer(exchange)
        if "error" in answer:
            raise wire.error_from(answer)
        reply: ReplyT = request.reply_type.from_json(answer["result"])
        return reply

    def _send_cancellation(self, exchange: _Exchange) -> _Exchange:
        cancellation = _Exchange(next(self._ids))
        request = wire.CancelRequest(exchange.id)
        self._send(cancellation, frame(wire.encode_request(cancellation.id, request)))
        return cancellation

    async def _cancel_and_wait(self, exchange: _Exchange) -> None:
        cancellation = self._send_cancellation(exchange)
        try:
            await self._next_message(cancellation)
        except BaseException:
            self._out_of_patience = True  # a second Ctrl-C ends the wait, but not the clean-up
            raise
        finally:
            self._exchanges.pop(cancellation.id, None)
        last = exchange.messages[-1] if exchange.messages else {}
        if last.get("error", {}).get("code") == codes.EXEC_CLEANUP:
            raise wire.error_from(last)  # even a caller who has given up must hear of a survivor

    def _no_answer(self, exchange: _Exchange) -> SupervisorError:
        if exchange.end_offset > self._sent_bytes:
            return NotSent()
        why = f"The runtime (pid {self.runtime.pid}) ended before it answered"
        if self._is_leaving:
            why = "The client was closed before the runtime had answered"
        return SupervisorError(
            codes.UNAVAILABLE,
            f"{why}, so what became of the request is not known. See `supervisor history` before "
            "you repeat it.",
            outcome="unknown",
        )

    async def wait_lost(self) -> None:
        await self._next_message(_Exchange(0))

    async def leave(self) -> None:
        """Return once our calls' commands are gone, and the runtime too if it ends with us."""
        self._is_leaving = True
        self.stop_sending()
        try:
            if not self._out_of_patience:
                await self.wait_lost()
        finally:
            if not self.lost:
                self.close(wait=False)
        if self.lost:
            await self._scheduler.run_blocking(self.close)

    def close(self, *, wait: bool = True) -> None:
        """With `wait` it blocks, if the runtime is exiting, until it has."""
        with self._sending:
            self._may_send = False
            self._poller.close()
        self.runtime.close(wait=wait)

    # Sending. Any thread may do it, and it never waits.

    def _send(self, exchange: _Exchange, message: bytes) -> None:
        self._exchanges[exchange.id] = exchange
        with self._sending:
            exchange.end_offset = self._queued_bytes = self._queued_bytes + len(message)
            if self._may_send:
                self._unsent += message
                self._send_what_fits()

    def _send_what_fits(self) -> None:
        try:
            sent = self._socket.send(self._unsent, socket.MSG_NOSIGNAL)
            self._sent_bytes += sent
            del self._unsent[:sent]
        except BlockingIOError:
            pass
        except OSError:
            self._shut_sending_side()
        except BaseException:  # after a Ctrl-C here, nobody knows how much was sent
            self._sent_bytes = self._queued_bytes
            self._shut_sending_side()
            raise
        self._wait_to_write(bool(self._unsent))

    def _wait_to_write(self, wanted: bool) -> None:
        if wanted != self._waits_to_write:
            self._poller.modify(self._socket, select.EPOLLIN | select.EPOLLOUT * wanted)
            self._waits_to_write = wanted

    def stop_sending(self) -> None:
        """The runtime takes this for our leaving: it cancels our calls, and then hangs up."""
        with self._sending:
            self._shut_sending_side()

    def _shut_sending_side(self) -> None:
        if self._may_send:
            self._may_send, self._unsent = False, bytearray()
            self._wait_to_write(False)
            with contextlib.suppress(OSError):
                self._socket.shutdown(socket.SHUT_WR)

    # Receiving.

    async def _next_message(self, exchange: _Exchange) -> Document | None:
        """`None` if the runtime hangs up first."""
        try:
            while not (exchange.messages or self.lost):
                if self._roles.setdefault("reader", exchange) is not exchange:
                    await self._sleep(exchange)
                elif not (exchange.messages or self.lost):  # the last reader may have just left it
                    await self._scheduler.wait_ready(self._poller)
                    self._do_io()
        finally:
            if self._roles.get("reader") is exchange:
                del self._roles["reader"]
            if self._sleepers and not self._roles:
                self._wake_one()
        return exchange.messages.popleft() if exchange.messages else None

    async def _sleep(self, exchange: _Exchange) -> None:
        wakeup = self._sleepers[exchange] = self._scheduler.new_wakeup()
        try:
            # Asked again now that we can be woken, since another thread may have acted meanwhile.
            if self._roles and not (exchange.messages or self.lost):
                await wakeup.wait()
        finally:
            del self._sleepers[exchange]

    def _wake_one(self) -> None:
        """It becomes the reader or, if it has no more need to, wakes the next."""
        while self._sleepers:
            with contextlib.suppress(RuntimeError, StopIteration):  # another thread changed them
                next(iter(self._sleepers.values())).set()
                return

    def _do_io(self) -> None:
        if self._unsent:
            with self._sending:
                if self._unsent:
                    self._send_what_fits()
        try:
            data = self._socket.recv(_RECEIVE_BYTES)
            self.lost = not data
            if self._frames:
                self._frames.feed(data)
                while (payload := self._frames.next()) is not None:
                    self._deliver(wire.decode_answer(payload))
        except BlockingIOError:
            pass
        except ConnectionResetError:
            # The kernel says this only if the runtime ended with bytes of ours unread. So it never
            # had the whole of our last request, which may be sent to another.
            with self._sending:
                self._sent_bytes -= 1
                self._shut_sending_side()
            self.lost = True
        except OSError:
            self.lost = True
        except BaseException:  # a Ctrl-C here may have cost an answer, so nothing more is trusted
            self._frames = None
            self.stop_sending()
            raise

    def _deliver(self, message: dict[str, Any]) -> None:
        self.stopped_jobs += message.get("stopped_jobs", ())
        if exchange := self._exchanges.get(message.get("id", 0)):
            exchange.messages.append(message)
            if (wakeup := self._sleepers.get(exchange)) is not None:
                wakeup.set()
