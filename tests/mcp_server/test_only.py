"""One package as the whole server."""

import subprocess

import pytest
import trio
from mcp import types

from supervisor._api import packages
from support import mcp_clients, processes
from support.mcp_endpoints import (
    META,
    NEW,
    OLD,
    RAW_SERVER,
    REVISIONS,
    raw_client,
    sdk_client,
    value_of,
)
from support.mcp_raw_server import EXTRA, TOOL_NAMES, TOOLS

CONTENT = [
    {"type": "text", "text": "a", "annotations": {"priority": 0.5}},
    {"type": "image", "data": "AA==", "mimeType": "image/png"},
    {"type": "audio", "data": "AA==", "mimeType": "audio/wav"},
    {"type": "resource_link", "uri": "raw://a/note", "name": "note"},
    {"type": "resource", "resource": {"uri": "raw://a/note", "blob": "AA=="}},
]


def assert_includes(whole, part):
    assert {key: whole.get(key) for key in part} == part


@pytest.mark.parametrize("revision", REVISIONS)
async def test_a_client_of_the_servers_own_revision_gets_every_message_untouched(site, revision):
    await site.wrap("srv", revision, "a1")
    async with raw_client(site.endpoint("srv"), revision) as client:
        assert_includes(client.greeting, {"instructions": "Be kind.", **EXTRA})
        assert client.greeting["capabilities"] == {
            "tools": {"listChanged": True},
            "prompts": {"listChanged": True},
            "resources": {"subscribe": True, "listChanged": True},
            "completions": {},
            "logging": {},
            "experimental": {"odd": {}},
        }
        page = (await client.request("tools/list"))["result"]
        assert_includes(page, {"tools": TOOLS[:2], "nextCursor": "more", **EXTRA})
        assert (await client.request("tools/list", cursor="more"))["result"]["tools"] == TOOLS[2:]

        result = {"content": [*CONTENT, {"type": "hologram"}], "isError": False, **EXTRA}
        answer = await client.call("reply", answer={"result": result})
        assert_includes(answer["result"], result)
        error = {"code": -31999, "message": "no", "data": {"why": [None]}}
        assert (await client.call("reply", answer={"error": error}))["error"] == error

        odd = await client.request("odd/method", given=[1])
        assert_includes(odd["result"], {"got": [1], **EXTRA})
        assert (await client.request("no/method"))["error"]["data"] == ["no/method"]
        assert (await client.request("prompts/get"))["error"]["code"] == -32602  # it has no name

        progress = {"progress": 0, "total": 2, **EXTRA}
        await client.call("say", {"progressToken": "mine"}, messages=[("progress", progress)] * 2)
        assert client.heard("notifications/progress") == [progress | {"progressToken": "mine"}] * 2


@pytest.mark.parametrize("server", REVISIONS)
async def test_the_sdks_client_of_either_revision_uses_all_of_a_server(site, server):
    await site.wrap("srv", server, "a1")
    endpoint = site.endpoint("srv")
    for revision in REVISIONS:
        async with sdk_client(endpoint, revision) as client:
            assert client.protocol_version == revision
            assert (client.server_info.name, client.instructions) == ("raw", "Be kind.")
            assert client.server_capabilities.tasks is None
            first = await client.list_tools()
            rest = await client.list_tools(cursor=first.next_cursor)
            assert [tool.name for tool in first.tools + rest.tools] == TOOL_NAMES
            assert first.tools[0].annotations.destructive_hint is False
            assert value_of(await client.call_tool("Do.it__now-1")) == "Do.it__now-1"
            result = await client.call_tool("reply", {"answer": {"result": {"content": CONTENT}}})
            assert result.model_dump(by_alias=True, exclude_none=True)["content"] == CONTENT
            assert (await client.list_prompts()).prompts[0].name == "greet"
            assert (await client.get_prompt("greet")).messages[0].content.text == "a1 greet"
            assert (await client.list_resources()).resources[0].uri == "raw://a/note"
            assert (await client.list_resource_templates()).resource_templates[0].name == "day"
            assert (await client.read_resource("raw://any")).contents[0].text == "a1"


@pytest.mark.parametrize(("server", "revision"), [(OLD, NEW), (NEW, OLD)])
async def test_an_answer_takes_the_form_of_the_clients_revision(site, server, revision):
    await site.wrap("srv", server, "a1")
    async with raw_client(site.endpoint("srv"), revision) as client:
        answers = [await client.request(each) for each in ("tools/list", "odd/method")]
        for result in (each["result"] for each in [*answers, await client.call("label")]):
            if revision == NEW:
                assert result["resultType"] == "complete"
                assert result["_meta"] == {f"{META}serverInfo": {"name": "raw", "version": "a1"}}
            else:
                assert result.keys().isdisjoint({"resultType", "_meta", "ttlMs"})
        if revision == OLD:  # which allows only an object there
            result = {"content": [], "structuredContent": [1]}
            answer = await client.call("reply", answer={"result": result})
            assert answer["result"] == {"content": []}


