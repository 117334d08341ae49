"""`supervisor exec --sandbox`, here and on a node of a fleet, and `doctor`."""

import json
import os
from pathlib import Path

import pytest

from supervisor.exec import Sandbox
from support import cli
from support.confined import with_landlock
from support.local_fleet import local_fleet
from support.running import failure, sh

WITHOUT_RAY = f"""
import sys
sys.path.append({str(Path(__file__).parents[2])!r})
from supervisor import _fleet
from support.local_fleet import in_place_of_ray
_fleet.open_ray_nodes = in_place_of_ray("n1")
"""
MODES = {
    "plain": ((), ""),
    "foreground": (("--foreground",), ""),
    "node": (("--ray", "local", "--lease", "120"), WITHOUT_RAY),
}
POLICY = ("--sandbox", "--write", ".", "--read-only", "kept", "--hide", "key")
SCRIPT = "touch inside kept/new ../outside/new 2>/dev/null; cat key state/*; echo $TMPDIR; exit 7"


@pytest.fixture
def files():
    for folder in ("kept", "state"):
        os.mkdir(folder)
    for file in ("key", "state/file"):
        Path(file).write_text("secret\n")


@pytest.mark.parametrize("mode", MODES)
def test_the_flags_confine_a_command_and_hide_the_state_folder(site, files, mode):
    flags, before = MODES[mode]
    command = ("exec", "--state", "state", *flags)
    done = cli.run(*command, *POLICY, "--", *sh(SCRIPT), status=7, before=before)
    assert (done.stdout, list(site.rglob("new"))) == ("/tmp\n", [])
    assert Path("inside").exists()
    done = cli.run(*command, "--", *sh(SCRIPT), status=7, before=before)
    assert (done.stdout.count("secret"), len(list(site.rglob("new")))) == (2, 2)


def test_an_ordinary_users_foreground_command_is_confined_and_has_its_network(as_each_user):
    flags = ("--foreground", "--sandbox", "--write", ".", "--network", "loopback")
    script = "touch inside ../outside/file; grep -c : /proc/net/dev"
    assert cli.run("exec", *flags, "--", *sh(script), under=as_each_user).stdout == "1\n"
    assert (os.listdir(), os.listdir("../outside")) == (["inside"], [])


def test_json_says_what_was_enforced(site, files):
    enforced = json.loads(cli.run("exec", "--json", *POLICY, "--", "true").stdout)["sandbox"]
    assert enforced.keys() == {"write", "read_only", "hide", "temp", "sockets", "landlock"}
    assert (enforced["write"], enforced["read_only"][0]) == ([f"{site}/work"], f"{site}/work/kept")
    assert f"{site}/work/key" in enforced["hide"]
    assert cli.document("exec", "--", "true")["sandbox"] is None


@pytest.mark.parametrize("mode", MODES)
def test_a_sandbox_that_cannot_be_made_is_our_failure_and_not_a_missing_program(mode):
    flags, before = MODES[mode]
    arguments = (*flags, "--sandbox", "--write", ".", "--write", "missing", "--", "touch", "ran")
    assert "missing" in cli.run("exec", *arguments, status=125, before=before).stderr
    assert os.listdir() == []


def test_a_foreground_command_does_not_run_if_the_kernel_refuses_a_step():
    before = f"""
import sys
sys.path.append({str(Path(__file__).parents[2])!r})
from support import rights
rights.refuse("landlock_restrict_self", rights.failing_with(1))
"""
    arguments = ("--foreground", "--sandbox", "--write", ".", "--", "touch", "ran")
    assert "Landlock" in cli.run("exec", *arguments, status=125, before=before).stderr
    assert os.listdir() == []


def test_a_path_without_the_sandbox_flag_is_refused():
    assert "--sandbox" in cli.run("exec", "--hide", ".", "--", "touch", "ran", status=2).stderr
    assert os.listdir() == []


@pytest.mark.parametrize(
    ("version", "is_ok", "words"),
    [(5, False, "Linux 6.12"), (8, True, "only hides the known"), (9, True, "sockets and the")],
)
def test_doctor_says_what_the_sandbox_enforces(version, is_ok, words):
    checks = cli.document("doctor", before=with_landlock(version))["checks"]
    [check] = [each for each in checks if each["name"] == "sandbox"]
    assert (check["ok"], check["required"]) == (is_ok, False)
    assert words in check["detail"]
    assert f"Landlock {version}" in check["detail"]


async def test_a_node_confines_a_command_and_has_a_shared_network_of_its_own(site):
    sandbox = Sandbox(write=[Path()], hide=["~"])
    which = ["readlink", "/proc/self/ns/net"]
    async with local_fleet("n1", "n2") as fleet:
        result = await fleet.exec(sh("touch inside ../outside/file"), sandbox=sandbox)
        assert (os.listdir(), os.listdir("../outside")) == (["inside"], [])
        assert (result.code, result.sandbox.write) == (1, (f"{site}/work",))
        error = await failure("EXEC_FAILED", fleet.exec(["false"], sandbox=sandbox, check=True))
        assert error.result.sandbox == result.sandbox
        await failure("EXEC_SPAWN", fleet.exec(["true"], sandbox=Sandbox(write=["missing"])))
        await failure("INVALID_ARGUMENT", fleet.exec(["true"], sandbox=Sandbox(write=".")))

        nodes = ("n1", "n2", "n1")
        one, other, again = [await fleet.exec(which, node=n, network="shared") for n in nodes]
        assert one.stdout == again.stdout != other.stdout
