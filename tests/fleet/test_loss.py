"""Nodes, the head and Ray itself go while calls are at work, and come back."""

import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from supervisor.errors import SupervisorError
from support import cli, cluster
from support.cluster.head import make_workspace_on, serving
from support.cluster.probe import StubbornCommand, answers, promote_probe

# The tests wait it out. But a busy machine must not stall a healthy node for this long.
LEASE = 8


@pytest.fixture
def threads():
    with ThreadPoolExecutor() as threads:
        yield threads


@pytest.fixture
def head(workspace, threads):
    """It ends before `threads`, whose calls then end too."""
    for node in cluster.nodes():
        make_workspace_on(node)
    with serving(LEASE) as head:
        head.wait_for("ready")
        promote_probe(head.client, 1)
        answers(head.client)
        yield head


def error_of(client, tool, command, **terms):
    """The error, and whether any process of the command was alive at the moment that it came."""
    with pytest.raises(SupervisorError) as raised:
        client.call(tool, command.arguments, **terms)
    return raised.value, command.is_alive()


def begin(threads, head, tool, **terms):
    command = StubbornCommand()
    call = threads.submit(error_of, head.client, tool, command, **terms)
    command.wait_until_running()
    assert command.is_alive()
    return command, call


def assert_lost(call, node):
    error, was_alive = call.result()
    assert error.code == "NODE_LOST", error
    assert (error.details["node"], error.details["outcome"]) == (node, "unknown")
    assert not was_alive


def test_a_node_that_is_cut_off_stops_its_work_and_returns_with_only_the_active_version(
    head, threads
):
    command, call = begin(threads, head, "probe.sh", key="once", node="n1")
    (old_worker,) = cluster.running("n1", "_worker.main")
    cluster.cut("n1")

    promote_probe(head.client, 2)
    assert answers(head.client, ["n2", "n3"]) == ["v2 on n2", "v2 on n3"]
    assert_lost(call, "n1")
    assert head.nodes()["n1"].state != "ready"
    assert error_of(head.client, "probe.sh", command, key="once")[0].code == "OUTCOME_UNKNOWN"

    cluster.heal("n1")
    assert answers(head.client, ["n1"]) == ["v2 on n1"]
    (worker,) = cluster.running("n1", "_worker.main")
    assert worker.pid != old_worker.pid
    repeat, _ = error_of(head.client, "probe.sh", command, key="once", node="n1")
    assert repeat.code == "OUTCOME_UNKNOWN"
    assert command.runs() == ["n1"]


def test_the_lease_stops_the_work_of_a_frozen_actor_even_if_its_agent_is_frozen_too(head, threads):
    first, first_call = begin(threads, head, "probe.sh", node="n1")
    second, second_call = begin(threads, head, "probe.repeatable", key="again", node="n2")
    frozen = [*cluster.actors("n1"), *cluster.actors("n2"), *cluster.running("n2", "_node")]
    # Or else Ray would kill that agent along with its actor, and leave the keepers nothing to do.
    frozen += [process for process in cluster.processes("n2") if process.comm == "raylet"]
    cluster.send_signal(frozen, signal.SIGSTOP)

    assert_lost(second_call, "n2")
    assert head.client.call("probe.repeatable", second.arguments, key="again", node="n3") == ""
    assert_lost(first_call, "n1")

    cluster.send_signal(frozen, signal.SIGCONT)
    assert answers(head.client) == ["v1 on n1", "v1 on n2", "v1 on n3"]
    assert (first.runs(), second.runs()) == (["n1"], ["n2", "n3"])


def test_a_head_that_was_killed_repeats_no_key_until_its_nodes_have_stopped(head, threads):
    once, once_call = begin(threads, head, "probe.sh", key="once", node="n1")
    again, again_call = begin(threads, head, "probe.repeatable", key="again", node="n1")
    killed_at = time.monotonic()
    head.kill()
    for call in (once_call, again_call):
        assert call.result()[0].details["outcome"] == "unknown"
    head.start()

    def repeat():
        try:
            return [head.client.call("probe.repeatable", again.arguments, key="again", node="n2")]
        except SupervisorError as error:
            assert error.code in ("OUTCOME_UNKNOWN", "BUSY"), error
            return None

    assert cluster.wait_until(repeat, "the key to be free") == [""]  # and not "overlaps"
    assert time.monotonic() - killed_at > LEASE  # for all it knows, n1 was cut off and worked on
    error, was_alive = error_of(head.client, "probe.sh", once, key="once")
    assert (error.code, was_alive) == ("OUTCOME_UNKNOWN", False)
    head.client.resolve("once", done=True, value="by hand")
    assert head.client.call("probe.sh", once.arguments, key="once") == "by hand"
    assert (once.runs(), again.runs()) == (["n1"], ["n1", "n2"])


def test_the_head_stays_up_while_ray_is_gone_and_says_so_and_recovers(head):
    cluster.kill_gcs()
    cluster.wait_until(lambda: head.client.status().fleet.problem, "status to say so")
    assert f"Ray at {cluster.RAY_ADDRESS} is unavailable" in cli.run("status").stdout

    cluster.restart_ray()
    cluster.wait_until(lambda: not head.client.status().fleet.problem, "the head to join again")
    head.wait_for("ready")
    assert answers(head.client) == ["v1 on n1", "v1 on n2", "v1 on n3"]
    assert head.client.status().pid == head.process.pid
