"""Which Unix sockets a confined command can use. Every server is the test's own."""

import os
import uuid
from pathlib import Path

import pytest

from supervisor.exec import Sandbox
from support.confined import WORK, needs_landlock, with_landlock

pytestmark = pytest.mark.usefixtures("probe")


def serve(host, *addresses, sandbox=None):
    for address in addresses:
        assert host.start(f"exec probe serve {address}", sandbox)[1] == "listening"
        assert host.unconfined(f"probe connect {address}") == "ok"


@pytest.mark.parametrize("place", ["/tmp", "/var/tmp"])
def test_a_socket_with_a_path_is_refused_unless_it_is_itself_named_as_writable(host):
    needs_landlock(9)
    assert host.run("true").sandbox.sockets == "refused"
    serve(host, "../outside/socket", "socket")
    serve(host, "confined", sandbox=WORK)
    script = "probe connect ../outside/socket; probe connect socket; probe connect confined"
    assert host.says(script).split() == ["EACCES", "EACCES", "EACCES"]
    sandbox = Sandbox(write=[".", "../outside/socket"])
    assert host.says(script, sandbox).split() == ["ok", "EACCES", "EACCES"]
    assert host.says(script, Sandbox(write=[".", "socket"])).split() == ["EACCES", "ok", "EACCES"]


def test_an_abstract_socket_is_refused(host):
    serve(host, address := f"@{uuid.uuid4()}")
    assert host.says(f"probe connect {address}") == "EPERM"


def test_a_command_connects_to_the_sockets_that_it_made_itself(host):
    for address in ("socket", "/tmp/socket", f"@{uuid.uuid4()}"):
        script = f"(probe serve {address} &) | (read up; probe connect {address})"
        assert host.run(script, linger=0).stdout == "ok\n", address


@pytest.mark.parametrize("version", [6, 8])
def test_an_older_landlock_hides_the_known_socket_folders_and_says_so(
    open_host, site, monkeypatch, version
):
    monkeypatch.setenv("XDG_RUNTIME_DIR", f"{site}/outside/run")
    monkeypatch.setenv("SSH_AUTH_SOCK", f"{site}/outside/agent")
    monkeypatch.setenv("DOCKER_HOST", f"unix://{site}/outside/docker")
    host = open_host(with_landlock(version))
    host.unconfined("mkdir ../outside/run ~/.gnupg")
    known = ["../outside/run/bus", "../outside/agent", "../outside/docker", "~/.gnupg/agent"]
    serve(host, *known, "../outside/unknown", abstract := f"@{uuid.uuid4()}")

    for address in (*known, abstract):
        assert host.says(f"probe connect {address}") != "ok", address
    assert host.says("probe connect ../outside/unknown") == "ok"  # which the result admits
    assert host.says(f"probe connect {known[0]}", Sandbox(write=[known[0]])) == "ok"
    assert host.says(f"probe connect {known[1]}", Sandbox(write=[known[1]])) == "ok"
    enforced = host.run("true").sandbox
    assert (enforced.sockets, enforced.landlock) == ("known_folders_hidden", version)
    assert {os.path.realpath("/run"), f"{site}/outside/run"} <= set(enforced.hide)
    assert host.says("probe signal $PPID") == "EPERM"
    if Path("/etc/resolv.conf").exists():
        assert host.says("cat /etc/resolv.conf") == host.unconfined("cat /etc/resolv.conf")


@pytest.mark.parametrize("version", [6, 9])
def test_the_state_folders_are_hidden_even_inside_a_writable_one(open_host, monkeypatch, version):
    monkeypatch.setenv("SUPERVISOR_STATE", "state")
    host = open_host(with_landlock(version))
    folders = ["state", "$XDG_STATE_HOME/supervisor"]
    host.unconfined(f"mkdir -p {' '.join(folders)}")
    serve(host, *(f"{folder}/socket" for folder in folders))
    sandbox = Sandbox(write=[".", "~"])
    for folder in folders:
        assert host.says(f"ls {folder}; probe connect {folder}/socket", sandbox) == "ENOENT"
        host.says(f"touch {folder}/../beside", sandbox)
        host.fails(f"touch {folder}/file || mv {folder} {folder}.moved", sandbox)
