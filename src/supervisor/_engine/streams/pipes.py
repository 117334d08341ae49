"""The host's ends of a command's pipes."""

import fcntl
import os
import select
import signal
import sys
import termios
import time
from collections import deque
from collections.abc import Callable

from supervisor._engine.host.poller import Poller
from supervisor._engine.host.resources import closed_in_forks
from supervisor._engine.model.signals import raise_if_from_handler, suppress

_USUAL_PIPE_BYTES = 64 * 1024
_GROWN_PIPE_BYTES = 1024 * 1024


class OutputPipe:
    """Hands each chunk that a command writes to `deliver`. Owns the descriptor."""

    on_end: Callable[[], None] | None = None

    def __init__(self, poller: Poller, fd: int, deliver: Callable[[bytes], None]) -> None:
        self._poller = poller
        self._fd = fd
        self._deliver = deliver
        self._chunk_bytes = _USUAL_PIPE_BYTES
        self._at_end = False
        poller.add(fd, self._on_readable)

    def _on_readable(self) -> None:
        if self._read(self._chunk_bytes) == self._chunk_bytes < _GROWN_PIPE_BYTES:
            # Large pipes count against the user's quota, so one grows only as it fills.
            self._chunk_bytes *= 4
            with suppress(OSError):
                if fcntl.fcntl(self._fd, fcntl.F_GETPIPE_SZ) < self._chunk_bytes:
                    fcntl.fcntl(self._fd, fcntl.F_SETPIPE_SZ, self._chunk_bytes)

    def _read(self, size: int) -> int:
        try:
            chunk = os.read(self._fd, size)
        except BlockingIOError:
            return 0
        except OSError as error:
            raise_if_from_handler(error)
            chunk = b""  # a terminal reports its end of file as an error
        if chunk:
            self._deliver(chunk)
        else:
            self._at_end = True
            self._poller.remove(self._fd)
            if self.on_end:
                self.on_end()
        return len(chunk)

    def catch_up(self) -> None:
        """Read now, without waiting for the poller."""
        if not self._at_end:
            self._on_readable()

    def pause(self) -> None:
        self._poller.remove(self._fd)

    def resume(self) -> None:
        if not self._at_end:
            self._poller.add(self._fd, self._on_readable)

    def finish(self) -> bool:
        """Take what is queued, and close. True if some process still holds the other end."""
        if not self._at_end and self._read(self._chunk_bytes):
            self._read_queued()
        self._poller.remove(self._fd)
        self._poller.resources.close(self._fd)
        return not self._at_end

    def _read_queued(self) -> None:
        """Read only what is queued now, since a process outside the command may write for ever."""
        answer = fcntl.ioctl(self._fd, termios.FIONREAD, bytes(4))
        if queued := int.from_bytes(answer, sys.byteorder):
            self._read(queued)
        self._read(1)


class TerminalOutput(OutputPipe):
    def _read_queued(self) -> None:
        # FIONREAD counts only a terminal's first 4 KiB. So read up to more than it can hold.
        room = _GROWN_PIPE_BYTES
        while room > 0 and (taken := self._read(room)):
            room -= taken


class StdinWriter:
    """Writes to a command's stdin as fast as the command reads. Owns the descriptor."""

    def __init__(self, poller: Poller, fd: int, on_change: Callable[[], None]) -> None:
        closed_in_forks.add(fd)
        os.set_blocking(fd, False)
        self.ending = False
        self.queued_bytes = 0
        self.broken_at: float | None = None  # when it was found to have no reader
        self._poller = poller
        self._fd: int | None = fd
        self._on_change = on_change
        self._unwritten: deque[memoryview] = deque()

    @property
    def drained(self) -> bool:
        return not self._unwritten

    def write(self, data: bytes) -> None:
        if data and self._fd is not None and not self.broken_at:
            self._unwritten.append(memoryview(data))
            self.queued_bytes += len(data)
            if len(self._unwritten) == 1:
                self._watch()
                self._on_writable()

    def end(self) -> None:
        """Signal the end of the input, once all that is queued has been written."""
        self.ending = True
        if not self._unwritten:
            self._end_now()

    def tick(self) -> None:
        pass

    def _end_now(self) -> None:
        self.close()

    def _watch(self) -> None:
        assert self._fd is not None
        self._poller.add(self._fd, self._on_writable, select.EPOLLOUT)

    def _write_some(self, fd: int, data: memoryview) -> int:
        return os.write(fd, data)

    def _on_writable(self) -> None:
        assert self._fd is not None
        try:
            while self._unwritten:
                written = self._write_some(self._fd, self._unwritten[0])
                self._unwritten[0] = self._unwritten[0][written:]
                self.queued_bytes -= written
                if self._unwritten[0]:
                    return
                self._unwritten.popleft()
        except BlockingIOError:
            return
        except OSError as error:
            raise_if_from_handler(error)
            self._poller.remove(self._fd)  # it has no reader, so the rest is dropped
            self._unwritten.clear()
            self.queued_bytes = 0
            self.broken_at = time.monotonic()
            self._on_change()
            return
        self._poller.remove(self._fd)
        self._on_change()
        if self.ending:
            self._end_now()

    def close(self) -> None:
        if self._fd is not None:
            self._poller.remove(self._fd)
            self._poller.resources.close(self._fd)
            self._fd = None


class JobWriter(StdinWriter):
    """Its pipe may lose its reader. That must not kill a host that has not ignored SIGPIPE."""

    def _write_some(self, fd: int, data: memoryview) -> int:
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGPIPE])
        written = 0
        try:
            written = os.write(fd, data)
        finally:
            if written < len(data):  # even a write that had begun can raise the signal
                signal.sigtimedwait([signal.SIGPIPE], 0)
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        return written
