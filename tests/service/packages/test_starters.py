"""A shipped version arrives as an ordinary promotion, at first use."""

from pathlib import Path

from supervisor._store import files
from supervisor._store.starters import Starter
from support.packages import events
from support.running import appears, failure
from support.versions import digest, hold, kinds, last_event, mend, opened, operate, source, spoil


def release(*labels, **options):
    """A runtime of a release that ships these versions of `demo`, the last being current."""
    Path("shipped").mkdir(exist_ok=True)
    versions = tuple(files.write("shipped", source(label)) for label in labels)
    return opened(starters={"demo": Starter("demo", versions[-1], versions, "shipped")}, **options)


async def test_first_use_promotes_once_and_a_newer_release_promotes_again(begin, gate):
    async with release("v1") as runtime:
        assert events(".") == []
        calls = [await begin(runtime.call("demo.which")) for _ in range(3)]
        assert [await call.result() for call in calls] == ["v1"] * 3
    hold("v2", gate)
    async with release("v1", "v2") as runtime:
        first = await begin(runtime.call("demo.which"))
        await appears("activating")
        assert await runtime.call("demo.which") == "v1"
        gate.open()
        assert await first.result() == "v2"
        event = last_event()
        assert (event.previous, event.actor, event.reason) == (digest("v1"), "automatic", "shipped")
        await runtime.rollback("demo")
    async with release("v1", "v2") as runtime:
        assert await runtime.call("demo.which") == "v1"
    assert kinds() == ["promoted", "promoted", "rolled_back"]


async def test_a_rejected_upgrade_leaves_the_incumbent_and_is_not_tried_again():
    async with release("v1") as runtime:
        await runtime.call("demo.which")
    spoil("v2")
    async with release("v1", "v2") as runtime:
        assert await runtime.call("demo.which") == "v1"
    mend("v2")
    async with release("v1", "v2") as runtime:
        assert await runtime.call("demo.which") == "v1"
    assert kinds() == ["promoted", "rejected"]


async def test_with_nothing_else_to_serve_a_rejected_starter_is_tried_again():
    spoil("v1")
    async with release("v1") as runtime:
        await failure("CANDIDATE_REJECTED", runtime.call("demo.which"))
        mend("v1")
        assert await runtime.call("demo.which") == "v1"


async def test_first_uses_that_come_together_share_one_attempt_but_not_its_error(begin, gate):
    spoil("v1")
    hold("v1", gate)
    async with release("v1") as runtime:
        calls = [await begin(runtime.call("demo.which")) for _ in range(3)]
        gate.open()
        errors = [await failure("CANDIDATE_REJECTED", call.result()) for call in calls]
    assert (kinds(), len(set(errors))) == (["rejected"], 3)


async def test_an_operator_may_expect_the_version_that_status_shows_and_replace_it():
    async with release("v1") as runtime:
        Path("demo.py").write_bytes(source("own"))
        own = await runtime.stage("demo.py")
        await failure("CONFLICT", runtime.promote("demo", own, expect=own))
        await runtime.promote("demo", own, expect=digest("v1")[:12])
        assert await runtime.call("demo.which") == "own"
    assert kinds() == ["promoted"]


async def test_a_starter_that_was_stopped_or_removed_before_first_use_never_runs():
    async with release("v1") as runtime:
        await operate(runtime, "stop")
        await failure("UNAVAILABLE", runtime.call("demo.which"))
        await operate(runtime, "remove")
    async with release("v1") as runtime:
        await failure("NOT_FOUND", runtime.call("demo.which"))
    assert (kinds(), Path("v1.pid").exists()) == (["stopped", "removed"], False)


async def test_a_damaged_starter_never_runs():
    async with release("v1") as runtime:
        path = Path(files.path_of("shipped", digest("v1")))
        path.unlink()
        path.write_bytes(source("forged"))
        await failure("STATE_CORRUPT", runtime.call("demo.which"))
    assert events(".") == []


async def test_a_first_use_that_landed_unseen_is_served_by_the_next(disk):
    disk.fail("promoted", landed=True, unreadable=True)
    async with release("v1", open_database=disk.open) as runtime:
        await failure("STATE_WRITE_FAILED", runtime.call("demo.which"))
        disk.unreadable = False
        assert await runtime.call("demo.which") == "v1"
    assert kinds() == ["promoted"]
