"""What becomes of calls, keys and jobs when a node, the head or the fleet goes."""

import contextlib
import gc
import itertools
import os
import signal
from pathlib import Path

import pytest
import trio

from supervisor._service.placement.site import Site
from support import hosts, payments, processes
from support.fleet_packages import SHORT_LEASE, given, head_of
from support.local_fleet import PATIENT_LEASE
from support.packages import events
from support.payments import FIVE, after_acting, runs, shell, unknown
from support.running import SLEEP, failure, has_ended, pid_in
from support.versions import kinds, opened

STUBBORN = f"trap '' TERM; echo $NODE >>ledger; echo $$ >waiting; exec {SLEEP}"

HOST = """
import contextlib, signal
import trio
from supervisor.errors import SupervisorError
from support.local_fleet import local_fleet
from support.versions import opened

signal.alarm(55)

async def main():
    async with local_fleet("n1", lease={lease}) as fleet:
        async with opened(fleet=fleet.for_runtime) as runtime:
            while True:  # a short lease may run out by accident
                with contextlib.suppress(SupervisorError):
                    await runtime.call({tool!r}, {{"amount": 5}}, key="k")
                await trio.sleep(0.1)

trio.run(main)
"""


def pids(found):
    return [process.pid for process in found]


def kept_of_ended_sessions(name):
    """A replica refers to its site, so this finds those too."""
    gc.collect()
    sites = [each for each in gc.get_objects() if type(each) is Site]
    return [site for site in sites if site.session.has_ended and site.name == name]


def task_names(task):
    children = [child for nursery in task.child_nurseries for child in nursery.child_tasks]
    return [task.name, *itertools.chain.from_iterable(map(task_names, children))]


@contextlib.contextmanager
def frozen_agents():
    agents = [each.pid for each in processes.alive() if "supervisor._node" in each.command_line]

    def send(number):
        for pid in agents:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)

    send(signal.SIGSTOP)
    try:
        yield
    finally:
        send(signal.SIGCONT)


@pytest.mark.parametrize("fault", ["cut", "killed", "frozen"])
async def test_a_call_on_a_lost_node_fails_once_its_commands_are_gone_and_is_not_repeated(
    mock_clock, nursery, fault
):
    given("v1")
    arguments, numbers, keys = {"script": STUBBORN}, itertools.count(), []

    def keyed_call():
        keys.append(f"key-{next(numbers)}")
        return head.runtime.call("demo.where", arguments, node="n2", key=keys[-1])

    async with head_of(mock_clock, "n1") as head:
        call = await head.on_doomed_node(nursery, "n2", keyed_call)
        agent = head.cluster.agents["n2"]
        if fault == "cut":
            head.cut_unnoticed("n2")
        else:
            agent.send_signal(signal.SIGKILL if fault == "killed" else signal.SIGSTOP)
        try:
            await head.until(call.settled.is_set)
        finally:
            agent.send_signal(signal.SIGCONT)
        error = await failure("NODE_LOST", call.result())
        assert error.details == {"node": "n2", "outcome": "unknown", "key": keys[-1]}
        assert call.pid not in pids(call.survivors)
        recorded = (await head.runtime.calls(failed=True)).calls
        assert ("NODE_LOST", "n2") in [(each.error, each.node) for each in recorded]
        await unknown(head.runtime.call("demo.where", arguments, key=keys[-1]))
        assert await head.where("n1") == "v1 n1"
        assert Path("ledger").read_text() == "n2\n"
    assert "crashed" not in kinds()


async def test_the_job_of_a_lost_node_is_gone_before_a_call_or_the_history_says_so(
    mock_clock, nursery, begin
):
    given("v1")

    async def start_job():
        pid = await head.runtime.call("demo.start_job", {"name": "web"}, node="n2")
        Path("waiting").write_text(f"{pid}\n")

    async with head_of(mock_clock, "n1") as head:
        await head.where()
        job = await head.on_doomed_node(nursery, "n2", start_job)
        head.cut_unnoticed("n2")
        head.cluster.leave("n2")
        await head.until(lambda: head.fleet.states()["n2"] in ("lost", "failed"))
        assert "jobs_stopped" not in kinds() or has_ended(job.pid)
        call = await begin(head.runtime.call("demo.find_job", {"name": "web"}))
        await head.until(call.settled.is_set)
        assert await call.result() == ["n1", False]
        assert job.pid not in pids(call.survivors)
        await processes.until(lambda: "jobs_stopped" in kinds())
        assert events(".")[-1].reason == "web on n2"


