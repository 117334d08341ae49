"""Rollback at an operator's request."""

from supervisor._common import limits
from support.packages import install
from support.running import failure
from support.versions import (
    digest,
    given,
    hold,
    kinds,
    last_event,
    opened,
    recorded,
    source,
    spoil,
    stage,
)


async def test_repeated_rollbacks_walk_back_and_only_a_name_goes_forward():
    given("v1", "v2", "v3")
    async with opened() as runtime:
        for left, label in (("v3", "v2"), ("v2", "v1")):
            assert await runtime.rollback("demo", reason="worse") == digest(label)
            assert await runtime.call("demo.which") == label
            event = last_event()
            assert (event.kind, event.reason) == ("rolled_back", "worse")
            assert (event.previous, event.digest) == (digest(left), digest(label))
        error = await failure("NOT_FOUND", runtime.rollback("demo"))
        assert "no earlier working version" in error.message
        assert await runtime.rollback("demo", to=digest("v3")[:10]) == digest("v3")
        assert await runtime.call("demo.which") == "v3"


async def test_a_target_that_no_longer_starts_is_rejected_and_then_passed_over():
    given("v1", "v2", "v3")
    spoil("v2")
    async with opened() as runtime:
        await failure("CANDIDATE_REJECTED", runtime.rollback("demo"))
        assert recorded().digest == digest("v3")
        assert await runtime.rollback("demo") == digest("v1")
    assert kinds()[3:] == ["rejected", "rolled_back"]


async def test_a_version_written_without_allow_truncated_still_rejects_overflow():
    body = """
        @tool
        async def read(ctx: Context) -> str:
            return (await ctx.exec(["echo", "123456"], max_bytes=4{})).stdout
    """
    async with opened() as runtime:
        await install(runtime, ".", "demo", body.format(""))
        await install(runtime, ".", "demo", body.format(", allow_truncated=True"))
        assert await runtime.call("demo.read") == "1234"
        await runtime.rollback("demo")
        await failure("EXEC_OUTPUT_LIMIT", runtime.call("demo.read"))


async def test_changes_past_the_limit_are_busy_but_a_rollback_never_is(gate, begin, monkeypatch):
    monkeypatch.setattr(limits, "CHANGES", 2)
    given("v1", staged=["v2"])
    hold("v2", gate)
    async with opened() as runtime:
        promotions = [await begin(runtime.promote("demo", digest("v2"))) for _ in range(2)]
        await promotions[1].cancel()  # its change still waits, and so still counts
        await failure("BUSY", stage(runtime, source("v3")))
        rollback = await begin(runtime.rollback("demo"))
        gate.open()
        assert await rollback.result() == digest("v1")
        assert await runtime.promote("demo", digest("v2")) == digest("v2")
