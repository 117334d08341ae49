"""What the record says of a call, and how it is asked for."""

import getpass
import json
import os
import socket
import time
from datetime import UTC, datetime

import pytest

from supervisor._api.wire import PROTOCOL
from supervisor._common.address import short_path
from supervisor.client import connect
from supervisor.errors import SupervisorError
from support import cli, in_process, recording
from support.mcp_clients import given_package
from support.mcp_in_process import bare_client
from support.packages import tuned_runtime
from support.recording import given_segment, line
from support.running import appears, failure
from support.versions import begin_in

KIT = """
from dataclasses import dataclass
from supervisor.sdk import Secret, settings

@settings
@dataclass
class Settings:
    token: Secret | None = None

@tool
async def take(ctx: Context, text: str = "", more: dict | None = None) -> str:
    await ctx.exec(["true", text[:300]])
    return "the value"

@tool
async def use_token(ctx: Context) -> None:
    token = ctx.settings.token
    await ctx.exec(["true", f"--token={token}", *"abcdefghijklmnopqrstuvwxyz"])
    try:
        await ctx.exec([f"/missing/{token}"])
    except ExecError:
        raise SupervisorError(token, "no") from None

@tool
async def fail(ctx: Context, code: str, program: str = "true") -> None:
    try:
        await ctx.exec([program + "\\udcff"])
    finally:
        raise SupervisorError(code, "on purpose")

@tool
async def variety(ctx: Context) -> None:
    await ctx.exec(["sh", "-c", "exit 3"])
    await ctx.exec(["sh", "-c", "kill -9 $$"])
    await ctx.pipeline([["true"], ["sh", "-c", "exit 4"]])
    for argv in ([["missing"]], [["lost"], ["cat"]]):
        try:
            await ctx.pipeline(argv)
        except ExecError:
            pass
    async with ctx.start(["false"]) as job:
        await job.wait()
    await ctx.start_job("stays", ["sleep", "50"])

@tool
async def many(ctx: Context) -> None:
    for _ in range(103):
        await ctx.exec(["true"])
"""

ORIGIN = """
@tool
async def in_async(ctx: Context) -> list:
    return [ctx.call_id, ctx.caller]

@tool
def in_def(ctx) -> list:
    return [ctx.call_id, ctx.caller]
"""

TOKEN = "s3cr3t-of-the-kit-0123456789"


def opened():
    return tuned_runtime(".", starters={}, start=50, ping=50, yield_after_cancel=50)


def endings(call):
    return [(each.program, each.ended, each.code) for each in call.commands]


def written():
    return b"".join(path.read_bytes() for path in recording.folder().iterdir()).decode()


def ids(*arguments):
    return [call["id"] for call in in_process.document("calls", *arguments)["calls"]]


async def test_a_call_is_recorded_with_its_tool_version_caller_time_and_outcome():
    cli.given_probe()
    async with opened() as runtime:
        before, began = datetime.now(UTC), time.monotonic()
        await runtime.call("probe.sh", {"script": "true"})
        after, took = datetime.now(UTC), time.monotonic() - began
        await failure("EXEC_FAILED", runtime.call("probe.sh", {"script": "exit 3"}))
        await failure("NOT_FOUND", runtime.call("probe.missing"))
        reply, digest = await runtime.calls(), (await runtime.status()).packages["probe"].digest
    good, bad, unknown = reply.calls
    assert (good.tool, good.digest, good.error) == ("probe.sh", digest, None)
    assert good.caller == f"{getpass.getuser()} via python"
    assert before <= datetime.fromisoformat(good.at) <= after
    assert 0 < good.commands[0].duration <= good.duration <= took + 1e-6
    assert (bad.error, bad.digest, endings(bad)) == ("EXEC_FAILED", digest, [("sh", "exited", 3)])
    assert (unknown.tool, unknown.digest, unknown.error) == ("probe.missing", None, "NOT_FOUND")
    assert (len({call.id for call in reply.calls}), reply.dropped) == (3, 0)
    assert in_process.document("calls") == reply.to_json()


