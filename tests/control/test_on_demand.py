"""A runtime that a client starts, and that ends when its last client has left."""

import contextlib
import json
import os
import signal
import socket
import stat
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Barrier

import pytest

from supervisor._common.address import short_path
from supervisor._common.location import Location
from supervisor._common.locks import StateLock
from supervisor.errors import SupervisorError
from support import cli, in_process, processes
from support.cli import connect
from support.packages import events
from support.running import Gate, has_ended, state_of


def test_clients_that_race_share_one_runtime_and_the_last_waits_for_its_exit():
    together = Barrier(3, timeout=50)

    def use(_):
        together.wait()
        with connect(cli.here()) as client:
            together.wait()
            return client.request("ps")["pid"]

    with ThreadPoolExecutor(3) as pool:
        pids = set(pool.map(use, range(3)))
    assert processes.alive() == []
    assert len(pids) == 1


def test_a_runtime_outlives_the_client_that_started_it_and_leaves_it_no_zombie():
    with contextlib.ExitStack() as later:
        with connect(cli.here()) as first:
            second = later.enter_context(connect(cli.here()))
        assert second.request("ps")["pid"] == first.pid
    assert processes.alive() == []
    processes.block_until(lambda: state_of(first.pid) is None)


def test_each_client_keeps_its_own_environment_and_none_is_stored():
    script = 'script=printf %s "${TOKEN-unset}"'
    with connect(cli.here()):
        cli.promote()
        for token in ("first-secret", "second-secret-\udcff"):
            answer = cli.document("call", "probe.sh", script + " | od -An -c", env={"TOKEN": token})
            shown = "".join(answer["value"].split())
            assert shown == token.replace("\udcff", "377")
        assert cli.document("call", "probe.sh", script)["value"] == "unset"
    stored = [path.read_bytes() for path in Path(cli.here().state).rglob("*") if path.is_file()]
    assert stored
    assert not any(b"-secret" in data for data in stored)


def test_a_killed_client_takes_its_call_and_its_runtime_with_it():
    cli.given_probe()
    with cli.started("call", "probe.sh", f"script={cli.STAY}") as client:
        cli.wait_for_file("running")
        client.kill()
    processes.block_until(lambda: not processes.alive())


def test_a_promotion_is_finished_though_its_only_client_is_killed(gate):
    cli.promote_params("probe", cli.held_in_activate(gate))
    with cli.started("promote", "probe.py") as client:
        cli.wait_for_file("activating")
        client.kill()
    gate.open()
    processes.block_until(lambda: not processes.alive())
    assert [event.kind for event in events(".", "probe")] == ["staged", "promoted"]


def test_others_are_served_while_the_last_client_waits_for_its_change(gate):
    cli.given_probe()
    with contextlib.ExitStack() as stack:
        with connect(cli.here()) as first:
            leaver = stack.enter_context(cli.Wire())
        leaver.send("promote", **cli.promote_params("late", cli.held_in_activate(gate)))
        cli.wait_for_file("activating")
        # Its call is stopped once the runtime has seen it leave.
        leaver.send("call", id=2, **cli.call_params("probe.sh", script=cli.STAY))
        processes.block_until(lambda: processes.named("sleep"))
        leaver.socket.shutdown(socket.SHUT_WR)
        processes.block_until(lambda: not processes.named("sleep"))
        newcomer = stack.enter_context(cli.Wire())
        newcomer.send("call", **cli.call_params("probe.sh", script="echo served"))
        assert "served" in newcomer.receive()["result"]["value"]
        # The leaver does not wait for a change that began after it had left.
        later_gate = stack.enter_context(contextlib.closing(Gate(Path("later").absolute())))
        Path("activating").unlink()
        newcomer.send("promote", **cli.promote_params("later", cli.held_in_activate(later_gate)))
        cli.wait_for_file("activating")
        gate.open()
        assert leaver.receive() is None
        assert [event.kind for event in events(".", "later")] == ["staged"]
        later_gate.open()
        assert "result" in newcomer.receive()
    processes.block_until(lambda: has_ended(first.pid))
    # Not sooner: if the newcomer came while the leaver's call was still being cleaned up, the
    # leaver was not the last client, and was rightly let go before its change had ended.
    for name in ("late", "later"):
        assert [event.kind for event in events(".", name)] == ["staged", "promoted"]


def test_a_client_that_meets_a_runtime_on_its_way_out_waits_and_starts_another():
    location = cli.here()
    os.makedirs(location.state)
    lock = StateLock(location.lock, listens=True)
    with socket.socket(socket.AF_UNIX) as leaving, short_path(location.socket) as address:
        leaving.bind(address)
        leaving.listen()
        leaving.settimeout(50)
        with cli.started("gc", "--json") as client:
            for _ in range(2):
                leaving.accept()[0].close()
            assert [process.pid for process in processes.alive()] == [client.pid]
            leaving.close()
            lock.release()
            assert json.loads(cli.finish(client).stdout)["removed"] == []
    assert processes.alive() == []


def test_a_killed_runtime_gives_an_unknown_outcome_and_its_stale_socket_is_replaced():
    with connect(cli.here()) as idle:
        cli.promote()
        with cli.started("call", "--json", "probe.sh", f"script={cli.STAY}") as caller:
            cli.wait_for_file("running")
            os.kill(idle.pid, signal.SIGKILL)
            error = json.loads(cli.finish(caller, 1).stdout)["error"]
        assert (error["code"], error["outcome"]) == ("UNAVAILABLE", "unknown")
        processes.block_until(lambda: not processes.alive() and has_ended(idle.pid))
        with pytest.raises(SupervisorError, match="nothing ran") as caught:
            idle.request("ps")
        assert caught.value.details == {"outcome": "not_sent"}
    assert stat.S_ISSOCK(os.stat(cli.here().socket).st_mode)
    assert in_process.document("status")["pid"] is None
    assert cli.call("probe.sh", script="echo again") == "again\n"
    assert processes.alive() == []


def test_the_state_folder_may_be_deeper_than_a_socket_address(tmp_path):
    state = tmp_path.joinpath(*["ä deep folder " * 10] * 2)
    with connect(Location(".", state)) as client:
        assert in_process.document("ps", "--state", state)["pid"] == client.pid
    assert not (state / "control.sock").exists()


def test_a_runtime_that_cannot_start_says_why(tmp_path):
    (tmp_path / "state.db").write_text("not a database " * 100)
    in_process.refusal("STATE_CORRUPT", "gc", "--state", tmp_path)
    assert processes.alive() == []
