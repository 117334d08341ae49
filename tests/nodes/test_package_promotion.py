"""A promotion on a fleet: which nodes have a say, and which version each one serves."""

import os
import signal
from pathlib import Path

import trio

from supervisor._service import Timings
from supervisor._service.placement import messages
from supervisor._service.workers import StartPriority
from supervisor._store import Settings
from support import processes
from support.fleet_packages import (
    BACK_OFF,
    SHORT_LEASE,
    digest,
    given,
    head_of,
    loads,
    source,
    spoil_on,
)
from support.local_fleet import local_fleet
from support.running import appears, failure, has_ended, pid_in, state_of
from support.versions import (
    Disk,
    generations,
    hold,
    kinds,
    mend,
    recorded,
    spoil,
    until_generations,
)

TAKES_A_PORT = """
import fcntl
try:
    fcntl.flock(os.open("port", os.O_CREAT), fcntl.LOCK_EX | fcntl.LOCK_NB)
except OSError:
    Path("refused").touch()
    raise RuntimeError("the port is taken") from None
"""
KILLS_ITS_AGENT = """
pid = os.getpid()
for _ in ("keeper", "warden", "agent"):
    pid = int(Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()[1])
assert b"supervisor._node" in Path(f"/proc/{pid}/cmdline").read_bytes()
os.kill(pid, signal.SIGKILL)
time.sleep(50)
"""


async def test_a_promotion_tries_one_node_and_only_then_the_others(mock_clock, begin, gate):
    given("v1")
    async with head_of(mock_clock, "n1", "n2") as head:
        await head.everywhere()
        spoil("v2")
        await failure("CANDIDATE_REJECTED", head.promote("v2"))
        assert len(loads("v2")) == 1

        hold("v3", gate)
        promotion = await begin(head.promote("v3"))
        await appears("activating")
        assert [each.digest for each in await generations(head.runtime)].count(digest("v3")) == 1
        assert await head.everywhere() == ["v1 n1", "v1 n2"]
        gate.open()
        await promotion.result()
        assert sorted(loads("v3")) == ["n1", "n2"]
        assert await head.everywhere() == ["v3 n1", "v3 n2"]


async def test_one_node_that_serves_the_incumbent_rejects_a_candidate_for_all(mock_clock):
    given("v1")
    async with head_of(mock_clock, "n1", "n2") as head:
        workers = [await head.runtime.call("demo.pid", node=name) for name in ("n1", "n2")]
        spoil_on("n2", "v2")
        error = await failure("CANDIDATE_REJECTED", head.promote("v2"))
        assert "on n2" in error.message and "spoilt" in error.message
        assert loads("v2") == ["n1", "n2"]
        running = await generations(head.runtime)
        assert sorted(each.worker_pid for each in running) == sorted(workers)
        assert await head.everywhere() == ["v1 n1", "v1 n2"]
    assert (kinds()[-1], recorded().digest) == ("rejected", digest("v1"))


async def test_a_candidate_that_dies_or_freezes_on_a_node_before_the_swap_is_rejected(
    mock_clock, begin
):
    given("v1")
    disk = Disk()
    async with head_of(mock_clock, "n1", open_database=disk.open, ping=0.5) as head:
        await head.where()
        for label, number in (("v2", signal.SIGKILL), ("v3", signal.SIGSTOP)):
            pause = disk.pause("promoting")
            promotion = await begin(head.promote(label))
            await pause.reached()
            pid = await pid_in(f"{label}.pid")
            os.kill(pid, number)
            await processes.until(lambda pid=pid: has_ended(pid) or state_of(pid) == "T")
            pause.resume()
            assert "on n1" in (await failure("CANDIDATE_REJECTED", promotion.result())).message
            assert await head.where() == "v1 n1"


async def test_a_node_that_returns_before_the_swap_has_its_say(mock_clock, begin, gate):
    given("v1")
    disk = Disk()
    async with head_of(mock_clock, "n1", "n2", open_database=disk.open) as head:
        await head.everywhere()
        await head.cut("n2")
        pause = disk.pause("promoting")
        promotion = await begin(head.promote("v2"))
        await pause.reached()
        hold("v2", gate)
        spoil_on("n2", "v2")
        await head.heal("n2")
        await appears("activating")
        pause.resume()
        await head.nodes()  # time for a swap that must not come
        assert await head.everywhere() == ["v1 n1", "v1 n2"]
        gate.open()
        assert "on n2" in (await failure("CANDIDATE_REJECTED", promotion.result())).message


