"""The host's side of the connection to one warden, and the pool of keepers that it has forked.

Creating a link starts the warden. Nothing waits for it to come up: `grow`
sends FORK messages, which stay in the socket until the warden reads them. Each answer carries a new
keeper's socket and pidfd, and becomes a `KeeperLink`. After that the host talks to the keeper
directly, so the warden costs a command nothing. Keepers that stay idle are dismissed, all but one.

The warden reports each keeper's exit, after it has killed whatever that keeper left. If the warden
itself dies, its keepers notice, stop their commands and report as usual. The link then watches
their pidfds, because nobody else will say when they exit.

A *retired* warden gets no new commands, and is told to exit when its last one has ended. The engine
retires a warden when it closes, or when commands would inherit outdated rights from it. A warden
that has died, or has adopted a process that it cannot kill, is retired too.

No wait is endless. If a warden or keeper takes too long to start or to exit, `tick` kills it, and
a little later stops waiting for it.
"""

import _socket
import os
import posix
from functools import partial
from signal import SIGCONT, SIGKILL
from typing import Protocol

from supervisor._engine.host.poller import Poller
from supervisor._engine.host.resources import Connection, Resources
from supervisor._engine.host.rights import can_inspect
from supervisor._engine.model.signals import raise_if_from_handler, suppress
from supervisor._engine.model.start_errors import died_starting
from supervisor._engine.pool.keeper_link import (
    KeeperEvents,
    KeeperLink,
    failed_call,
    no_descriptors_left,
)
from supervisor._keeper import linux, messages, program, replies, wire
from supervisor.errors import ExecError

FORKS_AT_ONCE = 8
_STDERR_BYTES = 4096
_IDLE_TICKS = 30
_TICKS_BEFORE_KILL = 20
_TICKS_BEFORE_GIVING_UP = 25


class WardenEvents(KeeperEvents, Protocol):
    def start_failed(self, warden: "WardenLink", error: ExecError) -> None: ...


