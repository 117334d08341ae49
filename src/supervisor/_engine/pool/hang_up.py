"""Ends the commands of an engine whose own state can no longer be trusted.

It uses only the engine's `Resources`, which are exact at every instant. It shuts every socket for
writing. A keeper takes that as the end of its host: it stops its command, with the usual grace, and
exits. The warden exits after its last keeper, and after it has killed whatever a dead one left. So
once the warden has exited and every socket has ended, all processes are gone.

Meanwhile it reads the sockets. That shows any process that could not be killed. It also drops the
socket of a new keeper that is still on its way to us, and which would otherwise wait for ever.

A keeper throws away its command's output from the hang-up on. So these commands have no result.
"""

import _socket
import os
import time
from signal import SIGCONT, SIGKILL
from typing import Any, cast

from supervisor._common import codes
from supervisor._engine.host.resources import Resources
from supervisor._engine.model.signals import suppress
from supervisor._engine.model.verdict import quoted
from supervisor._engine.pool.command import Command
from supervisor._engine.pool.engine import Engine
from supervisor._keeper import linux, messages, replies
from supervisor.errors import ExecError

# How long past their grace the keepers may take, and then the warden.
_PATIENCE_SECONDS = messages.SWEEP_SECONDS + 5


class HangUp:
    """`advance` closes nothing, so the step that it may be interrupting can go on safely."""

    def __init__(self, resources: Resources, engine: Engine | None, commands: set[Command]) -> None:
        self._resources = resources
        self._engine = engine
        self._commands = commands
        # Listed now, because the interrupted step may resume and give them a misleading result.
        self._cut_off = {command for command in commands.copy() if command.end is None}
        self._survivors: set[int] = set()
        self._reports = 0
        self._warden_was_killed = self._gave_up = False
        grace = max((command.spec.grace for command in self._cut_off), default=0)
        self._due = time.monotonic() + grace + _PATIENCE_SECONDS

    def advance(self, end_grace: bool) -> bool:
        """Do what can be done without waiting. True once there is nothing more to wait for."""
        descriptors = self._resources.descriptors()
        for fd in descriptors:
            linux.shut_down_writing(fd)  # it may be a socket that was just received
        ended = [self._has_ended(connection) for connection in self._resources.connections]
        ended += [self._has_exited(pid) for pid in self._resources.children]
        if all(ended):
            return True
        overdue = time.monotonic() - self._due
        for pidfd in descriptors.intersection(self._engine.keeper_pidfds() if self._engine else ()):
            # The warden kills the command of a killed keeper at once.
            must_kill = overdue > 0 or (end_grace and self._resources.children)
            linux.pidfd_signal(pidfd, SIGKILL if must_kill else SIGCONT)
        self._gave_up = overdue > _PATIENCE_SECONDS
        return self._gave_up

    def _has_ended(self, connection: _socket.socket) -> bool:
        if connection.fileno() < 0:
            return True
        linux.shut_down_writing(connection.fileno())
        with suppress(BlockingIOError, ConnectionResetError):
            while reply := replies.receive(cast(_socket.socket, _WithoutDescriptors(connection))):
                kind, _, report, _ = reply
                self._reports += kind == messages.REPORT
                self._survivors.update(report.survivors)
            return True
        return False

    def _has_exited(self, warden: int) -> bool:
        with suppress(ChildProcessError):  # the host may reap its children by itself
            end = os.waitid(os.P_PID, warden, os.WEXITED | os.WNOHANG | os.WNOWAIT)
            if end is None:
                with suppress(PermissionError):  # the host has changed its user
                    os.kill(warden, SIGCONT)  # in case something has stopped it
                return False
            self._warden_was_killed |= end.si_code != os.CLD_EXITED
        return True

    def end_commands(self) -> list[Command]:
        """After `advance`, and in no other step: reap the wardens, and answer the callers."""
        for warden in self._resources.children:
            with suppress(ChildProcessError):
                os.waitid(os.P_PID, warden, os.WEXITED | os.WNOHANG)
        self._cut_off.update(command for command in self._commands if command.end is None)
        for command in self._cut_off:
            command.end = self._error(command)
            if command.files:
                command.files.close()
        for command in self._cut_off.union(self._commands):
            command.on_settled()
        return [*self._cut_off]

    def _error(self, command: Command) -> ExecError:
        keepers = sum(len(each.stages) or 1 for each in self._cut_off)
        unproven = self._warden_was_killed and self._reports < keepers
        if self._survivors or self._gave_up or unproven:
            pids = sorted(self._survivors - {0})
            message = (
                f"{quoted(command.spec)} was interrupted, and processes may still be running: "
                f"{pids or 'pids unknown'}. Look for them with ps and end them by hand."
            )
            return ExecError(codes.EXEC_CLEANUP, message, pids=pids)
        message = (
            f"{quoted(command.spec)} was stopped, and its output lost, because its supervisor was "
            "interrupted. Check how far it got before you repeat it."
        )
        return ExecError(codes.EXEC_DISPOSED, message)


class _WithoutDescriptors:
    """The kernel closes the descriptors of a message that is received with no room for them."""

    def __init__(self, connection: _socket.socket) -> None:
        self._connection = connection

    def recvmsg(self, size: int, *_: int) -> Any:
        return _socket.socket.recvmsg(self._connection, size, 0, _socket.MSG_DONTWAIT)
