"""The host's side of the connection to one keeper.

A keeper is starting, idle, busy or dismissed. It becomes idle by sending the output pipes for its
next command, first with READY and then with each REPORT. `run` makes it busy, with one message.
`dismiss` closes the socket, which tells the keeper to exit. `_keeper/c/protocol.h` has the
protocol.

Most of this module handles a keeper that fails. It follows two rules.

A command never runs twice. It goes back to the queue only if it is certain that the keeper did not
read the request: either the keeper said LEAVING, or the kernel reported that it died with a message
unread. The same goes for a request that the keeper refused because the lease had expired. In every
other case the command ends with an error.

A command never ends before its processes are known to be gone. When the socket closes, they may
still be running, so the link waits until the warden has killed them and `exited` is called. If a
report is overdue, `tick` first continues the keeper in case it was stopped, and later kills it so
that the warden cleans up. If even that brings no news, the command ends as `UNPROVEN`, and its
caller gets `EXEC_CLEANUP`.
"""

import _socket
import errno
import os
import time
from collections.abc import Callable, Sequence
from signal import SIGCONT, SIGKILL
from typing import Protocol

from supervisor._engine.host.poller import Poller
from supervisor._engine.host.resources import Connection
from supervisor._engine.model.options import Spec
from supervisor._engine.model.outcome import Outcome
from supervisor._engine.model.signals import raise_if_from_handler, suppress
from supervisor._engine.model.start_errors import died_starting, start_error
from supervisor._engine.pool.command import Command
from supervisor._engine.pool.running import RunningCommand
from supervisor._keeper import linux, messages, replies, wire
from supervisor._keeper.report import Report
from supervisor.errors import ExecError

# Counted in ticks that the host itself has seen, so that a paused machine raises no false alarm.
_TICKS_BEFORE_KILL = messages.SWEEP_SECONDS + 5
_TICKS_BEFORE_GIVING_UP = _TICKS_BEFORE_KILL + messages.SWEEP_SECONDS + 5


class KeeperEvents(Protocol):
    """What a link tells the engine."""

    def finished(self, command: Command, outcome: Outcome) -> None:
        """The command is over."""

    def undelivered(self, command: Command, *, stopped: bool) -> None:
        """The command certainly did not run. With `stopped`, it is no longer wanted."""

    def kept(self, command: Command, keeper: "KeeperLink") -> None:
        """A command has left daemons, and this new `command` stands for them."""


def no_descriptors_left() -> ExecError:
    return start_error("this process has no file descriptors left", errno.EMFILE)


def failed_call(what: str, report: Report) -> ExecError:
    assert report.spawn_error
    number, _, call = report.spawn_error
    return start_error(f"{what}: {call.decode()} failed ({os.strerror(number)})", number)


