"""Restarts and automatic rollback: whose fault a death is, and what follows from it."""

import contextlib
import os
import signal
import time
from pathlib import Path

import pytest
import trio
import trio.testing

from supervisor._common.location import Location
from supervisor._store.store import Store
from support import processes
from support.running import appears, failure, has_ended, pid_in
from support.versions import (
    digest,
    generations,
    given,
    held_call,
    hold,
    kill_worker,
    kinds,
    last_event,
    mend,
    opened,
    operate,
    recorded,
    source,
    spoil,
    stage,
    until_generations,
)


def crashed_twice(label):
    """One more crash condemns the version."""
    with contextlib.closing(Store(Location("."))) as store:
        for _ in range(2):
            store.record("crashed", "demo", digest(label), actor="automatic")


async def crash(runtime):
    await failure("WORKER_LOST", runtime.call("demo.crash"))


async def test_a_dead_worker_is_restarted_and_the_third_crash_rolls_back():
    given("v1", "v2")
    async with opened() as runtime:
        first = await runtime.call("demo.pid")
        await kill_worker("v2")
        await processes.until(lambda: Path("v2.pid").read_text() not in ("", f"{first}\n"))
        await crash(runtime)
        assert await runtime.call("demo.which") == "v2"
        await crash(runtime)
        assert await runtime.call("demo.which") == "v1"
    assert kinds()[2:] == ["crashed", "crashed", "crashed", "rolled_back"]
    event = last_event()
    assert (event.actor, event.previous, event.digest) == ("automatic", digest("v2"), digest("v1"))
    assert "crashed 3 times" in event.reason
    assert "exited with 7" in event.reason


async def test_the_back_off_doubles_up_to_its_cap(mock_clock):
    given("v1")
    timings = {"first_back_off": 1000, "longest_back_off": 2500, "crash_window": 3600}
    async with opened(**timings) as runtime:
        mock_clock.rate = 1
        await runtime.call("demo.which")
        for back_off in (1000, 2000, 2500):
            # A lost keeper is nobody's crash, so the version is never given up on.
            await kill_keeper(runtime)
            await trio.testing.wait_all_tasks_blocked()
            mock_clock.jump(back_off - 100)
            await trio.testing.wait_all_tasks_blocked()
            assert not await generations(runtime)
            mock_clock.jump(100)
            await until_generations(runtime, bool)
            assert await runtime.call("demo.which") == "v1"


async def kill_keeper(runtime):
    """Returns once the worker's generation is disposed."""
    worker = await runtime.call("demo.pid")
    [keeper] = [process.parent for process in processes.alive() if process.pid == worker]
    os.kill(keeper, signal.SIGKILL)
    await until_generations(runtime, lambda left: all(each.worker_pid != worker for each in left))


async def test_a_version_that_cannot_start_gives_way_to_the_nearest_that_can():
    given("v1", "v2", "v3")
    spoil("v3")
    spoil("v2")
    async with opened() as runtime:
        assert await runtime.call("demo.which") == "v1"
    assert kinds()[3:] == ["crashed", "rejected", "rolled_back"]
    assert "cannot start" in last_event().reason
    assert "spoilt" in last_event().reason


async def test_a_fault_that_all_versions_share_costs_no_rollback_target():
    given("v1", "v2", "v3")
    for label in ("v1", "v2", "v3"):
        spoil(label)
    async with opened() as runtime:
        await failure("UNAVAILABLE", runtime.call("demo.which"))
        assert kinds()[3:] == ["crashed", "unavailable"]
        mend("v2")
        assert await runtime.rollback("demo") == digest("v2")


async def test_retrying_an_unavailable_version_does_not_retry_its_rollback_targets():
    given("v1", "v2")
    spoil("v2")
    with contextlib.closing(Store(Location("."))) as store:
        store.record("unavailable", "demo", digest("v2"), actor="automatic", reason="it crashed")
    await trio.sleep(1)  # for the window to pass, which must outlast the failure that follows
    async with opened(crash_window=1) as runtime:
        await failure("UNAVAILABLE", runtime.call("demo.which"))
    assert (Path("v1.pid").exists(), Path("v2.pid").exists()) == (False, True)


