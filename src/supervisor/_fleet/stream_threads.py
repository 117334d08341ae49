"""The threads that read and write a caller's descriptors for a command on a node.

Such a call can stall for ever, and the event loop must go on renewing leases. So each stream has a
thread, with a copy of the descriptor that is its own.
"""

import contextlib
import errno
import os
import select
import signal
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any

import trio

from supervisor._fleet.node_streams import BROKEN, CHUNK_BYTES

_LOOK_MILLISECONDS = 250


class StreamThread(ABC):
    """`tell` is called on the event loop, with what the node should hear."""

    _TOLD_ON_ERROR: object

    def __init__(self, fd: int, tell: Callable[[object], None]) -> None:
        self.error: OSError | None = None
        self.ended = trio.Event()
        self._tell = tell
        self._token = trio.lowlevel.current_trio_token()
        self._is_stopped = False
        self._fd = os.dup(fd)
        try:
            threading.Thread(target=self._run, name="stream of a fleet", daemon=True).start()
        except RuntimeError as error:
            os.close(self._fd)
            raise OSError(errno.EAGAIN, str(error)) from None

    @abstractmethod
    def hear(self, content: Any) -> None: ...

    @abstractmethod
    def finish(self) -> None:
        """The command has ended."""

    def abandon(self) -> None:
        self._is_stopped = True

    # The rest runs on the thread.

    @abstractmethod
    def _copy(self) -> None: ...

    def _run(self) -> None:
        # These would end or stop the whole process. Blocked, they make the call fail or go on.
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGPIPE, signal.SIGTTIN, signal.SIGTTOU])
        try:
            try:
                self._copy()
            finally:
                os.close(self._fd)
        except OSError as error:
            self.error = error
            self._on_loop(self._tell, self._TOLD_ON_ERROR)
        self._on_loop(self.ended.set)

    def _on_loop(self, function: Callable[..., object], *arguments: object) -> None:
        with contextlib.suppress(trio.RunFinishedError):
            self._token.run_sync_soon(function, *arguments)


class StreamWriter(StreamThread):
    _TOLD_ON_ERROR = BROKEN

    def __init__(self, fd: int, tell: Callable[[object], None]) -> None:
        self._chunks: SimpleQueue[bytes | None] = SimpleQueue()
        super().__init__(fd, tell)

    def hear(self, content: bytes) -> None:
        if not self.error:
            self._chunks.put(content)

    def finish(self) -> None:
        self._chunks.put(None)

    def _copy(self) -> None:
        writable = select.poll()
        writable.register(self._fd, select.POLLOUT)
        while (chunk := self._chunks.get()) is not None:
            rest = memoryview(chunk)
            while rest and not self._is_stopped:
                try:
                    rest = rest[os.write(self._fd, rest) :]
                except BlockingIOError:
                    writable.poll(_LOOK_MILLISECONDS)
            self._on_loop(self._tell, 1)


class StreamReader(StreamThread):
    """It reads only what is ready, so that what comes after the command's end stays unread."""

    _TOLD_ON_ERROR = b""

    def __init__(self, fd: int, tell: Callable[[object], None]) -> None:
        self._room = threading.Semaphore(0)
        self._wake_fd: int | None = os.eventfd(0)
        self._wake_lock = threading.Lock()
        try:
            super().__init__(fd, tell)
        except OSError:
            self._close_wake_fd()
            raise

    def hear(self, content: int) -> None:
        self._room.release(content)

    def finish(self) -> None:
        self._is_stopped = True
        self._room.release()
        with self._wake_lock:
            if self._wake_fd is not None:
                os.eventfd_write(self._wake_fd, 1)

    def _close_wake_fd(self) -> None:
        with self._wake_lock:
            assert self._wake_fd is not None
            os.close(self._wake_fd)
            self._wake_fd = None

    def _copy(self) -> None:
        try:
            while self._room.acquire() and (chunk := self._read()):
                self._on_loop(self._tell, chunk)
            self._on_loop(self._tell, b"")
        finally:
            self._close_wake_fd()

    def _read(self) -> bytes:
        assert self._wake_fd is not None
        ready = select.poll()
        ready.register(self._fd, select.POLLIN)
        ready.register(self._wake_fd, select.POLLIN)
        while ready.poll() and not self._is_stopped:
            try:
                return os.read(self._fd, CHUNK_BYTES)
            except BlockingIOError:
                continue
            except OSError as error:
                # As under nohup, or in the background. It has no input, so none is lost.
                if error.errno in (errno.EBADF, errno.EISDIR) or os.isatty(self._fd):
                    break
                raise
        return b""
