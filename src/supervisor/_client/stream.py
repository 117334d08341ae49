"""Sends and receives messages on a non-blocking socket, and loses none to a Ctrl-C.

Threads share the socket, and a KeyboardInterrupt can strike the main one between any two steps. So
each step leaves a state from which another thread can go on.
"""

import contextlib
import itertools
import select
import socket
import threading
from collections import deque
from collections.abc import Callable
from typing import Any, TypeVar

from supervisor._common.frames import FrameReader

T = TypeVar("T")

_RECEIVE_BYTES = 64 * 1024


def _call_and_store(store: Callable[[T], None], call: Callable[..., T], *arguments: Any) -> None:
    """As `store(call(*arguments))`, but a Ctrl-C cannot lose the result.

    Signal handlers run only between steps of Python code, and here C code makes both calls.
    """
    next(map(store, itertools.starmap(call, [arguments])))


class MessageStream:
    """Any thread may send. One at a time may wait for `poller`, and then call `transfer`.

    The wait is on an epoll instance rather than on the socket. Another thread can then queue a
    large message and add "writable" to what is waited for, without interrupting the wait.
    """

    def __init__(self, peer: socket.socket) -> None:
        self.frames = FrameReader()
        self.at_end = False  # nothing more will be received
        self.poller = select.epoll()
        self.poller.register(peer, select.EPOLLIN)
        self._socket = peer
        self._socket.setblocking(False)
        self._lock = threading.Lock()  # guards the fields below
        self._queue: deque[tuple[bytes, int]] = deque()  # each message, and the offset of its end
        self._sent_counts = [0]  # their sum is the offset up to which the stream has been sent
        self._may_send = True
        self._may_poll_for_write = False

    def send(self, message: bytes) -> int:
        """Queue a message, and return the offset of its end, for `was_sent`. It never waits."""
        with self._lock:
            end = len(message) + (self._queue[-1][1] if self._queue else sum(self._sent_counts))
            if self._may_send:
                self._queue.append((message, end))
                self._send_what_fits()
        return end

    def was_sent(self, end: int) -> bool:
        with self._lock:
            return end <= sum(self._sent_counts)

    def _send_what_fits(self) -> None:
        try:
            while self._queue:
                [sent] = self._sent_counts = [sum(self._sent_counts)]
                message, end = self._queue[0]
                if sent < end:
                    rest = memoryview(message)[sent - end :]
                    store = self._sent_counts.append
                    _call_and_store(store, self._socket.send, rest, socket.MSG_NOSIGNAL)
                else:
                    self._queue.popleft()
        except BlockingIOError:
            self._may_poll_for_write = True
            self.poller.modify(self._socket, select.EPOLLIN | select.EPOLLOUT)
        except OSError:
            self._shut_down(socket.SHUT_WR)
        else:
            self._stop_polling_for_write()

    def _stop_polling_for_write(self) -> None:
        if self._may_poll_for_write:
            self.poller.modify(self._socket, select.EPOLLIN)
            self._may_poll_for_write = False

    def transfer(self) -> None:
        """Send what fits, and add what has arrived to `frames`."""
        if self._may_poll_for_write:
            with self._lock:
                self._send_what_fits()
        buffer = self.frames.buffer
        size = len(buffer)
        try:
            _call_and_store(buffer.extend, self._socket.recv, _RECEIVE_BYTES)
            self.at_end = len(buffer) == size
        except BlockingIOError:
            pass
        except ConnectionResetError:
            # The kernel says this only if the peer ended with bytes of ours unread. So it never had
            # the whole of our last message.
            with self._lock:
                self._shut_down(socket.SHUT_WR)
                self._sent_counts.append(-1)
            self.at_end = True
        except OSError:
            self.at_end = True

    def shut_down(self, how: int) -> None:
        """What is still queued is not sent. With `SHUT_RDWR`, the end is reached at once."""
        with self._lock:
            self._shut_down(how)

    def _shut_down(self, how: int) -> None:
        self._may_send = False
        self._queue.clear()
        with contextlib.suppress(OSError):
            self._socket.shutdown(how)
        self._stop_polling_for_write()
