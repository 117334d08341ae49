"""Promotion: what is refused, who serves meanwhile, and changes that race."""

import os
from pathlib import Path

import pytest
import trio

from supervisor._common.location import Location
from supervisor._store import files
from supervisor.runtime import open_runtime
from support import processes
from support.packages import events
from support.running import appears, failure, has_ended, pid_in
from support.versions import (
    collect_garbage,
    digest,
    given,
    held_call,
    hold,
    kinds,
    last_event,
    opened,
    operate,
    recorded,
    source,
    spoil,
    stage,
    until_generations,
)


async def test_a_promotion_is_served_recorded_and_brought_back_by_a_restart():
    async with open_runtime(".") as runtime:
        assert await stage(runtime, source("v1")) == digest("v1")
        assert processes.survivors() == []
        await failure("NOT_FOUND", runtime.call("demo.which"))
        assert await runtime.promote("demo", digest("v1")[:8], reason="first") == digest("v1")
        event = last_event()
        assert (event.kind, event.digest, event.previous) == ("promoted", digest("v1"), None)
        assert (event.reason, event.actor.endswith(" via python")) == ("first", True)
    async with open_runtime(".") as runtime:
        assert processes.survivors() == []
        assert await runtime.call("demo.which") == "v1"


BAD_CANDIDATES = {
    "SyntaxError": b"def broken(:\n",
    "no_such_library": b"import no_such_library\n",
    "defines no tool": b"x = 1\n",
    "exited with 3": b"import os; os._exit(3)\n",
    "not today": source("bad", "async def activate(ctx): raise ValueError('not today')"),
}


async def test_bad_candidates_are_rejected_with_the_cause_and_the_incumbent_serves_on():
    given("v1")
    async with opened() as runtime:
        worker = await runtime.call("demo.pid")
        rejected = []
        for cause, data in BAD_CANDIDATES.items():
            bad = await stage(runtime, data)
            error = await failure("CANDIDATE_REJECTED", runtime.promote("demo", bad))
            assert [process.pid for process in processes.survivors()] == [worker]
            assert cause in error.message
            event = last_event()
            assert (event.kind, event.digest) == ("rejected", bad)
            assert cause in event.reason
            assert await runtime.call("demo.pid") == worker
            rejected.append(bad)
        assert await collect_garbage(runtime) == rejected
        assert os.listdir(Location(".").hashes) == [f"{digest('v1')}.py"]
    assert recorded().digest == digest("v1")


async def test_a_candidate_that_hangs_in_activate_is_rejected(gate, begin, mock_clock):
    given("v1", staged=["v2"])
    async with opened() as runtime:
        worker = await runtime.call("demo.pid")
        hold("v2", gate)
        promotion = await begin(runtime.promote("demo", digest("v2")))
        mock_clock.rate = 1
        await appears("activating")
        assert await runtime.call("demo.which") == "v1"
        mock_clock.jump(50)
        error = await failure("CANDIDATE_REJECTED", promotion.result())
        assert "had not loaded and activated after 50 s" in error.message
        assert [process.pid for process in promotion.survivors] == [worker]
    assert kinds() == ["promoted", "rejected"]


async def test_a_candidate_that_the_host_fails_is_not_rejected():
    given(staged=["v1"])
    spoil("v1", "raise OSError(24, 'Too many open files')")
    async with opened() as runtime:
        error = await failure("UNAVAILABLE", runtime.promote("demo", digest("v1")))
        assert "Too many open files" in error.message
        assert await collect_garbage(runtime) == []
    assert kinds() == []


async def test_calls_stay_on_their_generation_and_several_drain(nursery, new_gate):
    given("v1", staged=["v2", "v3"])
    gates = {"v1": new_gate(), "v2": new_gate()}
    async with opened() as runtime:
        calls = {"v1": await held_call(nursery, runtime, gates["v1"])}
        await runtime.promote("demo", digest("v2"))
        calls["v2"] = await held_call(nursery, runtime, gates["v2"])
        await runtime.promote("demo", digest("v3"))
        assert await runtime.call("demo.which") == "v3"
        for label in ("v2", "v1"):
            worker = await pid_in(f"{label}.pid")
            assert not Path(f"{label}.disposed").exists()
            gates[label].open()
            assert await calls[label].result() == label
            await processes.until(lambda worker=worker: has_ended(worker))
            assert Path(f"{label}.disposed").exists()


async def test_busy_callers_lose_no_call_and_never_go_back():
    given("v1", staged=["v2", "v3"])
    async with opened() as runtime:

        async def call_until_the_last():
            seen = []
            while "v3" not in seen:
                seen.append(await runtime.call("demo.which"))
                await trio.sleep(0.005)
            assert seen == sorted(seen)

        async with trio.open_nursery() as nursery:
            for _ in range(4):
                nursery.start_soon(call_until_the_last)
            for label in ("v2", "v3"):
                await runtime.promote("demo", digest(label))
                assert await runtime.call("demo.which") == label


