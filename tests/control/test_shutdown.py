"""Shutdown answers all that it admitted, and ends only when no process remains."""

import contextlib
import json
import signal
import subprocess

import pytest

from support import cli, in_process, processes
from support.cli import connect
from support.packages import events

STUCK_IN_DISPOSE = """
async def dispose(ctx):
    Path(ctx.workspace, "disposing").touch()
    await trio.sleep(50)
"""


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP])
def test_a_signal_refuses_new_work_and_lets_a_call_finish(number, gate):
    with cli.serving("--drain", "50s") as serve, cli.Wire() as caller:
        cli.promote()
        script = f"touch running; {gate.wait}; echo finished"
        caller.send("call", **cli.call_params("probe.sh", script=script))
        cli.wait_for_file("running")
        serve.send_signal(number)
        assert cli.logged(serve, "shutting_down")["drain"] == 50
        in_process.refusal("SHUTTING_DOWN", "call", "probe.pid")
        gate.open()
        assert caller.receive()["result"]["value"] == "finished\n"
        assert serve.wait() == 0
        assert processes.alive() == []
        cli.logged(serve, "shut_down")


def test_the_shutdown_command_finishes_a_promotion_ends_calls_and_returns_last(serve, gate):
    cli.promote()
    with cli.Wire() as caller, cli.Wire() as promoter:
        caller.send("call", **cli.call_params("probe.sh", script=cli.STAY))
        promoter.send("promote", **cli.promote_params("late", cli.held_in_activate(gate)))
        cli.wait_for_file("activating")
        processes.block_until(lambda: processes.named("sleep"))
        with cli.started("shutdown", "--json", "--drain", "100ms") as shutdown:
            assert caller.receive()["error"]["code"] == "SHUTTING_DOWN"
            assert processes.named("sleep") == []
            assert shutdown.poll() is None
            gate.open()
            assert json.loads(cli.finish(shutdown).stdout) == {"pid": serve.pid, "stopped_jobs": []}
            assert processes.alive() == []
        assert promoter.receive()["result"]["changed"]
    assert serve.wait() == 0
    assert cli.document("status")["served"] is False


def test_a_second_signal_skips_the_drain_and_abandons_a_promotion(gate):
    with cli.serving("--drain", "1h") as serve, cli.Wire() as caller, cli.Wire() as promoter:
        incumbent = cli.promote()
        caller.send("call", **cli.call_params("probe.sh", script=cli.STAY))
        promoter.send("promote", **cli.promote_params("probe", cli.held_in_activate(gate)))
        cli.wait_for_file("running")
        cli.wait_for_file("activating")
        serve.terminate()
        cli.logged(serve, "shutting_down")
        serve.terminate()
        assert caller.receive()["error"]["code"] == "SHUTTING_DOWN"
        assert promoter.receive()["error"]["code"] == "SHUTTING_DOWN"
        assert serve.wait() == 0
        assert processes.alive() == []
    assert [e.digest for e in events(".", "probe") if e.kind == "promoted"] == [incumbent]


def test_no_signal_however_late_spoils_a_clean_exit(serve):
    while serve.poll() is None:
        serve.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            serve.wait(0.001)
    assert serve.returncode == 0


def test_the_shutdown_command_removes_the_served_marker_even_after_a_signal(serve):
    cli.promote(body=cli.PROBE + STUCK_IN_DISPOSE)
    serve.terminate()
    cli.wait_for_file("disposing")
    cli.document("shutdown")
    assert processes.alive() == []
    assert cli.document("status")["served"] is False


def test_the_shutdown_command_ends_an_on_demand_runtime_that_still_has_a_client():
    with connect(cli.here()) as idle:
        assert cli.document("shutdown") == {"pid": idle.pid, "stopped_jobs": []}
        assert processes.alive() == []


@pytest.mark.parametrize("drain", ["50s", "0s"])
def test_a_start_that_was_accepted_before_shutdown_is_carried_out(gate, drain):
    with cli.serving("--drain", drain) as serve, cli.Wire() as wire:
        cli.promote()
        cli.ask("stop", package="probe")
        wire.send("promote", **cli.promote_params("probe", cli.held_in_activate(gate)))
        cli.wait_for_file("activating")
        wire.send("start", id=2, package="probe")  # it waits for its turn
        wire.send("ps", id=3)
        assert wire.receive()["id"] == 3
        serve.terminate()
        cli.logged(serve, "shutting_down")
        in_process.refusal("SHUTTING_DOWN", "start", "probe")
        gate.open()
        promoted, started = wire.receive(), wire.receive()
        digest = promoted["result"]["digest"]
        if drain == "0s":  # only the wait for its worker is cut short
            assert (started["id"], started["error"]["code"]) == (2, "SHUTTING_DOWN")
        else:
            assert started.get("result") == {"package": "probe", "digest": digest}
    assert [event.kind for event in events(".", "probe")].count("started") == 1
