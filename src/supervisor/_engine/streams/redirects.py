"""Opens the paths to which a command's streams are redirected. No data passes through here."""

import errno
import os
import stat

from supervisor._common import codes
from supervisor._engine.host.poller import Poller
from supervisor._engine.host.threads import Wakeup
from supervisor._engine.model.redirection import NAMES, Streams, identity_of
from supervisor._engine.streams.file_thread import FileThread, cannot_open
from supervisor._keeper import linux, messages
from supervisor.errors import ExecError

_FIFO_RETRY_SECONDS = 0.01


class Redirects(FileThread):
    """Once it is `opened`, `stdio` has descriptors by stream, and `flags` says which to empty.

    The keeper empties a file only when it has found the program, so a typo loses nothing.
    """

    def __init__(self, poller: Poller, streams: Streams, spill: bytes | None) -> None:
        self._spill = spill
        self.stdio: dict[int, int] = {}
        self.flags = 0
        self._redirects = streams.stdio
        self._opening = next(at for at, each in enumerate(streams.stdio) if each.kind == "path")
        super().__init__(poller)

    def _cannot_open(self, number: int) -> ExecError:
        name, path = NAMES[self._opening], self._redirects[self._opening].path
        advice = "Check the path, and its rights."
        return cannot_open(name, f"open its {name}", path, number, advice)

    def _open(self) -> None:
        identities = [each.identity if each.kind == "fd" else None for each in self._redirects]
        for number, redirect in enumerate(self._redirects):
            if redirect.kind != "path":
                continue
            self._opening = number
            fd = self._open_output(redirect.path) if number else self._open_input(redirect.path)
            os.set_blocking(fd, True)
            self.stdio[number], identities[number] = fd, identity_of(fd)
            if not (number and stat.S_ISREG(os.fstat(fd).st_mode)):
                continue
            if identities[number] == identities[0]:
                why = f"{NAMES[number]} is the same file as stdin, and would be emptied unread."
                raise ExecError(codes.INVALID_ARGUMENT, f"{why} Write to another file.")
            if number == 2 and 1 in self.stdio and identities[1] == identities[2]:
                self.stdio[2] = self.stdio[1]  # with two positions, one would overwrite the other
            self.flags |= messages.EMPTY_STDOUT if number == 1 else messages.EMPTY_STDERR
        if self._spill and os.path.exists(self._spill) and identity_of(self._spill) in identities:
            message = "The spill file cannot also be one of the command's streams."
            raise ExecError(codes.INVALID_ARGUMENT, message)

    def _open_input(self, path: bytes) -> int:
        fd = self._open_path(path, os.O_RDONLY)
        mode = os.fstat(fd).st_mode
        if stat.S_ISDIR(mode):
            raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
        # Until it has a writer, a FIFO reads as if it were empty.
        while stat.S_ISFIFO(mode) and not (linux.is_readable(fd) or linux.has_writer(fd)):
            self._wait_for_other_end()
        return fd

    def _open_output(self, path: bytes) -> int:
        while True:
            try:
                return self._open_path(path, os.O_WRONLY | os.O_CREAT)
            except OSError as error:
                if error.errno != errno.ENXIO or not stat.S_ISFIFO(os.stat(path).st_mode):
                    raise
            self._wait_for_other_end()

    def _wait_for_other_end(self) -> None:
        """A blocking open would do this too, but nothing could call it off."""
        if self.closing:
            raise OSError(errno.ETIMEDOUT, os.strerror(errno.ETIMEDOUT))
        Wakeup().wait(_FIFO_RETRY_SECONDS)

    def _write(self, stream: int, chunk: bytes) -> None:
        """The command has started. Our copy of a FIFO would keep its other end from seeing EOF."""
        while self._fds:
            linux.close(self._fds.pop())