async def test_the_commands_of_a_call_include_pipelines_jobs_and_failed_starts():
    given_package(".", "kit", KIT)
    async with opened() as runtime:
        await runtime.call("kit.variety")
        await runtime.call("kit.many")
        variety, many = (await runtime.calls()).calls
    assert endings(variety) == [
        ("sh", "exited", 3),
        ("sh", "signaled", None),
        ("true", "exited", 0),
        ("sh", "exited", 4),
        ("missing", "not_started", None),
        ("lost", "not_started", None),
        ("cat", "not_started", None),
        ("false", "exited", 1),
        ("sleep", None, None),
    ]
    assert (len(many.commands), many.commands_left_out) == (100, 3)
    assert in_process.run("calls").stdout.endswith("true, true, and 98 more\n")


async def test_a_tool_of_any_kind_knows_the_id_and_the_caller_of_its_call():
    given_package(".", "on_trio", ORIGIN)
    manifest = '# /// script\n# [tool.supervisor]\n# loop = "asyncio"\n# ///\n'
    given_package(".", "on_asyncio", manifest + ORIGIN)
    tools = [f"on_{loop}.in_{kind}" for loop in ("trio", "asyncio") for kind in ("async", "def")]
    async with opened() as runtime:
        seen = [await runtime.call(tool) for tool in tools]
        assert seen == [[call.id, call.caller] for call in (await runtime.calls()).calls]


async def test_the_caller_names_the_way_in_and_an_mcp_client(workspace, served_from_a_thread):
    async with bare_client(workspace) as client:
        await client.call("probe__missing")
    in_process.refusal("NOT_FOUND", "call", "probe.missing")
    with connect() as client:
        callers = [call.caller.partition(" via ")[2] for call in client.calls().calls]
    assert callers == ["mcp (test)", "cli"]


async def test_a_cancelled_call_is_recorded_as_interrupted(nursery):
    cli.given_probe()
    async with opened() as runtime:
        pending = await begin_in(nursery, runtime.call("probe.sh", {"script": cli.STAY}))
        await appears("running")
        assert (await runtime.calls()).calls == []
        await pending.cancel()
        [call] = (await runtime.calls()).calls
    assert (call.error, endings(call)) == ("INTERRUPTED", [("sh", "stopped", None)])


async def test_the_repeat_of_a_keyed_call_is_recorded_as_a_replay_that_ran_nothing():
    cli.given_probe()
    async with opened() as runtime:
        for _ in range(2):
            await runtime.call("probe.sh", {"script": "true"}, key="once")
        first, second = (await runtime.calls()).calls
    assert (first.replayed, len(first.commands)) == (False, 1)
    assert (second.replayed, second.commands, second.digest) == (True, [], first.digest)
    assert " replayed " in in_process.run("calls").stdout


async def test_by_default_the_record_holds_no_argument_value_or_secret():
    given_package(".", "kit", KIT)
    async with opened() as runtime:
        await runtime.config("kit", secrets={"token": TOKEN})
        await runtime.call("kit.take", {"text": "an argument"})
        with pytest.raises(SupervisorError):
            await runtime.call("kit.use_token")
        take, use_token = (await runtime.calls()).calls
    assert (take.arguments, take.commands[0].argv) == (None, None)
    assert (use_token.error, use_token.commands[1].program) == ("********", "/missing/********")
    assert [text for text in ("an argument", "the value", TOKEN) if text in written()] == []


async def test_a_short_secret_does_not_garble_one_of_the_runtimes_codes():
    given_package(".", "kit", KIT)
    async with opened() as runtime:
        await runtime.config("kit", secrets={"token": "OUND"})
        await failure("NOT_FOUND", runtime.call("kit.missing"))
        assert (await runtime.calls()).calls[0].error == "NOT_FOUND"


