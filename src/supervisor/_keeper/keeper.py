"""A keeper runs one command at a time, and reports when none of its processes is left.

A process group cannot contain a command, because any process can leave its group with `setsid`. So
the keeper is a *subreaper*: the kernel makes it the parent of every orphan among its descendants.
While any descendant lives, the keeper therefore has a child, and ECHILD from `wait4` proves that
all are gone. It runs only one command at a time, so every child belongs to that command.

`_wait_until_gone` has the steps of a command's end:

1. Wait until the program exits, its timeout passes, or the host asks for a stop.
2. If it exited, give its descendants `linger` seconds to follow.
3. Send SIGTERM to all that is left, and wait for `grace` seconds.
4. Send SIGKILL until nothing is left. Whatever outlives that is reported as a survivor.

With `daemons="keep"`, steps 3 and 4 first cover only the program's own process group. The keeper
then reports the command as over, and stays with the daemons until they end or are to be stopped.

The keeper times these steps itself, so a stalled host cannot stretch a timeout. It also watches the
pidfds of the host and the warden. If either dies, it stops its command in the same way and exits.

Output does not pass through the keeper. It makes each command's pipes ahead of time and sends the
read ends to the host with its previous report, so starting a command takes a single message.
"""

import contextlib
import math
import os
import select
import socket
import time
from collections.abc import Callable

from . import linux, messages, wire
from .children import Children
from .messages import Report, SpawnRequest
from .pipes import OutputPipes, spare_pipes
from .spawn import Spawner, SpawnError
from .tree import Tree

