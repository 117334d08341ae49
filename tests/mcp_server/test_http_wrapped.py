"""A wrapped server's requests and notifications, on their way to HTTP clients."""

import json

import pytest

from support.http_clients import MODERN, REVISIONS, http_server, result_of, wrap_raw_server
from support.mcp_endpoints import META

SAMPLE = {"method": "sampling/createMessage", "params": {"messages": [], "maxTokens": 5}}


async def client_with_roots(site):
    return await site.client(REVISIONS[0], "/mcp/raw", {"roots": {}})


def sample_by(model):
    return {"role": "assistant", "content": {"type": "text", "text": "hi"}, "model": model}


async def begin_sampling(client):
    """Returns a function that answers in a model's name, and gives what the server got."""
    call = await client.begin_call("ask", request=SAMPLE)
    asked = await (result_of(call) if client.revision == MODERN else call.next_message())

    async def answer(model):
        if client.revision == MODERN:
            result = await result_of(
                await client.begin(
                    "tools/call",
                    name="ask",
                    arguments={"request": SAMPLE},
                    requestState=asked["requestState"],
                    inputResponses=dict.fromkeys(asked["inputRequests"], sample_by(model)),
                )
            )
        else:
            await client.post({"id": asked["id"], "result": sample_by(model)})
            result = (await call.next_message())["result"]
        return value_in(result)

    return answer


def value_in(result):
    return json.loads(result["content"][0]["text"])


@pytest.mark.parametrize("revision", REVISIONS)
async def test_two_http_clients_each_get_their_own_request_through_a_swap(workspace, revision):
    async with http_server(workspace) as site:
        await wrap_raw_server(site, workspace, REVISIONS[0], "v1")
        first, second = [await site.client(revision, "/mcp/raw", {"sampling": {}}) for _ in "ab"]
        streams = [await first.listen(), await second.listen()]
        answer_first = await begin_sampling(first)
        # While both have calls in one server, nobody can tell whom it means.
        assert "Several clients" in value_in(await second.call("ask", request=SAMPLE))["message"]

        await wrap_raw_server(site, workspace, REVISIONS[0], "v2")
        for client, stream in zip((first, second), streams, strict=True):
            assert (await stream.next_message())["method"].endswith("/list_changed")
            assert value_in(await client.call("label")) == "v2"
        answer_second = await begin_sampling(second)
        assert await answer_first("first") == sample_by("first")
        site.runtime.service.begin_shutdown(3600)
        assert await answer_second("second") == sample_by("second")


@pytest.mark.parametrize("spoken", REVISIONS)
async def test_only_the_session_that_was_asked_can_answer_even_in_the_drain(workspace, spoken):
    async with http_server(workspace) as site:
        await wrap_raw_server(site, workspace, spoken)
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
        await wrap_raw_server(site, workspace, MODERN)
        client = await site.client(MODERN, path)
        arguments = {"messages": [["message", {"level": "error", "data": "hello"}]]}
        meta = {f"{META}logLevel": "info"}
        call = await client.begin("tools/call", name=tool, arguments=arguments, _meta=meta)
        assert (await call.next_message())["params"]["data"] == "hello"
        assert "result" in await call.next_message()
