"""`status`, `ps`, `calls` and `metrics` name the nodes. The tests write what a head would."""

import contextlib
import json
import os
import time
from pathlib import Path

import pytest

from supervisor._api.calls import CallRequest
from supervisor._api.runtime import CallEntry, CommandEntry, GenerationEntry, JobEntry, ProcessList
from supervisor._store import Operation, Store, Summary, call_record, fleet, keys
from supervisor._store.call_summary import MOST_NODES
from supervisor.cli._invocation import Invocation
from support import cli, in_process

FLEET = {"address": "head:6379", "lease": 10.0, "problem": None}


def node(name, state="ready", reason=None, workers=(), problems=()):
    fields = {"reason": reason, "workers": dict(workers), "problems": dict(problems)}
    return {"name": name, "state": state, **fields}


NODES = [
    node("a", workers={"probe": 41}),
    node("b", problems={"probe": "It cannot start.\nTraceback"}),
    node("c", "failed", "It has no workspace."),
]


def entry(error=None, **more):
    named = {"id": "1", "tool": "probe.sh", "digest": None, "caller": "ada via cli"}
    return named | {"at": time.time(), "duration": 0.1, "error": error, "commands": [], **more}


def record(*entries):
    lines = "".join(json.dumps(each, separators=(",", ":")) + "\n" for each in entries)
    call_record.RecordWriter(cli.here()).append(lines.encode())


def document(*arguments):
    return json.loads(in_process.run(*arguments, "--json").stdout)


def lines(*arguments):
    return [" ".join(line.split()) for line in in_process.run(*arguments).stdout.splitlines()]


@pytest.fixture
def head():
    """This process has the state lock."""
    cli.given_probe()
    with contextlib.closing(Store(cli.here())) as store:
        yield store


def test_status_shows_the_fleet_and_each_node(head):
    fleet.write_view(cli.here(), {"fleet": FLEET | {"problem": "Ray is gone."}, "nodes": NODES})
    status = document("status")
    assert (status["fleet"]["address"], status["nodes"]) == ("head:6379", NODES)
    probe = status["packages"]["probe"]
    assert (probe["state"], probe["worker_pid"]) == ("running", None)
    assert status["packages"]["git_worktree"]["state"] == "idle"
    shown = lines("status")
    assert shown[3:5] == ["fleet head:6379, with a lease of 10s", "problem Ray is gone."]
    assert shown[-7:] == [
        "NODE PACKAGES STATE",
        "a probe ready",
        "b - ready",
        "c - failed: It has no workspace.",
        "",
        "NODE PACKAGE PROBLEM",
        "b probe It cannot start.",
    ]


def test_text_from_a_node_can_neither_drive_a_terminal_nor_add_a_line(head):
    odd = "x\x1b[2J\udcff\nforged"
    nodes = [node(odd, odd, odd, {odd: 1}, {odd: odd})]
    fleet.write_view(
        cli.here(), {"fleet": FLEET | {"address": odd, "problem": odd}, "nodes": nodes}
    )
    shown = in_process.run("status").stdout
    assert "\x1b" not in shown
    assert "\nforged" not in shown


@pytest.mark.parametrize(
    "change", [{"pid": 1}, {"fleet": None}, {"nodes": [{}]}, {"nodes": [node(7)]}, None]
)
def test_a_view_that_is_garbled_or_another_runtimes_is_ignored(head, change):
    fleet.write_view(cli.here(), {"fleet": FLEET, "nodes": NODES})
    path = Path(cli.here().fleet)
    path.write_text(json.dumps(json.loads(path.read_text()) | change) if change else "{")
    assert not {"fleet", "nodes"} & document("status").keys()


def test_a_view_is_ignored_once_its_runtime_has_gone():
    cli.given_probe()
    fleet.write_view(cli.here(), {"fleet": FLEET, "nodes": NODES})
    assert "fleet" not in document("status")
    assert not [line for line in lines("metrics") if "node" in line or "fleet" in line]