async def test_a_candidate_that_takes_its_node_down_is_not_tried_on_one_after_another(mock_clock):
    given("v1")
    spoil("v2", KILLS_ITS_AGENT)
    async with head_of(mock_clock, "n1", "n2", "n3", lease=SHORT_LEASE) as head:
        error = await failure("UNAVAILABLE", head.promote("v2"))
        assert "nothing was changed" in error.message and "lost" in error.message
        assert not Path("loaded").exists() or len(loads("v2")) <= 2  # a short lease may just end
    assert kinds() == ["promoted"]


async def test_a_promotion_goes_on_if_the_node_that_it_tried_first_is_lost(
    mock_clock, nursery, gate
):
    given("v1")
    Path("v2.held").write_text(f"test $NODE = n2 || {{ echo $$ >waiting; {gate.wait}; }}")
    async with head_of(mock_clock, "n2") as head:
        await head.cut("n2")
        promotion = await head.on_doomed_node(nursery, "n1", lambda: head.promote("v2"))
        await head.heal("n2")
        head.cluster.leave("n1")
        await head.until(promotion.settled.is_set)
        await promotion.result()
        assert await head.where() == "v2 n2"


async def test_a_node_runs_only_bytes_that_match_their_digest():
    async with local_fleet("n1") as fleet:
        session, heard = fleet.for_runtime.named("n1").session, []
        serve = messages.Serve(os.getcwd(), "state", Timings(start=50))
        site = session.begin(serve, "its packages", heard.append)
        await processes.until(lambda: heard)

        def start(label, data):
            version = messages.Version("demo", digest(label), data, has_served=False)
            request = messages.StartReplica(site.number, version, Settings(), StartPriority.USE)
            return session.begin(request, "a worker")

        damaged = start("v1", source("v1") + b"# damaged")
        start("v2", source("v2"))
        await processes.until(lambda: damaged.ended.is_set() or Path("v1.pid").exists())
        await appears("v2.pid")
        assert loads("v2") == ["n1"] and loads("v1") == []
        assert "did not match its digest" in damaged.value.failure.cause


async def test_a_node_that_cannot_start_a_version_says_why_has_no_say_and_is_tried_again(
    mock_clock,
):
    given("v1")
    spoil_on("n2", "v1")
    spoil_on("n2", "v2")
    async with head_of(mock_clock, "n1", "n2") as head:
        assert await head.where() == "v1 n1"
        await failure("UNAVAILABLE", head.where("n2"))
        await head.promote("v2")
        error = await failure("UNAVAILABLE", head.where("n2"))
        assert "n2 cannot start demo" in error.message and "spoilt" in error.message
        assert {await head.where() for _ in range(4)} == {"v2 n1"}
        nodes = await head.nodes()
        assert "spoilt" in nodes["n2"].problems["demo"] and nodes["n2"].workers == {}
        assert nodes["n1"].problems == {}

        mend("v2")
        await head.tick(BACK_OFF)

        async def is_mended():
            return not (await head.nodes())["n2"].problems

        await processes.until(is_mended)
        assert await head.where("n2") == "v2 n2"
    assert kinds() == ["promoted", "promoted"]


async def test_a_cut_node_holds_up_no_change_and_returns_to_what_is_active(mock_clock, begin):
    given("v1")
    async with head_of(mock_clock, "n1", "n2") as head:
        runtime = head.runtime
        await head.where("n1")
        old = await runtime.call("demo.pid", node="n2")
        head.cut_unnoticed("n2")
        promotion = await begin(head.promote("v2"))
        await head.until(promotion.settled.is_set)
        await promotion.result()
        assert {await head.where() for _ in range(3)} == {"v2 n1"}
        waiting = [await begin(head.where("n2", key=key)) for key in (None, "k")]

        spoil("v3")
        await failure("CANDIDATE_REJECTED", head.promote("v3"))
        await runtime.rollback("demo")
        await head.promote("v4")
        await head.heal("n2")
        assert [await call.result() for call in waiting] == ["v4 n2", "v4 n2"]
        await processes.until(lambda: has_ended(old))

        await head.cut("n2")
        stop = await begin(runtime.stop("demo"))
        await processes.until(stop.settled.is_set)
        await stop.result()
        await head.heal("n2")
        await failure("UNAVAILABLE", head.where("n2"))
        await until_generations(runtime, lambda running: not running)


