"""The keeper's ends of a command's output."""

import os
import select

from . import wire


class OutputPipes:
    """A command's stdout and stderr.

    They are made here because a fork in one of the host's threads could catch a write end.
    """

    def __init__(self) -> None:
        stdout, stderr = os.pipe(), os.pipe()
        self.readers: tuple[int, ...] = (stdout[0], stderr[0])
        self.writers: tuple[int, ...] = (stdout[1], stderr[1])
        self._terminal: int | None = None
        for fd in self.readers:
            os.set_blocking(fd, False)

    def include(self, master: int, terminal: int) -> None:
        """Hold a terminal's two sides in the same way."""
        self.readers += (master,)
        self._terminal = terminal

    def let_pipes_end(self) -> None:
        """Put off until a SIGCHLD, so that one wake of the host mostly finds the report too."""
        wire.close_all(self.writers)
        self.writers = ()

    def close_writers(self) -> None:
        """The terminal too, which waits for the very end, since the command can open it anew."""
        self.let_pipes_end()
        if self._terminal is not None:
            os.close(self._terminal)
            self._terminal = None

    def held_by_others(self) -> bool:
        self.close_writers()
        poller = select.poll()
        for fd in self.readers:
            poller.register(fd, select.POLLHUP)
        return len(poller.poll(0)) < len(self.readers)


def spare_pipes() -> OutputPipes | None:
    try:
        return OutputPipes()
    except OSError:
        return None  # the keeper leaves after this command
