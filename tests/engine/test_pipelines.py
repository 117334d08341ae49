"""Pipelines."""

import asyncio
import os
import pickle
from pathlib import Path

import pytest

from supervisor.exec import aio, blocking, open_supervisor
from support import processes
from support.running import (
    FLOOD,
    SLEEP,
    UNTIL_ASLEEP,
    appears,
    descriptors,
    failure,
    in_a_task,
    sh,
)

ESCAPEE = f"setsid {SLEEP} & {UNTIL_ASLEEP}"


async def test_data_flows_through_the_stages_and_each_has_its_result(runner):
    stages = [sh("cat; echo first >&2"), ["sort"], sh("tr a-z A-Z; echo last >&2")]
    result = await runner.pipeline(stages, input="b\na\n", check=True)
    assert (result.ok, result.stdout, result.stderr) == (True, "A\nB\n", "last\n")
    assert [list(stage.argv) for stage in result.stages] == stages
    assert [stage.stderr for stage in result.stages] == ["first\n", "", "last\n"]
    assert [stage.uncaptured for stage in result.stages] == [("stdout",), ("stdout",), ()]
    assert pickle.loads(pickle.dumps(result)) == result
    assert len((await runner.pipeline([["true"]])).stages) == 1


async def test_what_passes_between_stages_is_under_no_limit(runner):
    stages = [["head", "-c", "50000000", "/dev/zero"], ["wc", "-c"]]
    assert (await runner.pipeline(stages)).stdout == "50000000\n"


def test_blocking_and_asyncio_callers_have_pipelines_too():
    stages = [["seq", "3"], ["tac"]]

    async def main():
        async with aio.open_supervisor() as runner:
            return await runner.pipeline(stages)

    with blocking.open_supervisor() as runner:
        assert runner.pipeline(stages).stdout == asyncio.run(main()).stdout == "3\n2\n1\n"


async def test_the_code_is_that_of_the_last_stage_that_failed(runner):
    stages = [sh("exit 2"), sh("cat; echo why >&2; exit 3"), ["cat"]]
    result = await runner.pipeline(stages)
    assert (result.ok, result.code, [s.code for s in result.stages]) == (False, 3, [2, 3, 0])
    error = await failure("EXEC_FAILED", runner.pipeline(stages, check=True))
    assert (error.message.endswith("exited with 3: why"), len(error.result.stages)) == (True, 3)


async def test_the_sigpipe_of_a_reader_that_had_enough_is_no_failure(runner):
    result = await runner.pipeline(
        [["seq", "100000000"], sh("cat; exit"), ["head", "-n", "1"]], check=True
    )
    assert (result.ok, result.ended, result.code, result.stdout) == (True, "exited", 0, "1\n")
    assert [stage.signal or stage.code for stage in result.stages] == ["SIGPIPE", 141, 0]


@pytest.mark.parametrize("at", [0, 1])
async def test_any_other_sigpipe_is_a_failure(runner, at):
    stages = [["cat"], ["cat"]]
    stages[at] = sh("kill -PIPE $$")
    result = await runner.pipeline(stages)
    assert (result.ok, result.ended, result.signal) == (False, "signaled", "SIGPIPE")


async def test_what_a_stage_leaves_cannot_keep_the_next_one_waiting(runner):
    result = await runner.pipeline([sh(f"{ESCAPEE}; echo hi"), ["cat"]], linger=0)
    assert processes.survivors() == []
    assert (result.stdout, [len(stage.leftovers) for stage in result.stages]) == ("hi\n", [1, 0])
    assert result.leftovers == result.stages[0].leftovers


@pytest.mark.parametrize("slow", [0, 1])
async def test_one_deadline_covers_every_stage(runner, slow):
    stages = [["true"], ["true"]]
    stages[slow] = sh(f"{ESCAPEE}; wait")
    error = await failure("EXEC_TIMEOUT", runner.pipeline(stages, timeout=0.1))
    assert (error.result.ok, error.result.ended, processes.survivors()) == (False, "timeout", [])
    assert "timeout of 0.1 s" in error.message


async def test_a_limit_that_one_stage_reaches_stops_them_all(runner):
    stages = [SLEEP.split(), sh(FLOOD)]
    await failure("EXEC_OUTPUT_LIMIT", runner.pipeline(stages, max_bytes=4))
    result = await runner.pipeline(stages, max_bytes=4, allow_truncated=True)
    assert (result.ok, result.stdout, processes.survivors()) == (False, "y\ny\n", [])
    assert [each.ended for each in (result, *result.stages)] == [
        *("output_limit", "stopped", "output_limit")
    ]


async def test_a_killed_keeper_of_one_stage_stops_them_all(runner):
    stages = [SLEEP.split(), sh(f"kill -9 $PPID; {SLEEP}"), SLEEP.split()]
    await failure("EXEC_KEEPER_LOST", runner.pipeline(stages))
    assert processes.survivors() == []