def test_arguments_are_recorded_on_request_clipped_and_with_secrets_masked():
    given_package(".", "kit", KIT)
    given_package(".", "other", KIT)
    cli.given_probe()
    with cli.serving("--record-arguments"), connect() as client:

        def recorded(tool, **arguments):
            try:
                client.call(tool, arguments)
            except SupervisorError as error:
                assert tool != "kit.take" or error.code == "INVALID_ARGUMENT"
            return client.calls(limit=1).calls[0]

        client.config("kit", secrets={"token": TOKEN})
        call = recorded("kit.take", text="x" * 1000, more={"n": 10**30})
        assert call.arguments == {"text": "x" * 200 + "…", "more": {"n": 10**30}}
        assert call.commands[0].argv == ["true", "x" * 200 + "…"]
        argv = recorded("kit.use_token").commands[0].argv
        assert argv == ["true", "--token=********", *"abcdefghijklmnopqr", "…"]

        # Clipping first would leave too little of the secret for it to be recognised.
        call = recorded("kit.take", text="x" * 192 + TOKEN, more={TOKEN: [TOKEN]})
        cut = "x" * 192 + "********"
        assert call.arguments == {"text": cut, "more": '{"********": ["********"]}'}
        assert call.commands[0].argv == ["true", cut]
        for tool in ("kit.missing", "misspelt.take", "probe.sh"):
            assert recorded(tool, script=f": {TOKEN}").arguments == {"script": ": ********"}

        given = recorded("other.fail", code="X", program=TOKEN)
        assert given.commands[0].program.startswith("********")

        crowd = recorded("kit.take", **{f"name{n}": "x" * 300 for n in range(100)}).arguments
        assert (len(crowd), crowd["…"]) == (21, "80 more")
        assert recorded("kit.take", text="x" * 2**20).arguments == {"…": "too large to record"}
        in_process.run("call", "kit.take", "text=typed")
        assert client.calls(limit=1).calls[0].arguments == {"text": "typed"}
        assert client.calls().dropped == 0
    assert [text for text in ("the value", TOKEN[:6]) if text in written()] == []


def test_odd_text_neither_fails_a_call_nor_forges_a_line():
    given_package(".", "kit", KIT)
    forged = '\n{"id":"forged"}\n\r\x1b[2J\u2028'
    with cli.serving("--record-arguments"), cli.Wire() as wire:

        def code_of(tool, client=None, **arguments):
            wire.send("call", tool=tool, arguments=arguments, texts=[], client=client)
            return wire.receive().get("error", {}).get("code")

        assert code_of("kit.take", client=forged + "\ud800" + "x" * 9999, text=forged) is None
        for tool in (f"kit.{forged}", "kit.\ud800", "kit." + "x" * 100_000):
            assert code_of(tool) == "NOT_FOUND"
        for code in (forged, "ok", ""):
            assert code_of("kit.fail", code=code, program=forged) == code
    reply = in_process.document("calls")
    assert (len(reply["calls"]), reply["dropped"], len(ids("--failed"))) == (7, 0, 6)
    lines = recording.segments()[0].read_bytes().splitlines()
    assert [json.loads(each)["id"] for each in lines] == ids()
    assert max(map(len, lines)) < 1000
    _, *rows = in_process.run("calls").stdout.splitlines()
    assert (len(rows), "".join(rows).isprintable()) == (7, True)
    assert [" ok " in row for row in rows] == [True] + [False] * 6


