"""The host's side of the connection to one direct keeper and its warden.

After the start, one message matters: the report on the command's end. It is only ever peeked at,
so the socket stays readable. Any number of threads can therefore wait for it, and an exception from
a signal handler cannot lose it. For the same reason the socket is never closed by hand, but when
the last reference to its link goes.

Waiting imports nothing, since by then the interpreter may be exiting, or have no descriptor free.
"""

from __future__ import annotations

import _socket
import _thread
import contextlib
import errno
import os
import select
import sys
import time
from collections.abc import Mapping, Sequence

TYPE_CHECKING = False
if TYPE_CHECKING:
    from supervisor._keeper.report import Report

# Elsewhere the import must succeed, so that a start can say what is wrong.
if sys.platform == "linux":
    from supervisor._keeper import messages, program, wire

_LONGEST_POLL_SECONDS = 3600
# Only if no warden was started, and a forked copy of the host holds its socket, is this waited out.
_LONGEST_START_SECONDS = 5

# The garbage collector must not close the socket of a running command, even in a cycle.
_running: set[Link] = set()
# The pids of wardens that nobody will wait for, such as those with daemons. A start reaps them.
_unawaited: set[int] = set()


def poll_until(poller: select.poll, deadline: float | None) -> list[tuple[int, int]]:
    """The events, or none once the monotonic clock has reached the deadline."""
    while True:
        left = float("inf") if deadline is None else max(deadline - time.monotonic(), 0)
        events = poller.poll(1000 * min(left, _LONGEST_POLL_SECONDS))
        if events or left <= _LONGEST_POLL_SECONDS:
            return events


class _Socket(_socket.socket):
    __del__ = _socket.socket.close  # which the base class would do too, but with a warning


def _as_socket(end: _socket.socket, lowest: int) -> _Socket:
    socket = _Socket(end.family, end.type, 0, program.moved_up(end.detach(), lowest))
    socket.setblocking(True)  # whatever the default timeout is
    return socket


