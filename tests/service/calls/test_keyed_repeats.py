"""A call that is done is answered from its record, and only for the same tool and arguments."""

from support import processes
from support.payments import (
    FIVE,
    given,
    held,
    leave_unknown,
    listed,
    promote,
    refused,
    runs,
    story,
    unknown,
)
from support.running import failure
from support.versions import opened, operate


async def test_a_key_runs_its_tool_once_and_stands_for_nothing_else(runtime):
    assert await runtime.call("pay.once", FIVE, key="a") == "v1 run 1"
    for same in (FIVE, {"amount": 5.0}, {"to": "ann", "amount": 5}):
        assert await runtime.call("pay.once", same, key="a") == "v1 run 1"
    for tool, other in [
        ("pay.once", {"amount": 6}),
        ("pay.once", {"amount": 5, "to": "bob"}),
        ("pay.again", FIVE),
        ("elsewhere.once", FIVE),
    ]:
        await refused("CONFLICT", None, runtime.call(tool, other, key="a"))
    assert runs("a") == [{"amount": 5, "to": "ann"}]
    assert story("a") == ["call_started", "call_done"]

    assert await runtime.call("pay.once", FIVE, key="b") == "v1 run 2"
    assert await runtime.call("pay.once", FIVE) == "v1 run 3"
    assert await runtime.call("pay.once", FIVE) == "v1 run 4"
    assert len(runs(None)) == 2
    assert listed() == {}


async def test_a_keyed_call_that_cannot_begin_records_nothing(runtime):
    for wrong in ({}, {"amount": "five"}, {"amount": 5, "tip": 1}):
        await refused("INVALID_ARGUMENT", "not_done", runtime.call("pay.once", wrong, key="a"))
    await refused("NOT_FOUND", "not_done", runtime.call("pay.twice", FIVE, key="a"))
    for key in ("", " ", "x" * 201, "a\nb", "\udcff", 7):
        await failure("INVALID_ARGUMENT", runtime.call("pay.once", FIVE, key=key))
    assert story("a") == []
    assert await runtime.call("pay.once", FIVE, key="a") == "v1 run 1"
    assert await runtime.call("pay.once", FIVE, key="é" * 200) == "v1 run 2"


async def test_concurrent_repeats_share_one_run(runtime, nursery, begin, gate):
    at_once = [await begin(runtime.call("pay.once", FIVE, key="cold")) for _ in range(5)]
    assert {await call.result() for call in at_once} == {"v1 run 1"}

    first = await held(nursery, runtime.call("pay.once", FIVE, key="a"), gate)
    repeats = [await begin(runtime.call("pay.once", {"amount": n}, key="a")) for n in (5, 5.0)]
    assert listed() == {"a": "running"}
    # None of these waits for the attempt, or disturbs it.
    await failure("CONFLICT", runtime.call("pay.once", {"amount": 6}, key="a"))
    assert await runtime.call("pay.once", FIVE, key="b") == "v1 run 3"
    impatient = runtime.call("pay.once", FIVE, key="a", timeout=0.2)
    await refused("CALL_TIMEOUT", "unknown", impatient)
    assert not any(call.settled.is_set() for call in (first, *repeats))
    gate.open()
    assert len({await call.result() for call in (first, *repeats)}) == 1
    assert len(runs("a")) == len(runs("cold")) == 1


async def test_a_waiting_repeat_has_the_tools_own_timeout(nursery, begin, gate, mock_clock):
    mock_clock.rate = 1
    given(extra="@tool(timeout=1000)\nasync def slow(ctx): return await act(ctx)")
    async with opened(call=10_000) as runtime:
        first = await held(nursery, runtime.call("pay.slow", key="a", timeout=None), gate)
        too_early = await begin(runtime.call("pay.slow", key="a"))
        mock_clock.jump(1000)
        assert "after 1000 s" in (await failure("CALL_TIMEOUT", too_early.result())).message
        repeat = await begin(runtime.call("pay.slow", key="a"))
        gate.open()
        assert await repeat.result() == await first.result()


async def test_a_record_outlasts_promotion_removal_and_restart(nursery, gate):
    given()
    async with opened() as runtime:
        await leave_unknown(runtime, "pay.once", "lost")
        draining = await held(nursery, runtime.call("pay.once", FIVE, key="a"), gate)
        await promote(runtime, "v2", more="to: str = 'ann', express: bool = False")
        gate.open()
        assert await runtime.call("pay.once", FIVE, key="a") == "v1 run 2"
        assert await draining.result() == "v1 run 2"
        spelt_out = {"amount": 5.0, "express": False}
        assert await runtime.call("pay.once", spelt_out, key="a") == "v1 run 2"
        await failure("CONFLICT", runtime.call("pay.once", FIVE | {"express": True}, key="a"))
        assert await runtime.call("pay.once", FIVE, key="b") == "v2 run 3"
        await operate(runtime, "remove", "pay")
    async with opened() as runtime:
        assert await runtime.call("pay.once", FIVE, key="a") == "v1 run 2"
        await unknown(runtime.call("pay.once", FIVE, key="lost"))
        error = await refused("NOT_FOUND", None, runtime.call("pay.once", spelt_out, key="a"))
        assert "was used for pay.once before" in error.message
        assert processes.alive() == []
