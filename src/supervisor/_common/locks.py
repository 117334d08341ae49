"""The file locks that show whether a runtime, or some work of it, is still alive.

All are open-file-description locks. The kernel drops one when the last process that has its
descriptor is gone, so it cannot go stale as a pid file does. And anyone can inspect one without
taking it, so looking never gets in the way of a runtime that is starting.

`StateLock` makes one runtime the only writer of a state folder. The kernel does not report who
holds such a lock, but it does report its range. So the range carries the facts: it ends at the
holder's pid, and starts at 1 if the holder listens on a socket, and else at 0.

`LivenessLocks` outlast a runtime that is killed, for as long as any process that it started. That
is how the next runtime knows whether an interrupted call may still be having an effect.
"""

import contextlib
import fcntl
import os
import struct
from collections.abc import Iterator

from supervisor._common import codes
from supervisor.errors import SupervisorError

_F_OFD_GETLK, _F_OFD_SETLK = 36, 37  # portable builds of Python lack the names
_FLOCK = struct.Struct("hhqqi0q")
_MARK_BYTES = 7
_RUNTIME_MARK = 256**_MARK_BYTES  # the runtime's own byte, beyond any that `marked` can choose


class Holder:
    def __init__(self, pid: int, listens: bool) -> None:
        self.pid = pid
        self.listens = listens

    def error(self) -> SupervisorError:
        advice = "Use it, or end it with `supervisor shutdown`."
        return SupervisorError(
            codes.STATE_LOCKED,
            f"The runtime with pid {self.pid} holds this state folder. "
            + (advice if self.listens else "A program opened it with open_runtime; let it end."),
            pid=self.pid,
        )


def _fcntl_lock(fd: int, command: int, kind: int, start: int = 0, length: int = 0) -> Holder | None:
    answer = fcntl.fcntl(fd, command, _FLOCK.pack(kind, os.SEEK_SET, start, length, 0))
    kind, _, start, length, _ = _FLOCK.unpack(answer)
    return None if kind == fcntl.F_UNLCK else Holder(start + length - 1, listens=start == 1)


def holder(path: str) -> Holder | None:
    """Who holds the state lock at this path, if anyone does."""
    try:
        fd = os.open(path, os.O_RDONLY)
    except OSError:
        return None
    try:
        return _fcntl_lock(fd, _F_OFD_GETLK, fcntl.F_WRLCK)
    finally:
        os.close(fd)


class StateLock:
    """Takes the lock, or raises `STATE_LOCKED`."""

    def __init__(self, path: str, *, listens: bool) -> None:
        self._fd = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
        try:
            while not self._take(start=int(listens)):
                if other := _fcntl_lock(self._fd, _F_OFD_GETLK, fcntl.F_WRLCK):
                    raise other.error()
        except BaseException:
            os.close(self._fd)
            raise

    def _take(self, start: int) -> bool:
        try:
            _fcntl_lock(self._fd, _F_OFD_SETLK, fcntl.F_WRLCK, start, os.getpid() + 1 - start)
        except BlockingIOError:
            return False
        return True

    def release(self) -> None:
        # Closing is not enough while a forked copy of this process has the descriptor.
        _fcntl_lock(self._fd, _F_OFD_SETLK, fcntl.F_UNLCK)
        os.close(self._fd)


class LivenessLocks:
    """Locks on single bytes of one file: one for the runtime, and one for each attempt under way.

    The offset of such a byte is called a mark. A runtime gives `fd` to its wardens and keepers,
    which exit only after their commands. So if it is killed, its locks stay until all that it
    started is gone.
    """

    def __init__(self, path: str) -> None:
        self._path = path
        self.fd = os.open(path, os.O_RDONLY | os.O_CREAT, 0o600)
        try:
            _fcntl_lock(self.fd, _F_OFD_SETLK, fcntl.F_RDLCK, _RUNTIME_MARK, 1)
        except BaseException:
            os.close(self.fd)
            raise

    def killed_runtime_has_processes(self) -> bool:
        """Whether a runtime that was killed is known to have processes left."""
        with contextlib.suppress(OSError):
            return _fcntl_lock(self.fd, _F_OFD_GETLK, fcntl.F_WRLCK, _RUNTIME_MARK, 1) is not None
        return False

    @contextlib.contextmanager
    def marked(self) -> Iterator[int]:
        """Lock a random byte for the length of the block, and give its offset for `is_marked`."""
        mark = int.from_bytes(os.urandom(_MARK_BYTES))
        with _reporting_errors(self._path):
            _fcntl_lock(self.fd, _F_OFD_SETLK, fcntl.F_RDLCK, mark, 1)
        try:
            yield mark
        finally:
            with contextlib.suppress(OSError):  # a lock that stays only delays a repeat
                _fcntl_lock(self.fd, _F_OFD_SETLK, fcntl.F_UNLCK, mark, 1)

    def release(self) -> None:
        with contextlib.suppress(OSError):  # a forked copy of this process may have the descriptor
            _fcntl_lock(self.fd, _F_OFD_SETLK, fcntl.F_UNLCK, _RUNTIME_MARK, 1)
        os.close(self.fd)


def is_marked(path: str, mark: int) -> bool:
    with _reporting_errors(path), contextlib.suppress(FileNotFoundError), open(path, "rb") as file:
        return _fcntl_lock(file.fileno(), _F_OFD_GETLK, fcntl.F_WRLCK, mark, 1) is not None
    return False


@contextlib.contextmanager
def _reporting_errors(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        message = f"Cannot use the locks on {path}: {error.strerror}. Check the state folder."
        raise SupervisorError(codes.UNAVAILABLE, message) from None
