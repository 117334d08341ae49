"""What a fleet must not do even when it could: repeat lost work, or use a replaced version."""

import signal
from pathlib import Path

import pytest

from support.fleet_packages import digest, given, head_of, loads
from support.running import SLEEP, failure, sh
from support.versions import generations

# A second run succeeds at once.
ONCE = f"if [ -e waiting ]; then touch repeated; else echo $$ >waiting; exec {SLEEP}; fi"

WORK = {
    "command": lambda head: head.fleet.exec(sh(ONCE)),
    "call": lambda head: head.runtime.call("demo.where", {"script": ONCE}),
}


@pytest.mark.parametrize("kind", WORK)
async def test_lost_work_that_named_no_node_is_not_repeated_on_another(mock_clock, nursery, kind):
    given("v1")
    async with head_of(mock_clock) as head:
        work = await head.on_doomed_node(nursery, "n1", lambda: WORK[kind](head))
        await head.join("n2")
        assert await head.where("n2") == "v1 n2"
        head.cluster.signal("n1", signal.SIGKILL)
        await head.until(work.settled.is_set)
        assert not Path("repeated").exists()
        assert (await failure("NODE_LOST", work.result())).details["node"] == "n1"


async def test_a_node_that_joins_does_not_start_a_version_that_is_draining(
    mock_clock, nursery, gate
):
    given("v1")
    async with head_of(mock_clock, "n1") as head:
        under_way = await head.held_call(nursery, gate)
        await head.promote("v2")
        await head.join("n2")
        assert await head.where("n2") == "v2 n2"
        running = await generations(head.runtime)
        assert [each.node for each in running if each.digest == digest("v1")] == ["n1"]
        gate.open()
        assert await under_way.result() == "v1 n1"
    assert loads("v1") == ["n1"]


async def test_a_call_that_waited_for_a_node_skips_the_replaced_worker_that_is_still_there(
    mock_clock, begin
):
    given("v1")
    async with head_of(mock_clock, "n1", "n2") as head:
        await head.everywhere()
        await head.cut("n2")
        waiting = await begin(head.where("n2"))
        await head.promote("v2")
        await head.heal("n2")
        assert await waiting.result() == "v2 n2"