_LONGEST_POLL_SECONDS = 3600
_GROUP_POLL_SECONDS = 0.01
_DRAIN_BYTES = 64 * 1024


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
        self._draining: set[int] = set()
        self._awaiting_drain = False

    def serve(self) -> None:
        """Run the host's commands until it, or the warden, leaves."""
        self._send((messages.READY,), self._pipes)
        while received := self._next_request():
            self._stop_reason, self._grace_ends = None, math.inf
            report = self._run(*received)
            self._pipes.close_writers()
            following = None if self._dismissed or report.survivors else self._next_pipes
            self._send((messages.REPORT, *report), following)
            if report.survivors:
                self._stay_with_survivors()
            if following is None:
                return
            while self._draining:
                self._poller.unregister(self._draining.pop())
            wire.close_all(self._pipes.readers)
            self._pipes, self._next_pipes = following, None

    def _send(self, message: wire.Message, pipes: OutputPipes | None) -> None:
        try:
            wire.send(self._host, message, pipes.readers if pipes else ())
        except ConnectionError:
            self._dismissed = True

    def _next_request(self) -> tuple[SpawnRequest, list[int]] | None:
        while True:
            ready = [fd for fd, _ in self._poller.poll()]
            if self._warden_pidfd in ready or self._host_pidfd in ready:
                self._send((messages.LEAVING,), None)
                return None
            if self._child_signals in ready:
                linux.discard_pending(self._child_signals)
                continue
            message, fds = self._receive()
            if not message:
                return None
            if message[0] == messages.RUN:  # any other message was for the last command
                return SpawnRequest(*message[1:]), fds

    def _receive(self) -> tuple[wire.Message, list[int]]:
        try:
            return wire.receive(self._host)
        except ConnectionError:
            return (), []

    def _run(self, request: SpawnRequest, fds: list[int]) -> Report:
        given = dict(zip(request.slots, fds, strict=True))
        stdout, stderr = self._pipes.writers
        stdout = given.get(1, stdout)
        stderr = stdout if request.flags & messages.MERGE_STDERR else given.get(2, stderr)
        stdio = (given.get(0, self._null), stdout, stderr)
        if (terminal := given.pop(messages.TERMINAL_SLOT, None)) is not None:
            self._pipes.include(given.pop(messages.MASTER_SLOT), terminal)
        started = time.monotonic()
        try:
            leader = self._spawner.spawn(request, stdio, terminal, given.get(messages.CWD_SLOT))
        except SpawnError as error:
            number, step, path = error.args
            return Report(spawn_error=(number, step, path[: messages.MAX_PATH_BYTES]))
        finally:
            wire.close_all(given.values())
            # Made now, while the command runs, rather than while the host waits.
            self._next_pipes = spare_pipes()
        if request.flags & messages.REPORT_START:
            self._send((messages.STARTED, leader), None)
        return self._wait_until_gone(request, Children(leader), started)

    def _wait_until_gone(self, request: SpawnRequest, children: Children, started: float) -> Report:
        """Take a command through the steps that the module's docstring lists."""
        deadline = math.inf if request.timeout is None else time.monotonic() + request.timeout
        self._wait(children, lambda: children.status is not None or self._stopping(), deadline)
        reason, held = None, False
        if children.status is None:
            reason = self._stop_reason or "timeout"
        elif not children.gone:
            self._wait(children, self._stopping, time.monotonic() + request.linger)
            held = not children.gone and self._pipes.held_by_others()
        if children.gone:
            return _report(children, started, reason, held)
        tree = Tree()
        self._shorten_grace(request.grace)
        if request.flags & messages.KEEP_DAEMONS and self._stop_group(tree, children):
            leftovers = tree.stopped(but={children.leader})
            report = _report(children, started, reason, held, leftovers)
            daemons = tree.alive()[: messages.MAX_DAEMONS_LISTED]
            if children.reap():
                return report
            self._stay_with_daemons(children, report._replace(daemons=daemons))
            tree, reason, held = Tree(), self._stop_reason, False
            self._shorten_grace(request.grace)
        tree.terminate()
        self._wait(children, lambda: False, math.inf, in_grace=True)
        survivors = () if children.gone else tree.sweep(children.reap, self._child_signals)
        leftovers = tree.stopped(but={children.leader, *survivors})
        return _report(children, started, reason, held, leftovers, survivors)

    def _stop_group(self, tree: Tree, children: Children) -> bool:
        """End only the command's own process group. False if the daemons must end as well."""

        def all_must_end() -> bool:
            # The memory limit is on the whole tree, and a daemon may be what broke it.
            return self._dismissed or self._stop_reason in ("disposed", "memory_limit")

        def group_remains() -> bool:
            return children.status is None or not tree.group_is_gone(children.leader)

        if all_must_end():
            return False
        if group_remains():
            tree.terminate(only_group=children.leader)
        while group_remains():
            overdue = time.monotonic() - self._grace_ends
            if all_must_end() or overdue > messages.SWEEP_SECONDS:
                return False
            if overdue > 0:
                tree.kill(only_group=children.leader)
            self._wait(children, lambda: False, time.monotonic() + _GROUP_POLL_SECONDS)
        return not all_must_end()

    def _stay_with_daemons(self, children: Children, report: Report) -> None:
        """Report the command as over, then wait until its daemons end or are to be stopped."""
        self._pipes.close_writers()
        self._send((messages.KEPT, *report), None)
        self._stop_reason, self._grace_ends, self._awaiting_drain = None, math.inf, True
        self._wait(children, lambda: self._dismissed or self._stopping(), math.inf)
        self._awaiting_drain = False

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
            pause = 0 if children.more_to_reap else min(max(left, 0), _LONGEST_POLL_SECONDS)
            for fd, _ in self._poller.poll(pause * 1000):
                self._handle(fd, children)
            children.reap()
            if left <= 0:
                return

    def _handle(self, fd: int, children: Children) -> None:
        if fd == self._child_signals:
            self._pipes.let_pipes_end()  # first, so that the host wakes up while we reap
            linux.discard_pending(fd)
        elif fd == self._warden_pidfd:
            self._poller.unregister(fd)
            self._dismiss(messages.WARDEN_LOST)
        elif fd in self._draining:
            if not linux.discard_pending(fd, _DRAIN_BYTES):
                self._draining.remove(fd)
                self._poller.unregister(fd)
        elif fd != self._host_pidfd and (message := self._receive()[0]):
            self._handle_message(message, children)
        else:
            self._poller.unregister(fd)
            self._dismiss("disposed")
            self._drain()

    def _handle_message(self, message: wire.Message, children: Children) -> None:
        if message[0] == messages.DRAIN:
            self._awaiting_drain = False
            self._drain()
        elif message[0] == messages.SIGNAL:
            if children.status is None:  # unreaped, so its pid still names its group
                with contextlib.suppress(OSError):
                    os.killpg(children.leader, message[1])
        elif not self._awaiting_drain:  # until then a STOP is for the command, which is over
            _, reason, longest_grace = message
            self._stop_reason = self._stop_reason or reason
            if longest_grace is not None:
                self._shorten_grace(longest_grace)

    def _drain(self) -> None:
        """Discard the output from now on. The host no longer reads it, and writers would block."""
        for reader in self._pipes.readers:
            self._draining.add(reader)
            self._poller.register(reader, select.POLLIN)

    def _dismiss(self, reason: str) -> None:
        self._dismissed = True
        self._stop_reason = self._stop_reason or reason

    def _stay_with_survivors(self) -> None:
        """Stay the parent of what could not be killed.

        If we exited, the warden would adopt it and later blame it on another command.
        """
        survivors = Children(leader=0)
        survivors.status = 0  # there is no leader left to signal
        self._wait(survivors, lambda: self._dismissed, math.inf)


def _report(
    children: Children,
    started: float,
    reason: str | None,
    held: bool,
    leftovers: tuple[tuple[int, str, bool], ...] = (),
    survivors: tuple[int, ...] = (),
) -> Report:
    duration = time.monotonic() - started
    usage = (children.cpu_time, children.max_rss())
    return Report(reason, children.status, duration, *usage, held, leftovers, survivors)
