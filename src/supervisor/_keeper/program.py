"""Starts the compiled program that is the warden, and from which every keeper is forked.

The program must speak the protocol of the Python code that this process has loaded. But an upgrade
replaces the file under a running host, and a host may give up its right to reach the path. So the
file is read at import. Once it can no longer be run as it was then, those bytes are run instead.
"""

import fcntl
import os
import posix

from supervisor._keeper import linux

NAME = "exec-warden"
PATH = os.path.join(os.path.dirname(__file__), NAME)


def _identity(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_dev, status.st_ino, status.st_ctime_ns


try:
    with open(PATH, "rb", buffering=0) as _file:
        _imported = _identity(os.fstat(_file.fileno())), _file.readall()
except OSError:  # starting it will say so
    _imported = (0, 0, 0), b""


def _is_unchanged() -> bool:
    can_run = os.access(PATH, os.X_OK, effective_ids=True)
    return can_run and _identity(os.stat(PATH)) == _imported[0]


def start(stdin: int, stderr: int) -> int:
    """Start a warden from the calling thread, whose rights it inherits. Returns its pid."""
    opened: list[int] = []

    def above_stdio(fd: int) -> int:
        """The host may have closed its own standard streams, whose numbers are about to be used."""
        if fd < 3:
            opened.append(fd := fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, 3))
        return fd

    try:
        path = PATH
        if _imported[1] and not _is_unchanged():
            opened.append(copy := linux.memory_file())
            with open(copy, "wb", closefd=False) as file:
                file.write(_imported[1])
            path = f"/proc/self/fd/{above_stdio(copy)}"
        redirections = [
            (os.POSIX_SPAWN_DUP2, above_stdio(stdin), 0),
            (os.POSIX_SPAWN_DUP2, above_stdio(stderr), 2),
            (os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_RDWR, 0),
        ]
        # Not `os.posix_spawn`, which gevent replaces. Signals are blocked from the start, or a
        # Ctrl-C could end the warden before it has left our process group.
        return posix.posix_spawn(
            path, [NAME], dict(os.environb), file_actions=redirections, setsigmask=range(1, 32)
        )
    finally:
        for fd in opened:
            linux.close(fd)
