"""Many requests at once over one socket, with no thread or task of its own.

Whoever is waiting for an answer does the I/O. One waiter at a time is the *reader*: it waits for
the socket, sends what is queued, and hands each answer to the request that it belongs to. The
others sleep until they have an answer, or until the reader leaves and one must take over. So a
request that comes alone wakes nobody else, which keeps a call through a client cheap.
"""

import contextlib
import itertools
import socket
from collections import deque
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from supervisor._api import ReplyT, Request, calls, wire
from supervisor._client.dial import RuntimeSocket
from supervisor._client.schedulers import Scheduler, WakeEvent
from supervisor._client.stream import MessageStream
from supervisor._common import codes
from supervisor._common.documents import Document
from supervisor._common.frames import frame
from supervisor.errors import SupervisorError

OnProgress = Callable[[calls.Progress], Awaitable[None]]

_READER = "reader"


class NotSent(SupervisorError):
    """The request never reached a runtime, so it may be sent to another.

    It is a class of its own because a tool can raise an error with the same code and details.
    """

    def __init__(self) -> None:
        message = "The runtime ended before it was asked, so nothing ran. Try again."
        super().__init__(codes.UNAVAILABLE, message, outcome="not_sent")


class _Exchange:
    """One request, and the messages that have come for it."""

    def __init__(self, request_id: int, messages_kept: int = 1) -> None:
        self.id = request_id
        self.messages: deque[Document] = deque(maxlen=messages_kept)
        self.end_offset = 0  # where the request ends in the stream


