"""Gives a file that a command uses a thread of its own.

Any call on a file can stall for as long as its disk, server or reader does, and the engine must not
block. So a thread opens, writes and closes it. The engine puts chunks on a queue, and the thread
reports its progress through an eventfd.
"""

import contextlib
import errno
import os
from _queue import Empty, SimpleQueue
from abc import ABC, abstractmethod
from collections.abc import Callable

from supervisor._common import codes
from supervisor._engine.host.poller import Poller
from supervisor._engine.host.threads import start_thread
from supervisor._keeper import linux
from supervisor.errors import ExecError

# Past this much unwritten output, the command is held back.
_BUFFER_BYTES = 1024 * 1024
# Python's own memory for each chunk. Unless it counts, many tiny chunks could fill memory.
_CHUNK_OVERHEAD_BYTES = 64


class FileThread(ABC):
    """`on_change` is called from the poller when the file has opened, caught up, failed or closed.

    A file that it has created is removed again if the command never starts.
    """

    def __init__(self, poller: Poller) -> None:
        self.on_change: Callable[[], None] = lambda: None
        self.opened = self.closing = self.closed = False
        self.truncated = False  # some of the output is not in the file
        self.abandoned = False  # it stalled, and the engine gave up on it
        self.queued_bytes = self.written_bytes = 0  # each is changed by one thread only
        self._refusal: ExecError | None = None
        self._poller = poller
        self._chunks: SimpleQueue[tuple[int, bytes] | None] = SimpleQueue()
        self._fds: list[int] = []
        self._created: list[bytes] = []
        with contextlib.ExitStack() as undo:
            self._event_fd = linux.event_fd(poller.resources.open)
            undo.callback(poller.resources.close, self._event_fd)
            # The thread has its own copy, since it may outlive the engine.
            self._threads_event_fd = os.dup(self._event_fd)
            undo.callback(linux.close, self._threads_event_fd)
            poller.add(self._event_fd, self._on_event)
            undo.callback(poller.remove, self._event_fd)
            start_thread(self._run)
            undo.pop_all()

    @property
    def holds_back(self) -> bool:
        return self.queued_bytes - self.written_bytes >= _BUFFER_BYTES

    def begin(self) -> None:
        """The command has started."""
        self._put(0, b"")

    def _put(self, stream: int, chunk: bytes) -> None:
        self.queued_bytes += len(chunk) + _CHUNK_OVERHEAD_BYTES
        self._chunks.put((stream, chunk))

    def close(self) -> None:
        """Begin to close, after all that was written."""
        self.closing = True
        self._chunks.put(None)

    def detach(self) -> None:
        """Stop waiting for the file. If it is not closed yet, drop all that is still unwritten."""
        if not self.closed:
            self._abandon()
        self.on_change = lambda: None
        self._poller.remove(self._event_fd)
        self._poller.resources.close(self._event_fd)

    def open_error(self) -> ExecError:
        """Why the file never opened."""
        return self._refusal or self._cannot_open(errno.ETIMEDOUT)

    def _abandon(self) -> None:
        self.abandoned = self.truncated = True
        with contextlib.suppress(Empty):
            while True:
                self._chunks.get_nowait()
        self.close()

    def _on_event(self) -> None:
        linux.discard_pending(self._event_fd)
        self.on_change()

    @abstractmethod
    def _cannot_open(self, number: int) -> ExecError: ...

    # The rest runs on the file's thread.

    @abstractmethod
    def _open(self) -> None: ...

    @abstractmethod
    def _write(self, stream: int, chunk: bytes) -> None: ...

    def _open_path(self, path: bytes, flags: int) -> int:
        """It is non-blocking, or a FIFO would hang the open. It is closed when the thread ends."""
        is_new = not os.path.lexists(path)
        self._fds.append(os.open(path, flags | os.O_NONBLOCK | os.O_NOCTTY, 0o666))
        if is_new:
            self._created.append(path)
        return self._fds[-1]

    def _run(self) -> None:
        begun = False
        try:
            self._open()
        except OSError as error:
            self._refusal = self._cannot_open(error.errno or 0)
        except ExecError as error:
            self._refusal = error
        else:
            self.opened = True
            linux.notify(self._threads_event_fd)
            begun = self._write_chunks()
        finally:
            self._close_files(begun)
            self.closed = True
            linux.notify(self._threads_event_fd)
            linux.close(self._threads_event_fd)

    def _write_chunks(self) -> bool:
        """Write until told to close. False if the command never began."""
        begun = failed = False
        while (piece := self._chunks.get()) is not None and not self.abandoned:
            begun = True
            try:
                if not failed:
                    self._write(*piece)
            except OSError:
                failed = self.truncated = True
            self.written_bytes += len(piece[1]) + _CHUNK_OVERHEAD_BYTES
            if self._chunks.empty():
                linux.notify(self._threads_event_fd)
        return begun

    def _close_files(self, begun: bool) -> None:
        for fd in self._fds:
            try:
                linux.close(fd)
            except OSError:  # some file systems report a failed write only now
                self.truncated = True
        # Once the caller has had its answer, the path may be another command's.
        for path in () if begun or self.abandoned else self._created:
            with contextlib.suppress(OSError):
                if not os.path.getsize(path):
                    os.unlink(path)


def cannot_open(option: str, doing: str, path: bytes, number: int, advice: str) -> ExecError:
    name = path.decode(errors="replace")
    why = os.strerror(number)
    if number == errno.ETIMEDOUT:
        why, advice = "it did not open in time", "Check its disk, server or other end."
    message = f"The command did not start: cannot {doing} {name!r} ({why}). {advice}"
    return ExecError(
        codes.EXEC_SPAWN, message, None, errno=errno.errorcode.get(number), **{option: name}
    )
