"""Promotions, rollbacks and starters under a contract."""

import contextlib
import os
import sys
from pathlib import Path

import trio

from supervisor._common.location import Location
from supervisor._store import files, garbage
from supervisor._store.starters import Starter
from supervisor._store.store import Store
from supervisor._store.verification import verify
from support import processes
from support.packages import events
from support.running import SLEEP, appears, failure, guards_killed
from support.versions import (
    collect_garbage,
    digest,
    given,
    hold,
    kinds,
    last_event,
    recorded,
    refusal,
    source,
    stage,
)


async def test_only_a_version_that_passes_is_promoted(operator, by_label):
    contract = (await operator.set(by_label)).contract
    assert contract == files.digest_of(by_label.encode())
    await operator.promote("v1")
    Path("v2.bad").touch()
    error = await failure("GATE_FAILED", operator.promote("v2"))
    assert error.details["failed"] == ["test_label"]
    assert await operator.runtime.call("demo.which") == "v1"
    assert not Path("v2.pid").exists()
    assert kinds() == ["contract_set", "gate_passed", "promoted", "gate_failed", "rejected"]
    reports = [event.details for event in events(".") if "evidence" in event.details]
    assert [(each["digest"], each["contract"], each["passed"]) for each in reports] == [
        (digest("v1"), contract, True),
        (digest("v2"), contract, False),
    ]


async def test_a_contract_outlasts_removal_and_a_restart_until_it_is_removed(operating, simulated):
    given("v1")
    Path("v1.bad").touch()
    async with operating() as operator:
        await operator.set(simulated)
        await operator.runtime.remove("demo")
    async with operating() as operator:
        await failure("GATE_FAILED", operator.promote("v1"))
        error = await failure("APPROVAL_REQUIRED", operator.unset(approve=False))
        assert "dropped: test_label" in error.message
        await operator.unset(approve=True)
        await failure("NOT_FOUND", operator.check("v1"))
        await operator.promote("v1")
    # No `rejected`, which would cost a version that has served its place as a rollback target.
    assert kinds()[2:] == ["removed", "gate_failed", "contract_removed", "promoted"]


async def test_a_rollback_is_gated_only_to_a_version_that_never_served(operating, simulated):
    given("v1", "v2", staged=["v3"])
    for label in ("v1", "v3"):
        Path(f"{label}.bad").touch()
    async with operating() as operator:
        await operator.set(simulated)
        await failure("GATE_FAILED", operator.runtime.rollback("demo", to=digest("v3")))
        assert await operator.runtime.rollback("demo") == digest("v1")
    assert kinds()[3:] == ["gate_failed", "rejected", "rolled_back"]


async def test_a_running_gate_holds_up_a_new_contract_but_no_rollback(
    operating, simulated, gate, begin
):
    given("v1", "v2")
    Path("held").write_text(f"touch gating; {gate.wait}")
    async with operating() as operator:
        await operator.set(simulated)
        promotion = await begin(operator.promote("v3", expect=digest("v2")))
        await appears("gating")
        replacement = await begin(operator.set("def test_b(): pass", approve=True))
        assert await operator.runtime.rollback("demo") == digest("v1")
        gate.open()
        await failure("CONFLICT", promotion.result())
        await replacement.result()
    assert kinds()[3:] == ["rolled_back", "gate_passed", "contract_set"]


async def test_a_contract_that_is_set_during_a_promotion_comes_after_it(operator, gate, begin):
    hold("v1", gate)
    promotion = await begin(operator.promote("v1"))
    await appears("activating")
    setting = await begin(operator.set("def test_a(): assert False"))
    await processes.until(lambda: os.path.exists(Location(".").contracts))
    gate.open()
    await promotion.result()
    await setting.result()
    assert kinds() == ["promoted", "contract_set"]


async def test_gc_keeps_what_is_in_the_gate_or_waits_for_it(
    operating, simulated, gate, begin, monkeypatch
):
    monkeypatch.setattr(garbage, "STAGED_LATELY_SECONDS", -60)
    given(staged=["v1", "v2", "v3"])
    Path("held").write_text(f"rm held; touch gating; {gate.wait}")
    async with operating() as operator:
        runtime = operator.runtime
        await operator.set(simulated)
        promotion = await begin(runtime.promote("demo", digest("v1")))
        check = await begin(operator.check("v2"))
        await appears("gating")
        with trio.fail_after(processes.PATIENCE):  # until the second one waits for the gate
            while len((await runtime.gc(dry_run=True)).removed) > 1:
                pass
        assert await collect_garbage(runtime) == [digest("v3")]
        gate.open()
        assert await promotion.result() == digest("v1")
        await check.result()
        assert await collect_garbage(runtime) == [digest("v2")]


