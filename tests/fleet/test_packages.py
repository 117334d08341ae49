"""Packages on real Ray while nothing fails, through the command line, the client and MCP."""

from pathlib import Path

import pytest
import trio

from supervisor.errors import SupervisorError
from support import cli, cluster, processes
from support.cluster.head import make_workspace_on, serving
from support.cluster.probe import StubbornCommand, answers, promote_probe, write_probe
from support.mcp_clients import bare_client


@pytest.fixture
def head(workspace):
    for node in cluster.nodes():
        (make_workspace_on(node) / "owner").write_text(node)
    with serving() as head:
        head.wait_for("ready")
        yield head


def has_loaded_ray(pid):
    return "_raylet" in Path(f"/proc/{pid}/maps").read_text()


def test_a_promoted_package_serves_on_every_node_and_shutdown_leaves_nothing(head, workspace):
    cli.run("promote", write_probe(1))
    for node in cluster.nodes():
        reply = cli.document("call", "probe.sh", "script=cat owner", "--node", node)
        assert (reply["value"], reply["node"]) == (node, node)
    assert answers(head.client) == ["v1 on n1", "v1 on n2", "v1 on n3"]

    async def call_through_mcp():
        async with bare_client(workspace) as client:
            return await client.call("probe__where")

    assert "v1 on n" in trio.run(call_through_mcp)["content"][0]["text"]

    (driver,) = cluster.running(cluster.HEAD, "_fleet.ray_driver")
    assert has_loaded_ray(driver.pid)
    assert not has_loaded_ray(head.process.pid)

    # A job is found again, though the other nodes are less busy.
    head.client.start("shell")
    job = StubbornCommand()
    arguments = {"name": "server", "command": job.arguments["script"]}
    started = head.client.call("shell.start_job", arguments, node="n2")
    job.wait_until_running()
    for _ in cluster.nodes():
        found = head.client.call("shell.read_job", {"name": "server"})["job"]
        assert (found["pid"], found["running"]) == (started["pid"], True)
    assert job.runs() == ["n2"]
    assert job.is_alive()

    cli.run("shutdown")
    assert not job.is_alive()
    assert not any(cluster.running(node, "_worker.main") for node in cluster.nodes())
    assert head.process.wait() == 0
    assert processes.alive() == []
    # Ray ends its actors in its own time.
    cluster.wait_until(lambda: not any(map(cluster.guests, cluster.nodes())), "the nodes to empty")


def test_a_candidate_that_cannot_start_on_one_node_is_rejected_on_all(head):
    # A node that a busy machine has silenced for a moment holds nothing up, so that try is void.
    while True:
        silences = len(head.logged("node_unreachable"))
        promote_probe(head.client, 1)
        answers(head.client)
        try:
            promote_probe(head.client, 2, fails_on=["n2"])
        except SupervisorError as error:
            assert error.code == "CANDIDATE_REJECTED"
            assert "on n2, activate raised RuntimeError: a library is missing" in error.message
            break
        processes.block_until(lambda known=silences: head.logged("node_unreachable")[known:])
    assert answers(head.client) == ["v1 on n1", "v1 on n2", "v1 on n3"]

    promote_probe(head.client, 3)
    assert answers(head.client) == ["v3 on n1", "v3 on n2", "v3 on n3"]


def test_a_node_with_no_workspace_says_so_and_is_used_once_it_has_one(workspace):
    make_workspace_on("n1")
    make_workspace_on("n2")
    with serving() as head:
        head.wait_for("ready", nodes=["n1", "n2"])
        promote_probe(head.client, 1)
        advice = f"Make the folder {workspace} on it"
        cluster.wait_until(lambda: advice in cli.run("status").stdout, "status to say so")
        assert (
            advice in cli.refusal("UNAVAILABLE", "call", "probe.where", "--node", "n3")["message"]
        )
        assert {head.client.call("probe.where") for _ in range(6)} <= {"v1 on n1", "v1 on n2"}

        make_workspace_on("n3")
        assert answers(head.client, ["n3"]) == ["v1 on n3"]
        head.wait_for("ready")
