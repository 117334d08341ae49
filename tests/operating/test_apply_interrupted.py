"""Whatever fails or comes between, `apply` changes every package or none."""

from pathlib import Path

import pytest
import trio

from supervisor._common.location import Location
from supervisor._gate import runner
from supervisor._store import garbage
from supervisor._store.verification import verify
from support import processes, versions
from support.canaries import until_decided
from support.descriptions import (
    changes,
    contract,
    describe,
    given,
    hold_in_gate,
    last_events,
    recorded,
    serving,
    simulated_gate,
)
from support.dying import steps_until_killed
from support.running import appears, failure, has_ended
from support.runtime_fixtures import begin, disk
from support.versions import digest, hold, kill_worker, mend, opened, spoil

__all__ = ["begin", "disk"]

OLD, NEW = ["a1", "b1", "c1"], ["a2+", "b2"]


@pytest.fixture(autouse=True)
def old_state_and_a_new_description(workspace, no_process_outlives_the_test, monkeypatch):
    """With `prune`, it sets a contract, changes two versions and removes a package."""
    monkeypatch.setattr(runner, "run", simulated_gate)
    given(*OLD)
    describe("a2", "b2", a=contract())


async def assert_unchanged(runtime):
    assert await serving(runtime, "abc") == recorded() == OLD


async def test_nothing_changes_if_the_last_package_fails_any_step(disk, begin):
    async def refused(code, folder="deploy"):
        error = await failure(code, runtime.apply(folder, prune=True))
        await assert_unchanged(runtime)
        return error.message

    async with opened(open_database=disk.open) as runtime:
        failing = describe("a2", "b2", b=contract("b2"), folder="failing")
        await refused("GATE_FAILED", failing)
        for label in "b2", "b1":  # with a new version, and with the active one
            blind = describe("a2", label, b=contract(controls=["b3"]), folder="blind")
            await refused("GATE_UNTRUSTED", blind)
        assert not Path("a2.pid").exists()  # no candidate starts until every gate is passed

        spoil("b2")
        error = await failure("CANDIDATE_REJECTED", runtime.apply("deploy", prune=True))
        assert has_ended(int(Path("a2.pid").read_text()))
        assert (error.details["package"], last_events(1)) == ("b", ["rejected b"])
        await assert_unchanged(runtime)
        mend("b2")

        for write in "promoting", "contract_set":
            disk.fail(write)
            await refused("STATE_WRITE_FAILED")

        await runtime.apply("deploy", prune=True)
        assert (await serving(runtime), recorded()) == (["a2", "b2"], NEW)


async def test_a_write_that_landed_unseen_is_followed_by_all_packages_at_once(disk):
    given("a1", "b1")
    async with opened(open_database=disk.open) as runtime:
        assert await serving(runtime) == ["a1", "b1"]
        disk.fail("promoted", landed=True, unreadable=True)
        error = await failure("STATE_WRITE_FAILED", runtime.apply(describe("a2", "b2")))
        assert error.details["outcome"] == "unknown"
        disk.unreadable = False
        assert await serving(runtime) == ["a1", "b1"]
        await runtime.start("a")  # any change looks at the history first
        assert await serving(runtime) == ["a2", "b2"]


async def test_nothing_changes_if_one_candidate_dies_before_the_swap(disk, gate, begin):
    async def assert_rejected(applying, package):
        error = await failure("CANDIDATE_REJECTED", applying.result())
        assert error.details["package"] == package
        assert applying.survivors == []
        assert recorded() == OLD

    async with opened(open_database=disk.open) as runtime:
        hold("b2", gate)
        applying = await begin(runtime.apply("deploy", prune=True))
        await appears("activating")
        await kill_worker("a2")
        gate.open()
        await assert_rejected(applying, "a")

        write = disk.pause("promoting")
        applying = await begin(runtime.apply("deploy", prune=True))
        await write.reached()
        await kill_worker("b2")
        write.resume()
        await assert_rejected(applying, "b")


