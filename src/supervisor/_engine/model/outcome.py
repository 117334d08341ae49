"""The raw facts about a command that has ended, and the result that they amount to.

An `Outcome` holds the keeper's report and what the host saw of the output. It is plain data, so the
process that makes the result need not be the one that ran the command. The runtime sends outcomes
to its workers, and they decide for themselves.

The rule is that a result never claims more than is known. `ok` is set only if the command exited
with 0 by itself and nothing about its output, descendants or memory is in doubt. A program that
catches our SIGTERM and exits with 0 has still timed out.
"""

import os
from itertools import starmap
from typing import Any, NamedTuple, cast

from supervisor._engine.model.capture import decode_ends
from supervisor._engine.model.options import Spec
from supervisor._engine.model.start_errors import signal_name
from supervisor._keeper.messages import KEEPER_LOST, UNPROVEN, WARDEN_LOST
from supervisor._keeper.report import Report
from supervisor._result import Daemon, Ended, ExecResult, Leftover


class Outcome(NamedTuple):
    """The raw facts about a command that reached a keeper. Each pair is (stdout, stderr)."""

    report: Report
    kept: tuple[bytearray, bytearray]
    tails: tuple[bytearray, bytearray]
    counts: list[int]
    left_out: list[int]  # what is in neither `kept` nor `tails`
    overflowed: bool  # it wrote more than `max_bytes`
    limit_reached: bool  # it reached a limit on output that ends a command
    spill_truncated: bool
    pipe_held: bool
    streamed: bool  # stdout went to a job's reader
    memory_unknown: bool = False  # /proc hid a process from the check of max_memory
    stalled: str = ""  # the option, "spill" or "tee", whose file did not take the output in time
    # A pipeline's outcome is that of its last stage, with these two added.
    earlier: "tuple[Outcome, ...]" = ()
    pipeline_seconds: float = 0.0

    @classmethod
    def without_output(cls, report: Report) -> "Outcome":
        empty = bytearray(), bytearray()
        return cls(report, empty, empty, [0, 0], [0, 0], False, False, False, False, False)

    @property
    def held(self) -> bool:
        """Whether some process still held an output pipe at the end."""
        return self.report.output_held or self.pipe_held

    @property
    def whole(self) -> bool:
        """Whether the output ended by itself, and was not cut short."""
        return not (self.report.reason or self.limit_reached or self.held)


def ending_of(spec: Spec, outcome: Outcome) -> tuple[Ended, int | None, str | None]:
    """How it ended, its exit code, and the signal that killed it."""
    report = outcome.report
    status = None if report.status is None else os.waitstatus_to_exitcode(report.status)
    killed_by = signal_name(-status) if status is not None and status < 0 else None
    ended: Ended
    if report.reason in (KEEPER_LOST, WARDEN_LOST, UNPROVEN) or report.spawn_error:
        ended = "stopped"
    elif report.reason:
        ended = cast(Ended, report.reason)
    elif outcome.limit_reached:
        ended = "output_limit"
    elif outcome.memory_unknown and (report.max_rss or 0) > (spec.max_memory or 0):
        ended = "memory_limit"  # reaping reveals the peak of even a process that /proc hid
    else:
        ended = "signaled" if killed_by else "exited"
    return ended, None if killed_by else status, killed_by


def command_result(spec: Spec, outcome: Outcome) -> ExecResult[Any]:
    report = outcome.report
    ended, status, killed_by = ending_of(spec, outcome)
    held, whole = outcome.held, outcome.whole
    stdout, stdout_tail, bad_stdout = _stream(spec, outcome, 0, whole)
    stderr, stderr_tail, bad_stderr = _stream(spec, outcome, 1, whole)
    invalid = bad_stdout or bad_stderr
    exceeded = outcome.overflowed or outcome.spill_truncated
    truncated = exceeded or (invalid and spec.errors == "strict")
    in_doubt = truncated or held or report.survivors or outcome.memory_unknown
    return ExecResult(
        argv=tuple(os.fsdecode(b"\0".join(spec.argv)).split("\0")),
        ok=ended == "exited" and status == 0 and not in_doubt,
        ended=ended,
        code=status,
        signal=killed_by,
        stdout=stdout,
        stderr=stderr,
        stdout_tail=stdout_tail,
        stderr_tail=stderr_tail,
        truncated=truncated,
        output_limit_exceeded=exceeded,
        invalid_utf8=invalid,
        output_held=held,
        leftovers=tuple(starmap(Leftover, report.leftovers)),
        daemons=tuple(starmap(Daemon, report.daemons)),
        spill_truncated=outcome.spill_truncated,
        stdout_bytes=outcome.counts[0],
        stderr_bytes=outcome.counts[1],
        duration=report.duration,
        cpu_time=report.cpu_time,
        max_rss=report.max_rss,
        memory_unknown=outcome.memory_unknown,
        uncaptured=_uncaptured(spec) if spec.streams else (),
        stages=(),
        node=None,
        sandbox=spec.sandbox.enforced() if spec.sandbox else None,
    )


def _stream(spec: Spec, outcome: Outcome, stream: int, whole: bool) -> tuple[Any, Any, bool]:
    head, tail = outcome.kept[stream], outcome.tails[stream]
    if not spec.text:
        return bytes(head), bytes(tail), False
    if not (head or tail):
        return "", "", False
    total, replace = len(head) + len(tail) + outcome.left_out[stream], spec.errors == "replace"
    return decode_ends(head, tail, total, spec.tail_bytes or 0, whole=whole, replace=replace)


def _uncaptured(spec: Spec) -> tuple[str, ...]:
    return tuple(name for at, name in enumerate(("stdout", "stderr")) if not spec.captures(at))
