"""What MCP clients, Prometheus and the console get over HTTP."""

import json

import pytest
import trio

from support.http_clients import HOLD, REVISIONS, BareHttpClient, http_server, result_of
from support.mcp_clients import EXTRA, given_package
from support.packages import install
from support.running import in_a_task, pid_in

PING = {"jsonrpc": "2.0", "id": 1, "method": "ping"}


@pytest.mark.parametrize("revision", REVISIONS)
async def test_the_sdks_client_lists_and_calls_tools_over_http(workspace, revision):
    reports = []

    async def on_progress(done, total, message):
        reports.append(message)
        (workspace / "seen").touch()

    async def use(client):
        await client.call_tool("list_tools")  # waits for the packages to start
        assert "kit__point" in [tool.name for tool in (await client.list_tools()).tools]
        point = await client.call_tool("kit__point", {"x": "2"})  # quoted, as by a model
        assert point.structured_content == {"x": 2, "y": 4}
        done = await client.call_tool("kit__steps", progress_callback=on_progress)
        assert done.structured_content == {"result": "done"}
        assert "first" in reports
        # As an event, this client would refuse it.
        large = await client.call_tool("kit__repeat", {"text": "ab", "times": 2**20})
        assert len(large.structured_content["result"]) == 2**21

    async with http_server(workspace) as site:
        await site.with_sdk_client(revision, use)
        callers = {call.caller for call in (await site.runtime.calls("kit")).calls}
        assert [" via http" in caller for caller in callers] == [True]


async def test_every_http_client_hears_of_a_changed_list(workspace):
    async with http_server(workspace) as site:
        clients = [await site.client(revision) for revision in REVISIONS * 2]
        streams = [await client.listen() for client in clients]
        late = await site.client()
        await late.request("ping")
        await install(site.runtime, workspace, "extra", EXTRA.format(1))
        for stream in [*streams, await late.listen()]:
            assert (await stream.next_message())["method"] == "notifications/tools/list_changed"
        for client in clients:
            assert (await client.call("extra__version"))["structuredContent"] == {"result": 1}


async def test_clients_that_use_the_same_ids_each_get_their_own_answer(workspace):
    given_package(workspace, "slow", HOLD)
    async with http_server(workspace) as site:
        calls = {}
        for number, revision in enumerate(REVISIONS * 2):
            client = await site.client(revision)
            calls[f"n{number}"] = await client.begin_call("slow__hold", name=f"n{number}")
            await pid_in(workspace / f"n{number}")
        for name, call in reversed(calls.items()):
            (workspace / f"{name}.go").touch()
            assert (await result_of(call))["structuredContent"] == {"result": name}


@pytest.mark.parametrize("revision", REVISIONS)
async def test_a_long_call_is_never_silent_and_its_answer_still_parses(workspace, revision):
    given_package(workspace, "slow", HOLD)

    async def use(client):
        return await client.call_tool("slow__hold", {"name": "a"})

    async with http_server(workspace, ping_seconds=0.02) as site, trio.open_nursery() as nursery:
        called = await in_a_task(nursery, site.with_sdk_client(revision, use))
        await pid_in(workspace / "a")
        client = await site.client(revision)
        call = await client.begin_call("slow__hold", name="a")
        assert (await call.next_event()).status_code == 200
        for _ in range(3):
            assert (await call.next_event()).data.strip() in (b"", b": ping")
        (workspace / "a.go").touch()
        assert (await called.result()).structured_content == {"result": "a"}


async def test_a_call_over_http_starts_no_other_package(workspace):
    """The SDK would list every tool before each call of 2026-07-28, to check its headers."""
    given_package(workspace, "extra", EXTRA.format(1))
    async with http_server(workspace) as site:
        client = await site.client(REVISIONS[-1])
        assert not (await client.call("kit__point", x=1))["isError"]
        assert (await site.runtime.status()).packages["extra"].state == "idle"


@pytest.mark.parametrize("revision", REVISIONS)
async def test_a_package_has_a_path_of_its_own(workspace, revision):
    given_package(workspace, "extra", EXTRA.format(1))
    async with http_server(workspace) as site:
        client = await site.client(revision, "/mcp/extra")
        listed = await result_of(await client.begin("tools/list"))
        assert [tool["name"] for tool in listed["tools"]] == ["version"]
        assert (await client.call("version"))["structuredContent"] == {"result": 1}
        stream = await client.listen()
        await install(site.runtime, workspace, "extra", EXTRA.format(2))
        assert (await stream.next_message())["method"] == "notifications/tools/list_changed"
        for path in ("/mcp/missing", "/mcp/extra/more", "/mcp/%ff%00", "/mcp//"):
            assert (await site.ask("POST", path, PING)).status == 404, path


