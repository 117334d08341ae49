"""A keeper runs one command at a time and reports when nothing of it is left.

It is a subreaper, so every orphan of the command becomes its child, and `waitpid` giving ECHILD
proves that all are gone. It also runs the command's clock, which a stalled host cannot stretch.
"""

import math
import os
import resource
import select
import socket
import time
from collections.abc import Callable

from . import linux, messages, wire
from .messages import Order, Report
from .spawn import Spawner, SpawnError
from .tree import REAP_BATCH, Tree

# The kernel's counts of resident pages are approximate.
_RSS_SLACK_KIB = 1024
_LONGEST_POLL_SECONDS = 3600


class OutputPipes:
    """A command's stdout and stderr.

    They are made here because a fork in one of the host's threads could catch a write end.
    """

    def __init__(self) -> None:
        stdout, stderr = os.pipe(), os.pipe()
        self.readers = (stdout[0], stderr[0])
        self.writers: tuple[int, ...] = (stdout[1], stderr[1])
        for fd in self.readers:
            os.set_blocking(fd, False)

    def close_writers(self) -> None:
        """Left until the end, so that the host wakes once for end of file and the report."""
        wire.close_all(self.writers)
        self.writers = ()

    def held_by_others(self) -> bool:
        self.close_writers()
        poller = select.poll()
        for fd in self.readers:
            poller.register(fd, select.POLLHUP)
        return len(poller.poll(0)) < len(self.readers)


def _spare_pipes() -> OutputPipes | None:
    try:
        return OutputPipes()
    except OSError:
        return None  # the keeper leaves after this command


class Children:
    """What reaping has shown of one command."""

    def __init__(self, leader: int) -> None:
        self.leader = leader
        self.status: int | None = None
        self.gone = False
        self.backlog = False
        self.cpu_time = 0.0
        self._max_rss_kib = 0
        # A child's peak starts at its spawner's, so a figure at or below ours says nothing.
        self._rss_floor_kib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss + _RSS_SLACK_KIB

    def reap(self) -> bool:
        """Collect a batch of ended children. True once there is no child at all."""
        self.backlog = False
        for _ in range(REAP_BATCH):
            try:
                pid, status, usage = os.wait4(-1, os.WNOHANG)
            except ChildProcessError:
                self.gone = True
                return True
            if pid == 0:
                return False
            if pid == self.leader and self.status is None:
                self.status = status
            self.cpu_time += usage.ru_utime + usage.ru_stime
            self._max_rss_kib = max(self._max_rss_kib, usage.ru_maxrss)
        self.backlog = True
        return False

    def max_rss(self) -> int | None:
        return self._max_rss_kib * 1024 if self._max_rss_kib > self._rss_floor_kib else None


