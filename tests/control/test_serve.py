"""`supervisor serve` as a service."""

import os
import signal
import socket
import uuid

import pytest

from support import cli, in_process, processes


def test_once_served_clients_start_no_runtime_until_shutdown_lifts_that(serve):
    serve.terminate()
    assert serve.wait() == 0
    assert "supervisor shutdown" in in_process.refusal("UNAVAILABLE", "gc")["message"]
    assert "down; start `supervisor serve`" in in_process.run("status").stdout
    assert in_process.document("shutdown") == {"pid": None, "stopped_jobs": []}
    assert in_process.document("gc")["removed"] == []


def test_a_killed_serve_leaves_nothing_and_its_successor_serves_the_same_version(serve):
    digest = cli.promote()
    with cli.Wire() as wire:
        wire.send("call", **cli.call_params("probe.sh", script=cli.STAY))
        cli.wait_for_file("running")
        serve.kill()
        assert wire.receive() is None
    serve.wait()
    processes.block_until(lambda: not processes.alive())
    in_process.refusal("UNAVAILABLE", "call", "probe.pid")
    with cli.serving():
        assert in_process.document("call", "probe.pid")["digest"] == digest


@pytest.mark.parametrize("abstract", [False, True])
def test_systemd_is_told_and_calls_get_the_service_environment_less_its_socket(abstract):
    name = f"@{uuid.uuid4().hex}" if abstract else "notify"
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(name.replace("@", "\0"))
        systemd.settimeout(50)
        with cli.started("serve", env={"NOTIFY_SOCKET": name, "WHOSE": "service"}) as serve:
            assert systemd.recv(100) == b"READY=1"
            with cli.Wire() as wire:
                assert wire.greeting["pid"] == serve.pid
            cli.promote()
            script = "echo $WHOSE ${NOTIFY_SOCKET-none}"
            assert cli.call("probe.sh", env={"WHOSE": "client"}, script=script) == "service none\n"
            serve.terminate()
            assert systemd.recv(100) == b"STOPPING=1"
            cli.finish(serve)


def test_serve_survives_a_missing_systemd_a_closed_log_and_a_hangup_under_nohup():
    nohup = "signal.signal(signal.SIGHUP, signal.SIG_IGN)"
    with cli.serving(env={"NOTIFY_SOCKET": os.path.abspath("missing")}, before=nohup) as serve:
        serve.stderr.close()
        serve.send_signal(signal.SIGHUP)
        cli.promote()
        assert cli.call("probe.sh", script="echo on") == "on\n"
    assert serve.returncode == 0
