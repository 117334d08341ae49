"""Copies a command's output to a file for `spill`, and to the host's own streams for "tee"."""

import errno
import os
import signal
import stat
from collections.abc import Mapping

from supervisor._engine.host.poller import Poller
from supervisor._engine.host.threads import original
from supervisor._engine.model.start_errors import cannot_start
from supervisor._engine.streams.file_thread import FileThread, cannot_open
from supervisor.errors import ExecError

_WAKE_SECONDS = 1


class Spill(FileThread):
    """A file that always holds a true prefix of the output: after a gap, nothing is written."""

    def __init__(self, poller: Poller, path: bytes, limit: int) -> None:
        self._path = path
        self._room = limit
        self._is_emptied = False
        super().__init__(poller)

    def write(self, stream: int, chunk: bytes) -> None:
        if not self.truncated:
            kept = chunk[: self._room]
            self._room -= len(kept)
            self._put(stream, kept)
            if len(kept) < len(chunk):
                self.truncated = True

    def _cannot_open(self, number: int) -> ExecError:
        advice = "Name a regular file in a folder that you can write."
        return cannot_open("spill", "spill to", self._path, number, advice)

    def _open(self) -> None:
        if not stat.S_ISREG(
            os.fstat(self._open_path(self._path, os.O_WRONLY | os.O_CREAT)).st_mode
        ):
            raise OSError(errno.EINVAL, os.strerror(errno.EINVAL))

    def _write(self, stream: int, chunk: bytes) -> None:
        if not self._is_emptied:
            self._is_emptied = True
            os.ftruncate(self._fds[0], 0)
        rest = memoryview(chunk)
        while rest:
            rest = rest[os.write(self._fds[0], rest) :]


class Tee(FileThread):
    """Shows streams on the host's descriptors. One that fails is given up, since it is captured."""

    def __init__(self, poller: Poller, shown_on: Mapping[int, int]) -> None:
        self._shown_on = dict(shown_on)
        super().__init__(poller)

    def write(self, stream: int, chunk: bytes) -> None:
        if stream in self._shown_on:
            self._put(stream, chunk)

    def _cannot_open(self, number: int) -> ExecError:
        return cannot_start(OSError(number, os.strerror(number)))

    def _open(self) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGPIPE])  # for this thread alone

    def _write(self, stream: int, chunk: bytes) -> None:
        rest = memoryview(chunk)
        while rest and (fd := self._shown_on.get(stream)) and not self.abandoned:
            try:
                rest = rest[os.write(fd, rest) :]
            except BlockingIOError:  # another process has made it non-blocking
                original("select", "select")([], [fd], [], _WAKE_SECONDS)
            except OSError:
                del self._shown_on[stream]
