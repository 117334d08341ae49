"""The keeper's ends of a command's output."""

import os
import select

from . import wire


class OutputPipes:
    """The pipes for a command's stdout and stderr.

    The keeper makes them because, if the host did, a fork in another of its threads could inherit a
    write end and keep the pipe from ever ending.
    """

    def __init__(self) -> None:
        stdout, stderr = os.pipe(), os.pipe()
        self.readers: tuple[int, ...] = (stdout[0], stderr[0])
        self.writers: tuple[int, ...] = (stdout[1], stderr[1])
        self._terminal: int | None = None
        for fd in self.readers:
            os.set_blocking(fd, False)

    def include(self, master: int, terminal: int) -> None:
        """Also hold the two sides of the command's terminal."""
        self.readers += (master,)
        self._terminal = terminal

    def let_pipes_end(self) -> None:
        """Close our write ends, so that the host can see the end of file.

        The keeper puts this off until a SIGCHLD. The host then usually wakes only once, and finds
        both the end of file and the report.
        """
        wire.close_all(self.writers)
        self.writers = ()

    def close_writers(self) -> None:
        """Also close the terminal. It stays open until now, since a command can reopen it."""
        self.let_pipes_end()
        if self._terminal is not None:
            os.close(self._terminal)
            self._terminal = None

    def held_by_others(self) -> bool:
        """Close our write ends, and return whether any other process still holds one."""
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
