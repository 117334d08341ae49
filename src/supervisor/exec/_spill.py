"""The file that keeps a command's whole output."""

import contextlib
import errno
import os
import stat

from supervisor.errors import ExecError


class Spill:
    """Always a true prefix of the output: after one byte is left out, so is the rest.

    A command that never starts leaves the path as it was.
    """

    def __init__(self, path: bytes, limit: int) -> None:
        self.truncated = False
        self._room = limit
        self._path = path
        self._begun = False
        self._is_new = not os.path.lexists(path)
        try:
            # Non-blocking, or a FIFO would hang the open.
            flags = os.O_WRONLY | os.O_CREAT | os.O_NONBLOCK | os.O_NOCTTY
            self._fd = os.open(path, flags, 0o666)
        except OSError as error:
            raise _refusal(path, error.errno or 0) from None
        if not stat.S_ISREG(os.fstat(self._fd).st_mode):
            os.close(self._fd)
            raise _refusal(path, errno.EINVAL)

    def begin(self) -> None:
        """The command has started, so the file's old content goes."""
        if not self._begun:
            self._begun = True
            try:
                os.ftruncate(self._fd, 0)
            except OSError:
                self.truncated = True

    def write(self, chunk: bytes) -> None:
        self.begin()
        if self.truncated:
            return
        rest = memoryview(chunk)[: self._room]
        self.truncated = len(rest) < len(chunk)
        self._room -= len(rest)
        try:
            while rest:
                rest = rest[os.write(self._fd, rest) :]
        except OSError:
            self.truncated = True

    def close(self) -> None:
        if self._is_new and not self._begun:
            with contextlib.suppress(OSError):
                os.unlink(self._path)
        try:
            os.close(self._fd)
        except OSError:  # some file systems tell of a failed write only now
            self.truncated = True


def _refusal(path: bytes, number: int) -> ExecError:
    name = path.decode(errors="replace")
    return ExecError(
        "EXEC_SPAWN",
        f"The command did not start: cannot spill to {name!r} ({os.strerror(number)}). Name a "
        "regular file in a folder that you can write.",
        errno=errno.errorcode.get(number),
        spill=name,
    )
