"""The host's ends of a command's pipes."""

import contextlib
import fcntl
import os
import select
import sys
import termios
from collections.abc import Callable

from supervisor.exec._poller import Poller

_USUAL_PIPE_BYTES = 64 * 1024
_GROWN_PIPE_BYTES = 256 * 1024


class OutputPipe:
    """Hands each chunk that a command writes to `deliver`. Owns the descriptor."""

    def __init__(self, poller: Poller, fd: int, deliver: Callable[[bytes], None]) -> None:
        self._poller = poller
        self._fd = fd
        self._deliver = deliver
        self._chunk_bytes = _USUAL_PIPE_BYTES
        self._at_end = False
        poller.add(fd, self._on_readable)

    def _on_readable(self) -> None:
        if self._read(self._chunk_bytes) == _USUAL_PIPE_BYTES == self._chunk_bytes:
            # Large pipes count against the user's quota, so only one that fills is grown.
            self._chunk_bytes = _GROWN_PIPE_BYTES
            with contextlib.suppress(OSError):
                if fcntl.fcntl(self._fd, fcntl.F_GETPIPE_SZ) < _GROWN_PIPE_BYTES:
                    fcntl.fcntl(self._fd, fcntl.F_SETPIPE_SZ, _GROWN_PIPE_BYTES)

    def _read(self, size: int) -> int:
        try:
            chunk = os.read(self._fd, size)
        except BlockingIOError:
            return 0
        if chunk:
            self._deliver(chunk)
        else:
            self._at_end = True
            self._poller.remove(self._fd)
        return len(chunk)

    def finish(self) -> bool:
        """Take what is queued, and close. True if some process still holds the other end."""
        if not self._at_end and self._read(self._chunk_bytes):
            # Only what is queued now: a holder outside the command could write for ever.
            answer = fcntl.ioctl(self._fd, termios.FIONREAD, bytes(4))
            if queued := int.from_bytes(answer, sys.byteorder):
                self._read(queued)
            self._read(1)
        self._poller.remove(self._fd)
        os.close(self._fd)
        return not self._at_end


class InputPipe:
    """Feeds `data` to a command as fast as it reads, then closes."""

    def __init__(self, poller: Poller, data: bytes) -> None:
        self._poller = poller
        self._rest = memoryview(data)
        # The read end stays open here too, so that a command that stops reading can never
        # raise SIGPIPE in a host that has not ignored it.
        self.reader, self._writer = os.pipe()
        self._open = True
        os.set_blocking(self._writer, False)
        poller.add(self._writer, self._on_writable, select.EPOLLOUT)
        self._on_writable()

    def _on_writable(self) -> None:
        with contextlib.suppress(BlockingIOError):
            self._rest = self._rest[os.write(self._writer, self._rest) :]
        if not self._rest:
            self._close_writer()

    def _close_writer(self) -> None:
        if self._open:
            self._open = False
            self._poller.remove(self._writer)
            os.close(self._writer)

    def close(self) -> None:
        self._close_writer()
        os.close(self.reader)