async def test_a_hold_on_one_package_refuses_the_whole_even_at_the_last_moment(disk, begin):
    async with opened(open_database=disk.open) as runtime:
        early = await runtime.hold(["c"], "somebody", 600)
        await failure("HELD", runtime.apply("deploy", prune=True))
        assert versions.kinds("a") == ["promoted"]  # nothing was tested
        await runtime.release(early.token)

        # It queues for the store behind the last write before the swap.
        write = disk.pause("promoting")
        applying = await begin(runtime.apply("deploy", prune=True))
        await write.reached()
        holding = await begin(runtime.hold(["a", "b", "c"], "somebody", 600))
        write.resume()
        await failure("HELD", applying.result())
        assert (applying.survivors, recorded()) == ([], OLD)

        await failure("FENCED", runtime.apply("deploy", prune=True, token=early.token))
        await runtime.apply("deploy", prune=True, token=(await holding.result()).token)
        assert recorded() == NEW


async def test_a_forced_shutdown_abandons_the_whole(disk, begin):
    write = disk.pause("promoting")
    async with opened(open_database=disk.open) as runtime:
        applying = await begin(runtime.apply("deploy", prune=True))
        await write.reached()
        runtime.service.force_shutdown()
        write.resume()
        await failure("SHUTTING_DOWN", applying.result())
    assert recorded() == OLD


FILE = ["before the file is synced", "before the folder is synced"]
DURABLE_STEPS = [
    "before the folder is synced",  # that of contracts is new
    *FILE,  # the contract
    *(*FILE, "inside staged", "after staged", "inside gate_passed", "after gate_passed"),  # a
    *(*FILE, "inside staged", "after staged"),  # b
    *("inside promoting", "after promoting"),
    *("inside contract_set", "after contract_set"),  # the one write of all that changes
]

SIMULATE_THE_GATE = """
from supervisor._gate import runner
from support.descriptions import simulated_gate
runner.run = simulated_gate
"""


@pytest.mark.parametrize("fatal", range(len(DURABLE_STEPS) + 1))
async def test_a_runtime_killed_at_any_durable_step_has_changed_every_package_or_none(fatal):
    work = 'await runtime.apply("deploy", prune=True)'
    steps = await steps_until_killed(fatal, work, before=SIMULATE_THE_GATE)
    # The last case dies only after `apply` has returned. So the list misses no step.
    assert steps == DURABLE_STEPS[: fatal + 1]

    assert verify(Location("."))["ok"]
    has_landed = "after contract_set" in steps
    assert recorded() == (NEW if has_landed else OLD)
    async with opened() as runtime:
        assert len((await runtime.apply("deploy", prune=True)).changes) == (0 if has_landed else 3)
    assert recorded() == NEW


async def test_no_call_fails_and_no_caller_sees_a_new_version_and_then_an_old_one(
    disk, gate, begin
):
    seen = {"ab": [], "ba": []}

    async def keep_calling(names):
        while not applying.settled.is_set():
            seen[names] += [label[1] for label in await serving(runtime, names)]

    async with opened(open_database=disk.open) as runtime, trio.open_nursery() as nursery:
        await serving(runtime)
        hold("b2", gate)
        write = disk.pause("contract_set")
        applying = await begin(runtime.apply("deploy"))
        for names in seen:
            nursery.start_soon(keep_calling, names)
        await appears("activating")
        assert await serving(runtime) == ["a1", "b1"]  # although a2 is ready
        gate.open()
        await write.reached()
        assert await serving(runtime) == ["a2", "b2"]
        await processes.until(lambda: all("2" in numbers for numbers in seen.values()))
        write.resume()
        await applying.result()
    assert all(numbers == sorted(numbers) for numbers in seen.values())


async def test_two_applies_take_turns_and_the_second_prunes_what_the_first_added(gate, begin):
    async with opened() as runtime:
        await runtime.remove("c")
        hold_in_gate("a2", gate)
        first = await begin(runtime.apply(describe("a2", "c2", a=contract(), folder="first")))
        await appears("testing")
        second = await begin(runtime.apply(describe("b2", folder="second"), prune=True))
        # A dry run waits for neither.
        plan = await runtime.apply("second", prune=True, dry_run=True)
        assert changes(plan) == [("a1", None, None), ("b1", "b2", None)]
        gate.open()
        await first.result()
        await second.result()
    assert recorded() == ["b2"]


