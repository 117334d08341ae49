"""The host's side of the connection to one direct keeper and its warden.

After the start, one message matters: the report on the command's end. It is only ever peeked at,
so the socket stays readable. Any number of threads can therefore wait for it, and an exception from
a signal handler cannot lose it. For the same reason the socket is never closed by hand, but when
the last reference to its link goes.
"""

from __future__ import annotations

import _socket
import _thread
import contextlib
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
# The pids of wardens that have stayed with daemons. A later start reaps them.
_with_daemons: set[int] = set()


def poll_until(poller: select.poll, deadline: float | None) -> list[tuple[int, int]]:
    """The events, or none once the monotonic clock has reached the deadline."""
    while True:
        left = _LONGEST_POLL_SECONDS if deadline is None else deadline - time.monotonic()
        events = poller.poll(1000 * min(max(left, 0), _LONGEST_POLL_SECONDS))
        if events or left <= _LONGEST_POLL_SECONDS * (deadline is not None):
            return events


class _Socket(_socket.socket):
    __del__ = _socket.socket.close  # which the base class would do too, but with a warning


def _as_socket(end: _socket.socket) -> _Socket:
    socket = _Socket(end.family, end.type, 0, program.move_above_stdio(end.detach()))
    socket.setblocking(True)  # whatever the default timeout is
    return socket


class Link:
    """Queue the request with `send_run`, start the warden with `theirs`, and call `await_start`.

    Attributes:
        report: Set by `collect`, unless there is no more to say than a status.
    """

    pid = keeper_pid = 0
    warden_pid: int | None = None
    report: Report | None = None
    was_stopped = _has_daemons = False

    def __init__(self) -> None:
        _reap_those_with_daemons()
        ends = _socket.socketpair(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)
        self._socket, self.theirs = map(_as_socket, ends)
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
    ) -> None:
        wire.send_run(self._socket, words, env, ending, flags, {})

    def await_start(self) -> bool:
        """False if the program did not start. `collect` then gives the reason."""
        _running.add(self)
        if reply := self._peek():
            kind, _, _, _, self.pid, self.keeper_pid, *_ = wire.REPLY_HEAD.unpack_from(reply)
            if kind == messages.STARTED:
                self._receive(0)
        return self.pid > 0  # the warden also names it, if it killed its keeper at once

    def wait(self) -> None:
        """Wait until it is over. The keeper can then exit at once, with no further exchange."""
        self._release()
        self.is_over(None)

    def is_over(self, seconds: float | None = 0) -> bool:
        """Whether all of the command's processes are gone, or are gone within this time."""
        poller = select.poll()
        poller.register(self._socket, select.POLLIN)
        return bool(poll_until(poller, None if seconds is None else time.monotonic() + seconds))

    def has_exited(self) -> bool:
        """Whether the program itself is known to have ended, although its descendants may not."""
        from supervisor._keeper import procfs

        return procfs.has_ended(self.pid)

    def collect(self) -> int | None:
        """Once it `is_over`, let the keeper go. Returns the program's wait status, if it is known.

        Any thread may call this, and may repeat it.
        """
        reply = self._peek()
        kind, reason, _, _, _, _, _, status, error, listed, *_ = wire.REPLY_HEAD.unpack_from(
            reply or bytes(wire.REPLY_HEAD.size)
        )
        if not reply or reason or error or listed or kind != messages.REPORT:
            self.report, self._has_daemons = self.full_report(), kind == messages.KEPT
        if os.getpid() == self._host_pid:  # a forked copy of the host may only look
            self._send(messages.DRAIN)
            self._reap_warden(stays=self._has_daemons)
        _running.discard(self)
        return status if reply and status >= 0 else None

    def full_report(self) -> Report:
        from supervisor._keeper import replies
        from supervisor._keeper.report import Report

        return replies.parse(reply)[2] if (reply := self._peek()) else Report(messages.UNPROVEN)

    @property
    def has_descendants(self) -> bool:
        """After `collect`: whether processes of the command may still be alive."""
        report = self.report
        is_unproven = report and report.reason == messages.UNPROVEN
        return bool(is_unproven or self._has_daemons or (report and report.survivors))

    def stop(self) -> None:
        """Stop all that is left of the command, without waiting for its `linger`."""
        self.was_stopped = True
        self._send(messages.STOP, messages.REASONS.index("stopped"))

    def abandon(self) -> None:
        """Undo a start that was interrupted, and wait until nothing is left of it."""
        self._send(messages.STOP, messages.REASONS.index("disposed"), 0)
        self._send(messages.DRAIN)
        self.theirs.close()
        _running.discard(self)
        # The exception may have struck between the fork and the storing of its result.
        if not self.warden_pid and self.is_over(_LONGEST_START_SECONDS) and (reply := self._peek()):
            self.warden_pid = wire.REPLY_HEAD.unpack_from(reply)[6] or None
        self._reap_warden(stays=False)

    def pass_on(self, signal: int, sender: int) -> None:
        with contextlib.suppress(ConnectionError):
            wire.send(self._socket, messages.SIGNAL, signal, sender=sender)

    def hand_over(self, pipes: Sequence[int]) -> None:
        """Have the keeper discard what comes from these, so that a daemon gets no SIGPIPE."""
        with contextlib.suppress(ConnectionError):
            wire.send(self._socket, messages.DRAIN, fds=pipes, slots=2 ** (len(pipes) + 1) - 2)

    def _release(self) -> None:
        if os.getpid() == self._host_pid:
            self._send(messages.DRAIN)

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

    def _reap_warden(self, *, stays: bool) -> None:
        with self._reaping:
            if self.warden_pid is None:
                return
            if stays:
                _with_daemons.add(self.warden_pid)
            else:
                with contextlib.suppress(ChildProcessError):  # the host may reap by itself
                    os.waitpid(self.warden_pid, 0)
            self.warden_pid = None


def _reap_those_with_daemons() -> None:
    for pid in list(_with_daemons):
        with contextlib.suppress(ChildProcessError):
            if os.waitpid(pid, os.WNOHANG)[0] == 0:
                continue
        _with_daemons.discard(pid)
