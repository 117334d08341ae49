"""What the Python SDK's client sees, under the 2025 handshake and the 2026 revision."""

import os
import re
import subprocess
import sys

import pytest
import trio
from mcp import Client, StdioServerParameters, stdio_client, types

from supervisor._common.location import Location
from support import mcp_in_process, processes
from support.mcp_clients import EXTRA, command, promote, sdk_client, supervisor, text_of

MANAGING = {"define_package", "inspect_package", "promote_package", "rollback_package"}


async def listed(client):
    await client.call_tool(
        "list_tools"
    )  # waits for slow starts, which the protocol's list does not
    return {tool.name: tool for tool in (await client.list_tools()).tools}


async def check_descriptions(client):
    tools = await listed(client)
    assert all(re.fullmatch(r"[a-z0-9_]{1,64}", name) for name in tools)
    assert {"list_tools", "call_tool"} <= tools.keys() and not MANAGING & tools.keys()
    point = tools["kit__point"]
    assert point.description == "Make a point."
    assert point.input_schema["required"] == ["x"]
    assert point.output_schema["properties"].keys() == {"x", "y"}
    assert point.annotations.read_only_hint is True
    assert tools["kit__points"].annotations.read_only_hint is False
    assert tools["kit__untyped"].output_schema is None


async def check_results(client):
    # The client itself holds each of these to the tool's output schema.
    for name, arguments, expected in [
        ("kit__point", {"x": 2}, {"x": 2, "y": 4}),
        ("kit__point", {"x": "2"}, {"x": 2, "y": 4}),
        ("kit__repeat", {"text": "2", "times": "2"}, {"result": "22"}),
        ("kit__points", None, {"result": [{"x": 1, "y": 2}]}),
        ("kit__maybe", {}, {"result": {"a": 1}}),
        ("kit__untyped", {"value": {"b": None}}, {"b": None}),
        ("kit__untyped", {"value": None}, {"result": None}),
    ]:
        result = await client.call_tool(name, arguments)
        assert (result.is_error, result.structured_content) == (False, expected)
    assert text_of(await client.call_tool("kit__untyped", {"value": "é\n"})) == "é\n"
    assert not (await client.call_tool("kit__nested", {"depth": 190})).is_error
    deepest = {"name": "kit__nested", "arguments": {"depth": 190}}
    assert not (await client.call_tool("call_tool", deepest)).is_error
    large = "x" * 300_000
    assert text_of(await client.call_tool("kit__untyped", {"value": large})) == large


async def check_errors(client):
    for name, arguments, expected in [
        ("kit__point", {"x": "two"}, "INVALID_ARGUMENT: The argument 'x'"),
        ("kit__poin", {}, "Did you mean 'kit.point'?"),
        ("kit__nested", {"depth": 191}, "TOO_LARGE: The tool ran"),
        ("call_tool", {"name": "kit__nested", "arguments": {"depth": 191}}, "TOO_LARGE"),
        ("kit__no_object", {}, "TOOL_FAILED: The tool ran"),
        ("nonsense", {}, "NOT_FOUND"),
        ("call_tool", {"nam": "kit__point"}, "Did you mean 'name'?"),
        ("call_tool", {"name": "kit__linger", "timeout": 0.05}, "CALL_TIMEOUT"),
        ("call_tool", {"name": "define_package"}, "INVALID_ARGUMENT"),
        ("define_package", {"package": "a", "source": ""}, "without --allow-manage"),
    ]:
        result = await client.call_tool(name, arguments)
        assert result.is_error and expected in text_of(result)


async def check_text_for_other_types(client):
    call = {"name": "kit__point", "arguments": '{"x": "3"}', "timeout": "50", "key": "12"}
    first = (await client.call_tool("call_tool", call)).structured_content
    assert (first["value"], first["replayed"]) == ({"x": 3, "y": 6}, False)
    again = await client.call_tool("call_tool", call | {"arguments": {"x": 3}})
    assert again.structured_content == first | {"replayed": True}


async def check_progress(client, workspace):
    reports = []

    async def on_progress(done, total, message):
        if (message or "").startswith("Still running"):  # only on a loaded machine
            return
        reports.append((done, total, message))
        if len(reports) == 3:
            (workspace / "seen").touch()

    await client.call_tool("kit__steps", progress_callback=on_progress)
    assert (reports[0], reports[1][2], reports[2]) == ((1, 2, "first"), "no number", (2, 2, None))
    assert 1 < reports[1][0] < 2


