"""Commands on a real Ray cluster. `tests/nodes` tests all that does not depend on Ray."""

import asyncio
import json
import os
import signal
import subprocess
from pathlib import Path

from supervisor.fleet import aio, blocking
from support import cli, cluster

# So long that no node is lost by accident, however slow the machine.
LEASE = 120
ON_A_NODE = ("exec", "--ray", cluster.RAY_ADDRESS, "--lease", LEASE)


def sleepers(node):
    return [process for process in cluster.processes(node) if process.comm == "sleep"]


def check_environment(fleet, node):
    """Ray changes all of these for its workers."""

    def output(*argv):
        return fleet.exec(argv, node=node, check=True).stdout

    variables = dict(entry.split("=", 1) for entry in output("env", "-0").split("\0")[:-1])
    assert variables["CLUSTER_NODE"] == node
    assert [name for name in variables if name.startswith(("RAY_", "OMP_NUM_THREADS"))] == []
    assert int(output("nice")) == os.nice(0)
    own_score = Path("/proc/self/oom_score_adj").read_text()
    assert output("cat", "/proc/self/oom_score_adj") == own_score
    masks = output("grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status").split()[1::2]
    assert [int(mask, 16) for mask in masks] == [0, 0]


def test_a_blocking_caller_gets_the_nodes_own_environment_and_its_own_streams(tmp_path):
    data = os.urandom(5 << 20)
    (tmp_path / "in").write_bytes(data)
    with blocking.open_fleet(cluster.RAY_ADDRESS, LEASE) as fleet:
        states = {node.name: node.state for node in fleet.nodes()}
        assert states == dict.fromkeys(cluster.nodes(), "ready")
        assert {fleet.exec(["true"]).node for _ in states} == states.keys()
        check_environment(fleet, "n2")
        with open(tmp_path / "in", "rb") as source, open(tmp_path / "out", "wb") as target:
            fleet.exec(["cat"], stdin=source, stdout=target, check=True)
    is_whole = (tmp_path / "out").read_bytes() == data
    assert is_whole


def test_an_asyncio_cancellation_returns_once_the_tree_is_gone_there():
    async def main():
        async with aio.open_fleet(cluster.RAY_ADDRESS, LEASE) as fleet:
            argv = ["sh", "-c", "trap '' TERM; setsid sleep 50 & exec sleep 50"]
            task = asyncio.create_task(fleet.exec(argv, node="n1", grace=0.5))
            while len(sleepers("n1")) < 2:
                assert not task.done()
                await asyncio.sleep(0.05)
            task.cancel()
            await asyncio.wait([task])
            assert (task.cancelled(), sleepers("n1")) == (True, [])

    asyncio.run(main())


def test_the_command_line_relays_streams_and_a_signal_stops_the_tree():
    script = "read line; echo $line $CLUSTER_NODE; exec sleep 50"
    arguments = (*ON_A_NODE, "--node", "n3", "--", "sh", "-c", script)
    with cli.started(*arguments, stdin=subprocess.PIPE) as process:
        process.stdin.write("hello\n")
        process.stdin.flush()
        assert process.stdout.readline() == "hello n3\n"
        process.send_signal(signal.SIGTERM)
        assert cli.finish(process, 128 + signal.SIGTERM).stderr == ""
        assert sleepers("n3") == []


def test_the_command_line_names_the_node_in_json():
    result = json.loads(cli.run(*ON_A_NODE, "--json", "--", "printenv", "CLUSTER_NODE").stdout)
    assert result["stdout"] == f"{result['node']}\n"
