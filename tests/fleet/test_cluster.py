"""The test cluster itself: that it is closed, and that its faults do what they say."""

import json
import os
import socket
import subprocess
import sys

import pytest

from support import cluster, processes

ON_EACH_NODE = """
import json, os, pathlib, socket
import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy
from support import cluster

@ray.remote
class Reporter:
    def report(self):
        name = os.environ["CLUSTER_NODE"]
        (cluster.local() / "owner").write_text(name)
        (cluster.shared() / f"reported-{name}").touch()
        return {"host": socket.gethostname(), "routes": cluster.routes_out(), "pid": os.getpid()}

ray.init(address=os.environ["RAY_ADDRESS"])
reports = {}
for node in ray.nodes():
    if node["Alive"] and (name := node["NodeName"]) != "head":
        there = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
        actor = Reporter.options(scheduling_strategy=there).remote()
        reports[name] = ray.get(actor.report.remote())
        reports[name]["actors"] = [each.local_pid for each in cluster.actors(name, "Reporter")]
(cluster.local() / "reports").write_text(json.dumps(reports))
"""


@pytest.fixture(scope="module")
def reports():
    subprocess.run([sys.executable, "-c", ON_EACH_NODE], check=True)
    return json.loads((cluster.local() / "reports").read_text())


def answers(node):
    """Nothing listens on this port, so a refusal is the node's answer."""
    with socket.socket() as probe:
        probe.settimeout(1)
        try:
            probe.connect((cluster.address_of(node), 9))
        except OSError as error:
            return isinstance(error, ConnectionRefusedError)
    return True


def test_a_plain_driver_runs_an_actor_on_each_node(reports):
    assert sorted(reports) == cluster.nodes()
    for node, report in reports.items():
        assert report["host"] == node
        assert report["actors"] == [report["pid"]]


def test_no_machine_has_a_route_out(reports):
    assert cluster.routes_out() == []
    assert [report["routes"] for report in reports.values()] == [[]] * len(cluster.nodes())


@pytest.mark.parametrize("route", ["default", "192.0.2.0/24", "2001:db8::/32 table 7"])
def test_ray_is_refused_where_there_is_a_route_out(route):
    # The route is in a namespace of its own, and leads only to loopback.
    script = f'ip link set lo up && ip route add {route} dev lo && exec "$@"'
    tool = [sys.executable, "-m", "support.cluster.ray_tool", "members"]
    ran = subprocess.run(
        ["unshare", "--net", "sh", "-c", script, "sh", *tool], capture_output=True, text=True
    )
    assert ran.returncode == 1
    assert "there is a route out" in ran.stderr


def test_the_variables_alone_do_not_count_as_being_inside():
    check = [sys.executable, "-c", "from support import cluster; print(cluster.is_inside())"]
    assert subprocess.check_output(check) == b"True\n"
    assert subprocess.check_output(["unshare", "--net", *check]) == b"False\n"


def test_each_node_has_its_own_folder_and_all_share_another(reports):
    assert not (cluster.local() / "owner").exists()
    for node in reports:
        assert (cluster.local_of(node) / "owner").read_text() == node
        assert (cluster.shared() / f"reported-{node}").exists()


def test_a_node_that_is_cut_off_is_silent_until_it_is_healed():
    cluster.cut("n1")
    assert not answers("n1")
    assert answers("n2")
    cluster.heal("n1")
    processes.block_until(lambda: answers("n1"))


def test_a_node_outlives_its_raylet_but_not_its_power():
    cluster.kill_raylet("n1")
    assert "raylet" not in {process.comm for process in cluster.processes("n1")}
    assert answers("n1")
    before = cluster.processes("n1")
    assert 1 in {process.local_pid for process in before}

    cluster.power_off("n1")
    assert cluster.processes("n1") == []
    assert not any(os.path.exists(f"/proc/{process.pid}") for process in before)

    cluster.start_node("n1")
    assert "n1" in cluster.members()
    assert processes.alive() == []


def test_restore_replaces_a_dead_gcs_and_removes_an_extra_node():
    cluster.start_node("n9", {"EXTRA": "1"})
    assert "n9" in cluster.members()
    cluster.kill_gcs()
    cluster.restore()
    assert cluster.members() == cluster.nodes()
    assert cluster.processes("n9") == []
