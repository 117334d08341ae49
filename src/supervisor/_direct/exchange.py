"""Moves the data of `Popen.communicate`.

The standard module reads each pipe until its end. That normally comes when the keeper has stopped
the last descendant that holds it. But a kept daemon, or a process that cannot be killed, holds it
for good. So this also watches for the keeper's report, and if that names such a process, it takes
only what the pipes hold by then.
"""

from __future__ import annotations

import contextlib
import io
import os
import select
import sys
import time
from collections.abc import Iterator, Sequence

from supervisor._direct.link import Link, poll_until

if sys.platform == "linux":
    import fcntl

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import IO, Any

_CHUNK_BYTES = 64 * 1024
# If the clean-up outlasts a timeout, the pipes get this long afterwards to be read to their ends.
_LAST_READ_SECONDS = 1


class Exchange:
    """`run` may be called again after it has run out of time."""

    def __init__(self, stdin: IO[Any] | None, data: bytes, outputs: Sequence[Any]) -> None:
        self.received: dict[Any, list[bytes]] = {pipe: [] for pipe in outputs}
        self._unended = {pipe.fileno(): pipe for pipe in outputs if not pipe.closed}
        self._stdin = stdin
        self._unsent = memoryview(data).cast("B")
        if stdin:
            with contextlib.suppress(BrokenPipeError, ValueError):  # the caller may have closed it
                stdin.flush()

    def run(self, link: Link | None, deadline: float | None) -> bool:
        """Returns when the command is over and its pipes have ended, or False at the deadline."""
        # The caller may have closed a pipe, and its number may be another file's by now.
        self._unended = {fd: pipe for fd, pipe in self._unended.items() if not pipe.closed}
        if self._stdin and (self._stdin.closed or not self._unsent):
            self._close_stdin()
        poller = select.poll()
        for fd in self._unended:
            poller.register(fd, select.POLLIN)
        if self._stdin:
            poller.register(self._stdin, select.POLLOUT)
        if link:
            poller.register(link, select.POLLIN)
            if deadline is None:
                link.release()
        is_overdue = False
        while link or self._unended or self._stdin:
            for fd, _ in poll_until(poller, deadline):
                if link and fd == link.fileno():
                    link.collect()
                    if link.has_descendants:
                        self._cut_off(link)
                        return True
                    link = None
                    if is_overdue:
                        deadline = time.monotonic() + _LAST_READ_SECONDS
                elif self._read(fd) if fd in self._unended else self._write(fd):
                    continue
                poller.unregister(fd)
            if deadline is not None and time.monotonic() >= deadline:
                # A time limit is on the program, and not on the clean-up after it.
                if not (link and link.has_exited()):
                    return not (link or self._unended or self._stdin)
                deadline, is_overdue = None, True
        return True

    def _read(self, fd: int, size: int = _CHUNK_BYTES) -> bool:
        """False at the end of the pipe."""
        if chunk := os.read(fd, size):
            self.received[self._unended[fd]].append(chunk)
        else:
            del self._unended[fd]
        return bool(chunk)

    def _write(self, fd: int) -> bool:
        """False once there is nothing more to write."""
        try:
            # A writable pipe takes this much without blocking.
            self._unsent = self._unsent[os.write(fd, self._unsent[: select.PIPE_BUF]) :]
        except BrokenPipeError:
            self._unsent = memoryview(b"")
        if not self._unsent:
            self._close_stdin()
        return self._stdin is not None

    def _close_stdin(self) -> None:
        stdin, self._stdin = self._stdin, None
        if stdin:
            with contextlib.suppress(BrokenPipeError):
                stdin.close()

    def _cut_off(self, link: Link) -> None:
        self._close_stdin()
        for fd in [*self._unended]:
            poller = select.poll()
            poller.register(fd, select.POLLIN)
            if poller.poll(0):  # one read takes all that the pipe can hold
                self._read(fd, fcntl.fcntl(fd, fcntl.F_GETPIPE_SZ))
        link.hand_over([*self._unended])
        self._unended.clear()


@contextlib.contextmanager
def reading_through(link: Link | None, pipe: IO[Any] | None) -> Iterator[None]:
    """Make `pipe.read()` use an `Exchange`, and still begin with what the pipe has buffered."""
    binary = getattr(pipe, "buffer", pipe)
    raw = getattr(binary, "raw", binary)
    if not isinstance(raw, io.FileIO):
        yield
        return

    def read_all() -> bytes:
        exchange = Exchange(None, b"", [raw])
        exchange.run(link, None)
        return b"".join(exchange.received[raw])

    vars(raw).update(read=read_all, readall=read_all)
    try:
        yield
    finally:
        vars(raw).pop("read", None)
        vars(raw).pop("readall", None)
