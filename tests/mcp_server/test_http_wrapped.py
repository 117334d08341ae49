"""A wrapped server's requests and notifications, on their way to HTTP clients."""

import json

import pytest

from supervisor._common.server_files import wrapping_version
from supervisor._common.wrapping import Wrap
from support.http_clients import MODERN, REVISIONS, BareHttpClient, http_server
from support.mcp_endpoints import META, RAW_SERVER


async def wrap(site, workspace, revision):
    command = Wrap(["python", RAW_SERVER.name, revision, "v1"])
    (path := workspace / "raw.bundle").write_bytes(
        wrapping_version(command, str(RAW_SERVER), [])[0]
    )
    await site.runtime.promote("raw", await site.runtime.stage(path, "raw"))


async def client_with_roots(site):
    client = BareHttpClient(site, REVISIONS[0], "/mcp/raw", {"roots": {}})
    await client.initialize()
    await client.post({"method": "notifications/initialized"})
    return client


@pytest.mark.parametrize("spoken", REVISIONS)
async def test_only_the_session_that_was_asked_can_answer_even_in_the_drain(workspace, spoken):
    async with http_server(workspace) as site:
        await wrap(site, workspace, spoken)
        asked, other = await client_with_roots(site), await client_with_roots(site)
        call = await asked.begin_call("ask", request={"method": "roots/list"})
        question = await call.next_message()
        assert question["method"] == "roots/list"
        site.runtime.service.begin_shutdown(3600)
        for client, uri in [(other, "file:///other"), (asked, "file:///asked")]:
            answer = {"id": question["id"], "result": {"roots": [{"uri": uri}]}}
            assert (await client.post(answer)).status == 202
            await client.request("ping")
        (block,) = (await call.next_message())["result"]["content"]
        assert json.loads(block["text"]) == {"roots": [{"uri": "file:///asked"}]}


@pytest.mark.parametrize("path, tool", [("/mcp", "raw__say"), ("/mcp/raw", "say")])
async def test_a_call_of_2026_gets_the_log_messages_that_it_asks_for(workspace, path, tool):
    async with http_server(workspace) as site:
        await wrap(site, workspace, MODERN)
        client = await site.client(MODERN, path)
        arguments = {"messages": [["message", {"level": "error", "data": "hello"}]]}
        meta = {f"{META}logLevel": "info"}
        call = await client.begin("tools/call", name=tool, arguments=arguments, _meta=meta)
        assert (await call.next_message())["params"]["data"] == "hello"
        assert "result" in await call.next_message()
