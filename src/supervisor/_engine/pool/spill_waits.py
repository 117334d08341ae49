"""The commands that are waiting for their spill files.

A command with a spill file waits twice: for the file to open before it starts, and for the file to
close before its caller gets the result. A disk can stall for ever, so each wait has a deadline. The
command holds a slot while it waits, which bounds the threads and memory that such a disk ties up.
"""

import math
import time
from collections.abc import Iterator
from functools import partial
from typing import Protocol

from supervisor._engine.host.poller import Poller
from supervisor._engine.model.start_errors import owner_is_closing
from supervisor._engine.model.verdict import Outcome
from supervisor._engine.pool.command import Command
from supervisor._engine.streams.spill import Spill
from supervisor.errors import ExecError

# Every wait may last this long, even if the command has been stopped or is out of time.
_MIN_WAIT_SECONDS = 3


class SpillEvents(Protocol):
    """What `SpillWaits` tells the engine."""

    def count_slot(self, command: Command, change: int) -> None:
        """The command takes a slot (1) or gives it back (-1)."""

    def spill_opened(self, command: Command) -> None:
        """The command may start."""

    def spill_progressed(self, command: Command) -> None:
        """The file caught up or failed, at a time when its command was not waiting for it."""

    def end_command(self, command: Command, end: Outcome | ExecError) -> None:
        """The file is no longer waited for, and this is how the command ended."""


class _SpillWait:
    def __init__(self, end: Outcome | ExecError | None, deadline: float) -> None:
        self.end = end  # None while the file opens, and set while it closes
        self.deadline = deadline


class SpillWaits:
    def __init__(self, poller: Poller, events: SpillEvents) -> None:
        self._poller = poller
        self._events = events
        self._waits: dict[Command, _SpillWait] = {}

    def __contains__(self, command: Command) -> bool:
        return command in self._waits

    def __iter__(self) -> Iterator[Command]:
        return iter(self._waits)

    def __len__(self) -> int:
        return len(self._waits)

    def open(self, command: Command, path: bytes) -> None:
        """Begin to open the command's file, on a thread that has its caller's rights."""
        command.spill = Spill(self._poller, path, command.spec.max_spill_bytes)
        command.spill.on_change = partial(self._check, command)
        self._begin_wait(command, None)

    def close(self, command: Command, end: Outcome | ExecError) -> None:
        """Begin to close the file of a command that has ended."""
        assert command.spill
        command.spill.close()
        self._begin_wait(command, end)

    def stop(self, command: Command) -> None:
        """Shorten a command's wait. If it has not started yet, it never will."""
        command.stop_asked = True
        wait = self._waits[command]
        if wait.end is None:
            self._end_wait(command)
            self.close(command, owner_is_closing())
        else:
            wait.deadline = min(wait.deadline, time.monotonic() + _MIN_WAIT_SECONDS)

    def tick(self) -> None:
        """End the waits that are past their deadlines."""
        for command in list(self._waits):
            self._check(command)

    def _begin_wait(self, command: Command, end: Outcome | ExecError | None) -> None:
        time_left = command.spec.timeout or math.inf
        if command.stop_asked or isinstance(end, ExecError):
            time_left = 0
        elif end:
            time_left = 0 if end.report.reason else time_left - end.report.duration
        deadline = time.monotonic() + max(time_left, _MIN_WAIT_SECONDS)
        self._waits[command] = _SpillWait(end, deadline)
        self._events.count_slot(command, 1)

    def _end_wait(self, command: Command) -> None:
        del self._waits[command]
        self._events.count_slot(command, -1)

    def _check(self, command: Command) -> None:
        spill, wait = command.spill, self._waits.get(command)
        assert spill
        if wait is None:
            self._events.spill_progressed(command)
        elif wait.end is None and spill.opened:
            self._end_wait(command)
            self._events.spill_opened(command)
        elif spill.closed or time.monotonic() >= wait.deadline:
            self._end_wait(command)
            command.spill = None
            spill.detach()
            if isinstance(wait.end, Outcome):
                wait.end = _with_spill_failure(wait.end, command, spill)
            self._events.end_command(command, wait.end or spill.open_error())


def _with_spill_failure(outcome: Outcome, command: Command, spill: Spill) -> Outcome:
    """The file may have failed or stalled after the keeper reported, so correct the outcome."""
    stalled = spill.abandoned
    outcome = outcome._replace(spill_truncated=spill.truncated, spill_stalled=stalled)
    if stalled and not (outcome.report.reason or command.stop_asked):
        return outcome._replace(report=outcome.report._replace(reason="timeout"))
    if spill.truncated and not stalled and command.stops_when_full:
        return outcome._replace(limit_reached=True)
    return outcome