async def test_a_rollback_need_not_wait_for_the_tests_and_what_it_changed_is_then_gated(
    gate, begin
):
    given("b2")
    describe("a2", "b2", a=contract(), b=contract("b2"))  # b2 is active, so it needs no test yet
    async with opened() as runtime:
        hold_in_gate("a2", gate)
        applying = await begin(runtime.apply("deploy"))
        await appears("testing")
        await runtime.rollback("b")
        gate.open()
        await failure("GATE_FAILED", applying.result())
    assert recorded() == OLD


async def test_a_promotion_that_waited_for_an_apply_must_pass_the_contract_that_it_set(gate, begin):
    versions.given(staged=["a3"], package="a")
    describe("a2", "b2", a=contract("a3"))
    async with opened() as runtime:
        hold("b2", gate)
        applying = await begin(runtime.apply("deploy", prune=True))
        await appears("activating")
        promoting = await begin(runtime.promote("a", digest("a3")))
        rolling_back = await begin(runtime.rollback("b"))
        gate.open()
        await applying.result()
        await failure("GATE_FAILED", promoting.result())
        await rolling_back.result()
    assert recorded() == ["a2+", "b1"]


async def test_gc_during_an_apply_spares_the_versions_that_are_on_their_way(
    gate, begin, monkeypatch
):
    monkeypatch.setattr(garbage, "STAGED_LATELY_SECONDS", -3600)
    versions.given(staged=["c3"], package="c")
    async with opened() as runtime:
        hold_in_gate("b2", gate)
        applying = await begin(runtime.apply(describe("a2", "b2", b=contract())))
        await appears("testing")
        collected = await versions.collect_garbage(runtime)
        gate.open()
        assert collected == [digest("c3")]
        await applying.result()
    assert recorded() == ["a2", "b2+", "c1"]


async def test_a_file_that_changes_during_an_apply_is_not_run(gate, begin):
    async with opened() as runtime:
        hold_in_gate("a2", gate)
        applying = await begin(runtime.apply("deploy"))
        await appears("testing")
        Path(f"deploy/hashes/{digest('b2')}.py").write_bytes(versions.source("b3"))
        gate.open()
        assert (await failure("INVALID_ARGUMENT", applying.result())).details["package"] == "b"
    assert recorded() == OLD


async def test_a_package_that_stays_as_it_is_can_be_changed_while_the_others_start(gate, begin):
    async with opened() as runtime:
        await runtime.apply(describe("a2", "b1", folder="first", a=contract()))
        hold("b2", gate)
        applying = await begin(runtime.apply("deploy"))
        await appears("activating")
        await runtime.check("a", digest("a2"))  # which needs its gate lock
        await runtime.rollback("a")  # which needs its change lock, as a recovery does
        gate.open()
        await applying.result()
        assert await serving(runtime) == ["a1", "b2"]


async def test_it_warns_of_a_version_that_was_withdrawn_as_a_canary():
    versions.given(staged=["b2"], package="b")
    async with opened() as runtime:
        await runtime.promote("b", digest("b2"), canary=100)
        await failure("WORKER_LOST", runtime.call("b.crash"))
        await until_decided(runtime)
        for dry_run in (True, False):
            [warning] = (await runtime.apply("deploy", dry_run=dry_run)).warnings
            assert f"had withdrawn b@{digest('b2')[:12]}" in warning


async def test_an_approval_does_not_cover_a_contract_that_is_set_meanwhile(gate, begin):
    Path("contract.py").write_bytes(contract()[0])
    hold_in_gate("b2", gate)
    async with opened() as runtime:
        folder = describe("a1", "b2", folder="other", b=contract())
        applying = await begin(runtime.apply(folder, approve=True))
        await appears("testing")
        await runtime.set_contract("a", "contract.py")
        gate.open()
        assert (await failure("CONFLICT", applying.result())).details["package"] == "a"
    assert recorded() == ["a1+", "b1", "c1"]
