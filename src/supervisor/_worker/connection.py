"""A worker's connection to the runtime, which its tasks and its threads all use at once.

Each of them writes straight to the socket, under a lock, and none ever waits for room: the event
loop sends what is left over. The loop alone reads, and hands each reply to whoever waits for it.
"""

import itertools
import os
import threading
from collections.abc import Callable

from supervisor._common import codes
from supervisor._common.channel import MessageSocket
from supervisor._worker import protocol
from supervisor._worker.schedulers import Event, EventLoop
from supervisor.errors import ExecError

Request = protocol.RunCommand | protocol.StartJob | protocol.AskJob
Reply = protocol.CommandEnded | protocol.JobAnswer


class PendingReply:
    def __init__(self, arrived: Event) -> None:
        self.arrived = arrived
        self.message: Reply | None = None  # it stays `None` if the connection is closed

    def result(self) -> Reply:
        if self.message is None:
            raise ExecError(codes.EXEC_DISPOSED, "The worker is ending, and all that it started.")
        if self.message.fault:
            raise self.message.fault.error()
        return self.message


class Connection:
    def __init__(self, messages: MessageSocket, loop: EventLoop) -> None:
        self.new_id = itertools.count().__next__
        self._messages = messages
        self._loop = loop
        self._send_lock = threading.RLock()  # a signal handler may send in the middle of a send
        self._pending: dict[int, PendingReply] = {}
        self._is_closed = False
        self._is_forked_copy = False
        os.register_at_fork(after_in_child=self._disown)

    def send(self, message: protocol.ToRuntime) -> None:
        self.send_encoded(protocol.encode(message))

    def send_if_room(self, message: protocol.ToRuntime) -> None:
        """For a message that may be dropped. A forked copy drops it, and goes on."""
        if self._is_forked_copy:
            return
        with self._send_lock:  # the socket also looks backed up while another thread is sending
            if not self._messages.backed_up:
                self.send(message)

    def send_encoded(self, payload: bytes) -> None:
        self.end_if_forked_copy()
        with self._send_lock:
            if self._messages.begin_send(payload):
                self._loop.call_soon(self._loop.send_rest, self._send_some)

    def _send_some(self) -> bool:
        with self._send_lock:
            return self._messages.send_some()

    def call_soon(self, function: Callable[..., object], *arguments: object) -> None:
        """As `EventLoop.call_soon`, but a forked copy leaves the worker's loop alone."""
        if not self._is_forked_copy:
            self._loop.call_soon(function, *arguments)

    def request(self, message: Request, arrived: Event) -> PendingReply:
        """Send a request. `arrived` is set when its reply has come, or none can come any more."""
        payload = protocol.encode(message)
        # Before it is sent, since the loop may read the reply while this thread is still here.
        pending = self._pending[message.id] = PendingReply(arrived)
        try:
            self.send_encoded(payload)
            if self._is_closed:
                pending.result()
        except BaseException:
            self._pending.pop(message.id, None)
            raise
        return pending

    def withdraw(self, key: int) -> None:
        """Say that the answer to a question is no longer wanted, or that a job has been let go."""
        self._pending.pop(key, None)
        self.send(protocol.Withdraw(key))

    def deliver(self, reply: Reply) -> None:
        if pending := self._pending.pop(reply.id, None):
            pending.message = reply
            pending.arrived.set()

    def close(self) -> None:
        """The runtime then ends this worker, even if a tool ignores its cancellation."""
        self._is_closed = True
        with self._send_lock:
            self._messages.socket.close()
        for pending in self._pending.copy().values():  # no more replies can come
            pending.arrived.set()

    def _disown(self) -> None:
        """Runs in the child of a fork, which shares the worker's socket and its epoll instance.

        The child must neither send messages nor take the worker's events. So it loses the socket,
        and is ended if it tries to send, or returns to the event loop.
        """
        self._is_forked_copy = True
        self._messages.socket.close()
        self._loop.call_first_in_fork(self.end_if_forked_copy)

    def end_if_forked_copy(self) -> None:
        if self._is_forked_copy:
            os.write(2, b"A forked child was ended: it must leave by exec or os._exit().\n")
            os._exit(1)
