"""The commands that are waiting for their files: redirected paths, a spill file, or a "tee".

Such a command waits twice: for the files to open before it starts, and for them to close before its
caller gets the result. A file can stall for ever, so each wait has a deadline. The command holds a
slot while it waits, which bounds the threads and memory that such a file ties up.
"""

import math
import time
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Protocol

from supervisor._engine.host.poller import Poller
from supervisor._engine.model.outcome import Outcome
from supervisor._engine.model.start_errors import owner_is_closing
from supervisor._engine.pool.command import Command
from supervisor.errors import ExecError

if TYPE_CHECKING:
    from supervisor._engine.streams.files import CommandFiles

# Every wait may last this long, even if the command has been stopped or is out of time.
_MIN_WAIT_SECONDS = 3


class FileEvents(Protocol):
    """What `FileWaits` tells the engine."""

    def count_slot(self, command: Command, change: int) -> None:
        """The command takes a slot (1) or gives it back (-1)."""

    def files_opened(self, command: Command) -> None:
        """The command may start."""

    def file_progressed(self, command: Command) -> None:
        """A file caught up or failed, at a time when its command was not waiting for it."""

    def end_command(self, command: Command, end: Outcome | ExecError) -> None:
        """The files are no longer waited for, and this is how the command ended."""


class _FileWait:
    def __init__(self, end: Outcome | ExecError | None, deadline: float) -> None:
        self.end = end  # None while the files open, and set while they close
        self.deadline = deadline


class FileWaits:
    def __init__(self, poller: Poller, events: FileEvents) -> None:
        self._poller = poller
        self._events = events
        self._waits: dict[Command, _FileWait] = {}

    def __contains__(self, command: Command) -> bool:
        return command in self._waits

    def __iter__(self) -> Iterator[Command]:
        return iter(self._waits)

    def __len__(self) -> int:
        return len(self._waits)

    def open(self, command: Command) -> bool:
        """Begin to open its files, on threads with its caller's rights. False if it has none."""
        from supervisor._engine.streams.files import CommandFiles

        files = CommandFiles()
        try:
            files.open(self._poller, command.spec, partial(self._check, command))
        finally:
            command.files = files if files.threads else None
        if files.threads:
            self._begin_wait(command, None)
        return bool(files.threads)

    def close(self, command: Command, end: Outcome | ExecError) -> None:
        """Begin to close the files of a command that has ended."""
        assert command.files
        command.files.close()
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
        self._waits[command] = _FileWait(end, deadline)
        self._events.count_slot(command, 1)

    def _end_wait(self, command: Command) -> None:
        del self._waits[command]
        self._events.count_slot(command, -1)

    def _check(self, command: Command) -> None:
        files, wait = command.files, self._waits.get(command)
        assert files
        if wait is None:
            self._events.file_progressed(command)
            return
        is_late = time.monotonic() >= wait.deadline
        if wait.end is None:
            unopened = [thread for thread in files.threads if not thread.opened]
            if not unopened:
                self._end_wait(command)
                self._events.files_opened(command)
                return
            if not (failed := [thread for thread in unopened if thread.closed or is_late]):
                return
            wait.end = failed[0].open_error()
            wait.deadline = min(wait.deadline, time.monotonic() + _MIN_WAIT_SECONDS)
            files.close()
        if is_late or all(thread.closed for thread in files.threads):
            self._end_wait(command)
            command.files = None
            for thread in files.threads:
                thread.detach()
            if isinstance(wait.end, Outcome):
                wait.end = _with_copy_failure(wait.end, command, files)
            self._events.end_command(command, wait.end)


def _with_copy_failure(outcome: Outcome, command: Command, files: "CommandFiles") -> Outcome:
    """A file may have failed or stalled after the keeper reported, so correct the outcome."""
    copies = {"spill": files.spill, "tee": files.tee}
    stalled = next((name for name, copy in copies.items() if copy and copy.abandoned), "")
    if files.spill or stalled:
        outcome = outcome._replace(spill_truncated=files.is_spill_truncated, stalled=stalled)
    if stalled and not (outcome.report.reason or command.stop_asked):
        return outcome._replace(report=outcome.report._replace(reason="timeout"))
    if files.is_spill_truncated and not stalled and command.stops_when_full:
        return outcome._replace(limit_reached=True)
    return outcome