async def test_a_lost_node_returns_to_what_is_active_and_leaves_nothing_on_the_head(
    mock_clock, nursery
):
    def stubborn_call():
        return head.runtime.call("demo.where", {"script": STUBBORN}, node="back")

    given("v1")
    async with head_of(mock_clock, "n1") as head:
        call = await head.on_doomed_node(nursery, "back", stubborn_call)
        await head.cut("back")
        await head.promote("v2")
        await head.until(call.settled.is_set)
        assert (call.error.code, Path("ledger").read_text()) == ("NODE_LOST", "back\n")
        call.error = None  # its traceback holds the replica
        await head.heal("back")
        assert await head.where("back") == "v2 back"
        await head.until(lambda: not kept_of_ended_sessions("back"))
        root = trio.lowlevel.current_root_task()
        await head.until(lambda: task_names(root).count("generation of demo") == 1)
        assert task_names(root).count("session with back") == 1


async def test_shutdown_answers_every_call_and_waits_out_a_cut_node(
    mock_clock, nursery, begin, gate
):
    given("v1")
    async with head_of(mock_clock, "n1") as head:

        async def start_job():
            pid = await head.runtime.call("demo.start_job", {"name": "web"}, node="n2")
            Path("job").write_text(f"{pid}\n")

        job = await head.on_doomed_node(nursery, "n2", start_job, sign="job")
        healthy = await head.held_call(nursery, gate, "n1")
        await head.cut("n2")
        unsent = await begin(head.where("n2"))
        shutdown = await begin(head.runtime.shutdown(drain=0))
        await head.until(shutdown.settled.is_set)
        await shutdown.result()
        assert {healthy.pid, job.pid}.isdisjoint(pids(shutdown.survivors))
        await failure("SHUTTING_DOWN", healthy.result())
        assert unsent.error.code in ("SHUTTING_DOWN", "UNAVAILABLE")


async def test_closing_the_fleet_first_ends_its_calls_and_blames_no_version(
    mock_clock, nursery, begin, gate
):
    given("v1")
    async with head_of(mock_clock, "n1") as head:
        call = await head.held_call(nursery, gate)
        Path("v2.held").write_text(f"echo $$ >activating; {gate.wait}")
        promotion = await begin(head.promote("v2"))
        await pid_in("activating")
        await head.fleet.for_runtime.aclose()
        assert has_ended(call.pid)
        await failure("SHUTTING_DOWN", call.result())
        for refused in (promotion.result(), head.where()):
            assert "fleet was closed" in (await failure("UNAVAILABLE", refused)).message
    assert kinds() == ["promoted"]


async def test_a_key_that_a_killed_head_left_does_not_act_again(mock_clock):
    mock_clock.rate = 1
    payments.given()
    after_acting(shell(f"echo $$ >waiting; exec {SLEEP}"))
    with hosts.started(HOST.format(lease=PATIENT_LEASE, tool="pay.once")):
        await pid_in("waiting")
    await processes.until(lambda: not processes.alive())
    async with head_of(mock_clock, "n2") as head:
        await unknown(head.runtime.call("pay.once", FIVE, key="k"))
        await failure("BUSY", head.runtime.resolve("k", done=False))
        after_acting("None")
        assert await head.runtime.call("pay.once", FIVE, key="other") == "v1 run 2"
    assert len(runs("k")) == 1


async def test_an_idempotent_call_runs_again_only_once_a_killed_heads_nodes_have_stopped():
    payments.given()
    locked = "trap '' TERM; exec 9>lock; flock -n 9 || exit 1"
    after_acting(shell(f"{locked}; echo $$ >waiting; exec {SLEEP}"))
    with hosts.started(HOST.format(lease=SHORT_LEASE, tool="pay.again")) as host:
        await pid_in("waiting")
        host.send_signal(signal.SIGSTOP)
        with frozen_agents():
            host.kill()
            host.wait()
            after_acting(shell(locked, check=True))
            async with opened() as runtime:
                assert "v1 run" in await runtime.call("pay.again", FIVE, key="k")
    await processes.until(lambda: not processes.alive())
