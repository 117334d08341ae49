"""Nodes that die, freeze or are cut off while they run a command."""

import contextlib
import signal
import socket
from pathlib import Path

import pytest
import trio

from supervisor._fleet import Agent, Session
from supervisor._fleet.link import Kind, Link
from supervisor._fleet.session import Close
from support import processes
from support.local_fleet import PATIENT_LEASE, local_fleet
from support.running import SLEEP, UNTIL_ASLEEP, failure, has_ended, sh

# Only a lease can end this in time. Its child is in a session of its own.
STUBBORN = sh(f"trap '' TERM; setsid {SLEEP} & echo $$ $! >>runs; exec {SLEEP}")

FAULTS = {
    "killed": lambda cluster: cluster.signal("n1", signal.SIGKILL),
    "frozen": lambda cluster: cluster.signal("n1", signal.SIGSTOP),
    "cut": lambda cluster: cluster.cut("n1"),
}


async def with_a_short_lease(story, *names, **options):
    """A busy machine may let a short lease run out. The story is then told again with a longer one.

    It is given the fleet, and a function that does a fault to "n1".
    """
    for lease in (3, 9, 18):
        if await told_without_accident(story, local_fleet(*names, lease=lease, **options)):
            return
    raise AssertionError("every attempt lost a node by accident")


async def told_without_accident(story, opening):
    def note_sessions():
        sessions.update(node.session for node in fleet.for_runtime if node.session)

    def do(fault):
        session = fleet.for_runtime.named("n1").session
        assert not session.has_ended
        doomed.add(session)
        FAULTS[fault](fleet.cluster)

    sessions, doomed = set(), set()
    Path("runs").write_text("")
    async with opening as fleet:
        fleet.for_runtime.watchers.append(note_sessions)
        note_sessions()
        try:
            await story(fleet, do)
        except Exception:
            if not any(session.has_ended for session in sessions - doomed):
                raise
            return False
    return True


def stubborn_pids():
    return list(map(int, Path("runs").read_text().split()))


async def begin_stubborn(begin, fleet, **options):
    running = await begin(fleet.exec(STUBBORN, node="n1", grace=600, **options))
    await processes.until(lambda: stubborn_pids() or running.error)
    return running


def survivors_of(running):
    """Those that were alive at the moment when its caller heard."""
    return [each for each in running.survivors if each.pid in stubborn_pids()]


@pytest.mark.parametrize("fault", FAULTS)
async def test_a_caller_hears_of_a_loss_only_once_the_tree_is_gone(begin, fault):
    async def story(fleet, do):
        running = await begin_stubborn(begin, fleet)
        do(fault)
        error = await failure("NODE_LOST", running.result())
        assert survivors_of(running) == []
        assert (error.details, error.result) == ({"node": "n1", "outcome": "unknown"}, None)
        if fault == "cut":
            fleet.cluster.heal("n1")
        await fleet.until(n1="ready")
        assert (await fleet.exec(["true"], node="n1")).ok
        assert len(Path("runs").read_text().splitlines()) == 1

    await with_a_short_lease(story, "n1")


async def test_commands_that_waited_for_a_lost_node_go_elsewhere_but_its_own_does_not(begin):
    async def story(fleet, do):
        running = await begin_stubborn(begin, fleet, stdout="tee")
        waiting = await begin(fleet.exec(["printenv", "NODE"]))
        pinned = await begin(fleet.exec(["true"], node="n1"))
        do("cut")
        fleet.cluster.join("n2")
        await fleet.until(n1="lost")
        await failure("UNAVAILABLE", pinned.result())
        assert (await waiting.result()).stdout == "n2\n"
        await failure("NODE_LOST", running.result())
        assert len(Path("runs").read_text().splitlines()) == 1

    await with_a_short_lease(story, "n1", max_running=1)


async def test_a_cancellation_that_cannot_reach_the_node_becomes_a_loss(begin):
    async def story(fleet, do):
        running = await begin_stubborn(begin, fleet)
        do("cut")
        running.scope.cancel()
        await failure("NODE_LOST", running.result())
        assert survivors_of(running) == []

    await with_a_short_lease(story, "n1")