@pytest.mark.parametrize(("mode", "year"), [("legacy", "2025"), ("auto", "2026")])
async def test_tools_are_served_and_a_promotion_is_announced(workspace, mode, year):
    announced = trio.Event()

    async def on_message(message):
        if isinstance(message, types.ToolListChangedNotification):
            announced.set()

    options = {"mode": mode, "message_handler": on_message}
    async with mcp_in_process.sdk_client(workspace, **options) as client:
        assert client.protocol_version.startswith(year)
        await check_descriptions(client)
        await check_results(client)
        await check_errors(client)
        await check_text_for_other_types(client)
        await check_progress(client, workspace)

        assert not announced.is_set()
        if mode == "legacy":
            promoted = await promote(workspace, "extra", EXTRA.format(7))
            await announced.wait()
        else:
            async with client.listen(tools_list_changed=True) as changes:
                promoted = await promote(workspace, "extra", EXTRA.format(7))
                await anext(changes)

        # A client that never lists again still reaches it.
        live = (await client.call_tool("list_tools")).structured_content["tools"]
        assert "extra__version" in [tool["name"] for tool in live]
        answer = await client.call_tool("call_tool", {"name": "extra__version"})
        assert answer.structured_content == {"value": 7, "digest": promoted["digest"]}
        assert "extra__version" in await listed(client)
    await processes.until(lambda: not processes.alive())


async def test_a_managing_client_defines_inspects_promotes_and_rolls_back(workspace):
    async with mcp_in_process.sdk_client(workspace, allow_manage=True) as client:

        async def ask(tool, **arguments):
            result = await client.call_tool(tool, arguments)
            return text_of(result) if result.is_error else result.structured_content

        async def define(body):
            source = "from supervisor.sdk import Context, tool  # é\n" + body
            return (await ask("define_package", package="extra", source=source))["digest"]

        assert (await listed(client)).keys() >= MANAGING
        first, second = await define(EXTRA.format(1)), await define(EXTRA.format(2))
        assert "NOT_FOUND" in await ask("extra__version")
        await ask("promote_package", package="extra", digest=first)
        assert "CONFLICT" in await ask(
            "promote_package", package="extra", digest=second, expect=second
        )
        await ask("promote_package", package="extra", digest=second, expect=first, reason="newer")
        rejection = await ask("promote_package", package="extra", digest=await define("1 / 0"))
        assert "CANDIDATE_REJECTED" in rejection and "ZeroDivisionError" in rejection
        assert await ask("extra__version") == {"result": 2}

        assert (await ask("rollback_package", package="extra"))["digest"] == first
        assert (await ask("inspect_package"))["packages"]["extra"] == first
        seen = await ask("inspect_package", package="extra", digest=second[:8])
        assert (seen["active"], seen["digest"]) == (first, second)
        assert "# é" in seen["source"] and "return 2" in seen["source"]
        assert seen["history"][-1]["kind"] == "rolled_back"
        assert all(event["actor"].endswith("via mcp") for event in seen["history"])
    await processes.until(lambda: not processes.alive())


async def test_clients_share_a_runtime_and_keep_their_own_environments(workspace, monkeypatch):
    monkeypatch.setenv("WHO", "first")
    async with mcp_in_process.sdk_client(workspace) as first:
        await first.call_tool("kit__points")
        async with sdk_client(workspace, env={"WHO": "second"}) as second:
            pids = [
                text_of(await client.call_tool("kit__runtime_pid")) for client in (first, second)
            ]
            assert pids == [str((await supervisor(workspace, "status"))["pid"])] * 2
            for client, expected in ((first, "first"), (second, "second")):
                assert text_of(await client.call_tool("kit__variable", {"name": "WHO"})) == expected
        assert text_of(await first.call_tool("kit__runtime_pid")) == pids[0]
    await processes.until(lambda: not processes.alive())


async def test_a_server_with_the_sdks_default_environment_names_its_state_folder(
    workspace, tmp_path_factory, capfd
):
    home = tmp_path_factory.mktemp("home")
    folder = str(home / ".local/state/supervisor")

    def server(*flags):
        program, *arguments = command(workspace, *flags)
        env = {"HOME": str(home), processes.MARKER: os.environ[processes.MARKER]}
        parameters = StdioServerParameters(command=program, args=arguments, env=env)
        return Client(stdio_client(parameters, errlog=sys.stderr), mode="legacy")

    async with server() as client:
        missing = text_of(await client.call_tool("kit__points"))
        listing = text_of(await client.call_tool("list_tools", {"package": "git_worktree"}))
        told = [client.instructions, missing, listing]
    assert missing.startswith("NOT_FOUND")
    for text in (*told, capfd.readouterr().err):
        assert folder in text and "--state" in text

    async with server("--state", Location(workspace).state) as client:
        assert not (await client.call_tool("kit__points")).is_error
    await processes.until(lambda: not processes.alive())


async def test_a_fresh_workspace_serves_the_starters(tmp_path):
    (tmp_path / "note.txt").write_text("hello\n")
    await trio.run_process(["git", "init", "-q", tmp_path], stderr=subprocess.DEVNULL)
    async with mcp_in_process.sdk_client(tmp_path) as client:
        assert (await listed(client))["git_worktree__snapshot"].annotations.read_only_hint
        live = await client.call_tool("list_tools")
        assert live.structured_content["stopped"] == ["files", "shell"]
        snapshot = (await client.call_tool("git_worktree__snapshot")).structured_content
        assert [change["path"] for change in snapshot["changes"]["value"]] == ["note.txt"]
        read = await client.call_tool("repo_context__read", {"path": "note.txt"})
        assert read.structured_content["content"]["state"] == "complete"
    await processes.until(lambda: not processes.alive())