def test_calls_are_chosen_by_name_time_outcome_and_number():
    cli.given_probe()
    given_package(".", "probe2", "")
    now = time.time()
    given_segment(line(id="old", at=now - 7200, error="BUSY"), age=7200)
    given_segment(
        line(id="short", at=now - 20, tool="probe.sh", arguments={"error": "no"}),
        line(id="long", at=now - 30, tool="probe.shell", error="TOOL_FAILED"),
        line(id="other", at=now - 10, tool="probe2.sh"),
    )
    assert ids() == ["old", "long", "short", "other"]
    assert ids("probe") == ["old", "long", "short"]
    assert ids("probe.sh") == ["short"]
    assert ids("--failed") == ["old", "long"]
    assert ids("--since", "1h") == ["long", "short", "other"]
    assert ids("--since", datetime.fromtimestamp(now - 25, UTC).isoformat()) == ["short", "other"]
    assert ids("--limit", "1") == ["other"]
    assert ids("probe", "--failed", "--limit", "1") == ["long"]
    assert in_process.run("calls", "probe2", "--failed").stdout == "No such call is recorded.\n"
    in_process.refusal("NOT_FOUND", "calls", "misspelt")


def test_the_table_says_when_it_leaves_calls_out():
    cli.given_probe()
    given_segment(*[line()] * 101)
    table = in_process.run("calls")
    assert (table.stdout.count("probe.pid"), "latest 100" in table.stderr) == (100, True)
    assert in_process.run("calls", "--since", "1h").stdout.count("probe.pid") == len(ids()) == 101


def test_follow_prints_each_chosen_call_once_and_only_when_its_line_is_whole():
    cli.given_probe()
    path, late = given_segment(line(error="FIRST"), age=10), line(error="SECOND")
    with path.open("ab", buffering=0) as segment:
        segment.write(late[:30])
        with cli.started("calls", "--failed", "-f") as follow:
            assert "OUTCOME" in follow.stdout.readline()
            assert "FIRST" in follow.stdout.readline()
            segment.write(late[30:] + line())
            assert "SECOND" in follow.stdout.readline()
            given_segment(line(error="THIRD"))
            assert "THIRD" in follow.stdout.readline()


def test_status_sums_up_the_calls_of_the_last_hour():
    cli.given_probe()
    recent = [line(duration=n / 1000, error=None if n % 10 else "BUSY") for n in range(100)]
    given_segment(line(at=time.time() - 4000, error="BUSY"), *recent, line(tool="other.tool"))
    figures = in_process.document("status")["packages"]["probe"]["recent"]
    assert figures == {"calls": 100, "failures": 10, "median": 0.05, "p95": 0.095}
    [row] = [row for row in in_process.run("status").stdout.splitlines() if row[:6] == "probe "]
    assert row.split()[4:8] == ["100", "10", "50.0ms", "95.0ms"]


@pytest.mark.parametrize("records_calls", [False, True])
def test_only_a_runtime_that_records_calls_is_told_where_one_comes_from(records_calls):
    """An earlier release refuses a call that has a parameter which it does not know."""
    location, traceparent = cli.here(), f"00-{'1' * 32}-{'2' * 16}-01"
    os.makedirs(location.state)
    greeting = {"protocol": PROTOCOL, "pid": 0, "serving": True, "workspace": location.workspace}
    greeting |= {"records_calls": True} if records_calls else {}
    with socket.socket(socket.AF_UNIX) as runtime, short_path(location.socket) as address:
        runtime.bind(address)
        runtime.listen()
        runtime.settimeout(50)
        with cli.started("call", "probe.pid", env={"TRACEPARENT": traceparent}) as client:
            with runtime.accept()[0] as peer, peer.makefile("rb") as incoming:
                peer.sendall(cli.framed(greeting))
                for result in ({}, {"value": 7, "digest": "0" * 64}):
                    request = json.loads(incoming.read(int.from_bytes(incoming.read(4))))
                    peer.sendall(cli.framed({"id": request["id"], "result": result}))
            assert cli.finish(client).stdout == "7\n"
    told = {"traceparent": traceparent} if records_calls else {}
    assert (
        request["params"] == {"tool": "probe.pid", "arguments": {}, "texts": [], "env": None} | told
    )