async def test_shutdown_waits_for_a_running_gate_and_its_promotion(operator, by_label, gate, begin):
    Path("held").write_text(f"touch gating; {gate.wait}")
    await operator.set(by_label)
    await stage(operator.runtime, source("v1"))
    promotion = await begin(operator.runtime.promote("demo", digest("v1")))
    await appears("gating")
    shutdown = await begin(operator.runtime.shutdown(drain=0))
    gate.open()
    await shutdown.result()
    assert await promotion.result() == recorded().digest == digest("v1")


async def test_a_forced_shutdown_abandons_a_gate_and_leaves_nothing(operator, workspace, begin):
    script = f"setsid {SLEEP} & touch {workspace}/gating; {SLEEP}"
    await operator.set(
        f"async def test_a(package): await package.call('run', {{'script': {script!r}}})"
    )
    promotion = await begin(operator.promote("v1"))
    await appears("gating")
    operator.runtime.service.force_shutdown()
    await failure("SHUTTING_DOWN", promotion.result())
    assert promotion.survivors == []
    assert kinds() == ["contract_set"]


async def test_a_gate_that_may_still_run_fails_its_promotion_and_the_shutdown(
    operator, workspace, begin
):
    script = f"cd {workspace}; echo $$ >pid; exec {SLEEP}"
    await operator.set(f"import os\ndef test_a(): os.execlp('sh', 'sh', '-c', {script!r})")
    promotion = await begin(operator.promote("v1"))
    async with guards_killed():
        await failure("EXEC_CLEANUP", promotion.result())
        await failure("EXEC_CLEANUP", operator.runtime.shutdown())
    assert kinds() == ["contract_set"]


async def test_without_the_extra_only_a_rollback_goes_through(operating, by_label, monkeypatch):
    given("v1", "v2")
    monkeypatch.setitem(sys.modules, "pytest_trio", None)
    async with operating() as operator:
        await failure("UNAVAILABLE", operator.set(by_label, [("bad", "test_label")]))
        await operator.set(by_label)
        assert "[gate]" in (await failure("UNAVAILABLE", operator.promote("v3"))).message
        await operator.runtime.rollback("demo")
    assert kinds()[2:] == ["contract_set", "rolled_back"]


async def test_a_damaged_contract_refuses_promotion_until_it_is_set_again(operator, by_label):
    stored = Path(files.path_of(Location(".").contracts, (await operator.set(by_label)).contract))
    stored.unlink()
    stored.write_text("def test_a(): pass")
    await failure("STATE_CORRUPT", operator.promote("v1"))
    refusal("STATE_CORRUPT", verify, Location("."))
    assert not (await operator.set(by_label)).changed
    assert stored.read_text() == by_label


async def test_a_garbled_record_of_a_contract_blocks_no_rollback(operating):
    given("v1", "v2")
    with contextlib.closing(Store(Location("."))) as store:
        store.record("contract_set", "demo", None, actor="tester", details={"contract": 1})
    async with operating() as operator:
        await failure("STATE_CORRUPT", operator.promote("v3"))
        assert await operator.runtime.rollback("demo") == digest("v1")


def shipping(*labels):
    Path("shipped").mkdir(exist_ok=True)
    versions = tuple(files.write("shipped", source(label)) for label in labels)
    return {"demo": Starter("demo", versions[-1], versions, "shipped")}


async def test_a_starter_must_pass_to_arrive_and_be_accepted_to_upgrade(operating, simulated):
    async with operating(starters=shipping("v1")) as operator:
        await operator.set(simulated, needs_acceptance=True)
        Path("v1.bad").touch()
        await failure("GATE_FAILED", operator.runtime.call("demo.which"))
        await operator.unset(approve=True)
        assert await operator.runtime.call("demo.which") == "v1"
        await operator.set(simulated, needs_acceptance=True)
    for _ in range(2):
        async with operating(starters=shipping("v1", "v2")) as operator:
            assert await operator.runtime.call("demo.which") == "v1"
        assert kinds()[-2:] == ["contract_set", "gate_passed"]
    async with operating(starters=shipping("v1", "v2")) as operator:
        await operator.accept(last_event().details["evidence"])
        assert await operator.runtime.call("demo.which") == "v2"