async def test_changes_are_serial_and_a_lost_race_is_a_conflict(gate, begin):
    given("v1", staged=["v2", "v3"])
    given(staged=["v4"], package="other")
    hold("v2", gate)
    async with opened() as runtime:
        first = await begin(runtime.promote("demo", digest("v2"), expect=digest("v1")))
        loser = await begin(runtime.promote("demo", digest("v3"), expect=digest("v1")))
        late_rollback = await begin(runtime.rollback("demo", expect=digest("v1")))
        last = await begin(runtime.promote("demo", digest("v3"), expect=digest("v2")[:9].upper()))
        await runtime.promote("other", digest("v4"))
        assert not Path("v3.pid").exists()
        gate.open()
        assert await first.result() == digest("v2")
        for lost in (loser, late_rollback):
            assert (await failure("CONFLICT", lost.result())).details == {"active": digest("v2")}
        assert await last.result() == digest("v3")
    switches = [(e.previous, e.digest) for e in events(".", "demo") if e.kind == "promoted"]
    assert switches[1:] == [(digest("v1"), digest("v2")), (digest("v2"), digest("v3"))]


async def test_promoting_what_is_active_changes_nothing():
    given("v1")
    before = events(".")
    async with opened() as runtime:
        worker = await runtime.call("demo.pid")
        assert await runtime.promote("demo", await stage(runtime, source("v1"))) == digest("v1")
        assert await runtime.call("demo.pid") == worker
    assert events(".") == before


async def test_a_cancelled_caller_leaves_no_half_done_promotion(gate, begin):
    given("v1", staged=["v2"])
    hold("v2", gate)
    async with opened() as runtime:
        promotion = await begin(runtime.promote("demo", digest("v2")))
        await appears("activating")
        promotion.scope.cancel()
        await promotion.settled.wait()
        gate.open()
        await processes.until(lambda: recorded().digest == digest("v2"))
        assert await runtime.call("demo.which") == "v2"


async def test_a_caller_that_was_cancelled_beforehand_changes_nothing():
    given("v1", staged=["v2"])
    async with opened() as runtime:
        with trio.CancelScope() as scope:
            scope.cancel()
            await runtime.promote("demo", digest("v2"))
    assert (scope.cancelled_caught, recorded().digest) == (True, digest("v1"))


@pytest.mark.parametrize(
    ("code", "arguments"),
    [
        ("NOT_FOUND", ("nothing", digest("v1"))),
        ("NOT_FOUND", ("demo", digest("never staged"))),
        ("NOT_FOUND", ("demo", digest("of another package"))),
        ("INVALID_ARGUMENT", ("../demo", digest("v1"))),
        ("INVALID_ARGUMENT", ("demo", "latest")),
        ("INVALID_ARGUMENT", ("demo", None)),
        ("INVALID_ARGUMENT", ("demo", digest("v1"), "")),
        ("INVALID_ARGUMENT", ("demo", digest("v1"), 7)),
        ("CONFLICT", ("demo", digest("v1"), digest("v1"))),
    ],
)
async def test_a_promotion_with_wrong_arguments_runs_nothing(code, arguments):
    given(staged=["v1"])
    given(staged=["of another package"], package="other")
    async with opened() as runtime:
        await failure(code, runtime.promote(*arguments))
    assert (kinds(), list(Path().glob("*.pid"))) == ([], [])


async def test_damaged_bytes_never_run_and_staging_again_mends_them():
    given("v1", staged=["v2"])
    for label in ("v1", "v2"):
        path = Path(files.path_of(Location(".").hashes, digest(label)))
        path.chmod(0o644)
        path.write_bytes(source("forged"))
    async with opened() as runtime:
        await failure("STATE_CORRUPT", runtime.promote("demo", digest("v2")))
        await failure("STATE_CORRUPT", runtime.call("demo.which"))
        await stage(runtime, source("v1"))
        assert await runtime.call("demo.which") == "v1"
    assert (kinds(), Path("forged.pid").exists()) == (["promoted"], False)


async def test_the_bytes_that_were_checked_are_the_ones_that_run(monkeypatch):
    given("v1")
    read = files.read

    def read_and_then_forge(folder, name):
        data = read(folder, name)
        path = Path(files.path_of(folder, name))
        path.chmod(0o644)
        path.write_bytes(source("forged"))
        return data

    monkeypatch.setattr(files, "read", read_and_then_forge)
    async with opened() as runtime:
        assert await runtime.call("demo.which") == "v1"


async def test_a_stopped_package_drains_and_stays_stopped_until_started(nursery, gate):
    given("v1", staged=["v2"])
    async with opened() as runtime:
        call = await held_call(nursery, runtime, gate)
        await operate(runtime, "stop")
        await failure("UNAVAILABLE", runtime.call("demo.which"))
        gate.open()
        assert await call.result() == "v1"
        await runtime.promote("demo", digest("v2"))
        await failure("UNAVAILABLE", runtime.call("demo.which"))
        await processes.until(lambda: not processes.survivors())
    async with opened() as runtime:
        error = await failure("UNAVAILABLE", runtime.call("demo.which"))
        assert "supervisor start demo" in error.message
        await operate(runtime, "start")
        assert await runtime.call("demo.which") == "v2"
    assert kinds() == ["promoted", "stopped", "promoted", "started"]


async def test_a_removed_package_is_gone_but_gc_spares_it_while_it_drains(
    nursery, gate, monkeypatch
):
    monkeypatch.setattr("supervisor._store.garbage.STAGED_LATELY_SECONDS", -60)
    given("v1")
    async with opened() as runtime:
        call = await held_call(nursery, runtime, gate)
        await operate(runtime, "remove")
        await failure("NOT_FOUND", runtime.call("demo.which"))
        await failure("NOT_FOUND", runtime.rollback("demo"))
        assert await collect_garbage(runtime) == []
        gate.open()
        assert await call.result() == "v1"
        await until_generations(runtime, lambda left: not left)
        assert await collect_garbage(runtime) == [digest("v1")]