class WardenLink:
    """Starts a warden without waiting for it. `inherited` is what its commands will inherit.

    The warden and its keepers hold the descriptors in `kept_open` until they exit. No command gets
    them. The keepers enforce the lease whose memory file is `lease_fd`, if there is one.
    """

    def __init__(
        self,
        poller: Poller,
        events: WardenEvents,
        inherited: object,
        kept_open: list[int],
        lease_fd: int | None,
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
        self._resources = poller.resources
        self._pid, self._socket, self._pidfd, self._stderr = _launch(
            self._resources, kept_open, lease_fd
        )
        self._was_inspectable = can_inspect(self._pid)
        poller.add(self._socket.fileno(), self._read_message)
        poller.add(self._pidfd, self._on_death)

    @property
    def gone(self) -> bool:
        """Whether the warden and all of its keepers have exited."""
        return not self.alive and not self._keepers

    @property
    def needs_ticks(self) -> bool:
        return self.retired or self._forks_asked > 0 or len(self._keepers) > 1

    def has_no_more_access(self) -> bool:
        """False if this thread has a Landlock rule that the warden lacks."""
        return can_inspect(self._pid) or not self._was_inspectable

    def is_running(self) -> bool:
        return self.alive and not linux.is_readable(self._pidfd)

    def keeper_pidfds(self) -> list[int]:
        return [keeper.pidfd for keeper in self._keepers.values()]

    def idle_keeper(self) -> KeeperLink | None:
        """The keeper that finished last. Its caches are warm, and the others can then expire."""
        return next(reversed(self._idle), None)

    def grow(self, wanted: int) -> None:
        """Ask for new keepers, until `wanted` of them are starting."""
        coming = self._forks_asked + sum(keeper.starting for keeper in self._keepers.values())
        for _ in range(wanted - coming):
            self._forks_asked += 1
            with suppress(OSError):  # a dead warden is found through its pidfd
                wire.send(self._socket, messages.FORK)

    def wind_down(self) -> None:
        """Take no more commands, and leave once those that run have ended."""
        self.retired = True
        for keeper in self._keepers.values():
            if not keeper.busy:
                keeper.dismiss()
        if self.alive and not self._dismissed and not any(k.busy for k in self._keepers.values()):
            self._dismissed = True
            self._socket.shutdown(_socket.SHUT_WR)

    def tick(self) -> None:
        for keeper in self._keepers.values():
            keeper.tick()
        for keeper in list(self._idle)[:-1]:
            if keeper.idle_ticks > _IDLE_TICKS:
                keeper.dismiss()
        if self.alive:
            linux.pidfd_signal(self._pidfd, SIGCONT)  # in case something has stopped it
        else:
            for keeper in self._keepers.values():  # a live warden does this for its keepers
                linux.pidfd_signal(keeper.pidfd, SIGCONT)
        leaving = self.retired and not any(keeper.busy for keeper in self._keepers.values())
        awaited = self._forks_asked or any(keeper.starting for keeper in self._keepers.values())
        self._silent_ticks = self._silent_ticks + 1 if leaving or awaited else 0
        if self._silent_ticks >= _TICKS_BEFORE_GIVING_UP:
            self._abandon()
        elif self._silent_ticks >= _TICKS_BEFORE_KILL:
            for keeper in self._keepers.values():
                if not keeper.busy:
                    linux.pidfd_signal(keeper.pidfd, SIGKILL)
            if self.alive:
                linux.pidfd_signal(self._pidfd, SIGKILL)

    def _read_message(self) -> bool:
        """Handle one message. False if there was none."""
        try:
            reply = replies.receive(self._socket)
        except BlockingIOError:
            return False
        except ConnectionResetError:
            return True
        if reply is None:
            self._poller.remove(self._socket.fileno())
            return False
        self._silent_ticks = 0
        kind, pid, report, fds = reply
        if kind == messages.EXITED:
            if keeper := self._keepers.pop(pid, None):
                keeper.exited(
                    messages.KEEPER_LOST, report.leftovers, report.survivors, report.status
                )
            # If it went on serving, this warden would blame the survivors on a later command.
            self.retired = self.retired or bool(report.survivors)
            return True
        if kind == messages.CANNOT_START:
            self._own_error = failed_call("the warden cannot start", report)
            return True
        self._forks_asked -= 1
        if kind == messages.FORK_FAILED:
            self._start_failed(failed_call("cannot start a keeper", report))
        elif len(fds) == 2:
            self._keepers[pid] = KeeperLink(
                self._poller, self._events, self._start_failed, self._idle, pid, *fds
            )
        else:
            self._resources.close(*fds)
            self._start_failed(no_descriptors_left())
        return True

    def _start_failed(self, error: ExecError) -> None:
        self._events.start_failed(self, error)

    def _on_death(self) -> None:
        while self._read_message():
            pass
        code = _reap(self._pidfd)
        self._resources.children.remove(self._pid)
        if self._forks_asked and not self.retired:
            self._start_failed(
                self._own_error or died_starting("the warden", code, self._stderr_tail())
            )
        self._forks_asked = self._silent_ticks = 0
        self.alive, self.retired = False, True
        for fd in (self._socket.fileno(), self._pidfd):
            self._poller.remove(fd)
        self._resources.disconnect(self._socket)
        self._resources.close(self._pidfd, self._stderr)
        # Its keepers will stop their commands and exit, and the warden can no longer report that.
        for keeper in self._keepers.values():
            self._poller.add(keeper.pidfd, partial(self._on_orphan_exit, keeper))

    def _stderr_tail(self) -> str:
        printed = os.pread(self._stderr, _STDERR_BYTES, 0).decode(errors="replace")
        return printed.strip().rpartition("\n")[2]

    def _on_orphan_exit(self, keeper: KeeperLink) -> None:
        # A host that is pid 1 or a subreaper has adopted the keeper, and must reap it.
        _reap(keeper.pidfd)
        del self._keepers[keeper.pid]
        keeper.exited(messages.UNPROVEN)

    def _abandon(self) -> None:
        """Stop waiting for processes that not even SIGKILL has moved."""
        if self.alive:
            self._on_death()
        for keeper in list(self._keepers.values()):
            self._on_orphan_exit(keeper)


def _reap(pidfd: int) -> int:
    """Returns its exit code, or minus its signal. If the host has reaped it by itself, 0."""
    with suppress(OSError):
        if end := os.waitid(linux.P_PIDFD, pidfd, os.WEXITED | os.WNOHANG):
            return end.si_status if end.si_code == os.CLD_EXITED else -end.si_status
    return 0


def _launch(
    resources: Resources, kept_open: list[int], lease_fd: int | None
) -> tuple[int, Connection, int, int]:
    """Start a warden from this thread. Returns its pid, socket, pidfd and stderr."""
    before, pid = resources.descriptors(), None
    our_fd, their_fd = resources.socket_pair()
    ours = resources.connect(our_fd)
    try:
        host_pidfd = linux.pidfd_open(os.getpid(), resources.open)
        hello = (messages.HELLO, messages.PROTOCOL_VERSION, messages.SWEEP_SECONDS)
        given = {messages.HOST_PIDFD_SLOT: host_pidfd}
        if lease_fd is not None:
            given[messages.LEASE_SLOT] = lease_fd
        wire.send(ours, *hello, [*given.values(), *kept_open], slots=sum(1 << n for n in given))
        resources.close(host_pidfd)
        # Unlike a pipe, this need not be read until the end.
        stderr = linux.memory_file(resources.open)
        pid = program.start(their_fd, stderr, resources.children)
        resources.close(their_fd)
        return pid, ours, linux.pidfd_open(pid, resources.open), stderr
    except OSError as error:
        raise_if_from_handler(error)
        if pid:
            _kill_and_reap(pid)
            resources.children.remove(pid)
        resources.disconnect(ours)
        resources.close(*resources.descriptors() - before)
        raise


def _kill_and_reap(pid: int) -> None:
    with suppress(OSError):  # the host may reap its children by itself
        if posix.waitpid(pid, os.WNOHANG) == (0, 0):
            os.kill(pid, SIGKILL)
            posix.waitpid(pid, 0)