class Keeper:
    def __init__(self, host: socket.socket, host_pidfd: int, warden_pidfd: int) -> None:
        self._host = host
        self._host_pidfd = host_pidfd
        self._warden_pidfd = warden_pidfd
        self._child_signals = linux.child_signal_fd()
        self._null = os.open(os.devnull, os.O_RDONLY)
        self._spawner = Spawner()
        self._poller = select.poll()
        for fd in (host.fileno(), host_pidfd, warden_pidfd, self._child_signals):
            self._poller.register(fd, select.POLLIN)
        self._pipes = OutputPipes()
        self._next_pipes: OutputPipes | None = None
        self._dismissed = False
        self._stop_reason: str | None = None
        self._grace_ends = math.inf

    def serve(self) -> None:
        """Run the host's commands until it, or the warden, leaves."""
        self._tell((messages.READY,), self._pipes)
        while received := self._next_order():
            self._stop_reason, self._grace_ends = None, math.inf
            report = self._run(*received)
            self._pipes.close_writers()
            following = None if self._dismissed or report.survivors else self._next_pipes
            self._tell((messages.REPORT, *report), following)
            if report.survivors:
                self._stay_with_survivors()
            if following is None:
                return
            wire.close_all(self._pipes.readers)
            self._pipes, self._next_pipes = following, None

    def _tell(self, message: wire.Message, pipes: OutputPipes | None) -> None:
        try:
            wire.send(self._host, message, pipes.readers if pipes else ())
        except ConnectionError:
            self._dismissed = True

    def _next_order(self) -> tuple[Order, list[int]] | None:
        while True:
            ready = [fd for fd, _ in self._poller.poll()]
            if self._warden_pidfd in ready or self._host_pidfd in ready:
                self._tell((messages.LEAVING,), None)
                return None
            if self._child_signals in ready:
                linux.discard_pending(self._child_signals)
                continue
            message, fds = self._receive()
            if not message:
                return None
            if message[0] == messages.RUN:  # a STOP here crossed our last report
                return Order(*message[1:]), fds

    def _receive(self) -> tuple[wire.Message, list[int]]:
        try:
            return wire.receive(self._host)
        except ConnectionError:
            return (), []

    def _run(self, order: Order, fds: list[int]) -> Report:
        given = dict(zip(order.slots, fds, strict=True))
        stdout, stderr = self._pipes.writers
        stdio = (given.get(0, self._null), given.get(1, stdout), given.get(2, stderr))
        started = time.monotonic()
        try:
            children = Children(self._spawner.spawn(order, stdio, given.get(messages.CWD_SLOT)))
        except SpawnError as error:
            number, step, path = error.args
            return Report(spawn_error=(number, step, path[: messages.MAX_PATH_BYTES]))
        finally:
            wire.close_all(fds)
            # Made now, while the command runs, rather than while the host waits.
            self._next_pipes = _spare_pipes()
        return self._see_out(order, children, started)

    def _see_out(self, order: Order, children: Children, started: float) -> Report:
        """Wait for the command, then its descendants; stop them; kill them."""
        deadline = math.inf if order.timeout is None else time.monotonic() + order.timeout
        self._wait(children, lambda: children.status is not None or self._stopping(), deadline)
        reason, held = None, False
        if children.status is None:
            reason = self._stop_reason or "timeout"
        elif not children.gone:
            self._wait(children, self._stopping, time.monotonic() + order.linger)
            held = not children.gone and self._pipes.held_by_others()
        leftovers: tuple[tuple[int, str, bool], ...] = ()
        survivors: tuple[int, ...] = ()
        if not children.gone:
            tree = Tree()
            tree.terminate()
            self._shorten_grace(order.grace)
            self._wait(children, lambda: False, math.inf, in_grace=True)
            if not children.gone:
                survivors = tree.sweep(children.reap, self._child_signals)
            leftovers = tree.stopped(but={children.leader, *survivors})
        return Report(
            reason,
            children.status,
            time.monotonic() - started,
            children.cpu_time,
            children.max_rss(),
            held,
            leftovers,
            survivors,
        )

    def _stopping(self) -> bool:
        return self._stop_reason is not None

    def _shorten_grace(self, seconds: float) -> None:
        self._grace_ends = min(self._grace_ends, time.monotonic() + seconds)

    def _wait(
        self,
        children: Children,
        done: Callable[[], bool],
        deadline: float,
        *,
        in_grace: bool = False,
    ) -> None:
        """Handle events until all children are gone, `done()` holds or the time is up."""
        while not children.gone and not done():
            left = (self._grace_ends if in_grace else deadline) - time.monotonic()
            pause = 0 if children.backlog else min(max(left, 0), _LONGEST_POLL_SECONDS)
            for fd, _ in self._poller.poll(pause * 1000):
                self._handle(fd)
            children.reap()
            if left <= 0:
                return

    def _handle(self, fd: int) -> None:
        if fd == self._child_signals:
            linux.discard_pending(fd)
        elif fd == self._warden_pidfd:
            self._poller.unregister(fd)
            self._dismiss(messages.WARDEN_LOST)
        elif fd in self._pipes.readers:
            if not linux.discard_pending(fd):
                self._poller.unregister(fd)
        elif fd != self._host_pidfd and (message := self._receive()[0]):
            _, reason, longest_grace = message
            self._stop_reason = self._stop_reason or reason
            if longest_grace is not None:
                self._shorten_grace(longest_grace)
        else:
            self._poller.unregister(fd)
            self._dismiss("disposed")
            # Nobody reads the output now, and a trap that prints must not block or die of it.
            for reader in self._pipes.readers:
                self._poller.register(reader, select.POLLIN)

    def _dismiss(self, reason: str) -> None:
        self._dismissed = True
        self._stop_reason = self._stop_reason or reason

    def _stay_with_survivors(self) -> None:
        """Keep what could not be killed from the warden, which would blame another command."""
        self._wait(Children(leader=0), lambda: self._dismissed, math.inf)
