"""The writes around an attempt, when they are slow or fail, and what `gc` keeps."""

import contextlib
import sqlite3

from supervisor._store.clock import timestamp
from support import cli
from support.payments import (
    FAIL,
    FIVE,
    NOTHING,
    RECEIPT,
    after_acting,
    leave_unknown,
    listed,
    lookup_gives,
    refused,
    runs,
    story,
    unknown,
)
from support.running import failure

FAILED = "STATE_WRITE_FAILED"


async def test_the_intent_is_written_before_the_tool_runs(runtime, disk, begin):
    disk.fail("call_started")
    await refused(FAILED, "not_done", runtime.call("pay.once", FIVE, key="a"))
    assert (runs("a"), listed()) == ([], {})

    writing = disk.pause("call_started")
    call = await begin(runtime.call("pay.once", FIVE, key="a"))
    await writing.reached()
    call.scope.cancel()
    writing.resume()
    await call.result()
    assert (runs("a"), story("a")) == ([], ["call_started", "call_not_done"])

    disk.fail("call_started", landed=True)
    assert await runtime.call("pay.once", FIVE, key="a") == "v1 run 1"

    disk.fail("call_started", landed=True, unreadable=True)
    await refused(FAILED, "not_done", runtime.call("pay.once", FIVE, key="b"))
    await refused("UNAVAILABLE", None, runtime.call("pay.once", FIVE, key="a"))
    disk.unreadable = False
    assert (runs("b"), listed()) == ([], {"b": "unknown"})


async def test_an_answer_is_recorded_although_its_caller_leaves(runtime, disk, begin):
    writing = disk.pause("call_done")
    call = await begin(runtime.call("pay.once", FIVE, key="a"))
    await writing.reached()
    assert not call.settled.is_set()
    call.scope.cancel()
    writing.resume()
    assert await runtime.call("pay.once", FIVE, key="a") == "v1 run 1"


async def test_an_outcome_that_cannot_be_written_is_told_and_then_unknown(runtime, disk):
    for kind, ending, code, outcome in [
        ("call_done", "None", FAILED, "done"),
        ("call_unknown", FAIL, "TOOL_FAILED", "unknown"),
        ("call_not_done", NOTHING, "TOOL_FAILED", "not_done"),
    ]:
        disk.fail(kind)
        after_acting(ending)
        await refused(code, outcome, runtime.call("pay.checked", FIVE, key=kind))
        assert listed()[kind] == "unknown"
        await unknown(runtime.call("pay.checked", FIVE, key=kind))
        assert len(runs(kind)) == 1

    lookup_gives(RECEIPT)
    disk.fail("call_reconciled")
    await refused(FAILED, "done", runtime.call("pay.checked", FIVE, key="call_done"))
    assert await runtime.call("pay.checked", FIVE, key="call_done") == "from the bank"

    disk.fail("resolved")
    await failure(FAILED, runtime.resolve("call_not_done", done=False))
    assert "call_not_done" in listed()
    await runtime.resolve("call_not_done", done=False)
    assert listed() == {"call_unknown": "unknown"}

    await leave_unknown(runtime, "pay.again", "again")
    disk.fail("call_started")
    await unknown(runtime.call("pay.again", FIVE, key="again"))
    assert len(runs("again")) == 1

    disk.fail("call_done", landed=True)
    assert await runtime.call("pay.again", FIVE, key="again") == "v1 run 5"


async def test_a_value_that_cannot_be_recorded_is_given_with_a_way_to_record_it(runtime, disk):
    disk.fail("call_done")
    error = await failure(FAILED, runtime.call("pay.once", FIVE, key="a"))
    assert error.details == {"key": "a", "outcome": "done", "value": "v1 run 1"}
    assert '"v1 run 1"' in error.message
    assert "supervisor resolve" in error.message
    assert "try again" not in error.message
    await runtime.resolve("a", done=True, value=error.details["value"])
    assert await runtime.call("pay.once", FIVE, key="a") == "v1 run 1"


async def test_gc_drops_old_values_and_no_key(runtime):
    for key in ("old", "recent"):
        await runtime.call("pay.again", FIVE, key=key)
    await leave_unknown(runtime, "pay.once", "lost")
    with contextlib.closing(sqlite3.connect(cli.here().database)) as database, database:
        for key, days in {"old": 31, "recent": 29, "lost": 999}.items():
            at = timestamp(seconds_ago=days * 86400)
            database.execute("UPDATE operations SET at = ? WHERE key = ?", (at, key))

    async def collect(dry_run):
        return (await runtime.gc(dry_run)).values

    assert await collect(dry_run=True) == 1
    assert await runtime.call("pay.again", FIVE, key="old") == "v1 run 1"
    assert [await collect(dry_run=False) for _ in range(2)] == [1, 0]
    for same in (FIVE, {"amount": 5.0, "to": "ann"}):
        await refused("NOT_FOUND", "done", runtime.call("pay.again", same, key="old"))
    await failure("CONFLICT", runtime.call("pay.again", {"amount": 6}, key="old"))
    await failure("CONFLICT", runtime.resolve("old", done=False))
    assert len(runs("old")) == 1
    assert await runtime.call("pay.again", FIVE, key="recent") == "v1 run 2"
    assert listed() == {"lost": "unknown"}
