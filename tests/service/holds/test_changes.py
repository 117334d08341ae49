"""A hold against changes that are under way, and against what the runtime does by itself."""

from pathlib import Path

import pytest

from supervisor._api.packages import StageRequest
from supervisor._store import files, holds
from supervisor._store.database import Database
from supervisor._store.starters import Starter
from support import processes
from support.running import appears, failure
from support.versions import (
    Disk,
    Pause,
    digest,
    given,
    hold,
    kind_written,
    kinds,
    opened,
    recorded,
    source,
    spoil,
)


async def take(runtime, ttl=3600, holder="ada", package="demo"):
    return (await runtime.hold([package], holder, ttl)).token


def break_hold(runtime, token=None):
    return runtime.release("demo", force=True)


def set_contract(runtime, token=None):
    Path("contract.py").write_text("def test_it(): pass\n")
    return runtime.set_contract("demo", "contract.py", token=token)


_INTERFERENCES = {
    "taken": lambda runtime, _: take(runtime),
    "broken": break_hold,
    "released": lambda runtime, token: runtime.release(token),
    "expired": lambda runtime, token: runtime.renew(token, 1e-9),
}


@pytest.mark.parametrize(
    ("what", "step"),
    [
        ("taken", "promoting"),
        ("broken", "promoting"),
        ("released", "activating"),
        ("expired", "activating"),
    ],
)
async def test_a_promotion_is_checked_against_holds_again_at_its_commit(begin, gate, what, step):
    given("v1", staged=["v2"])
    disk = Disk()
    async with opened(open_database=disk.open) as runtime:
        token = None if what == "taken" else await take(runtime)
        pause = disk.pause("promoting") if step == "promoting" else hold("v2", gate)
        promotion = await begin(runtime.promote("demo", digest("v2"), token=token))
        await (pause.reached() if pause else appears("activating"))
        interference = await begin(_INTERFERENCES[what](runtime, token))
        if pause:
            pause.resume()
        await interference.result()
        gate.open()
        await failure("FENCED" if token else "HELD", promotion.result())
        assert promotion.survivors == []
        assert await runtime.call("demo.which") == "v1"
    assert recorded().digest == digest("v1")
    assert kinds().count("promoted") == 1 and "rejected" not in kinds()


async def test_no_hold_is_broken_between_a_promotions_last_check_and_its_record(begin):
    """Or the version would serve calls for a moment, and then be refused as if it never had."""
    pause = Pause()

    class PausedInTheLastCheck(Database):
        is_next = False

        def commit(self, statements):
            super().commit(statements)
            self.is_next = kind_written(statements) == "promoting"

        def query(self, sql, *parameters):
            rows = super().query(sql, *parameters)
            if self.is_next and "FROM holds" in sql:
                self.is_next = False
                pause()
            return rows

    given("v1", staged=["v2"])
    async with opened(open_database=PausedInTheLastCheck) as runtime:
        promotion = await begin(runtime.promote("demo", digest("v2"), token=await take(runtime)))
        await pause.reached()
        breaking = await begin(break_hold(runtime))
        pause.resume()
        await promotion.result()
        await breaking.result()
        assert await runtime.call("demo.which") == "v2"
    assert kinds() == ["promoted", "held", "promoted", "hold_broken"]


@pytest.mark.parametrize("verb", ["start", "stop", "remove", "set_contract", "remove_contract"])
async def test_a_change_is_checked_against_holds_again_as_it_is_recorded(verb, monkeypatch):
    check_fence = holds.check_fence

    def check_and_then_break_the_hold(database, package, token):
        check_fence(database, package, token)
        holds.break_hold(runtime.service.store.blocking, package, "tester", None)

    def change(verb, token=None):
        if verb == "set_contract":
            return set_contract(runtime, token)
        if verb == "remove_contract":
            return runtime.remove_contract("demo", approve=True, token=token)
        return getattr(runtime, verb)("demo", token=token)

    given("v1")
    async with opened() as runtime:
        if before := {"start": "stop", "remove_contract": "set_contract"}.get(verb):
            await change(before)
        token = await take(runtime)
        with monkeypatch.context() as patch:
            patch.setattr(holds, "check_fence", check_and_then_break_the_hold)
            await failure("FENCED", change(verb, token))
        assert kinds()[-1] == "hold_broken"
        await change(verb, await take(runtime))
        assert kinds()[-2] == "held"


async def test_what_changes_nothing_served_passes_a_hold_but_not_with_a_stale_token():
    stale = holds.new_token()
    async with opened() as runtime:
        await set_contract(runtime)
        await take(runtime)
        await failure("FENCED", runtime.request(StageRequest("demo", source("v1"), stale)))
        await runtime.request(StageRequest("demo", source("v1")))
        await failure("FENCED", runtime.check("demo", digest("v1"), token=stale))
        evidence = (await runtime.check("demo", digest("v1"))).evidence
        await failure("FENCED", runtime.accept(evidence, token=stale))
        await runtime.accept(evidence)
    assert kinds()[-3:] == ["held", "gate_passed", "accepted"]


async def test_automatic_rollback_works_under_a_hold_and_leaves_it_in_force():
    given("v1", "v2")
    spoil("v2")
    async with opened() as runtime:
        token = await take(runtime)
        assert await runtime.call("demo.which") == "v1"
        await failure("HELD", runtime.promote("demo", digest("v1")))
        await runtime.promote("demo", digest("v1"), token=token)
    assert kinds()[-3:] == ["held", "crashed", "rolled_back"]


async def test_a_hold_and_its_expiry_survive_a_restart():
    given("v1", "v2")
    async with opened() as runtime:
        stale = await take(runtime, ttl=0.01, holder="bob", package="other")
        token = await take(runtime)
    async with opened() as runtime:
        database = runtime.service.store.blocking.database
        await processes.until(lambda: holds.shown(database)[0].state == "expired")
        assert "expired" in (await failure("FENCED", runtime.rollback("demo", token=stale))).message
        await failure("HELD", runtime.rollback("demo"))
        await failure("INVALID_ARGUMENT", runtime.rollback("demo", token=7))
        assert await runtime.rollback("demo", token=token) == digest("v1")


async def test_a_hold_puts_off_a_starters_upgrade_but_not_its_first_version():
    def release(*labels):
        Path("shipped").mkdir(exist_ok=True)
        versions = tuple(files.write("shipped", source(label)) for label in labels)
        return opened(starters={"demo": Starter("demo", versions[-1], versions, "shipped")})

    async with release("v1") as runtime:
        await take(runtime)
        assert await runtime.call("demo.which") == "v1"
    async with release("v1", "v2") as runtime:
        assert await runtime.call("demo.which") == "v1"
        await break_hold(runtime)
    async with release("v1", "v2") as runtime:
        assert await runtime.call("demo.which") == "v2"