@pytest.mark.parametrize("at", [0, 1])
async def test_a_missing_program_stops_the_earlier_stages_and_never_starts_the_later(runner, at):
    await runner.pipeline([["true"]] * 3)
    Path("kept").write_text("precious")
    stages = [SLEEP.split(), SLEEP.split(), ["touch", "ran"]]
    stages[at] = ["no-such-program"]
    error = await failure("EXEC_SPAWN", runner.pipeline(stages, stdout=Path("kept")))
    assert ("no-such-program" in error.message, error.result is None) == (True, at == 0)
    assert (processes.survivors(), os.listdir()) == ([], ["kept"])
    assert Path("kept").read_text() == "precious"


async def test_files_are_for_the_ends_and_a_stderr_file_is_shared(runner):
    for name in ("in", "out", "err"):
        Path(name).write_text("b\na\n" * (1 if name == "in" else 9))
    stages = [sh("echo one >&2; cat"), sh("sort; echo two >&2")]
    await runner.pipeline(stages, stdin=Path("in"), stdout=Path("out"), stderr=Path("err"))
    assert (Path("out").read_text(), Path("err").read_text()) == ("a\nb\n", "one\ntwo\n")
    await runner.pipeline(stages, stdin=Path("in"), stdout=Path("out"), stderr=Path("out"))
    assert Path("out").read_text() == "one\na\nb\ntwo\n"
    result = await runner.pipeline(stages, input="c\n", merge_stderr=True, spill="spill")
    assert (result.stdout, Path("spill").read_text()) == ("c\ntwo\n", "c\ntwo\n")


async def test_a_pipeline_takes_one_slot_for_all_of_its_stages(gate, nursery):
    async with open_supervisor(max_running=1, max_waiting=1) as runner:
        stages = [sh(gate.wait), ["cat"], sh(": >ready; cat")]
        running = await in_a_task(nursery, runner.pipeline(stages))
        await appears("ready")
        waiting = await in_a_task(nursery, runner.pipeline([["true"], ["touch", "ran"]]))
        await failure("BUSY", runner.pipeline([["true"], ["true"]]))
        assert not Path("ran").exists()
        gate.open()
        assert (await running.result()).ok
        assert (await waiting.result()).ok


@pytest.mark.parametrize("when", ["at once", "running"])
@pytest.mark.parametrize("how", ["cancelled", "closed"])
async def test_a_pipeline_that_is_stopped_leaves_no_process_or_descriptor(nursery, how, when):
    before = descriptors()
    async with open_supervisor() as runner:
        stages = [sh(f"{ESCAPEE}; wait"), *[["cat"]] * 5, sh(": >ready; cat")]
        pending = await in_a_task(nursery, runner.pipeline(stages))
        if when == "running":
            await appears("ready")
        if how == "cancelled":
            await pending.cancel()
        else:
            await runner.aclose()
            await failure("EXEC_DISPOSED", pending.result())
        assert pending.survivors == []
    assert descriptors() == before


@pytest.mark.parametrize(
    ("stages", "options"),
    [
        ([], {}),
        ("ls | sort", {}),
        (["ls", "-l"], {}),
        ([["touch", "ran"], []], {}),
        ([["touch", "ran"]] * 65, {}),
        ([["touch", "ran"]], {"pty": True}),
        ([["touch", "ran"]], {"daemons": "keep"}),
    ],
)
async def test_a_bad_pipeline_runs_nothing(runner, stages, options):
    await failure("INVALID_ARGUMENT", runner.pipeline(stages, **options))
    assert os.listdir() == []


@pytest.mark.parametrize("holds_it", [True, False])
async def test_a_leftover_that_might_have_fed_the_next_stage_is_reported(runner, holds_it):
    first = sh(f"{SLEEP} 2>&- {'' if holds_it else '>&-'} & {UNTIL_ASLEEP}")
    result = await runner.pipeline([first, ["cat"]], linger=0)
    assert (result.output_held, result.ok, len(result.leftovers)) == (holds_it, not holds_it, 1)


async def test_an_error_at_a_later_start_says_that_the_earlier_stages_have_run(runner):
    error = await failure("EXEC_SPAWN", runner.pipeline([["true"], ["cat"]], spill="no/such"))
    assert "those before it have run" in error.message
    assert (error.result.stages[1].ended, error.result.stages[1].code) == ("stopped", None)


async def test_accepting_truncated_output_hides_no_failure_of_another_stage(runner):
    stages = [sh("exit 3"), sh(f"cat; {FLOOD}")]
    options = {"max_bytes": 4, "allow_truncated": True, "check": True}
    error = await failure("EXEC_FAILED", runner.pipeline(stages, **options))
    assert "exited with 3" in error.message
