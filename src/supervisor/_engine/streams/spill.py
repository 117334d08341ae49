"""Writes a command's whole output to a file, for the `spill` option.

Any call on a file can stall for as long as its disk or server does, and the engine must not block.
So each spill file has a thread that opens, writes and closes it. The engine puts chunks on a queue,
and the thread reports its progress through an eventfd.
"""

import contextlib
import errno
import os
import stat
from _queue import Empty, SimpleQueue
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


class Spill:
    """A file that always holds a true prefix of the output: after a gap, nothing more is written.

    A command that never starts leaves the path as it was. `on_change` is called from the poller
    when the file has opened, caught up, failed or closed.
    """

    def __init__(self, poller: Poller, path: bytes, limit: int) -> None:
        self.on_change: Callable[[], None] = lambda: None
        self.opened = self.closed = self.truncated = False
        self._refusal: ExecError | None = None
        self._poller = poller
        self._path = path
        self._room = limit
        self._chunks: SimpleQueue[bytes | None] = SimpleQueue()
        self.queued_bytes = self.written_bytes = 0  # each is changed by one thread only
        self.abandoned = False  # it stalled, and the engine gave up on it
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
        """Empty the file, now that the command has started."""
        self.write(b"")

    def write(self, chunk: bytes) -> None:
        if not self.truncated:
            kept = chunk[: self._room]
            self._room -= len(kept)
            self.queued_bytes += len(kept) + _CHUNK_OVERHEAD_BYTES
            self._chunks.put(kept)
            if len(kept) < len(chunk):
                self.truncated = True

    def close(self) -> None:
        """Begin to close, after all that was written."""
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
        return self._refusal or _refusal(self._path, errno.ETIMEDOUT)

    def _abandon(self) -> None:
        self.abandoned = self.truncated = True
        with contextlib.suppress(Empty):
            while True:
                self._chunks.get_nowait()
        self.close()

    def _on_event(self) -> None:
        linux.discard_pending(self._event_fd)
        self.on_change()

    # The rest runs on the file's thread.

    def _run(self) -> None:
        try:
            is_new = not os.path.lexists(self._path)
            fd = _open_regular_file(self._path)
        except OSError as error:
            self._refusal = _refusal(self._path, error.errno or 0)
        else:
            self.opened = True
            linux.notify(self._threads_event_fd)
            begun = self._write_chunks(fd)
            try:
                linux.close(fd)
            except OSError:  # some file systems report a failed write only now
                self.truncated = True
            # Once the caller has had its answer, the path may be another command's.
            if is_new and not begun and not self.abandoned:
                with contextlib.suppress(OSError):
                    os.unlink(self._path)
        finally:
            self.closed = True
            linux.notify(self._threads_event_fd)
            linux.close(self._threads_event_fd)

    def _write_chunks(self, fd: int) -> bool:
        """Write until told to close. False if the command never began."""
        begun = failed = False
        while (chunk := self._chunks.get()) is not None and not self.abandoned:
            try:
                if not begun:
                    begun = True
                    os.ftruncate(fd, 0)
                rest = memoryview(chunk)
                while rest and not failed:
                    rest = rest[os.write(fd, rest) :]
            except OSError:
                failed = self.truncated = True
            self.written_bytes += len(chunk) + _CHUNK_OVERHEAD_BYTES
            if self._chunks.empty():
                linux.notify(self._threads_event_fd)
        return begun


def _open_regular_file(path: bytes) -> int:
    # Non-blocking, or a FIFO would hang the open.
    fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_NONBLOCK | os.O_NOCTTY, 0o666)
    try:
        if not stat.S_ISREG(os.fstat(fd).st_mode):
            raise OSError(errno.EINVAL, os.strerror(errno.EINVAL))
    except OSError:
        linux.close(fd)
        raise
    return fd


def _refusal(path: bytes, number: int) -> ExecError:
    name = path.decode(errors="replace")
    advice = "Name a regular file in a folder that you can write."
    if number == errno.ETIMEDOUT:
        why, advice = "it did not open in time", "Check its disk or file server."
    else:
        why = os.strerror(number)
    return ExecError(
        codes.EXEC_SPAWN,
        f"The command did not start: cannot spill to {name!r} ({why}). {advice}",
        errno=errno.errorcode.get(number),
        spill=name,
    )
