"""A write that fails in the middle of a change: it landed, it did not, or nobody can tell."""

import pytest

from support import processes
from support.running import failure, has_ended, pid_in
from support.versions import (
    collect_garbage,
    digest,
    given,
    held_call,
    kill_worker,
    kinds,
    opened,
    operate,
    recorded,
    spoil,
    until_generations,
)


async def test_a_promotion_whose_first_write_fails_never_serves_the_candidate(disk):
    given("v1", staged=["v2"])
    disk.fail("promoting")
    async with opened(open_database=disk.open) as runtime:
        await failure("STATE_WRITE_FAILED", runtime.promote("demo", digest("v2")))
        assert processes.survivors() == []
    assert (recorded().digest, kinds()) == (digest("v1"), ["promoted"])


async def test_a_promotion_whose_last_write_fails_swaps_back(disk, begin, nursery, gate):
    given("v1", staged=["v2"])
    write = disk.pause("promoted")
    disk.fail("promoted")
    async with opened(open_database=disk.open) as runtime:
        incumbent = await runtime.call("demo.pid")
        promotion = await begin(runtime.promote("demo", digest("v2")))
        await write.reached()
        call = await held_call(nursery, runtime, gate)
        assert not promotion.settled.is_set()
        write.resume()
        error = await failure("STATE_WRITE_FAILED", promotion.result())
        assert "outcome" not in error.details
        assert await runtime.call("demo.pid") == incumbent
        gate.open()
        assert await call.result() == "v2"
        candidate = await pid_in("v2.pid")
        await processes.until(lambda: has_ended(candidate))
    assert (recorded().digest, kinds()) == (digest("v1"), ["promoted"])


async def test_swapping_back_to_an_incumbent_that_died_meanwhile_restarts_it(disk, begin):
    given("v1", staged=["v2"])
    write = disk.pause("promoted")
    disk.fail("promoted")
    async with opened(open_database=disk.open) as runtime:
        await runtime.call("demo.which")
        promotion = await begin(runtime.promote("demo", digest("v2")))
        await write.reached()
        await kill_worker("v1")
        await until_generations(runtime, lambda left: len(left) == 1)
        write.resume()
        await failure("STATE_WRITE_FAILED", promotion.result())
        assert await runtime.call("demo.which") == "v1"


async def test_writes_that_report_an_error_but_landed_are_a_success(disk):
    given("v1", staged=["v2"])
    disk.fail("promoting", landed=True)
    disk.fail("promoted", landed=True)
    async with opened(open_database=disk.open) as runtime:
        assert await runtime.promote("demo", digest("v2")) == digest("v2")
        assert await runtime.call("demo.which") == "v2"
    assert (recorded().digest, kinds()) == (digest("v2"), ["promoted", "promoted"])


@pytest.mark.parametrize("landed", [False, True])
async def test_after_an_unknown_outcome_the_next_change_goes_by_the_history(disk, landed):
    given("v1", staged=["v2"])
    disk.fail("promoted", landed=landed, unreadable=True)
    async with opened(open_database=disk.open) as runtime:
        error = await failure("STATE_WRITE_FAILED", runtime.promote("demo", digest("v2")))
        assert error.details == {"outcome": "unknown"}
        disk.unreadable = False
        assert await runtime.call("demo.which") == "v1"
        # It must not pass for "already active" while a restart would bring back the other.
        expect = digest("v2" if landed else "v1")
        assert await runtime.promote("demo", digest("v1"), expect) == digest("v1")
        assert await runtime.call("demo.which") == "v1"
    assert recorded().digest == digest("v1")


async def test_a_stop_that_landed_unseen_can_be_undone(disk):
    given("v1")
    disk.fail("stopped", landed=True, unreadable=True)
    async with opened(open_database=disk.open) as runtime:
        await failure("STATE_WRITE_FAILED", operate(runtime, "stop"))
        disk.unreadable = False
        await operate(runtime, "start")
    assert not recorded().stopped


async def test_gc_spares_what_the_runtime_serves_whatever_the_history_says(disk, monkeypatch):
    monkeypatch.setattr("supervisor._store.garbage.STAGED_LATELY_SECONDS", -60)
    given("v1", staged=["v2"])
    disk.fail("removed", landed=True, unreadable=True)
    async with opened(open_database=disk.open) as runtime:
        await failure("STATE_WRITE_FAILED", operate(runtime, "remove"))
        disk.unreadable = False
        assert await collect_garbage(runtime) == [digest("v2")]


async def test_a_rejection_that_cannot_be_recorded_says_so(disk):
    given(staged=["v1"])
    spoil("v1")
    disk.fail("rejected")
    async with opened(open_database=disk.open) as runtime:
        error = await failure("CANDIDATE_REJECTED", runtime.promote("demo", digest("v1")))
    assert "spoilt" in error.message
    assert "not in the history" in error.message


async def test_a_worker_is_restarted_even_if_its_crash_cannot_be_recorded(disk):
    given("v1")
    disk.fail("crashed")
    async with opened(open_database=disk.open) as runtime:
        await failure("WORKER_LOST", runtime.call("demo.crash"))
        assert await runtime.call("demo.which") == "v1"
    assert kinds() == ["promoted"]


async def test_a_log_that_cannot_be_written_stops_neither_a_promotion_nor_shutdown():
    def broken(*_, **__):
        raise BrokenPipeError

    given("v1", staged=["v2"])
    async with opened(log=broken) as runtime:
        assert await runtime.promote("demo", digest("v2")) == digest("v2")
    assert (recorded().digest, processes.alive()) == (digest("v2"), [])