async def test_a_node_that_joins_serves_only_what_is_active(mock_clock):
    given("v1")
    async with head_of(mock_clock, "n1") as head:
        await head.where()
        await head.promote("v2")
        await head.join("n2")
        assert await head.where("n2") == "v2 n2"
        assert loads("v1") == ["n1"]


async def test_under_load_no_call_fails_and_none_reaches_a_version_that_was_replaced(
    mock_clock, nursery, gate
):
    given("v1")
    oldest_allowed, seen = "v1", set()

    async def keep_calling():
        while True:
            allowed = oldest_allowed
            answer = await head.where()
            assert answer >= allowed
            seen.add(answer)
            await trio.sleep(0.001)

    async with head_of(mock_clock, "n1", "n2") as head, trio.open_nursery() as callers:
        await head.everywhere()
        under_way = await head.held_call(nursery, gate, "n2")
        for _ in range(3):
            callers.start_soon(keep_calling)
        await head.promote("v2")
        oldest_allowed = "v2"
        assert await head.everywhere() == ["v2 n1", "v2 n2"]
        await processes.until(lambda: {"v2 n1", "v2 n2"} <= seen)
        gate.open()
        assert await under_way.result() == "v1 n2"
        callers.cancel_scope.cancel()


async def test_a_canary_runs_on_every_node_and_is_promoted_or_withdrawn_for_all(mock_clock):
    given("v1")
    async with head_of(mock_clock, "n1", "n2") as head:
        await head.everywhere()
        await head.promote("v2", canary=100)
        assert await head.everywhere() == ["v2 n1", "v2 n2"]
        await failure("WORKER_LOST", head.runtime.call("demo.crash", node="n2"))
        await processes.until(lambda: "canary_withdrawn" in kinds())
        assert await head.everywhere() == ["v1 n1", "v1 n2"]

        await head.promote("v3", canary=100, canary_calls=2)
        assert await head.everywhere() == ["v3 n1", "v3 n2"]
        await processes.until(lambda: recorded().digest == digest("v3"))
        assert await head.everywhere() == ["v3 n1", "v3 n2"]
        assert sorted(loads("v3")) == ["n1", "n2"]


async def test_the_incumbent_answers_on_a_node_where_the_canary_cannot_start(
    mock_clock, begin, gate
):
    given("v1")
    async with head_of(mock_clock, "n1") as head:
        await head.where()
        await head.promote("v2", canary=100)
        hold("v1", gate)
        spoil_on("n2", "v2")
        await head.join("n2")
        await processes.until(lambda: any(each["event"] == "worker_lost" for each in head.log))
        gate.open()
        assert await head.everywhere() == ["v2 n1", "v1 n2"]
        assert "on n2" in (await failure("UNAVAILABLE", head.promote("v2"))).message
        assert recorded().digest == digest("v1")


async def test_a_start_that_a_draining_worker_of_its_version_spoils_is_tried_again(
    mock_clock, nursery, begin, gate
):
    given("v0", "v1")
    spoil("v1", TAKES_A_PORT)
    async with head_of(mock_clock, "n1", lingering=50) as head:
        under_way = await head.held_call(nursery, gate)
        await head.runtime.stop("demo")
        start = await begin(head.runtime.start("demo"))
        await appears("refused")
        await until_generations(
            head.runtime, lambda running: not any(e.state == "starting" for e in running)
        )
        gate.open()
        assert await under_way.result() == "v1 n1"
        assert (await start.result()).digest == digest("v1")
    assert kinds()[2:] == ["stopped", "started"]
