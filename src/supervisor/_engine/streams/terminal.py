"""Types a command's input into its terminal.

In its usual, canonical mode a terminal holds a line back until its end, and silently drops what
comes after 4,095 bytes. Ctrl-D in the middle of a line hands the reader what has been typed so far
and adds nothing, so a longer line is typed in pieces with a Ctrl-D after each.

If the program left canonical mode before it had read a piece, it would get that Ctrl-D as data. So
a long line waits until the program is seen to read lines, or has stayed in that mode for a while.
"""

import fcntl
import os
import struct
import termios
import time
from collections.abc import Callable

from supervisor._engine.host.poller import Poller
from supervisor._engine.host.resources import Resources
from supervisor._engine.model.signals import raise_if_from_handler, suppress
from supervisor._engine.streams.pipes import StdinWriter
from supervisor._keeper import linux

_LINE_BYTES = 4095
_RETRY_SECONDS = 0.01
# We cannot see that a program is waiting in poll or epoll, so after this long we assume it.
_READER_WAIT_SECONDS = 2
_TIOCGPTPEER = 0x5441

_LINE_ENDING_KEYS = (termios.VEOF, termios.VEOL, termios.VKILL)
_SIGNAL_KEYS = (termios.VINTR, termios.VQUIT, termios.VSUSP)
_EDITING_KEYS = (
    *(termios.VERASE, termios.VWERASE, termios.VLNEXT, termios.VREPRINT),
    *(termios.VSTART, termios.VSTOP),
)


class _Mode:
    """What a terminal's present settings mean for typing."""

    def __init__(self, fd: int) -> None:
        try:
            input_flags, _, _, local_flags, _, _, self._keys = termios.tcgetattr(fd)
        except termios.error as error:
            raise OSError(*error.args) from None
        self.canonical = bool(local_flags & termios.ICANON)
        if self.canonical:
            self.end_of_file = self._bytes_of(termios.VEOF)
            self.editing = self._bytes_of(*_EDITING_KEYS)
            # After any of these, the terminal holds nothing of the line.
            self.line_ends = b"\n" + self._bytes_of(*_LINE_ENDING_KEYS)
            if input_flags & termios.ICRNL and not input_flags & termios.IGNCR:
                self.line_ends += b"\r"
            if local_flags & termios.ISIG and not local_flags & termios.NOFLSH:
                self.line_ends += self._bytes_of(*_SIGNAL_KEYS)

    def _bytes_of(self, *keys: int) -> bytes:
        return b"".join(self._keys[key] for key in keys).replace(b"\0", b"")  # NUL: turned off


class TerminalWriter(StdinWriter):
    """Writes to a terminal, where Ctrl-D stands in for the end of file.

    Ctrl-D ends one read, or else hands over a line that has begun. So the end takes two of them.
    """

    def __init__(self, poller: Poller, fd: int, on_change: Callable[[], None]) -> None:
        super().__init__(poller, fd, on_change)
        self._line_bytes = 0  # the most that the terminal may hold of an unfinished line
        self._line_is_being_read = False
        self._owed = b""  # a Ctrl-D that the terminal had no room for
        self._waiting_since: float | None = None
        self._timer: int | None = None

    def resize(self, rows: int, columns: int) -> None:
        if self._fd is not None:
            fcntl.ioctl(self._fd, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def _write_some(self, fd: int, data: memoryview) -> int:
        mode = _Mode(fd)
        if not mode.canonical:
            self._line_bytes, self._owed, self._waiting_since = 0, b"", None
            return os.write(fd, data)
        if self._owed:
            os.write(fd, self._owed)
            self._line_bytes, self._owed = 0, b""
        # Leave room for one byte to go with the Ctrl-D. On its own it could mean the end of file.
        piece = bytes(data[: max(_LINE_BYTES - 1 - self._line_bytes, 0)])
        if piece or data[0] in mode.line_ends + mode.editing:
            return self._type(fd, piece or bytes(data[:1]), mode)
        if len(data) > 1 and data[1] in mode.line_ends:
            return self._type(fd, bytes(data[:2]), mode)
        if not (mode.end_of_file and (self._line_is_being_read or self._reads_lines(fd))):
            self._retry_soon()
            return 0
        written = os.write(fd, bytes(data[:1]) + mode.end_of_file)
        self._line_bytes, self._line_is_being_read = 0, True
        self._owed = mode.end_of_file[written - 1 :]
        return 1

    def _type(self, fd: int, piece: bytes, mode: _Mode) -> int:
        written = os.write(fd, piece)
        last_end = max(piece.rfind(end, 0, written) for end in mode.line_ends)
        if last_end < 0:
            self._line_bytes += written
        else:
            self._line_bytes, self._line_is_being_read = written - last_end - 1, False
        return written

    def _reads_lines(self, fd: int) -> bool:
        if _has_blocked_reader(self._poller.resources, fd):
            self._waiting_since = None
            return True
        self._waiting_since = self._waiting_since or time.monotonic()
        return time.monotonic() - self._waiting_since >= _READER_WAIT_SECONDS

    def _retry_soon(self) -> None:
        assert self._fd is not None
        if self._timer is None:
            self._timer = linux.timer_fd(self._poller.resources.open)
            self._poller.add(self._timer, self._retry)
        linux.set_timer(self._timer, _RETRY_SECONDS)
        self._poller.remove(self._fd)

    def _retry(self) -> None:
        assert self._timer is not None
        linux.set_timer(self._timer, 0)
        linux.discard_pending(self._timer)
        self._watch()

    def _end_now(self) -> None:
        if self._fd is not None:
            with suppress(OSError):
                os.write(self._fd, b"\x04\x04")

    def tick(self) -> None:
        # Repeat the Ctrl-D, because a program that changes the terminal's mode loses earlier ones.
        if self.ending and self.drained:
            self._end_now()

    def close(self) -> None:
        if self._timer is not None:
            self._poller.remove(self._timer)
            self._poller.resources.close(self._timer)
            self._timer = None
        super().close()


def _has_blocked_reader(resources: Resources, master: int) -> bool:
    """Whether a process is blocked in a read of the terminal.

    The kernel allows one read at a time, so even an empty read would block while another one waits.
    """
    flags = os.O_RDONLY | os.O_NOCTTY | os.O_NONBLOCK | os.O_CLOEXEC
    try:
        terminal = resources.open(fcntl.ioctl, master, _TIOCGPTPEER, flags)
        try:
            os.read(terminal, 0)
        finally:
            resources.close(terminal)
    except OSError as error:
        raise_if_from_handler(error)
        return isinstance(error, BlockingIOError)
    return False
