"""Who may talk to a runtime, and what becomes of a client that leaves or talks nonsense."""

import contextlib
import os
import socket
import stat

import pytest
import trio

from supervisor._api.wire import PROTOCOL
from supervisor._common.address import short_path
from supervisor._common.limits import CLIENTS
from supervisor._common.location import Location
from supervisor.errors import SupervisorError
from supervisor.runtime import open_runtime
from support import cli, hosts, in_process, processes
from support.cli import connect
from support.packages import events


def test_a_client_that_leaves_cancels_its_own_calls_alone(served_from_a_thread, gate):
    cli.promote()
    worker = cli.call("probe.pid")
    with cli.Wire() as patient, cli.Wire() as leaver:
        patient.send("call", **cli.call_params("probe.sh", script=f"{gate.wait}; echo done"))
        leaver.send("call", **cli.call_params("probe.sh", script=cli.STAY))
        processes.block_until(lambda: processes.named("sleep"))
        leaver.socket.shutdown(socket.SHUT_WR)
        assert leaver.receive() is None
        assert processes.named("sleep") == []
        gate.open()
        assert patient.receive()["result"]["value"] == "done\n"
    assert cli.call("probe.pid") == worker


def test_a_client_that_leaves_does_not_cancel_its_promotion(serve, gate):
    with cli.Wire() as leaver:
        leaver.send("promote", **cli.promote_params("probe", cli.held_in_activate(gate)))
        cli.wait_for_file("activating")
        leaver.socket.shutdown(socket.SHUT_WR)
        assert leaver.receive() is None
    gate.open()
    digest = cli.logged(serve, "promoted")["digest"]
    assert cli.ask("call", **cli.call_params("probe.pid"))["digest"] == digest
    assert [event.kind for event in events(".", "probe")] == ["staged", "promoted"]


def test_requests_overlap_and_a_client_that_does_not_read_holds_up_nobody(
    served_from_a_thread, gate
):
    cli.promote()
    with cli.Wire() as wire:
        wire.send("call", id=1, **cli.call_params("probe.sh", script=gate.wait))
        flood = "head -c 900000 /dev/zero"
        wire.send("call", id=2, **cli.call_params("probe.sh", script=flood))
        wire.socket.recv(1, socket.MSG_PEEK)
        assert cli.call("probe.sh", script="echo other") == "other\n"
        answer = wire.receive()
        assert (answer["id"], answer["result"]["value"]) == (2, "\0" * 900000)
        gate.open()
        assert wire.receive()["id"] == 1


def test_malformed_messages_affect_only_their_sender(served_from_a_thread):
    cli.promote()
    for garbage in (b"GET / HTTP/1.1\r\n\r\n", b"\0\0\0\2{]", b"\0\0\0\1\xff"):
        with cli.Wire() as wire:
            wire.socket.sendall(garbage)
            assert wire.receive() is None
    with cli.Wire() as wire:
        for message in ([], {}, {"op": "later", "params": {}}, {"op": "_report", "params": {}}):
            wire.socket.sendall(cli.framed(message))
            assert "does not know that request" in wire.receive()["error"]["message"]
    # A later release's option must not be dropped in silence: it may be what makes a call safe.
    with pytest.raises(SupervisorError, match="does not know that request"):
        cli.ask("call", **cli.call_params("probe.sh", script="touch ran"), later_option=1)
    assert not os.path.exists("ran")
    assert cli.call("probe.sh", script="echo well") == "well\n"


def test_a_runtime_of_another_release_is_named():
    location = cli.here()
    os.makedirs(location.state)
    with socket.socket(socket.AF_UNIX) as other, short_path(location.socket) as address:
        other.bind(address)
        other.listen()
        other.settimeout(50)
        with cli.started("call", "probe.pid") as client, other.accept()[0] as peer:
            peer.sendall(cli.framed({"protocol": PROTOCOL + 1, "release": "9.9.9", "pid": 4321}))
            message = cli.finish(client, 1).stderr
            assert peer.recv(100) == b""
    assert "UNAVAILABLE: The runtime (pid 4321) is of release 9.9.9" in message


def test_another_user_is_refused_by_the_file_and_by_the_runtime(serve):
    location = cli.here()
    assert stat.S_IMODE(os.stat(location.socket).st_mode) == 0o600
    error = cli.refusal("UNAVAILABLE", "shutdown", under=hosts.as_nobody())
    assert "Only its own user" in error["message"]
    os.chmod(location.socket, 0o666)
    error = cli.refusal("UNAVAILABLE", "shutdown", under=hosts.as_nobody())
    assert "serves only its own user" in error["message"]
    assert cli.ask("ps")["pid"] == serve.pid


def test_a_runtime_refuses_a_second_holder_and_a_second_workspace(serve, tmp_path):
    assert cli.refusal("STATE_LOCKED", "serve")["pid"] == serve.pid

    async def open_another():
        async with open_runtime("."):
            pass

    with pytest.raises(SupervisorError, match=f"STATE_LOCKED.*{serve.pid}"):
        trio.run(open_another)
    elsewhere = Location(tmp_path, cli.here().state)
    with pytest.raises(SupervisorError, match="CONFLICT"), connect(elsewhere):
        pass
    assert cli.ask("ps")["pid"] == serve.pid


async def test_a_runtime_without_a_socket_is_named_and_not_waited_for():
    async with open_runtime("."):
        assert cli.refusal("STATE_LOCKED", "gc")["pid"] == os.getpid()
        assert cli.document("status")["pid"] == os.getpid()


def test_a_client_past_the_limit_is_busy_until_another_leaves(serve):
    with contextlib.ExitStack() as clients:
        for _ in range(CLIENTS - 1):
            clients.enter_context(connect(Location(".")))
        with connect(Location(".")) as last:
            assert last.request("ps")["pid"] == serve.pid
            assert str(CLIENTS) in in_process.refusal("BUSY", "gc")["message"]
        in_process.run("gc")


def test_an_error_that_quotes_a_huge_request_is_abridged(served_from_a_thread):
    with pytest.raises(SupervisorError, match="characters left out") as caught:
        cli.call("é" * 10**6)
    assert "does not name a tool" in caught.value.message
