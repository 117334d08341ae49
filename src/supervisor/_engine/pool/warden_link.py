"""The host's side of one warden, and its pool of keepers."""

import _socket
import contextlib
import os
import signal
import socket
import subprocess
from functools import partial
from typing import Protocol

from supervisor._engine.host.launcher import Launcher, interpreter
from supervisor._engine.host.poller import Poller
from supervisor._engine.host.rights import can_inspect
from supervisor._engine.host.threads import original, popen
from supervisor._engine.model.start_errors import died_starting, start_error
from supervisor._engine.pool.keeper_link import KeeperEvents, KeeperLink, no_descriptors_left
from supervisor._keeper import linux, messages, wire
from supervisor.errors import ExecError

_LAUNCH = "import sys; sys.path.append(sys.argv[1]); from _keeper.warden import main; main()"
_KEEPER_PACKAGE_PARENT = os.path.dirname(os.path.dirname(os.path.abspath(messages.__file__)))

FORKS_AT_ONCE = 8
_IDLE_TICKS = 30
_TICKS_BEFORE_KILL = 20
_TICKS_BEFORE_GIVING_UP = 25


class WardenEvents(KeeperEvents, Protocol):
    def start_failed(self, warden: "WardenLink", error: ExecError) -> None: ...


class WardenLink:
    """Starts a warden without waiting for it. `inherited` is what its commands will inherit.

    It and its keepers hold the descriptors `kept_open` until they exit; no command gets them.
    """

    def __init__(
        self,
        poller: Poller,
        events: WardenEvents,
        inherited: object,
        kept_open: list[int],
        launcher: Launcher | None,
    ) -> None:
        self.inherited = inherited
        self.retired = False
        self._poller = poller
        self._events = events
        self._keepers: dict[int, KeeperLink] = {}
        self._idle: dict[KeeperLink, None] = {}  # keepers enter and leave it themselves
        self._forks_asked = 0
        self._silent_ticks = 0
        self.alive = True
        self._dismissed = False
        self._own_error: ExecError | None = None
        launch = partial(_launch, kept_open)
        launched = launcher.call(launch) if launcher else launch()
        self._process, self._socket, self._pidfd, self._was_inspectable = launched
        poller.add(self._socket.fileno(), self._read_message)
        poller.add(self._pidfd, self._on_death)

    @property
    def gone(self) -> bool:
        """No process of this warden's remains."""
        return not self.alive and not self._keepers

    @property
    def needs_ticks(self) -> bool:
        return self.retired or self._forks_asked > 0 or len(self._keepers) > 1

    def has_no_more_access(self) -> bool:
        """False if this thread has a Landlock rule that the warden lacks. Any thread may ask."""
        return can_inspect(self._process.pid) or not self._was_inspectable

    def is_running(self) -> bool:
        return self.alive and not linux.is_readable(self._pidfd)

    def idle_keeper(self) -> KeeperLink | None:
        """The last to finish: its caches are warm, and the others grow old and are dismissed."""
        return next(reversed(self._idle), None)

    def grow(self, wanted: int) -> None:
        """See that `wanted` more keepers are on their way."""
        coming = self._forks_asked + sum(keeper.starting for keeper in self._keepers.values())
        for _ in range(wanted - coming):
            self._forks_asked += 1
            with contextlib.suppress(OSError):  # a dead warden is found through its pidfd
                wire.send(self._socket, (messages.FORK,))

    def wind_down(self) -> None:
        """Take no more commands, and leave once those that run have ended."""
        self.retired = True
        for keeper in self._keepers.values():
            if not keeper.busy:
                keeper.dismiss()
        if self.alive and not self._dismissed and not any(k.busy for k in self._keepers.values()):
            self._dismissed = True
            self._socket.shutdown(socket.SHUT_WR)

    def tick(self) -> None:
        for keeper in self._keepers.values():
            keeper.tick()
        for keeper in list(self._idle)[:-1]:
            if keeper.idle_ticks > _IDLE_TICKS:
                keeper.dismiss()
        if self.alive:
            linux.pidfd_signal(self._pidfd, signal.SIGCONT)  # nobody else would continue it
        else:
            for keeper in self._keepers.values():  # nor them, now
                linux.pidfd_signal(keeper.pidfd, signal.SIGCONT)
        leaving = self.retired and not any(keeper.busy for keeper in self._keepers.values())
        awaited = self._forks_asked or any(keeper.starting for keeper in self._keepers.values())
        self._silent_ticks = self._silent_ticks + 1 if leaving or awaited else 0
        if self._silent_ticks >= _TICKS_BEFORE_GIVING_UP:
            self._abandon()
        elif self._silent_ticks >= _TICKS_BEFORE_KILL:
            for keeper in self._keepers.values():
                if not keeper.busy:
                    linux.pidfd_signal(keeper.pidfd, signal.SIGKILL)
            if self.alive:
                linux.pidfd_signal(self._pidfd, signal.SIGKILL)

    def _read_message(self) -> bool:
        """Handle one message. False if there was none."""
        try:
            message, fds = wire.receive(self._socket)
        except BlockingIOError:
            return False
        except ConnectionResetError:
            return True
        if not message:
            self._poller.remove(self._socket.fileno())
            return False
        self._silent_ticks = 0
        if message[0] == messages.EXITED:
            _, pid, status, stopped, survivors = message
            if keeper := self._keepers.pop(pid, None):
                keeper.exited(messages.KEEPER_LOST, stopped, survivors, status)
            # A later sweep of this warden's would blame them on another command.
            self.retired = self.retired or bool(survivors)
            return True
        if message[0] == messages.CANNOT_START:
            self._own_error = start_error(f"the warden cannot start: {message[2]}", message[1])
            return True
        self._forks_asked -= 1
        if message[0] == messages.FORK_FAILED:
            self._start_failed(start_error(f"cannot start a keeper: {message[2]}", message[1]))
        elif len(fds) == 2:
            self._keepers[message[1]] = KeeperLink(
                self._poller, self._events, self._start_failed, self._idle, message[1], *fds
            )
        else:
            wire.close_all(fds)
            self._start_failed(no_descriptors_left())
        return True

    def _start_failed(self, error: ExecError) -> None:
        self._events.start_failed(self, error)

    def _on_death(self) -> None:
        while self._read_message():
            pass
        if self._forks_asked and not self.retired:
            code = self._process.poll() or 0
            self._start_failed(
                self._own_error or died_starting("the warden", code, self._stderr_tail())
            )
        self._forks_asked = self._silent_ticks = 0
        self.alive, self.retired = False, True
        for fd in (self._socket.fileno(), self._pidfd):
            self._poller.remove(fd)
        self._socket.close()
        linux.close(self._pidfd)
        assert self._process.stderr
        self._process.stderr.close()
        self._process.poll()
        # Its keepers stop their commands and report; then nobody else tells of their exit.
        for keeper in self._keepers.values():
            self._poller.add(keeper.pidfd, partial(self._on_orphan_exit, keeper))

    def _stderr_tail(self) -> str:
        assert self._process.stderr
        os.set_blocking(self._process.stderr.fileno(), False)
        lines = (self._process.stderr.read() or b"").decode(errors="replace").strip().splitlines()
        return lines[-1] if lines else ""

    def _on_orphan_exit(self, keeper: KeeperLink) -> None:
        # A host that is pid 1, or a subreaper, has inherited it.
        with contextlib.suppress(OSError):
            os.waitid(linux.P_PIDFD, keeper.pidfd, os.WEXITED | os.WNOHANG)
        del self._keepers[keeper.pid]
        keeper.exited(messages.UNPROVEN)

    def _abandon(self) -> None:
        """Stop waiting for processes that not even SIGKILL has moved."""
        if self.alive:
            self._on_death()
        for keeper in list(self._keepers.values()):
            self._on_orphan_exit(keeper)


def _launch(kept_open: list[int]) -> "tuple[subprocess.Popen[bytes], socket.socket, int, bool]":
    """The process, its socket and pidfd, and whether this thread can inspect it."""
    with contextlib.ExitStack() as undo:
        # Not `socket.socketpair`, which gevent replaces.
        pair = _socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        ours, theirs = (original("socket", "socket")(fileno=end.detach()) for end in pair)
        undo.enter_context(ours)
        with theirs:
            host_pidfd = linux.pidfd_open(os.getpid())
            try:
                wire.send(ours, (messages.HELLO,), [host_pidfd, *kept_open])
            finally:
                linux.close(host_pidfd)
            process = popen(
                [interpreter(), "-I", "-S", "-c", _LAUNCH, _KEEPER_PACKAGE_PARENT],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                bufsize=0,
                start_new_session=True,
            )
        undo.enter_context(process)
        undo.callback(process.kill)
        pidfd = linux.pidfd_open(process.pid)
        ours.setblocking(False)
        undo.pop_all()
    return process, ours, pidfd, can_inspect(process.pid)
