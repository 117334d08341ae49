"""Starts the compiled program that is the warden, and from which every keeper is forked.

The program must speak the protocol of the Python code that this process has loaded. But an upgrade
replaces the file under a running host, and a host may give up its right to reach the path. So the
file is read at import. Once it can no longer be run as it was then, those bytes are run instead.
"""

import errno
import fcntl
import os
import posix
from functools import partial

NAME = "exec-warden"
PATH = os.path.join(os.path.dirname(__file__), NAME)

# Why a program that could be read cannot be run. ENOENT is about the loader that it names.
_MISFITS = {
    errno.ENOEXEC: "it is damaged, or was built for another kind of processor",
    errno.ENOENT: "it was built for another C library, or /proc is not mounted",
}


def _identity(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_dev, status.st_ino, status.st_ctime_ns


_content: bytes | None
try:
    with open(PATH, "rb", buffering=0) as _file:
        _imported, _content = _identity(os.fstat(_file.fileno())), _file.readall()
except OSError:  # starting it will say so
    _content = None


def _is_unchanged() -> bool:
    return _identity(os.stat(PATH)) == _imported


def start(stdin: int, stderr: int, pids: list[int]) -> int:
    """Start a warden from the calling thread, whose rights it inherits. Returns its pid.

    The pid is also added to `pids`, before any signal handler can run.
    """
    try:
        if _content is None or _is_unchanged():
            return _spawn(PATH, stdin, stderr, pids)
    except OSError as error:  # it may be gone or out of reach, or have lost its mode
        if error.filename is None:  # it is not about the file: a signal handler raised it
            raise
        if _content is None:
            raise _not_installed(error.strerror) from None
    copy = _open_copy(_content)
    try:
        return _spawn(f"/proc/self/fd/{copy}", stdin, stderr, pids)
    except OSError as error:
        raise explained(error) from None
    finally:
        posix.close(copy)


def open_unless_usable(*, by_anyone: bool) -> int | None:
    """A descriptor through which to run the program, or `None` if `PATH` will do.

    With `by_anyone`, it must also serve a child that has changed its user.
    """
    if _content is None:
        return None  # running it will say what is wrong
    if not (os.access(PATH, os.X_OK, effective_ids=True) and _is_unchanged()):
        return _open_copy(_content)
    if not by_anyone:
        return None
    if os.stat(PATH).st_mode & 0o111 != 0o111:
        return _open_copy(_content)
    return os.open(PATH, os.O_PATH)


def explained(error: OSError) -> OSError:
    """The error to raise if the program failed to run."""
    if _content is None:
        return _not_installed(error.strerror)
    return _not_installed(_MISFITS[error.errno]) if error.errno in _MISFITS else error


def _not_installed(why: str | None) -> OSError:
    """It has no errno, which a caller would take to be about the command that it asked for."""
    return OSError(
        f"cannot run {PATH} ({why}). Install exec-supervisor again, from its source, on this "
        "machine. In a checkout, run scripts/build_keeper.py"
    )


def _open_copy(content: bytes) -> int:
    from supervisor._keeper import linux

    with open(linux.memory_file(), "wb") as file:
        file.write(content)
        file.flush()
        return _copy_above_stdio(file.fileno())


def _copy_above_stdio(fd: int) -> int:
    """The host may have closed its own standard streams, whose numbers the warden's take."""
    return fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, 3)


def moved_up(fd: int, lowest: int) -> int:
    """The same file under a number of at least `lowest`. It takes over the descriptor."""
    if fd >= lowest:
        return fd
    try:
        return fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, lowest)
    finally:
        posix.close(fd)


def _spawn(path: str, stdin: int, stderr: int, pids: list[int]) -> int:
    copies: list[int] = []
    try:
        redirections: list[tuple[int | str, ...]] = []
        for fd, number in (stdin, 0), (stderr, 2):
            if fd < 3:
                copies.append(fd := _copy_above_stdio(fd))
            redirections.append((os.POSIX_SPAWN_DUP2, fd, number))
        redirections.append((os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_RDWR, 0))
        # Not `os.posix_spawn`, which gevent replaces. Signals are blocked from the start, or a
        # Ctrl-C could end the warden before it has left our process group.
        spawn = partial(posix.posix_spawn, file_actions=redirections, setsigmask=range(1, 32))
        # `map` and `extend` run in C, so no signal handler can run before the pid is recorded.
        pids.extend(map(spawn, [path], [[NAME]], [dict(os.environb)]))
        return pids[-1]
    finally:
        for fd in copies:
            posix.close(fd)