@pytest.mark.parametrize("waiting", ["promotion", "shutdown", "nothing"])
async def test_a_slow_rollback_gives_way_to_what_waits_for_it(begin, gate, waiting):
    given("v1", "v2", "v3", staged=["v4"])
    spoil("v3")
    spoil("v2")
    hold("v2", gate)
    async with opened(fall_back=0) as runtime:
        call = await begin(runtime.call("demo.which"))
        await appears("activating")
        if waiting == "promotion":
            waiter = await begin(runtime.promote("demo", digest("v4")))
        else:
            waiter = await begin(runtime.shutdown(0)) if waiting == "shutdown" else call
        gate.open()
        await waiter.result()
    assert Path("v1.pid").exists() == (waiting == "nothing")
    assert ("rolled_back" in kinds()) == (waiting == "nothing")


async def test_a_slow_rollback_whose_last_target_fails_marks_the_package_unavailable(begin, gate):
    given("v1", "v2")
    spoil("v2")
    spoil("v1")
    hold("v1", gate)
    async with opened(fall_back=0) as runtime:
        await begin(runtime.call("demo.which"))
        await appears("activating")
        shutdown = await begin(runtime.shutdown(0))
        gate.open()
        await shutdown.result()
    assert kinds()[2:] == ["crashed", "unavailable"]


async def test_a_rollback_that_began_before_shutdown_goes_on_to_a_target_that_starts():
    given("v1", "v2", "v3")
    crashed_twice("v3")
    spoil("v2")
    async with opened() as runtime:
        await crash(runtime)
    assert kinds()[6:] == ["rejected", "rolled_back"]


async def test_a_failed_package_with_no_rollback_target_is_unavailable_and_others_serve():
    given("v1")
    given("v2", package="other")
    spoil("v1")
    async with opened() as runtime:
        error = await failure("UNAVAILABLE", runtime.call("demo.which"))
        assert "spoilt" in error.message
        listed = await runtime.tools()
        assert {tool.name.partition(".")[0] for tool in listed.tools} == {"other"}
        assert list(listed.unavailable) == ["demo"]
        assert await runtime.call("other.which") == "v2"
    mend("v1")
    async with opened() as runtime:
        await failure("UNAVAILABLE", runtime.call("demo.which"))
        await operate(runtime, "start")
        assert await runtime.call("demo.which") == "v1"
    assert kinds() == ["promoted", "crashed", "unavailable", "started"]


async def test_a_version_that_was_given_up_on_is_tried_again_after_the_window():
    given("v1")
    with contextlib.closing(Store(Location("."))) as store:
        store.record("unavailable", "demo", digest("v1"), actor="automatic", reason="it crashed")
    async with opened(crash_window=0) as runtime:
        assert await runtime.call("demo.which") == "v1"
    assert (kinds()[-1], recorded().unavailable) == ("recovered", None)


@pytest.mark.parametrize(
    ("statement", "cause"),
    [
        ("raise OSError(24, 'Too many open files')", "Too many open files"),
        ("import uninstalled_since", "uninstalled_since"),
    ],
)
async def test_a_start_that_the_host_fails_condemns_no_version(statement, cause):
    given("v1", "v2")
    spoil("v2", statement)
    async with opened() as runtime:
        assert cause in (await failure("UNAVAILABLE", runtime.call("demo.which"))).message
        mend("v2")
        assert await runtime.call("demo.which") == "v2"
    assert kinds() == ["promoted", "promoted"]


async def test_a_lost_keeper_condemns_no_version():
    given("v1", "v2")
    crashed_twice("v2")
    async with opened() as runtime:
        await kill_keeper(runtime)
        assert await runtime.call("demo.which") == "v2"
    assert kinds()[2:] == ["crashed", "crashed"]


async def test_a_worker_that_the_runtime_kills_is_not_recorded_as_a_crash(begin):
    stuck = "@tool\nasync def stick(ctx: Context) -> None: Path('stuck').touch(); time.sleep(50)"
    async with opened(yield_after_cancel=0.01) as runtime:
        await runtime.promote("demo", await stage(runtime, source("v1", stuck)))
        first = await runtime.call("demo.pid")
        call = await begin(runtime.call("demo.stick"))
        await appears("stuck")
        call.scope.cancel()
        await call.settled.wait()
        assert await runtime.call("demo.pid") != first
    assert kinds() == ["promoted"]


