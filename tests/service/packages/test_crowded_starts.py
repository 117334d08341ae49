"""A version is not blamed for a start that other starts, or a busy machine, have spoilt."""

import contextlib
import os
import shlex
import subprocess
from pathlib import Path

import pytest

from support import processes
from support.running import LONG, appears, failure, has_ended, python
from support.versions import digest, given, hold, kinds, opened, spoil

FAILS_IF_BUSY = "if os.path.exists('busy'): Path('refused').touch(); raise RuntimeError('busy')"


@pytest.fixture
def one_core():
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    yield
    os.sched_setaffinity(0, cores)


@pytest.fixture
def clock(mock_clock):
    mock_clock.rate = 1
    return mock_clock


def activating():
    return {path.stem for path in Path().glob("*.pid")}


async def test_starts_wait_for_a_slot_and_their_clock_begins_when_they_get_one(
    one_core, clock, begin, gate
):
    labels = [f"v{number}" for number in range(5)]
    for label in labels:
        given(label, package=label)
        hold(label, gate)
    async with opened(start=1000, call=10_000) as runtime:
        calls = [await begin(runtime.call(f"{label}.which")) for label in labels]
        await processes.until(lambda: len(activating()) >= 4)
        workers = [p for p in processes.survivors() if "_worker.main" in p.command_line]
        assert len(workers) == 4
        clock.jump(900)
        gate.open(4)
        await processes.until(lambda: len(activating()) == 5)
        await processes.until(lambda: sum(call.settled.is_set() for call in calls) == 4)
        clock.jump(900)
        gate.open()
        assert [await call.result() for call in calls] == labels
    assert [kinds(label) for label in labels] == [["promoted"]] * 5


@pytest.mark.parametrize(("fails_alone", "serves"), [(False, "v2"), (True, "v1")])
async def test_a_version_that_has_served_is_tried_alone_before_it_is_condemned(
    begin, gate, fails_alone, serves
):
    given("v1", "v2")
    given("v3", package="other")
    hold("v3", gate)
    spoil("v2", FAILS_IF_BUSY)
    if not fails_alone:
        spoil("v3", "os.unlink('busy')")
    Path("busy").touch()
    async with opened() as runtime:
        other = await begin(runtime.call("other.which"))
        await appears("activating")
        call = await begin(runtime.call("demo.which"))
        await appears("refused")
        await processes.until(lambda: has_ended(int(Path("v2.pid").read_text())))
        gate.open()
        assert (await other.result(), await call.result()) == ("v3", serves)
    assert kinds()[2:] == (["crashed", "rolled_back"] if fails_alone else [])


async def test_a_candidate_that_runs_out_of_time_beside_another_start_is_tried_alone(
    clock, begin, gate
):
    given("v1", staged=["v2"])
    given("v3", package="other")
    hold("v2", gate)
    async with opened(start=1000, call=10_000) as runtime:
        promotion = await begin(runtime.promote("demo", digest("v2")))
        await appears("activating")
        assert await runtime.call("other.which") == "v3"
        clock.jump(1000)
        assert await promotion.result() == digest("v2")
    assert kinds() == ["promoted", "promoted"]


async def test_a_new_candidate_that_raises_is_rejected_without_waiting_for_other_starts(
    begin, gate
):
    given("v1", staged=["v2"])
    given("v3", package="other")
    hold("v3", gate)
    spoil("v2")
    async with opened() as runtime:
        await begin(runtime.call("other.which"))
        await appears("activating")
        await failure("CANDIDATE_REJECTED", runtime.promote("demo", digest("v2")))
        gate.open()


async def test_a_retried_start_holds_up_no_other_and_its_third_try_is_the_last(begin, gate):
    given("v1", "v2")
    given("v3", staged=["v4", "v5", "v6"], package="other")
    Path("v2.held").write_text(f"echo >>tries; {gate.wait}")
    spoil("v2")
    Path("tries").touch()
    async with opened() as runtime:
        call = await begin(runtime.call("demo.which"))
        for tries, label in enumerate(["v4", "v5", "v6"], start=1):
            await processes.until(lambda tries=tries: Path("tries").stat().st_size == tries)
            await runtime.promote("other", digest(label))
            gate.open()
        assert await call.result() == "v1"
    assert kinds()[2:] == ["crashed", "rolled_back"]


BUSY_FOR_2_SECONDS = "import time\nend = time.monotonic() + 2\nwhile time.monotonic() < end: pass"


@pytest.mark.parametrize("busy", ["the worker", "its command"])
async def test_time_that_a_worker_waits_for_a_cpu_does_not_count_against_its_start(one_core, busy):
    given(staged=["v1"])
    if busy == "the worker":
        spoil("v1", BUSY_FOR_2_SECONDS)
    else:
        Path("v1.held").write_text(shlex.join(python(BUSY_FOR_2_SECONDS)))
    hog = python(f"import signal; signal.alarm({LONG})\nwhile True: pass")
    with contextlib.ExitStack() as stack:
        for _ in range(3):
            stack.callback(stack.enter_context(subprocess.Popen(hog, start_new_session=True)).kill)
        async with opened(start=2) as runtime:
            assert await runtime.promote("demo", digest("v1")) == digest("v1")