class Link:
    """Queue the request with `send_run`, start the warden with `theirs`, and call `await_start`.

    `theirs` gets a number of at least `lowest_fd`. The flags on the class are set by `collect`.
    """

    pid = keeper_pid = 0
    warden_pid: int | None = None
    was_stopped = _is_released = False
    has_daemons = is_unclean = False  # unclean: a process may have outlived the sweep
    long_reply = b""  # the report, if it lists processes

    def __init__(self, lowest_fd: int) -> None:
        _reap_unawaited()
        ours, theirs = _socket.socketpair(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)
        self._socket, self.theirs = _as_socket(ours, 3), _as_socket(theirs, lowest_fd)
        self._host_pid = os.getpid()
        self._reaping = _thread.RLock()

    def fileno(self) -> int:
        return self._socket.fileno()

    def send_run(
        self,
        words: tuple[bytes, ...],
        env: Mapping[bytes, bytes] | None,
        ending: tuple[float | None, float, float, int],
        flags: int,
        sandbox: tuple[bytes, ...],
    ) -> None:
        wire.send_run(self._socket, words, env, ending, flags, {}, (), sandbox)

    def await_start(self) -> bool:
        """False if the program did not start. `report` then gives the reason."""
        _running.add(self)
        if reply := self._peek():
            kind, _, _, _, self.pid, self.keeper_pid, *_ = wire.REPLY_HEAD.unpack_from(reply)
            if kind == messages.STARTED:
                self._receive(0)
        # A program may kill its keeper before that reports. The warden's report then has the pid.
        return self.pid > 0

    def release(self) -> None:
        """Let the keeper reap the program and exit as soon as it has reported."""
        if not self._is_released and os.getpid() == self._host_pid:
            self._send(messages.DRAIN)
            self._is_released = True

    def wait(self) -> None:
        self.release()
        self.is_over(None)

    def is_over(self, seconds: float | None = 0) -> bool:
        """Whether all of the command's processes are gone, or are gone within this time."""
        poller = select.poll()
        poller.register(self._socket, select.POLLIN)
        return bool(poll_until(poller, None if seconds is None else time.monotonic() + seconds))

    def has_exited(self) -> bool:
        """Whether the program itself is known to have ended, although its descendants may not."""
        try:
            with open(f"/proc/{self.pid}/stat", "rb", buffering=0) as stat:
                fields = stat.readall().rpartition(b") ")[2].split()
        except (FileNotFoundError, ProcessLookupError, PermissionError):
            return self.is_over()  # the keeper reaps it only after its report
        except OSError as error:
            if error.errno not in (errno.EMFILE, errno.ENFILE):
                raise
            return False
        state, threads = fields[0], fields[17]
        return (state, threads) == (b"Z", b"1")

    def collect(self) -> int | None:
        """Once it `is_over`, let the keeper go. Returns the program's wait status, if it is known.

        Any thread may call this, and may repeat it.
        """
        status = -1
        if reply := self._peek():
            kind, *_, status, _, listed, _, _, _ = wire.REPLY_HEAD.unpack_from(reply)
            self.has_daemons = kind == messages.KEPT
            if listed:
                self.long_reply = reply
                fates = (each[1] for each in wire.LISTED.iter_unpack(reply[wire.REPLY_HEAD.size :]))
                self.is_unclean = messages.SURVIVOR in fates
        else:  # both the keeper and the warden were killed
            self.is_unclean = True
        if os.getpid() == self._host_pid:  # a forked copy of the host may only look
            if self.has_daemons:  # the keeper ignores a stop until we have answered this report
                self._is_released = False
            self.release()
            self._reap_warden(later=self.has_daemons)
        _running.discard(self)
        return status if status >= 0 else None

    def report(self) -> Report:
        """Once it `is_over`, all that is known."""
        from supervisor._keeper import replies
        from supervisor._keeper.report import Report

        return replies.parse(reply)[2] if (reply := self._peek()) else Report(messages.UNPROVEN)

    @property
    def has_descendants(self) -> bool:
        """After `collect`: whether processes of the command may still be alive."""
        return self.has_daemons or self.is_unclean

    def forget(self) -> None:
        """Nobody will wait for the command. It runs on, and ends with the host at the latest."""
        _running.discard(self)
        self._reap_warden(later=True)

    def stop(self) -> None:
        """Stop all that is left of the command, without waiting for its `linger`."""
        self.was_stopped = True
        self._send(messages.STOP, messages.REASONS.index("stopped"))

    def abandon(self) -> None:
        """Undo a start that was interrupted, and wait until nothing is left of it."""
        self._send(messages.STOP, messages.REASONS.index("disposed"), 0)
        self.release()
        self.theirs.close()
        _running.discard(self)
        # The exception may have struck between the fork and the storing of its result.
        if not self.warden_pid and self.is_over(_LONGEST_START_SECONDS) and (reply := self._peek()):
            self.warden_pid = wire.REPLY_HEAD.unpack_from(reply)[6] or None
        self._reap_warden(later=False)

    def pass_on(self, signal: int, sender: int) -> None:
        with contextlib.suppress(ConnectionError):
            wire.send(self._socket, messages.SIGNAL, signal, sender=sender)

    def hand_over(self, pipes: Sequence[int]) -> None:
        """Have the keeper discard what comes from these, so that a daemon gets no SIGPIPE."""
        slots = sum(1 << slot for slot in (1, 2)[: len(pipes)])  # those of stdout and stderr
        with contextlib.suppress(ConnectionError):
            wire.send(self._socket, messages.DRAIN, fds=pipes, slots=slots)

    def _send(self, kind: int, value: int = 0, seconds: float | None = None) -> None:
        with contextlib.suppress(ConnectionError):  # the keeper has left, and its report says why
            wire.send(self._socket, kind, value, seconds)

    def _peek(self) -> bytes:
        return self._receive(_socket.MSG_PEEK)

    def _receive(self, flags: int) -> bytes:
        try:
            return self._socket.recv(wire.PACKET_BYTES, flags)
        except ConnectionResetError:  # it left with a request unread; its replies come after this
            return self._socket.recv(wire.PACKET_BYTES, flags)

    def _reap_warden(self, *, later: bool) -> None:
        with self._reaping:
            if self.warden_pid is None:
                return
            if later:
                _unawaited.add(self.warden_pid)
            else:
                with contextlib.suppress(ChildProcessError):  # the host may reap by itself
                    os.waitpid(self.warden_pid, 0)
            self.warden_pid = None


def _reap_unawaited() -> None:
    for pid in list(_unawaited):
        with contextlib.suppress(ChildProcessError):
            if os.waitpid(pid, os.WNOHANG)[0] == 0:
                continue
        _unawaited.discard(pid)