class Connection:
    def __init__(self, runtime: RuntimeSocket, scheduler: Scheduler) -> None:
        self.runtime = runtime
        self.stopped_jobs: list[str] = []  # by the exit that our leaving caused
        self._scheduler = scheduler
        self._stream = MessageStream(runtime.socket)
        self._ids = itertools.count(1)
        self._exchanges: dict[int, _Exchange] = {}
        self._sleepers: dict[_Exchange, WakeEvent] = {}
        # `setdefault` claims the role and names its owner in one step. With a lock, a Ctrl-C could
        # come between the two, and nobody would know to release it.
        self._role: dict[str, _Exchange] = {}
        self._is_leaving = False
        self._was_interrupted_twice = False  # so the user does not want `leave` to wait either

    @property
    def lost(self) -> bool:
        """Whether the runtime has hung up."""
        return self._stream.at_end

    async def request(
        self, request: Request[ReplyT], on_progress: OnProgress | None = None
    ) -> ReplyT:
        """If the caller is cancelled or interrupted, so is the request."""
        exchange = _Exchange(next(self._ids), request.reports_kept)
        message = frame(wire.encode_request(exchange.id, request))
        self._was_interrupted_twice = False
        try:
            await self._scheduler.checkpoint_if_cancelled()
            self._send(exchange, message)
            while (answer := await self._next_message(exchange)) and "progress" in answer:
                if on_progress:
                    await on_progress(calls.Progress.from_json(answer["progress"]))
        except GeneratorExit:  # its event loop is gone, so it cannot wait for anything
            raise
        except BaseException:
            self._stop_waiting(exchange)  # again, in case a Ctrl-C cut the first time short
            if request.waits_when_cancelled:
                clean_up = partial(self._cancel_and_wait, request, exchange)
                await self._scheduler.finish_uncancellable(clean_up)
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

    def _send(self, exchange: _Exchange, message: bytes) -> None:
        self._exchanges[exchange.id] = exchange
        exchange.end_offset = self._stream.send(message)

    def _send_cancellation(self, exchange: _Exchange) -> _Exchange:
        cancellation = _Exchange(next(self._ids))
        request = wire.CancelRequest(exchange.id)
        self._send(cancellation, frame(wire.encode_request(cancellation.id, request)))
        return cancellation

    async def _cancel_and_wait(self, request: Request[Any], exchange: _Exchange) -> None:
        if exchange.id in self._exchanges:  # or else it was never sent
            cancellation = self._send_cancellation(exchange)
            try:
                await self._next_message(cancellation)
            except BaseException:  # a second Ctrl-C ends the wait, but not the runtime's clean-up
                self._was_interrupted_twice = True
                self._stop_waiting(cancellation)
                raise
            finally:
                self._exchanges.pop(cancellation.id, None)
        last = exchange.messages[-1] if exchange.messages else {}
        if last.get("error", {}).get("code") == codes.EXEC_CLEANUP:
            raise wire.error_from(last)  # even a caller who has given up must hear of a survivor
        if undo := request.undo(last.get("result")):
            with contextlib.suppress(SupervisorError):  # the cancellation is what the caller hears
                await self.request(undo)

    def _no_answer(self, exchange: _Exchange) -> SupervisorError:
        if not self._stream.was_sent(exchange.end_offset):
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
        if self._was_interrupted_twice:
            return await self._hang_up()
        self._stream.shut_down(socket.SHUT_WR)  # the runtime cancels our calls, and then hangs up
        try:
            await self.wait_lost()
        except GeneratorExit:
            self.close(wait=False)
            raise
        except BaseException:
            await self._hang_up()
            raise
        return await self._scheduler.run_blocking(self.close)

    async def _hang_up(self) -> None:
        """Leave without waiting for the runtime."""
        self._stream.shut_down(socket.SHUT_RDWR)
        try:
            await self.wait_lost()  # a reader in another thread would never notice a closed socket
        finally:
            self.close(wait=False)

    def close(self, *, wait: bool = True) -> None:
        """With `wait` it blocks, if the runtime is exiting, until it has."""
        self._stream.shut_down(socket.SHUT_WR)
        self._stream.poller.close()
        self.runtime.close(wait=wait)

    def close_in_child(self) -> None:
        """Close a forked child's copies of the descriptors. The parent's connection goes on."""
        self._stream.poller.close()
        self.runtime.socket.close()

    async def _next_message(self, exchange: _Exchange) -> Document | None:
        """`None` if the runtime hangs up first."""
        try:
            while not (exchange.messages or self.lost):
                if self._role.setdefault(_READER, exchange) is exchange:
                    await self._read(exchange)
                else:
                    await self._sleep(exchange)
        finally:
            self._stop_waiting(exchange)
        if exchange.messages and "progress" in exchange.messages[0]:
            return exchange.messages.popleft()
        return exchange.messages[0] if exchange.messages else None  # kept for a cancellation

    async def _read(self, exchange: _Exchange) -> None:
        self._deliver_received()  # an interrupted reader may have left messages undelivered
        while not (exchange.messages or self.lost):
            await self._scheduler.wait_ready(self._stream.poller)
            self._stream.transfer()
            self._deliver_received()

    def _deliver_received(self) -> None:
        """After a Ctrl-C here a message may be delivered twice, which does no harm."""
        frames = self._stream.frames
        while (payload := frames.peek()) is not None:
            message = wire.decode_answer(payload)
            self.stopped_jobs = message.get("stopped_jobs", self.stopped_jobs)
            if exchange := self._exchanges.get(message.get("id", 0)):
                exchange.messages.append(message)
                if (wakeup := self._sleepers.get(exchange)) is not None:
                    wakeup.set()
            frames.drop(payload)

    async def _sleep(self, exchange: _Exchange) -> None:
        wakeup = self._sleepers[exchange] = self._scheduler.new_wakeup()
        # Asked again now that we can be woken, since another thread may have acted meanwhile.
        if self._role and not (exchange.messages or self.lost):
            await wakeup.wait()
        del self._sleepers[exchange]

    def _stop_waiting(self, exchange: _Exchange) -> None:
        """If no reader is left, wake a sleeper. That one takes over, or else wakes the next."""
        self._sleepers.pop(exchange, None)
        if self._role.get(_READER) is exchange:
            del self._role[_READER]
        while self._sleepers and (self.lost or not self._role):
            with contextlib.suppress(RuntimeError, StopIteration):  # another thread changed them
                next(iter(self._sleepers.values())).set()
                return
