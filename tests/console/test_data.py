"""What the page's requests are answered with."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from supervisor._api.runtime import CallEntry, CommandEntry, GenerationEntry, ProcessList
from supervisor._mcp.console import data
from supervisor._mcp.console.processes import MOST_ROWS, trees
from supervisor._mcp.console.text import command_line
from supervisor._mcp.console.views import MOST_CALLS, MOST_EVENTS, MOST_OPERATIONS
from support import cli, processes, recording
from support.packages import install, tuned_runtime
from support.running import appears, failure, in_a_task
from support.versions import opened

WITH_A_SECRET = """
from dataclasses import dataclass
from supervisor.sdk import Secret, settings

@settings
@dataclass
class Settings:
    password: Secret = ""

@tool
async def stay(ctx: Context) -> None:
    await ctx.start_job("stay", ["sh", "-c", "sleep 50; :", ctx.settings.password])
"""


async def test_no_view_starts_a_worker_or_adds_to_the_record_or_the_history():
    cli.given_probe()
    recording.given_segment(recording.line())
    async with opened() as runtime:
        before = await runtime.calls(), await runtime.history(), processes.alive()
        for name in ("status", "activity", "calls", "processes", "operations"):
            await data(runtime, name, {})
        await data(runtime, "history", {"package": "probe"})
        await data(runtime, "call", {"id": "given"})
        assert (await runtime.calls(), await runtime.history(), processes.alive()) == before


async def test_bad_requests_are_refused():
    async with opened() as runtime:
        for code, name, query in (
            ("NOT_FOUND", "shutdown", {}),
            ("NOT_FOUND", "call", {"id": '"\udcff\n'}),
            ("NOT_FOUND", "calls", {"package": "nobody"}),
            ("INVALID_ARGUMENT", "call", {}),
            ("INVALID_ARGUMENT", "calls", {"limit": "70000"}),
            ("INVALID_ARGUMENT", "calls", {"failed": "no"}),
            ("INVALID_ARGUMENT", "history", {"package": ""}),
            ("INVALID_ARGUMENT", "activity", {"span": "1y"}),
        ):
            await failure(code, data(runtime, name, query))


@pytest.mark.parametrize("more", [0, 1])
async def test_the_list_of_calls_has_the_latest_and_says_whether_it_is_clipped(more):
    async with opened() as runtime:
        recording.given_segment(*(recording.line(id=str(n)) for n in range(MOST_CALLS + more)))
        listed = await data(runtime, "calls", {})
    assert {int(call["id"]) for call in listed["calls"]} == {*range(more, MOST_CALLS + more)}
    assert listed["clipped"] is bool(more)


async def test_a_call_is_found_by_its_own_id_and_its_text_can_hide_nothing():
    command = {"program": "sh", "ended": "exited", "code": 0, "duration": 1, "argv": ["sh", "a\nb"]}
    wanted = {"commands": [command], "commands_left_out": 2, "arguments": {"n": 2**60 + 1}}
    async with opened() as runtime:
        recording.given_segment(
            recording.line(id="1", error="\x1b\N{RIGHT-TO-LEFT OVERRIDE}ko", **wanted),
            recording.line(id="2", arguments={"id": "1"}),
        )
        call = await data(runtime, "call", {"id": "1"})
        [listed] = (await data(runtime, "calls", {"failed": "1"}))["calls"]
    assert (call["error"], call["arguments"]) == (r"\x1b\u202eko", f'{{"n": {2**60 + 1}}}')
    assert call["commands"][0]["line"] == r"sh 'a'$'\x0a''b'"
    assert (listed["programs"], listed["command_count"]) == (["sh"], 3)


async def test_the_history_is_of_versions_and_says_whether_it_is_clipped():
    cli.given_probe()
    async with opened() as runtime:
        await runtime.call("probe.pid", key="left out")
        history = await data(runtime, "history", {"package": "probe"})
        assert [event["kind"] for event in history["events"]] == ["promoted", "staged"]
        assert not history["clipped"]
        for _ in range(MOST_EVENTS - 1):
            await runtime.service.store.record("rejected", "probe", None, actor="tester")
        history = await data(runtime, "history", {"package": "probe"})
        assert (len(history["events"]), history["clipped"]) == (MOST_EVENTS, True)


async def test_a_process_tree_shows_no_secret():
    async with opened() as runtime:
        await install(runtime, ".", "demo", WITH_A_SECRET)
        await runtime.config("demo", secrets={"password": "open-sesame"})
        await runtime.call("demo.stay")
        await processes.until(lambda: any(each.name == "sleep" for each in processes.alive()))
        assert any("open-sesame" in each.command_line for each in processes.alive())
        document = await data(runtime, "processes", {})
    assert "open-sesame" not in json.dumps(document)
    [rows] = (each["rows"] for each in document["generations"] if each["state"] == "active")
    assert [(row["kind"], row["depth"]) for row in rows] == [
        ("worker", 0),
        ("job", 0),
        ("command", 1),
        ("process", 2),
        ("process", 3),
    ]


def generation(calls=(), state="active", node=None):
    """Its keeper's pid is that of this process's parent, so it has a child on this machine."""
    return GenerationEntry("demo", "0", state, 1, 7, os.getppid(), list(calls), [], node)


def test_the_pids_of_a_node_are_not_looked_up_on_this_machine():
    listing = ProcessList(1, [generation(state="unknown", node="n1"), generation()])
    remote, local = trees(listing)["generations"]
    assert (remote["node"], remote["state"], remote["rows"]) == ("n1", "unknown", [])
    assert os.getpid() in [row["pid"] for row in local["rows"]]


@pytest.mark.parametrize("more", [0, 1])
def test_a_process_tree_says_whether_it_is_clipped(more):
    call = CallEntry("demo.many", 1, [CommandEntry(["true"], None)] * (MOST_ROWS - 1 + more))
    [tree] = trees(ProcessList(1, [generation([call], node="n1")]))["generations"]
    assert (len(tree["rows"]), tree["clipped"]) == (MOST_ROWS, bool(more))
    assert tree["rows"][-1]["kind"] == "waiting"


async def test_only_unknown_outcomes_are_offered_for_resolving_and_the_rest_are_counted(nursery):
    cli.given_probe()
    async with opened() as runtime:
        for key in range(MOST_OPERATIONS + 1):
            await failure(
                "EXEC_FAILED", runtime.call("probe.sh", {"script": "false"}, key=str(key))
            )
        call = await in_a_task(nursery, runtime.call("probe.sh", {"script": cli.STAY}, key="busy"))
        await appears("running")
        shown = await data(runtime, "operations", {})
        assert (len(shown["unknown"]), shown["left_out"]) == (MOST_OPERATIONS, 1)
        assert shown["running"] == 1
        assert (await data(runtime, "status", {}))["unknown"] == MOST_OPERATIONS + 1
        await call.cancel()


async def test_a_pasted_command_resolves_its_own_key_from_any_folder_and_does_nothing_else():
    workspace, state = Path("it's $(touch planted)\n"), Path("state \\ `touch planted`")
    workspace.mkdir()
    keys = {"--not-done '; touch planted #": "if_done", '$(touch planted) \\" é': "if_not_done"}
    async with tuned_runtime(workspace, state, starters={}) as runtime:
        await install(runtime, ".", "probe", cli.PROBE)
        for key in keys:
            await failure("EXEC_FAILED", runtime.call("probe.sh", {"script": "false"}, key=key))
        unknown = (await data(runtime, "operations", {}))["unknown"]
    lines = [each[keys[each["key"]]] for each in unknown]
    define = f'supervisor() {{ {shlex.quote(sys.executable)} -m supervisor "$@"; }}'
    script = "\n".join([define, *lines])
    done = subprocess.run(["bash", "-ec", script], capture_output=True, text=True)
    first, second = keys
    assert done.stdout.splitlines() == [
        f"Recorded {first} as done: a repeat gives its value.",
        f"Recorded {second} as not done: a repeat runs the tool.",
    ], done.stderr
    assert not Path("planted").exists()


def test_a_command_line_is_printable_and_a_shell_reads_it_as_its_words():
    words = ["", "~", "a b", "!!", "*", "\\'", "=ls", "\n\x1b[201~", "\udcff", "\u202e", "é", "#"]
    line = command_line(["printf", r"%s\0", *words])
    assert line.isprintable()
    printed = subprocess.run(["bash", "-c", line], capture_output=True, check=True).stdout
    assert printed.split(b"\0")[:-1] == list(map(os.fsencode, words))
