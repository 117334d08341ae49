"""One bad machine rolls no version back, and a bad version is still rolled back."""

from support import processes
from support.fleet_packages import digest, given, head_of, spoil_on
from support.packages import events
from support.running import failure
from support.versions import kinds, recorded, spoil


async def crash(head, *nodes):
    for node in nodes:
        await failure("WORKER_LOST", head.runtime.call("demo.crash", node=node))


async def test_crashes_on_one_node_roll_nothing_back_even_if_the_others_are_cut_off(mock_clock):
    given("v1", "v2")
    async with head_of(mock_clock, "n1", "n2") as head:
        healthy = await head.runtime.call("demo.pid", node="n2")
        await crash(head, "n1", "n1", "n1")
        assert await head.where("n1") == "v2 n1"
        await head.cut("n2")
        await crash(head, "n1")
        assert await head.where() == "v2 n1"
        await head.heal("n2")
        assert await head.runtime.call("demo.pid", node="n2") == healthy
        assert 'restarts_total{package="demo"} 4.0' in await head.metrics()
    assert kinds() == ["promoted", "promoted"]
    assert [each["node"] for each in head.log if each["event"] == "worker_lost"] == ["n1"] * 4


async def test_one_crash_rolls_nothing_back_even_if_no_other_node_can_start_the_version(mock_clock):
    given("v1", "v2")
    spoil("v2", "assert NODE == 'n3'")
    async with head_of(mock_clock, "n1", "n2", "n3") as head:
        for name in ("n1", "n2"):
            await failure("UNAVAILABLE", head.where(name))
        await crash(head, "n3")
        assert await head.where() == "v2 n3"
    assert kinds() == ["promoted", "promoted"]


async def test_a_canary_is_not_blamed_when_only_a_node_that_serves_nothing_is_reachable(mock_clock):
    given("v1")
    async with head_of(mock_clock, "n1") as head:
        await head.promote("v2", canary=100)
        for label in ("v1", "v2"):
            spoil_on("n2", label)
        await head.join("n2")
        await processes.until(lambda: [e["event"] for e in head.log].count("worker_lost") == 2)
        await head.cut("n1")
        await head.heal("n1")
        assert await head.where() == "v2 n1"
    assert "canary_withdrawn" not in kinds()


async def test_crashes_on_most_nodes_roll_back_and_fail_no_call_on_a_healthy_one(
    mock_clock, nursery, gate
):
    given("v1", "v2")
    async with head_of(mock_clock, "n1", "n2", "n3") as head:
        under_way = await head.held_call(nursery, gate, "n3")
        await crash(head, "n1", "n1", "n2")
        await processes.until(lambda: recorded().digest == digest("v1"))
        assert await head.everywhere() == ["v1 n1", "v1 n2", "v1 n3"]
        gate.open()
        assert await under_way.result() == "v2 n3"
    assert "on 2 nodes" in events(".")[-1].reason


async def test_crashes_count_only_while_they_are_recent_and_their_node_is_usable(mock_clock):
    given("v1", "v2")
    async with head_of(mock_clock, "n1", "n2", crash_window=3600) as head:
        await crash(head, "n1", "n1")
        await head.where("n1")
        await head.cut("n1")
        await crash(head, "n2")
        assert await head.where() == "v2 n2"
        await head.tick(3600)
        await head.heal("n1")
        assert await head.everywhere() == ["v2 n1", "v2 n2"]
    assert kinds() == ["promoted", "promoted"]


async def test_a_version_that_starts_on_no_node_is_rolled_back(mock_clock):
    given("v1", "v2")
    spoil("v2")
    async with head_of(mock_clock, "n1", "n2") as head:
        assert await head.everywhere() == ["v1 n1", "v1 n2"]
    assert kinds()[2:] == ["crashed", "rolled_back"]


async def test_a_fleet_of_one_node_records_crashes_and_rolls_back_as_a_local_runtime_does(
    mock_clock,
):
    given("v1", "v2")
    async with head_of(mock_clock, "n1") as head:
        await crash(head, None, None)
        assert await head.where() == "v2 n1"
        await crash(head, None)
        assert await head.where() == "v1 n1"
        assert 'restarts_total{package="demo"} 3.0' in await head.metrics()
    assert kinds()[2:] == ["crashed"] * 3 + ["rolled_back"]
