"""The file that keeps a command's whole output."""

import errno
import os
import stat

from supervisor.errors import ExecError


class Spill:
    """Always a true prefix of the output: after one byte is left out, so is the rest."""

    def __init__(self, path: bytes, limit: int) -> None:
        self.truncated = False
        self._room = limit
        try:
            # Non-blocking, or a FIFO would hang the open.
            self._fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NONBLOCK, 0o666)
        except OSError as error:
            raise _refusal(path, error.errno or 0) from None
        if not stat.S_ISREG(os.fstat(self._fd).st_mode):
            os.close(self._fd)
            raise _refusal(path, errno.EINVAL)

    def write(self, chunk: bytes) -> None:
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
