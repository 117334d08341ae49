"""The command line, the client and MCP on `serve --ray`, with local agents in place of Ray."""

import os
import signal
from pathlib import Path

import pytest
import trio

from supervisor.client import connect_async
from supervisor.errors import SupervisorError
from support import cli, processes
from support.fleet_packages import SHORT_LEASE, given
from support.local_fleet import PATIENT_LEASE
from support.mcp_in_process import bare_client
from support.running import SLEEP, has_ended, in_a_task, pid_in

WITHOUT_RAY = f"""
import sys
sys.path.append({str(Path(__file__).parents[1])!r})
from supervisor import _fleet
from support.local_fleet import in_place_of_ray
_fleet.open_ray_nodes = in_place_of_ray("n1")
"""


def serving(lease):
    return cli.serving("--ray", "local", "--lease", str(lease), before=WITHOUT_RAY)


async def test_the_command_line_the_client_and_mcp_all_reach_a_node():
    given("v1")
    with serving(PATIENT_LEASE):
        reply = cli.document("call", "demo.where", "--node", "n1")
        assert (reply["value"], reply["node"]) == ("v1 n1", "n1")
        cli.refusal("NOT_FOUND", "call", "demo.where", "--node", "n2")
        async with connect_async(".") as client, bare_client(".") as agent:
            assert await client.call("demo.where", node="n1") == "v1 n1"
            assert (await agent.call("demo__where"))["content"][0]["text"] == "v1 n1"
            recorded = (await client.calls()).calls
        assert [call.node for call in recorded if not call.error] == ["n1"] * 3


async def through_the_client(script):
    async with connect_async(".") as client:
        with pytest.raises(SupervisorError) as raised:
            await client.call("demo.where", {"script": script})
    return f"{raised.value.code}: {raised.value.message}"


async def through_mcp(script):
    async with bare_client(".") as agent:
        result = await agent.call("demo__where", script=script)
    assert result["isError"]
    return result["content"][0]["text"]


@pytest.mark.parametrize("error_of", [through_the_client, through_mcp])
async def test_a_caller_hears_of_a_lost_node_once_its_command_is_gone(nursery, error_of):
    given("v1")
    sign = Path("waiting")
    with serving(SHORT_LEASE):
        while not sign.exists():  # a short lease may run out by accident
            await trio.sleep(0.1)
            call = await in_a_task(nursery, error_of(f"echo $$ >waiting; exec {SLEEP}"))
            await processes.until(lambda done=call.settled: sign.exists() or done.is_set())
        pid = await pid_in(sign)
        for each in processes.alive():
            if "supervisor._node" in each.command_line:
                os.kill(each.pid, signal.SIGKILL)
        text = await call.result()
        assert has_ended(pid)
        assert "NODE_LOST" in text and "n1" in text