async def test_a_translated_result_names_the_server_though_news_came_during_its_call(site):
    await site.wrap("srv", OLD, "a1")
    endpoint = site.endpoint("srv")
    async with raw_client(endpoint, NEW) as client, raw_client(site.endpoint("srv"), NEW) as other:

        async def is_held():
            return value_of(await other.call("state"))["held"]

        number = client.begin("tools/call", name="hold", arguments={})
        await processes.until(is_held)
        endpoint.note_tools_changed()
        await other.call("release")
        result = (await client.answer_to(number))["result"]
        assert result["_meta"][f"{META}serverInfo"]["name"] == "raw"


async def test_a_server_on_the_sdk_speaks_each_clients_own_revision(site):
    await site.wrap("srv", server=RAW_SERVER.with_name("mcp_sdk_server.py"))
    endpoint, reports = site.endpoint("srv"), []

    async def on_progress(*report):
        reports.append(report)

    async def list_roots(_context):
        return types.ListRootsResult(roots=[{"uri": "file:///here"}])

    for revision in REVISIONS:
        async with sdk_client(endpoint, revision, list_roots_callback=list_roots) as client:
            assert (client.server_info.name, client.instructions) == ("on-the-sdk", "Add things.")
            assert mcp_clients.text_of(await client.call_tool("revision")) == revision
            result = await client.call_tool("add", {"a": 1, "b": 2}, progress_callback=on_progress)
            assert result.structured_content == {"result": 3}
            await processes.until(lambda: reports)
            assert reports.pop() == (1, 2, "half")
            assert mcp_clients.text_of(await client.call_tool("roots")) == "file:///here"
            assert (await client.read_resource("sums://ab")).contents[0].text == "abab"
            prompt = await client.get_prompt("greet", {"who": "you"})
            assert prompt.messages[0].content.text == "Hello, you"


async def test_each_client_gets_the_logs_of_its_own_level_and_can_cancel(site):
    await site.wrap("srv", OLD, "a1")
    endpoint = site.endpoint("srv")
    logs = [("message", {"level": level, "data": "x"}) for level in ("debug", "error")]

    async def levels(client, meta=None):
        await client.call("say", meta, messages=logs)
        return [each["level"] for each in client.heard("notifications/message")]

    async with (
        raw_client(endpoint, OLD) as strict,
        raw_client(endpoint, OLD) as silent,
        raw_client(endpoint, NEW) as modern,
    ):
        await strict.request("logging/setLevel", level="warning")
        assert await levels(strict) == ["error"]
        assert await levels(silent) == ["debug", "error"]
        assert await levels(modern) == []
        assert await levels(modern, {f"{META}logLevel": "info"}) == ["error"]

        async def state():
            return value_of(await silent.call("state"))

        async def has(name, count):
            return (await state())[name] == count

        for count, client in enumerate([strict, modern], 1):
            number = client.begin("tools/call", name="hold")
            await processes.until(lambda: has("held", 1))
            client.send(method="notifications/cancelled", params={"requestId": number})
            await processes.until(lambda count=count: has("cancelled", count))


@pytest.mark.parametrize("revision", REVISIONS)
async def test_a_package_that_is_not_serving_says_why_and_works_once_it_is(site, revision):
    async with raw_client(site.endpoint("srv"), revision) as client:
        assert "There is no package 'srv'" in client.greeting["instructions"]
        await client.follow()
        assert (await client.request("tools/list"))["error"]["data"] == {"code": "NOT_FOUND"}
        await site.wrap("srv", OLD, "a1")
        await client.hears("notifications/prompts/list_changed")
        assert value_of(await client.call("label")) == "a1"

        await site.runtime.request(packages.StopRequest("srv"))
        assert "stopped" in (await client.request("prompts/list"))["error"]["message"]
        failure = (await client.call("label"))["result"]
        assert failure["isError"] and "stopped" in failure["content"][0]["text"]
        await site.runtime.request(packages.StartRequest("srv"))
        assert (await client.request("prompts/list"))["result"]["prompts"]


async def test_a_package_of_our_own_is_served_under_its_own_names(workspace):
    async with mcp_clients.sdk_client(workspace, "--only", "kit") as client:
        names = {tool.name for tool in (await client.list_tools()).tools}
        assert "point" in names and not names & {"kit__point", "call_tool", "list_tools"}
        assert client.server_capabilities.prompts is None
        assert (await client.call_tool("point", {"x": 1})).structured_content == {"x": 1, "y": 2}
        for name in ("kit__point", "call_tool"):
            assert mcp_clients.text_of(await client.call_tool(name)).startswith("NOT_FOUND")


@pytest.mark.parametrize("flags", [["--only", "a.b"], ["--only", "kit", "--allow-manage"]])
async def test_only_refuses_a_bad_name_and_the_managing_tools(tmp_path, flags):
    argv = mcp_clients.command(tmp_path, *flags)
    done = await trio.run_process(argv, check=False, stdin=subprocess.DEVNULL, capture_stderr=True)
    assert done.returncode != 0
    assert b"cannot name a package" in done.stderr or b"--allow-manage" in done.stderr
