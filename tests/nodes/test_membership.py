"""Nodes that join, leave, restart or cannot start."""

import signal
import socket
import sys

import trio

from supervisor._fleet import Session
from support import processes
from support.local_fleet import PATIENT_LEASE, local_fleet
from support.running import failure, sh, state_of

# The loader lists the libraries of a program, and does not run it.
CANNOT_START = {"LD_TRACE_LOADED_OBJECTS": "1"}


async def test_a_fleet_without_nodes_refuses_commands_until_one_joins():
    async with local_fleet() as fleet:
        assert fleet.nodes() == []
        assert "No node" in (await failure("UNAVAILABLE", fleet.exec(["true"]))).message
        fleet.cluster.join("n1")
        await processes.until(fleet.nodes)
        assert (await fleet.exec(["true"])).node == "n1"  # it waits for one that is starting


async def test_a_node_that_joins_takes_a_command_that_was_waiting(begin, gate):
    async with local_fleet("n1", max_running=1) as fleet:
        first = await begin(fleet.exec(sh(gate.wait)))
        waiting = await begin(fleet.exec(["true"]))
        fleet.cluster.join("n2")
        assert (await waiting.result()).node == "n2"
        gate.open()
        await first.result()


async def test_a_node_that_has_left_says_so_and_takes_no_commands():
    async with local_fleet("n1", "n2") as fleet:
        fleet.cluster.leave("n1")
        await fleet.until(n1="lost")
        assert fleet.nodes()[0].reason == "it has left the cluster"
        assert {(await fleet.exec(["true"])).node for _ in range(3)} == {"n2"}
        error = await failure("UNAVAILABLE", fleet.exec(["true"], node="n1"))
    assert error.details == {"node": "n1"}
    assert "left the cluster" in error.message


async def test_a_restarted_node_gets_its_name_back():
    async with local_fleet("n1") as fleet:
        fleet.cluster.leave("n1")
        fleet.cluster.join("n1", BOOT="second")
        await processes.until(lambda: fleet.for_runtime.named("n1").member in fleet.cluster.members)
        assert (await fleet.exec(["printenv", "BOOT"], node="n1")).stdout == "second\n"
        assert fleet.states() == {"n1": "ready"}


async def test_a_restarted_node_gets_its_name_while_its_silent_self_is_still_listed():
    async with local_fleet("n1") as fleet:
        fleet.cluster.signal("n1", signal.SIGSTOP)
        await fleet.until(n1="unreachable")
        fleet.cluster.join("n1", BOOT="second")
        second = fleet.cluster.members[1]
        await processes.until(lambda: fleet.for_runtime.named("n1").member == second)
        assert (await fleet.exec(["printenv", "BOOT"], node="n1")).stdout == "second\n"
        fleet.cluster.members = [second]
        await processes.until(lambda: fleet.states() == {"n1": "ready"})


async def test_a_restarted_node_gets_its_name_although_its_old_self_has_not_yet_been_missed():
    async with local_fleet("n1") as fleet:
        fleet.cluster.signal("n1", signal.SIGSTOP)
        await processes.until(lambda: state_of(fleet.cluster.agents["n1"].pid) == "T")
        await trio.testing.wait_all_tasks_blocked()  # for a last heartbeat on the wire
        fleet.cluster.join("n1", BOOT="second")
        second = fleet.cluster.members[1]
        await processes.until(lambda: second in [node.member for node in fleet.for_runtime])
        assert (await fleet.exec(["printenv", "BOOT"], node="n1")).stdout == "second\n"


async def test_a_restarted_node_gets_its_name_in_a_fleet_that_opens_while_both_are_listed():
    async with local_fleet() as fleet:
        fleet.cluster.join("n1", **CANNOT_START)
        fleet.cluster.join("n1")
        await processes.until(fleet.nodes)
        await fleet.for_runtime.wait_until_tried()
        assert fleet.states()["n1"] == "ready"


async def test_two_live_nodes_of_one_name_are_told_apart():
    async with local_fleet("twin", "twin") as fleet:
        names = [node.name for node in fleet.nodes()]
        assert names == ["twin", "twin-00000001"]
        assert [(await fleet.exec(["true"], node=name)).node for name in names] == names


async def test_a_node_whose_agent_cannot_start_says_so_and_holds_up_no_other():
    async with local_fleet() as fleet:
        fleet.cluster.join("bad", **CANNOT_START)
        await fleet.until(bad="failed")
        error = await failure("UNAVAILABLE", fleet.for_runtime.wait_until_tried())
        assert "bad is failed: its agent ended as it started" in error.message
        await failure("UNAVAILABLE", fleet.exec(["true"]))
        fleet.cluster.join("good")
        await fleet.until(good="ready")
        await fleet.for_runtime.wait_until_tried()
        assert {(await fleet.exec(["true"])).node for _ in range(3)} == {"good"}
        await failure("UNAVAILABLE", fleet.exec(["true"], node="bad"))


WITHOUT_PIDFDS = """
import errno
from supervisor import _node
from supervisor._keeper import linux

def refuse():
    raise OSError(errno.ENOSYS, "")

linux.check_pidfd_open = refuse
_node.main()
"""


async def test_a_node_that_cannot_supervise_commands_says_why():
    ours, theirs = socket.socketpair()
    session = Session("n1", 1, ours, PATIENT_LEASE, lambda: None)
    with theirs:
        await trio.run_process([sys.executable, "-c", WITHOUT_PIDFDS, "1"], stdin=theirs.fileno())
    await session.over.wait()
    assert (session.state, session.code) == ("failed", "UNSUPPORTED_PLATFORM")
    assert "pidfd_open" in session.reason


async def test_an_idle_node_whose_agent_was_killed_gets_another():
    async with local_fleet("n1") as fleet:
        first = fleet.cluster.agents["n1"]
        first.kill()
        await processes.until(lambda: fleet.cluster.agents["n1"] is not first)
        await fleet.until(n1="ready")
        assert (await fleet.exec(["true"])).ok