class KeeperLink:
    def __init__(
        self,
        poller: Poller,
        events: KeeperEvents,
        start_failed: Callable[[ExecError], None],
        idle: dict["KeeperLink", None],
        pid: int,
        socket_fd: int,
        pidfd: int,
    ) -> None:
        self.pid = pid
        self.pidfd = pidfd
        self.starting = True
        self.idle_ticks = 0
        self._poller = poller
        self._events = events
        self._start_failed = start_failed
        self._idle = idle
        self._socket: Connection | None = poller.resources.connect(socket_fd)
        self._next_pipes: list[int] = []
        self._last_env: dict[bytes, bytes] | None = None
        self._run: RunningCommand | None = None
        poller.add(socket_fd, self._read_message)

    @property
    def busy(self) -> bool:
        return self._run is not None

    @property
    def current(self) -> RunningCommand | None:
        return self._run

    def run(self, command: Command) -> None:
        """Hand over a command. If this raises, the keeper has certainly not received it."""
        assert self._socket and self._next_pipes
        spec = command.spec
        run = RunningCommand(self._poller, command, self.pid, self.stop)
        try:
            given = run.open()
            known = spec.env is self._last_env or spec.env == self._last_env
            env = None if known else spec.env
            ending = (spec.timeout, spec.linger, spec.grace, spec.stop_signal)
            words, sandbox = (spec.cwd, *spec.argv), spec.sandbox.strings if spec.sandbox else ()
            wire.send_run(self._socket, words, env, ending, run.flags(), given, run.passed, sandbox)
        except (OSError, ExecError) as error:
            raise_if_from_handler(error)
            run.close()
            raise
        command.keeper_pid, self._last_env, self._run = self.pid, spec.env, run
        run.attach(self._next_pipes)
        self._next_pipes, self.idle_ticks = [], 0
        del self._idle[self]

    def signal(self, number: int) -> bool:
        """Signal the command's process group. False, with nothing sent, if the socket is busy.

        A keeper may be far behind with its messages, and there must always be room for a STOP.
        """
        # The kernel reports the socket as not writable once it is a quarter full.
        if self._socket and not linux.is_writable(self._socket.fileno()):
            return False
        self._send(messages.SIGNAL, number)
        return True

    def _send(self, kind: int, value: int = 0, seconds: float | None = None) -> None:
        if self._socket:
            with suppress(OSError):  # the next read notices a dead keeper
                wire.send(self._socket, kind, value, seconds)

    def stop(self, reason: str, longest_grace: float | None = None) -> None:
        """Ask the keeper to stop its command. A later call can only shorten the grace."""
        run = self._run
        if run is None:
            return
        shorter = longest_grace is not None and longest_grace < run.shortest_grace
        if run.stop_sent and not shorter:
            return
        if longest_grace is not None and shorter:
            run.shortest_grace = longest_grace
        run.stop_sent = True
        run.due = min(run.due, time.monotonic() + run.shortest_grace)
        self._send(messages.STOP, messages.REASONS.index(reason), longest_grace)
        run.make_room_for_final_output()

    def _read_message(self) -> bool:
        """Handle one message. False if there was none."""
        if self._socket is None:
            return False
        try:
            reply = replies.receive(self._socket)
        except BlockingIOError:
            return False
        except ConnectionResetError:
            # The keeper died with our last message unread. If that was the request, nothing ran.
            if self._run and not (self._run.stop_sent or self._run.surely_began):
                self._give_back()
            return True
        if reply is None:
            # If it died as it started, the warden will say how.
            starting = self.starting
            self._hang_up()
            self.starting = starting
            return False
        kind, pid, report, fds = reply
        if report.spawn_error and report.spawn_error[1] == "lease":
            self._give_back()
        elif kind == messages.REPORT:
            self._finish(report)
        elif kind == messages.CANNOT_START:
            self._hang_up(failed_call("a keeper cannot start", report))
            return False
        elif kind == messages.LEAVING:
            self._give_back()
            self.dismiss()
            return False
        elif kind == messages.STARTED and self._run:
            self._run.began(pid, fds)
            return True
        elif kind == messages.KEPT and self._run:
            self._keep(self._run.command, report)
            return True
        if len(fds) == 2:
            self._next_pipes, self.starting = list(fds), False
            self._idle[self] = None
        elif fds or not report.survivors:
            self._poller.resources.close(*fds)
            self._hang_up(no_descriptors_left())
        return True

    def _keep(self, command: Command, report: Report) -> None:
        """End a command, and go on watching its daemons as if they were another command."""
        spec = command.spec
        plain = Spec(spec.argv, spec.cwd, {}, timeout=None, grace=spec.grace)
        command.daemons = Command(plain, lambda: None, takes_slot=False)
        command.daemons.keeper_pid = self.pid
        self._finish(report)
        self._run = RunningCommand(self._poller, command.daemons, self.pid, self.stop)
        self._run.surely_began = True
        self._send(messages.DRAIN)
        self._events.kept(command.daemons, self)

    def _give_back(self) -> None:
        """Return a command that certainly did not run to the engine's queue."""
        run, self._run = self._run, None
        if run:
            run.close()
            self._events.undelivered(run.command, stopped=run.stop_sent)

    def _hang_up(self, error: ExecError | None = None) -> None:
        if self.starting and error:
            self._start_failed(error)
        if self._run:
            self._run.due = 0.0  # the warden's report on this keeper is due now
        self.dismiss()

    def _finish(self, report: Report) -> None:
        run, self._run = self._run, None
        if run:
            self._events.finished(run.command, run.finish(report))

    def _lose(
        self, reason: str, stopped: Sequence[tuple[int, str, bool]], survivors: Sequence[int]
    ) -> None:
        if self._run:
            report = Report(
                reason,
                duration=time.monotonic() - self._run.started,
                leftovers=tuple(stopped),
                survivors=tuple(survivors),
            )
            self._finish(report)

    def exited(
        self,
        reason: str,
        stopped: Sequence[tuple[int, str, bool]] = (),
        survivors: Sequence[int] = (),
        status: int | None = None,
    ) -> None:
        """The keeper has exited. A command that it did not report on ends for `reason`."""
        while self._read_message():
            pass
        if status is None:
            self._hang_up(start_error("a keeper and the warden died as it started"))
        else:
            self._hang_up(died_starting("a keeper", os.waitstatus_to_exitcode(status)))
        self._lose(reason, stopped, survivors)
        self._poller.remove(self.pidfd)
        self._poller.resources.close(self.pidfd)

    def tick(self) -> None:
        """Bound the wait for a keeper that does not answer."""
        run = self._run
        if run is None:
            self.idle_ticks += 1
            return
        run.tick()
        if time.monotonic() > run.due:
            run.ticks_overdue += 1
            if run.ticks_overdue >= _TICKS_BEFORE_GIVING_UP:
                self.dismiss()
                self._lose(messages.UNPROVEN, (), ())
            elif run.ticks_overdue >= _TICKS_BEFORE_KILL:
                linux.pidfd_signal(self.pidfd, SIGKILL)  # the warden then kills its command
            else:
                linux.pidfd_signal(self.pidfd, SIGCONT)

    def dismiss(self) -> None:
        """Tell the keeper to leave."""
        self.starting = False
        self._poller.resources.close(*self._next_pipes)
        self._next_pipes = []
        self._idle.pop(self, None)
        if self._socket:
            self._poller.remove(self._socket.fileno())
            # A close alone would go unnoticed while a forked copy of the host holds the socket.
            self._socket.shutdown(_socket.SHUT_RDWR)
            self._poller.resources.disconnect(self._socket)
            self._socket = None
