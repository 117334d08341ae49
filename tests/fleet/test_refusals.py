"""Clusters that must not be joined, and nodes that must not be used."""

import json
import os
import platform
import shutil
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

import supervisor
from supervisor._version import VERSION
from support import cli, cluster
from support.cluster.head import make_workspace_on, serving
from support.cluster.probe import answers, promote_probe

pytestmark = pytest.mark.usefixtures("workspace")

# It runs on the head of a second cluster, inside the first.
WITHOUT_A_TOKEN = """
import json, os, sys
import trio
from supervisor.fleet import open_fleet
from support import cli, cluster

async def run_a_command():
    async with open_fleet(cluster.RAY_ADDRESS, 120, allow_unauthenticated=True) as fleet:
        return (await fleet.exec(["uname", "-n"])).stdout

os.chdir(os.environ["HOME"])
serve = ["serve", "--ray", cluster.RAY_ADDRESS]
seen = [
    cli.refusal("INVALID_ARGUMENT", *serve, env=env)["message"]
    for env in ({}, {"RAY_AUTH_TOKEN_PATH": sys.argv[1]})
]
with cli.serving(*serve[1:], "--allow-unauthenticated"):
    nodes = cluster.wait_until(lambda: cli.document("status").get("nodes"), "status to list them")
    seen.append([node["name"] for node in nodes])
print(json.dumps([*seen, trio.run(run_a_command)]))
"""

# As `ray.py`, it gives way to the real Ray, and then changes what Ray's own check will compare.
DISGUISE = """
import os, sys
sys.path.remove(os.path.dirname(__file__))
del sys.modules["ray"]
import ray
"""


def refusal(code, address=cluster.RAY_ADDRESS, **options):
    return cli.refusal(code, "serve", "--ray", address, **options)["message"]


def first_on_the_path(folder):
    return {"PYTHONPATH": os.pathsep.join([str(folder), os.environ["PYTHONPATH"]])}


def another_release(folder):
    copy = shutil.copytree(Path(supervisor.__file__).parent, folder / "supervisor")
    (copy / "_version.py").write_text('VERSION = "0.0.7"\n')
    return first_on_the_path(folder)


def no_release(folder):
    """Another project's package has our name, and hides ours."""
    (folder / "supervisor").mkdir(parents=True)
    (folder / "supervisor" / "__init__.py").touch()
    return first_on_the_path(folder)


def test_a_cluster_with_no_token_is_refused_unless_that_is_allowed():
    second_cluster = [sys.executable, "-m", "support.cluster", "--nodes=1", "--no-token", "--"]
    script = [sys.executable, "-c", WITHOUT_A_TOKEN, os.environ["RAY_AUTH_TOKEN_PATH"]]
    *refusals, nodes, output = json.loads(subprocess.check_output([*second_cluster, *script]))
    assert all("--allow-unauthenticated" in message for message in refusals), refusals
    assert (nodes, output) == (["n1"], "n1\n")


def test_a_wrong_token_is_refused_without_advice_to_go_without_one(tmp_path):
    (tmp_path / "token").write_text("0" * 64)
    message = refusal("INVALID_ARGUMENT", env={"RAY_AUTH_TOKEN_PATH": str(tmp_path / "token")})
    assert "RAY_AUTH_TOKEN_PATH" in message
    assert "--allow-unauthenticated" not in message


def test_an_address_where_nobody_listens_is_unavailable():
    address = f"{cluster.address_of(cluster.HEAD)}:9"
    assert f"Ray at {address} is unavailable" in refusal("UNAVAILABLE", address)


@pytest.mark.parametrize("address", ["local", f"ray://{cluster.RAY_ADDRESS}", "head", ""])
def test_an_address_that_is_not_a_host_and_a_port_is_refused(address):
    assert "HOST:PORT" in refusal("INVALID_ARGUMENT", address)


def test_without_the_extra_serve_says_how_to_install_it():
    message = refusal("UNSUPPORTED_PLATFORM", before="import sys; sys.modules['ray'] = None")
    assert "pip install '.[ray]'" in message


@pytest.mark.parametrize("what", ["Ray", "Python"])
def test_a_head_with_another_ray_or_python_is_refused_and_both_are_named(what, tmp_path):
    if what == "Ray":
        theirs, ours = version("ray"), "2.0.7"
        change = f"ray.__version__ = {ours!r}"
    else:
        theirs, ours = platform.python_version(), "{}.{}.99".format(*sys.version_info)
        change = "sys.version_info = (*sys.version_info[:2], 99, 'final', 0)"
    (tmp_path / "ray.py").write_text(DISGUISE + change)
    message = refusal("UNSUPPORTED_PLATFORM", env=first_on_the_path(tmp_path))
    assert f"{what}: {theirs}" in message
    assert f"{what}: {ours}" in message


def test_a_head_whose_release_no_node_has_is_refused_and_both_are_named(tmp_path):
    message = refusal("UNSUPPORTED_PLATFORM", env=another_release(tmp_path))
    assert f"the head has exec-supervisor 0.0.7, and the node has {VERSION}" in message


def test_a_node_with_another_release_or_none_says_so_and_the_others_serve(workspace):
    folder = cluster.shared() / workspace.name
    cluster.start_node("n4", another_release(folder / "other"))
    cluster.start_node("n5", no_release(folder / "none"))
    for node in [*cluster.nodes(), "n4", "n5"]:
        make_workspace_on(node)
    with serving() as head:
        head.wait_for("ready")
        head.wait_for("failed", nodes=["n4", "n5"])
        nodes, ours = head.nodes(), f"the head has exec-supervisor {VERSION}"
        assert nodes["n4"].reason == f"{ours}, and the node has 0.0.7"
        assert nodes["n5"].reason.startswith(ours)
        assert nodes["n5"].reason.endswith("there has none")

        promote_probe(head.client, 1)
        assert answers(head.client) == ["v1 on n1", "v1 on n2", "v1 on n3"]
        assert "0.0.7" in cli.refusal("UNAVAILABLE", "call", "probe.where", "--node=n4")["message"]
