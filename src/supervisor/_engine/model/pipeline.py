"""What the options of a pipeline mean for each stage, and what the stages' ends mean for it."""

import signal
from typing import Any

from supervisor._engine.model.options import Spec
from supervisor._engine.model.outcome import Outcome, command_result
from supervisor._engine.model.redirection import Redirect, Streams
from supervisor._result import ExecResult

# Stands for a descriptor that the engine gives a stage when it starts it.
_JOINED = Redirect("null")
_BY_ITSELF = ("exited", "signaled")
_DOUBTS = ("truncated", "output_limit_exceeded", "invalid_utf8", "output_held", "memory_unknown")


def stage_specs(spec: Spec) -> list[Spec]:
    """Each stage as a command of its own. Paths are opened once, for the pipeline as a whole."""
    stdio, passed = spec.streams or Streams((Redirect(), Redirect(), Redirect()))
    stdin, stdout, stderr = (_JOINED if each.kind == "path" else each for each in stdio)
    specs = []
    for at, argv in enumerate(spec.stages):
        is_last = at == len(spec.stages) - 1
        streams = Streams(
            (_JOINED if at else stdin, stdout if is_last else _JOINED, stderr), passed
        )
        stage = spec._replace(argv=argv, stages=(), streams=streams)
        if at:
            stage = stage._replace(input=None)
        if not is_last:  # these are about the output that the caller gets
            stage = stage._replace(spill=None, merge_stderr=False, idle_timeout=None)
        specs.append(stage)
    return specs


def stages_of(spec: Spec, outcome: Outcome) -> list[tuple[Spec, Outcome]]:
    ends = (*outcome.earlier, outcome._replace(earlier=()))
    return list(zip(stage_specs(spec), ends, strict=True))


def pipeline_result(spec: Spec, outcome: Outcome) -> ExecResult[Any]:
    stages = tuple(command_result(*stage) for stage in stages_of(spec, outcome))
    counted = [stages[at] for at in _counted(stages, outcome)]
    failed = next((stage for stage in reversed(counted) if stage.code != 0), stages[-1])
    # One stage's limit is why the others were stopped.
    stops = [stage.ended for stage in stages if stage.ended not in _BY_ITSELF]
    causes = sorted(stops, key=lambda ended: ended == "stopped")
    doubts = {name: any(getattr(stage, name) for stage in stages) for name in _DOUBTS}
    has_survivors = any(each.report.survivors for each in outcome.earlier)
    peaks = [stage.max_rss for stage in stages if stage.max_rss]
    return stages[-1].__replace__(
        ok=all(stage.ok for stage in counted)
        and not (has_survivors or doubts["truncated"] or doubts["output_held"])
        and not doubts["memory_unknown"],
        ended=causes[0] if causes else failed.ended,
        code=failed.code,
        signal=failed.signal,
        leftovers=tuple(leftover for stage in stages for leftover in stage.leftovers),
        duration=outcome.pipeline_seconds,
        cpu_time=sum(stage.cpu_time for stage in stages),
        max_rss=max(peaks, default=None),
        stages=stages,
        **doubts,
    )


def _counted(stages: tuple[ExecResult[Any], ...], outcome: Outcome) -> list[int]:
    """All stages but those that SIGPIPE ended after their reader had had enough."""
    reports = [each.report for each in (*outcome.earlier, outcome)]
    return [
        at
        for at, stage in enumerate(stages)
        if not (_is_sigpipe(stage) and reports[at].reader_left)
    ]


def _is_sigpipe(stage: ExecResult[Any]) -> bool:
    """A shell reports the signal that ended its last command as an exit code."""
    by_signal = stage.signal == "SIGPIPE" or stage.code == 128 + signal.SIGPIPE
    return by_signal and stage.ended in _BY_ITSELF


def deciding_stages(result: ExecResult[Any], outcome: Outcome) -> list[int]:
    """The stages whose failure is the pipeline's, with the one to report first."""
    stages, ends = result.stages, (*outcome.earlier, outcome)
    ended_alone = [at for at in _counted(stages, outcome) if stages[at].ended in _BY_ITSELF]
    causes = [
        at for at, stage in enumerate(stages) if stage.ended == result.ended not in _BY_ITSELF
    ]
    # A lost keeper also ends its stage as "stopped".
    causes.sort(key=lambda at: ends[at].report.reason == "stopped")
    return causes + ended_alone[::-1]
