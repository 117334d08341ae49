"""Wrapped servers beside the other packages."""

import pytest

from supervisor._api import packages, relaying
from supervisor._api.base import parse_request
from support.mcp_endpoints import NEW, OLD, REVISIONS, raw_client, sdk_client, value_of
from support.mcp_raw_server import EXTRA, TOOLS

ARGUMENT = {"name": "day", "value": ""}


@pytest.mark.parametrize("revision", REVISIONS)
async def test_each_request_reaches_the_package_that_its_name_or_uri_belongs_to(site, revision):
    await site.wrap("one", OLD, "a1")
    await site.wrap("two", NEW, "b1")
    async with raw_client(site.endpoint(), revision) as client:

        async def result(method, **params):
            return (await client.request(method, **params))["result"]

        # Before any list, as from a client that has kept one from an earlier session.
        assert value_of(await client.call("one__Do.it__now-1")) == "Do.it__now-1"
        for uri, label in [("raw://b/days/7", "b1"), ("raw://a/note", "a1")]:
            assert (await result("resources/read", uri=uri))["contents"][0]["text"] == label
        missing = (await client.request("resources/read", uri="raw://c/note"))["error"]
        assert missing["code"] == (-32002 if revision == OLD else -32602)

        await client.call("list_tools")  # waits for the packages to start
        tools = {tool["name"]: tool for tool in (await result("tools/list"))["tools"]}
        assert {"list_tools", "kit__point", "one__label"} < tools.keys()
        assert tools["two__Do.it__now-1"] == TOOLS[1] | {"name": "two__Do.it__now-1"}
        own = "one" if revision == OLD else "two"
        assert (await client.call(f"{own}__label"))["result"].items() >= EXTRA.items()
        assert (await client.call("kit__point", x=1))["result"]["structuredContent"]["y"] == 2

        prompts = [f"{each}__{name}" for each in ("one", "two") for name in ("greet", "Second.one")]
        assert (await result("prompts/list"))["prompts"] == [{"name": n, **EXTRA} for n in prompts]
        prompt = await result("prompts/get", name="two__Second.one")
        assert prompt["messages"][0]["content"]["text"] == "b1 Second.one"
        for name in ("greet", "kit__point", "none__greet"):
            assert (await client.request("prompts/get", name=name))["error"]["code"] == -32602
        uris = [each["uri"] for each in (await result("resources/list"))["resources"]]
        assert uris == ["raw://a/note", "raw://b/note"]

        for reference, values in [
            ({"type": "ref/prompt", "name": "one__greet"}, ["a1", "greet"]),
            ({"type": "ref/resource", "uri": "raw://b/days/{day}"}, ["b1", "raw://b/days/{day}"]),
        ]:
            completed = await result("completion/complete", ref=reference, argument=ARGUMENT)
            assert completed["completion"]["values"][:2] == values
        assert (await client.request("odd/method"))["error"]["code"] == -32601

        await client.follow("raw://b/note")
        updates = [("resources/updated", {"uri": "raw://b/note", "from": "one"})]
        await client.call("one__say", messages=updates)  # which does not own it
        await client.call("two__say", messages=[("resources/updated", {"uri": "raw://b/note"})])
        await client.call("two__say", messages=[("prompts/list_changed", {})])
        await client.hears("notifications/prompts/list_changed")
        assert len(client.heard("notifications/resources/updated")) == 1

        await site.runtime.request(packages.StopRequest("two"))
        await client.hears("notifications/resources/list_changed")
        assert len((await result("prompts/list"))["prompts"]) == 2
        # With one such package left, a resource that no list has can only be its.
        assert (await result("resources/read", uri="raw://c/note"))["contents"][0]["text"] == "a1"


async def test_with_no_wrapped_server_only_the_tools_ever_change(site):
    endpoint = site.endpoint()
    async with raw_client(endpoint, OLD) as old, sdk_client(endpoint, NEW) as new:
        assert (await new.list_prompts()).prompts == (await new.list_resources()).resources == []
        await site.runtime.request(packages.StopRequest("kit"))
        await old.hears("notifications/tools/list_changed")
        await old.request("tools/list")
        assert {each["method"] for each in old.inbox} <= {"notifications/tools/list_changed"}


async def test_a_runtime_of_an_earlier_release_still_serves_its_tools(site):
    class EarlierRuntime:
        async def request(self, request, on_progress=None):
            if isinstance(request, relaying.ListenRequest):
                parse_request("unknown", {})
            return await site.runtime.request(request, on_progress)

    async with sdk_client(site.endpoint(backend=EarlierRuntime()), OLD) as client:
        result = await client.call_tool("kit__point", {"x": 1})
        assert result.structured_content == {"x": 1, "y": 2}
