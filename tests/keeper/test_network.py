"""`network="loopback"`, against servers of the test's own."""

import os
import socket
from pathlib import Path

import pytest

from support import hosts, processes
from support.running import SLEEP, UNTIL_ASLEEP, failure, python, sh


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield server.getsockname()[1]


def connect(port):
    return ["bash", "-c", f": </dev/tcp/127.0.0.1/{port}"]


def needs_namespaces(*under):
    if not any(hosts.works(*under, "unshare", *user, "--net") for user in ((), ("--user",))):
        pytest.skip("needs unshare, and root or user namespaces")


async def test_the_hosts_loopback_is_out_of_reach_for_that_command_alone(runner, port):
    needs_namespaces()
    result = await runner.exec(connect(port), network="loopback", env={"LC_ALL": "C"})
    assert "refused" in result.stderr  # and not "unreachable": its own loopback is up
    assert (await runner.exec(connect(port))).ok
    devices = await runner.exec(["cat", "/proc/net/dev"], network="loopback")
    routes = await runner.exec(["cat", "/proc/net/route"], network="loopback")
    assert "lo:" in devices.stdout.split()
    assert routes.stdout.splitlines()[1:] == []


async def test_two_jobs_listen_on_one_port_that_the_host_has_taken(runner, port):
    needs_namespaces()
    argv = python(
        f"import socket; address = '127.0.0.1', {port}; server = socket.create_server(address)\n"
        "socket.create_connection(address); server.accept(); print('met', flush=True); input()"
    )
    async with (
        runner.start(argv, network="loopback") as one,
        runner.start(argv, network="loopback") as two,
    ):
        for job in (one, two):
            assert await job.wait_for_port() == port
            assert await job.readline() == "met\n"


async def test_making_its_network_leaves_no_trace_on_the_command(runner):
    needs_namespaces()
    probes = (
        ["env"],
        ["grep", "^Sig[IB]", "/proc/self/status"],
        ["ls", "/proc/self/fd"],
        ["printf", "%s", b"\xff\xc3\xa9".decode(errors="surrogateescape")],
    )
    options = {"inherit_env": False, "env": {"A": "b=c"}, "text": False}
    for argv in probes:
        plain = await runner.exec(argv, **options)
        assert (
            (await runner.exec(argv, network="loopback", **options)).stdout == plain.stdout != b""
        )


async def test_a_program_that_cannot_run_is_not_blamed_on_the_network(runner):
    needs_namespaces()
    error = await failure("EXEC_SPAWN", runner.exec(["./missing"], network="loopback"))
    assert error.details == {"errno": "ENOENT"}


async def test_a_loopback_command_can_have_a_terminal_and_leaves_no_process(runner):
    needs_namespaces()
    argv = sh(f"setsid {SLEEP} & {UNTIL_ASLEEP}; echo hello >/dev/tty")
    result = await runner.exec(argv, network="loopback", pty=True, linger=0)
    assert processes.survivors() == []
    assert (result.stdout, len(result.leftovers)) == ("hello\r\n", 1)


def test_an_ordinary_user_can_have_a_loopback_network(port):
    under = hosts.as_nobody() if os.geteuid() == 0 else ()
    needs_namespaces(*under)
    body = f"""
        options = dict(network="loopback", inherit_env=False, cwd="/")
        print((await runner.exec({connect(port)})).ok)
        print("refused" in (await runner.exec({connect(port)}, **options)).stderr)
        print((await runner.exec(["id", "-u"], pty=True, **options)).stdout.strip())
    """
    user = str(os.geteuid() or hosts.NOBODY)
    assert hosts.run(hosts.program(body), under).split() == ["True", "True", user]


def test_a_command_does_not_run_if_the_kernel_refuses_it_a_network():
    # The limit is of a user namespace of the test's own, so the machine's is untouched.
    forbid = 'echo 0 >/proc/sys/user/max_net_namespaces && exec "$@"'
    under = hosts.unshared("--user", "--map-root-user", "sh", "-c", forbid, "sh")
    body = """
        error = await failure("EXEC_SPAWN", runner.exec(["touch", "ran"], network="loopback"))
        print(error.details["network"], error.details["errno"], (await runner.exec(["true"])).ok)
    """
    assert hosts.run(hosts.program(body), under) == "loopback ENOSPC True\n"
    assert not Path("ran").exists()