async def test_closing_waits_out_the_lease_of_a_node_that_is_cut_off(begin):
    async def story(fleet, do):
        running = await begin_stubborn(begin, fleet)
        do("cut")
        await fleet.for_runtime.aclose()
        assert all(map(has_ended, stubborn_pids()))
        await failure("NODE_LOST", running.result())

    await with_a_short_lease(story, "n1")


async def test_closing_waits_for_the_daemons_of_a_node_that_is_already_lost():
    async def story(fleet, do):
        script = f"trap '' TERM; setsid {SLEEP} >/dev/null 2>&1 & echo $! >>runs; {UNTIL_ASLEEP}"
        await fleet.exec(sh(script), daemons="keep", grace=600)
        do("killed")
        await fleet.until(n1="lost")
        await fleet.for_runtime.aclose()
        assert list(map(has_ended, stubborn_pids())) == [True]

    await with_a_short_lease(story, "n1")


async def test_closing_does_not_wait_for_the_lease_of_a_silent_node_that_runs_nothing():
    async with local_fleet("n1", lease=3600) as fleet:
        assert (await fleet.exec(["true"])).ok
        fleet.cluster.cut("n1")
        await fleet.for_runtime.aclose()
        assert fleet.nodes()[0].reason == "the fleet was closed"


async def test_a_task_that_crosses_the_answer_to_closing_is_cancelled_and_not_lost(nursery):
    async def close(_, task):
        await agent.end_all_but(task)
        late.append(session.begin("work", "a late task"))

    async def work(_, task):
        with task.scope:
            await trio.sleep_forever()
        return "cancelled"

    late, (ours, theirs) = [], socket.socketpair()
    session, agent = Session("n1", 1, ours, 3600, lambda: None), Agent(theirs, 3600)
    nursery.start_soon(agent.run, {Close: close, str: work})
    with contextlib.closing(agent.lease):
        await processes.until(lambda: session.state == "ready")
        session.close()
        await processes.until(session.over.is_set)
        await processes.until(lambda: not nursery.child_tasks)
    assert late[0].result() == "cancelled"


async def test_a_link_that_is_closed_ends_although_a_forked_child_has_a_copy_of_it():
    ours, theirs = socket.socketpair()
    with ours.dup(), theirs:
        Link(ours).close()
        assert theirs.recv(1, socket.MSG_DONTWAIT) == b""


async def test_a_cut_that_is_shorter_than_the_lease_costs_nothing(begin, gate):
    async with local_fleet("n1") as fleet:
        running = await begin(fleet.exec(sh(f"touch begun; {gate.wait}; echo done")))
        await processes.until(Path("begun").exists)
        fleet.cluster.cut("n1")
        gate.open()
        await fleet.until(n1="unreachable")
        waiting = await begin(fleet.exec(["true"]))
        fleet.cluster.heal("n1")
        assert (await running.result()).stdout == "done\n"
        assert (await waiting.result()).ok


async def test_an_agent_answers_while_it_has_a_lease_and_never_afterwards(nursery):
    async def work(request, task):
        if request == "late":
            agent.lease.expire()
        task.emit(request)
        return request

    async def hear():
        while (message := await head.receive()) and message[0] == Kind.BEAT:
            pass
        return message

    ours, theirs = socket.socketpair()
    head, agent = Link(ours), Agent(theirs, PATIENT_LEASE)
    nursery.start_soon(agent.run, {str: work})
    try:
        head.send(Kind.BEGIN, 1, "timely")
        assert [await hear(), await hear()] == [
            (Kind.EVENT, 1, "timely"),
            (Kind.VALUE, 1, "timely"),
        ]
        head.send(Kind.BEGIN, 2, "late")
        assert await hear() is None
    finally:
        head.close()
        agent.link.close()
        agent.lease.close()
        nursery.cancel_scope.cancel()
