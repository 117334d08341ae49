"""A pipeline while it runs.

The engine admits a pipeline as one command, with one slot. Each stage is then a command that takes
no slot, under a keeper of its own. So what one stage leaves behind is stopped when that stage ends,
and cannot keep the next one from seeing the end of its input.

A stage is queued only when the one before it has started. If a program is missing, the later stages
therefore never run.
"""

import time
from functools import partial
from typing import Protocol

from supervisor._common import codes
from supervisor._engine.host.resources import Resources, closed_in_forks
from supervisor._engine.model.outcome import Outcome
from supervisor._engine.model.pipeline import pipeline_result, stage_specs
from supervisor._engine.model.verdict import cleanup_error
from supervisor._engine.pool.command import Command
from supervisor._engine.pool.keeper_link import no_descriptors_left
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
        self._lent: list[int] = []  # the stdin of the newest stage, until its keeper has it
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
        stage.on_began, stage.flags, stage.network = self._on_began, flags, self._command.network
        self._command.stages = (*self._command.stages, stage)
        self._unsettled += 1
        if not is_last:
            stage.flags |= messages.FEEDS_NEXT_STAGE
        if at and not self._lent:  # the kernel has dropped it
            self._engine.end_command(stage, no_descriptors_left())
            return
        if at:
            stdio[0] = self._lent[0]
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

    def _on_began(self, *for_next_stage: int) -> None:
        self._resources.close(*self._lent)
        self._lent = [*for_next_stage]
        closed_in_forks.update(for_next_stage)
        timeout = self._command.spec.timeout
        if len(self._command.stages) == len(self._specs):
            if self._command.files:
                self._command.files.begin()
        elif timeout and time.monotonic() >= self._started + timeout:
            self._stop_reason = self._stop_reason or "timeout"
        elif not self._stop_reason:
            self._queue_next_stage()

    def _on_settled(self, stage: Command) -> None:
        self._unsettled -= 1
        # Break the cycle, or the output would stay in memory until a garbage collection.
        stage.on_began = None
        stage.on_settled = lambda: None
        end = stage.end
        if not self._unsettled:
            self._finish()
        elif not isinstance(end, Outcome) or end.report.spawn_error or _was_stopped(end):
            self._engine.stop(self.stop("stopped"), "stopped")

    def _finish(self) -> None:
        self._resources.close(*self._lent)
        ends = [stage.end for stage in self._command.stages]
        ends += [None] * (len(self._specs) - len(ends))
        never_ran = Outcome.without_output(Report(self._stop_reason or "stopped"))
        *earlier, last = (end if isinstance(end, Outcome) else never_ran for end in ends)
        seconds = time.monotonic() - self._started
        outcome = last._replace(earlier=tuple(earlier), pipeline_seconds=seconds)
        error = None if cleanup_error(self._command.spec, outcome) else self._start_error(outcome)
        self._engine.pipeline_ended(self._command, error or outcome)

    def _start_error(self, outcome: Outcome) -> ExecError | None:
        """Only the newest stage can have failed to reach a keeper."""
        at, error = len(self._command.stages) - 1, self._command.stages[-1].end
        if not isinstance(error, ExecError):
            return None
        if at == 0:
            return error
        if error.code == codes.EXEC_DISPOSED:  # the results of the stages say that it was stopped
            return None
        why = error.message.removeprefix("The command did not start: ")
        message = f"Stage {at + 1} did not start, and those before it have run: {why}"
        result = pipeline_result(self._command.spec, outcome)
        return ExecError(error.code, message, result, **error.details)


def _was_stopped(end: Outcome) -> bool:
    return bool(end.report.reason or end.limit_reached)
