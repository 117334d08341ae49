"""A pipeline while it runs.

The engine admits a pipeline as one command, with one slot. Each stage is then a command that takes
no slot, under a keeper of its own. So what one stage leaves behind is stopped when that stage ends,
and cannot keep the next one from seeing the end of its input.

A stage is queued only when the one before it has started. If a program is missing, the later stages
therefore never run, and the file that the last one was to write is not emptied.
"""

import os
import time
from functools import partial
from typing import Protocol

from supervisor._common import codes
from supervisor._engine.host.resources import Resources, stdin_writers
from supervisor._engine.model.outcome import Outcome
from supervisor._engine.model.pipeline import stage_specs
from supervisor._engine.model.signals import raise_if_from_handler
from supervisor._engine.model.start_errors import cannot_start
from supervisor._engine.model.verdict import cleanup_error
from supervisor._engine.pool.command import Command
from supervisor._keeper import messages
from supervisor._keeper.report import Report
from supervisor.errors import ExecError

_LEAST_TIMEOUT_SECONDS = 0.001


class PipelineEvents(Protocol):
    def enqueue(self, command: Command) -> None:
        """Start it in a later step. This may be called in the middle of one."""

    def stop(self, commands: list[Command], reason: str) -> None: ...

    def end_command(self, command: Command, end: Outcome | ExecError) -> None: ...

    def pipeline_ended(self, command: Command, end: Outcome | ExecError) -> None: ...


class RunningPipeline:
    def __init__(self, resources: Resources, engine: PipelineEvents, command: Command) -> None:
        self._resources = resources
        self._engine = engine
        self._command = command
        self._specs = stage_specs(command.spec)
        self._started = time.monotonic()
        self._stop_reason: str | None = None
        self._next_stdin: int | None = None
        self._lent: list[int] = []  # the pipes of the newest stage, until its keeper has them
        self._unsettled = 0
        self._queue_next_stage()

    def stop(self, reason: str) -> list[Command]:
        """Start no more stages, and return those that have to be stopped."""
        self._stop_reason = self._stop_reason or reason
        return [stage for stage in self._command.stages if stage.end is None]

    def _queue_next_stage(self) -> None:
        at = len(self._command.stages)
        spec, is_last = self._specs[at], at == len(self._specs) - 1
        if spec.timeout:
            left = self._started + spec.timeout - time.monotonic()
            spec = spec._replace(timeout=max(left, _LEAST_TIMEOUT_SECONDS))
        stdio, flags = self._share_of_files(at, is_last)
        stage = Command(spec, lambda: None, self._command.queue_key, takes_slot=False, stdio=stdio)
        stage.on_settled = partial(self._on_settled, stage)
        stage.on_began, stage.flags = self._on_began, flags
        self._command.stages = (*self._command.stages, stage)
        self._unsettled += 1
        if self._next_stdin is not None:
            stdio[0], self._next_stdin = self._next_stdin, None
            self._lent.append(stdio[0])
        try:
            if not is_last:
                self._next_stdin, stdio[1] = pipe = self._resources.open(os.pipe)
                stdin_writers.update(pipe)
                self._lent.append(stdio[1])
                stage.flags |= messages.FEEDS_NEXT_STAGE
        except OSError as error:
            raise_if_from_handler(error)
            self._engine.end_command(stage, cannot_start(error))
        else:
            self._engine.enqueue(stage)

    def _share_of_files(self, at: int, is_last: bool) -> tuple[dict[int, int], int]:
        """The redirected files that a stage gets, and the flags to empty those that are new."""
        redirects = self._command.files and self._command.files.redirects
        if not redirects:
            return {}, 0
        wanted = (at == 0, is_last, True)
        stdio = {number: fd for number, fd in redirects.stdio.items() if wanted[number]}
        empties_stdout = is_last and stdio.get(1) != stdio.get(2)
        first_uses = messages.EMPTY_STDOUT * empties_stdout | messages.EMPTY_STDERR * (at == 0)
        return stdio, redirects.flags & first_uses

    def _on_began(self) -> None:
        self._resources.close(*self._lent)
        self._lent = []
        if self._command.files and len(self._command.stages) == 1:
            self._command.files.begin()
        if len(self._command.stages) < len(self._specs) and not self._stop_reason:
            self._queue_next_stage()

    def _on_settled(self, stage: Command) -> None:
        self._unsettled -= 1
        stage.on_settled, stage.on_began = (
            lambda: None,
            None,
        )  # or the output waits for a collection
        end = stage.end
        if not self._unsettled:
            self._finish()
        elif not isinstance(end, Outcome) or end.report.spawn_error or _was_stopped(end):
            self._engine.stop(self.stop("stopped"), "stopped")

    def _finish(self) -> None:
        self._resources.close(
            *self._lent, *([] if self._next_stdin is None else [self._next_stdin])
        )
        ends = [stage.end for stage in self._command.stages]
        ends += [None] * (len(self._specs) - len(ends))
        never_ran = Outcome.without_output(Report(self._stop_reason or "stopped"))
        *earlier, last = (end if isinstance(end, Outcome) else never_ran for end in ends)
        seconds = time.monotonic() - self._started
        outcome = last._replace(earlier=tuple(earlier), pipeline_seconds=seconds)
        # If it was only stopped before a later stage could start, the results say enough.
        errors = [
            end
            for at, end in enumerate(ends)
            if isinstance(end, ExecError) and not (at and end.code == codes.EXEC_DISPOSED)
        ]
        fails_to_start = errors and not cleanup_error(self._command.spec, outcome)
        self._engine.pipeline_ended(self._command, errors[0] if fails_to_start else outcome)


def _was_stopped(end: Outcome) -> bool:
    return bool(end.report.reason or end.limit_reached)