async def test_a_session_is_known_only_at_its_own_path_and_until_it_is_deleted(workspace):
    async with http_server(workspace) as site:
        client = await site.client()
        own = {"mcp_session_id": client.session}
        assert (await site.ask("POST", "/mcp", PING, **own)).json["result"] == {}
        assert (await site.ask("POST", "/mcp/kit", PING, **own)).status == 404
        assert (await site.ask("POST", "/mcp", PING, mcp_session_id="other")).status == 404
        assert (await site.ask("POST", "/mcp", PING)).status == 400
        stream = await client.listen()
        assert (await client.ask("DELETE")).status == 200
        assert await stream.next_message() is None
        assert (await site.ask("POST", "/mcp", PING, **own)).status == 404


async def test_a_new_stream_of_notifications_replaces_the_sessions_last(workspace):
    async with http_server(workspace) as site:
        client = await site.client()
        old, new = await client.listen(), await client.listen()
        assert await old.next_message() is None
        await site.runtime.stop("kit")
        assert (await new.next_message())["method"] == "notifications/tools/list_changed"


async def test_a_malformed_request_is_refused_and_leaves_its_session_usable(workspace):
    async with http_server(workspace) as site:
        client = await site.client()
        for body in (b"", b"{", b"\xff", b"[" * 9999, [], [PING], {}, 7, PING | {"id": None}):
            refused = await client.ask("POST", body)
            assert (refused.status, refused.json["id"]) == (400, None), body
        assert (await client.ask("POST", PING, content_type="text/plain")).status == 415
        assert (await client.ask("POST", PING, accept="application/json")).status == 406
        assert (await client.ask("POST", PING, mcp_protocol_version="1999-01-01")).status == 400
        assert (await client.ask("PUT", PING)).status == 405
        assert (await client.ask("POST", PING, content_length="x")).status == 400
        assert (await client.ask("POST", PING)).json["result"] == {}


async def test_an_id_cannot_be_used_again_while_its_request_is_under_way(workspace):
    given_package(workspace, "slow", HOLD)
    async with http_server(workspace) as site:
        client = await site.client()
        call = await client.begin_call("slow__hold", name="a")
        await pid_in(workspace / "a")
        assert (await client.post(PING)).status == 400
        (workspace / "a.go").touch()
        assert not (await result_of(call))["isError"]
        assert (await client.post(PING)).status == 200


async def test_the_revision_that_has_batches_takes_them_over_http(workspace):
    async with http_server(workspace) as site:
        client = await site.client("2025-03-26")
        note = {"jsonrpc": "2.0", "method": "notifications/roots/list_changed"}
        stream = await client.open("POST", [PING, note, PING | {"id": "1"}])
        answers = [await stream.next_message() for _ in range(2)]
        assert {answer["id"] for answer in answers} == {1, "1"}
        assert await stream.next_message() is None


async def test_a_failed_initialize_leaves_no_session(workspace):
    async with http_server(workspace) as site:
        client = BareHttpClient(site, REVISIONS[0])
        failed = await client.post({"id": 0, "method": "initialize", "params": {}})
        assert "error" in failed.json
        client.session = failed.headers["mcp-session-id"]
        assert (await client.post(PING)).status == 404


async def test_requests_that_are_sent_together_are_answered_in_turn(workspace):
    async with http_server(workspace) as site:
        head = "".join(f"{name}: {value}\r\n" for name, value in site.headers().items())
        first = f"GET /metrics HTTP/1.1\r\n{head}\r\n"
        second = f"GET /none HTTP/1.1\r\n{head}connection: close\r\n\r\n"
        stream, received = (await site.connect()).stream, b""
        await stream.send_all((first + second).encode())
        async for data in stream:
            received += data
        assert received.startswith(b"HTTP/1.1 200") and b"HTTP/1.1 404" in received


async def test_metrics_and_the_console_are_served_over_http(workspace):
    async with http_server(workspace) as site:
        await (await site.client()).call("kit__point", x=1)
        metrics = await site.ask("GET", "/metrics")
        assert metrics.headers["content-type"].startswith("text/plain; version=0.0.4")
        assert b'package="kit"' in metrics.body
        assert (await site.ask("HEAD", "/metrics")).body == b""
        assert (await site.ask("POST", "/metrics")).status == 405
        page = await site.ask("GET", "/", authorization=None)
        assert "default-src 'none'" in page.headers["content-security-policy"]
        assert "kit" in json.dumps((await site.ask("GET", "/api/status")).json)
        missing = await site.ask("GET", "/api/missing")
        assert (missing.status, missing.json["error"]["code"]) == (404, "NOT_FOUND")