def test_metrics_give_each_nodes_state_and_calls():
    cli.given_probe()
    record(entry(node="a"), entry(node="a"), entry("NODE_LOST", node="b"), entry())
    with cli.serving("--drain", "0") as serve:
        view = {"fleet": FLEET, "nodes": [*NODES, node("\udcff")], "pid": serve.pid}
        Path(cli.here().fleet).write_text(json.dumps(view))
        shown = lines("metrics")
    assert {
        "supervisor_fleet_up 1.0",
        'supervisor_node_up{node="a"} 1.0',
        'supervisor_node_up{node="c"} 0.0',
        'supervisor_node_info{node="c",state="failed"} 1.0',
        'supervisor_node_workers{node="a"} 1.0',
        'supervisor_node_problems{node="b"} 1.0',
    } <= set(shown)
    for each in (shown, lines("metrics")):  # the second is from the saved summary
        assert [line for line in each if line.startswith("supervisor_node_calls_total")] == [
            'supervisor_node_calls_total{node="a",outcome="ok"} 2.0',
            'supervisor_node_calls_total{node="b",outcome="NODE_LOST"} 1.0',
        ]


def test_the_summary_forgets_the_nodes_that_have_long_had_no_call():
    summary = Summary()
    assert "nodes" not in summary.to_json()
    for number in range(MOST_NODES + 5):
        summary.add(entry(node=f"passing-{number}"))
        summary.add(entry(node="steady"))
    counts = Summary.from_json(json.loads(json.dumps(summary.to_json()))).node_outcomes
    assert (len(counts), next(iter(counts))) == (MOST_NODES, "passing-6")
    assert counts["steady"] == {"ok": MOST_NODES + 5}


def test_calls_has_a_column_of_nodes_only_if_a_listed_call_has_one():
    cli.given_probe()
    record(entry("BUSY"), entry(node="a"), entry(node=["garbled"]))
    assert [call.get("node", "absent") for call in document("calls")["calls"]] == ["absent", "a"]
    assert [line.split()[3] for line in lines("calls")] == ["NODE", "-", "a"]
    assert "NODE" not in lines("calls", "--failed")[0]


def test_following_calls_begins_a_new_table_for_the_first_node():
    cli.given_probe()
    with cli.started("calls", "--follow") as follower:
        try:
            assert "NODE" not in follower.stdout.readline()
            record(entry(node="a"))
            assert [follower.stdout.readline().split()[3] for _ in range(2)] == ["NODE", "a"]
            record(entry())
            assert follower.stdout.readline().split()[3] == "-"
        finally:
            follower.terminate()


def test_ps_names_the_node_and_does_not_look_its_pids_up_here(served_from_a_thread, monkeypatch):
    pid = os.getppid()  # which has a child on this machine
    commands = [CommandEntry(["make"], pid), CommandEntry(["later"], None)]
    calls, jobs = [CallEntry("p.t", 1, commands)], [JobEntry(["httpd"], pid, "web")]
    generation = GenerationEntry("p", "0" * 64, "active", 2, 41, pid, calls, jobs, node="a")
    monkeypatch.setattr(Invocation, "ask_of", lambda *_: ProcessList(1, [generation]))
    assert lines("ps")[1:] == [
        "41 2.0s - - p@000000000000 (active) on a",
        "- 1.0s - - call p.t",
        "- - - - make",
        "- - - - waiting: later",
        "- - - - job web",
        "- - - - httpd",
    ]
    [shown] = document("ps")["generations"]
    assert (shown["node"], shown["processes"], shown["jobs"][0]["processes"]) == ("a", [], [])


def test_a_request_without_a_node_is_one_that_an_earlier_runtime_knows():
    assert "node" not in CallRequest("p.t", b"{}", []).to_json()


def test_a_key_cannot_be_resolved_while_a_killed_heads_nodes_may_be_at_work():
    cli.given_probe()
    started = Operation("k", "probe.sh", "0" * 64, "started", "", None, 1, False, "", "", b"{}")
    with contextlib.closing(Store(cli.here())) as store:
        keys.write(store, "call_started", started, "tester", None)
        fleet.take_over_leases(cli.here(), 600)
    assert [each["state"] for each in document("operations")["operations"]] == ["running"]
    cli.refusal("BUSY", "resolve", "k", "--not-done")
    os.unlink(cli.here().leases)
    assert cli.document("resolve", "k", "--not-done")["done"] is False


def test_doctor_reports_garbled_leases():
    cli.given_probe()
    Path(cli.here().leases).write_text("{")
    error = cli.refusal("STATE_CORRUPT", "doctor")
    assert "ray extra" in {check["name"] for check in error["checks"]}