async def test_the_death_of_a_draining_worker_costs_only_its_own_calls(nursery, gate):
    given("v1", staged=["v2"])
    crashed_twice("v1")
    async with opened() as runtime:
        call = await held_call(nursery, runtime, gate)
        await runtime.promote("demo", digest("v2"))
        await kill_worker("v1")
        await failure("WORKER_LOST", call.result())
        assert [process.pid for process in call.survivors] == [await runtime.call("demo.pid")]
    assert kinds()[3:] == ["promoted"]


@pytest.mark.parametrize(("succeeds", "serves"), [(True, "v3"), (False, "v1")])
async def test_an_automatic_rollback_yields_to_a_promotion_that_succeeds(
    gate, begin, succeeds, serves
):
    given("v1", "v2", staged=["v3"])
    crashed_twice("v2")
    hold("v3", gate)
    if not succeeds:
        spoil("v3")
    async with opened() as runtime:
        promotion = await begin(runtime.promote("demo", digest("v3")))
        await crash(runtime)
        await processes.until(lambda: kinds().count("crashed") == 3)
        gate.open()
        await promotion.settled.wait()
        await operate(runtime, "start")  # changes nothing, but has its turn after the recovery
        assert await runtime.call("demo.which") == serves
    assert kinds()[5:] == (["promoted"] if succeeds else ["rejected", "rolled_back"])


async def test_no_automatic_rollback_starts_during_shutdown(nursery, gate, begin):
    given("v1", "v2")
    crashed_twice("v2")
    async with opened() as runtime:
        call = await held_call(nursery, runtime, gate)
        await begin(runtime.shutdown(drain=50))
        await kill_worker("v2")
        await failure("WORKER_LOST", call.result())
    assert (kinds()[2:], Path("v1.pid").exists()) == (["crashed"] * 3, False)


async def test_an_automatic_rollback_that_was_queued_does_not_start_during_shutdown(
    gate, begin, disk
):
    given("v1", "v2", staged=["v3"])
    crashed_twice("v2")
    hold("v3", gate)
    spoil("v3")
    write = disk.pause("crashed")
    async with opened(open_database=disk.open) as runtime:
        promotion = await begin(runtime.promote("demo", digest("v3")))
        await appears("activating")
        await crash(runtime)
        await begin(runtime.shutdown())
        gate.open()
        # The promotion is to end while the crash is still being judged.
        candidate = await pid_in("v3.pid")
        await processes.until(lambda: has_ended(candidate))
        write.resume()
        await failure("CANDIDATE_REJECTED", promotion.result())
    assert (recorded().digest, Path("v1.pid").exists()) == (digest("v2"), False)


async def test_a_crash_just_before_shutdown_is_still_rolled_back():
    """Or a runtime that lives for one call would never get to it."""
    given("v1", "v2")
    crashed_twice("v2")
    async with opened() as runtime:
        await crash(runtime)
    assert recorded().digest == digest("v1")


async def test_a_stop_cancels_the_restart_and_answers_the_calls_that_wait_for_it(begin):
    given("v1")
    async with opened(first_back_off=1000, longest_back_off=1000) as runtime:
        await crash(runtime)
        dead = await pid_in("v1.pid")
        call = await begin(runtime.call("demo.which"))
        await operate(runtime, "stop")
        await failure("UNAVAILABLE", call.result())
    assert await pid_in("v1.pid") == dead


@pytest.mark.parametrize("clock_is_set", ["before the runtime starts", "while it runs"])
async def test_an_unavailable_package_is_tried_again_although_the_clock_was_set_back(
    mock_clock, monkeypatch, clock_is_set
):
    mock_clock.rate, wall = 1, time.time
    given("v1")
    with contextlib.closing(Store(Location("."))) as store:
        store.record("unavailable", "demo", digest("v1"), actor="automatic", reason="it crashed")
    if clock_is_set == "before the runtime starts":
        monkeypatch.setattr(time, "time", lambda: wall() - 7200)
    async with opened(crash_window=1000) as runtime:
        monkeypatch.setattr(time, "time", lambda: wall() - 7200)
        await failure("UNAVAILABLE", runtime.call("demo.which"))
        mock_clock.jump(1001)
        assert await runtime.call("demo.which") == "v1"
