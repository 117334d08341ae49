"""Many sessions at once, and what they live through."""

import gc
import os
import signal

import pytest
import trio.testing

from supervisor._api import packages, runtime
from supervisor._mcp.sessions import Session
from support import processes
from support.mcp_endpoints import NEW, OLD, REVISIONS, raw_client, value_of

NOTE = "raw://a/note"
UPDATED = "notifications/resources/updated"
TOOLS_CHANGED = "notifications/tools/list_changed"


def updates(*uris):
    return [("resources/updated", {"uri": uri}) for uri in uris]


async def until_subscribed(client, uris):
    async def is_so():
        answer = await client.call("state")
        return not answer["result"].get("isError") and value_of(answer)["subscribed"] == uris

    await processes.until(is_so)


@pytest.mark.parametrize("server", REVISIONS)
async def test_sessions_and_subscriptions_survive_a_swap_a_rollback_and_a_crash(site, server):
    await site.wrap("srv", server, "a1")
    endpoint = site.endpoint("srv")
    async with raw_client(endpoint, OLD) as old, raw_client(endpoint, NEW) as new:

        async def check(label):
            for client in (old, new):
                for changed in ("tools", "prompts", "resources"):
                    await client.hears(f"notifications/{changed}/list_changed")
                assert (await client.hears(UPDATED))["params"]["uri"] == NOTE
                assert value_of(await client.call("label")) == label
            await until_subscribed(old, [NOTE])
            await old.call("say", messages=updates(NOTE))
            for client in (old, new):
                await client.hears(UPDATED)
                client.inbox.clear()

        await old.follow(NOTE)
        await new.follow(NOTE)
        await site.wrap("srv", OLD if server == NEW else NEW, "a2")
        await check("a2")
        await site.runtime.request(packages.RollbackRequest("srv"))
        await check("a1")
        assert "WORKER_LOST" in (await new.call("crash"))["result"]["content"][0]["text"]
        await check("a1")


async def test_a_subscription_survives_a_crash_of_the_runtime(site):
    await site.wrap("srv", OLD, "a1")
    async with raw_client(site.endpoint("srv"), OLD) as client:
        await client.follow(NOTE)
        os.kill((await site.runtime.request(runtime.ProcessesRequest())).pid, signal.SIGKILL)
        await client.hears(UPDATED)
        await until_subscribed(client, [NOTE])


@pytest.mark.parametrize("server", REVISIONS)
async def test_only_subscribers_hear_of_an_update_and_a_subscription_ends_with_them(site, server):
    await site.wrap("srv", server, "a1")
    endpoint = site.endpoint("srv")
    async with raw_client(endpoint, OLD) as staying:
        await staying.follow(NOTE)
        for revision in REVISIONS:
            async with raw_client(endpoint, revision) as leaving:
                await leaving.follow(NOTE, "raw://a/other")
                await staying.call("say", messages=updates("raw://a/other", f"{NOTE}s", NOTE))
                assert (await leaving.hears(UPDATED))["params"]["uri"] == "raw://a/other"
                assert (await staying.hears(UPDATED))["params"]["uri"] == NOTE
            await until_subscribed(staying, [NOTE])
        await staying.call("say", messages=updates(f"{NOTE}/part"))
        assert (await staying.hears(UPDATED))["params"]["uri"] == f"{NOTE}/part"
        if server == OLD:
            assert "error" in await staying.request("resources/subscribe", uri="raw://refused")
        await staying.request("resources/unsubscribe", uri=NOTE)
        await until_subscribed(staying, [])


async def test_a_client_that_does_not_read_holds_up_no_other_and_an_ended_one_is_forgotten(site):
    def sessions():
        gc.collect()
        return {each for each in gc.get_objects() if type(each) is Session}

    endpoint, before = site.endpoint(), sessions()
    async with (
        raw_client(endpoint, OLD, buffer=0) as slow,
        raw_client(endpoint, OLD) as old,
        raw_client(endpoint, NEW) as new,
    ):
        await new.follow()
        for _ in range(3):
            endpoint.note_tools_changed()
            await old.hears(TOOLS_CHANGED)
            await new.hears(TOOLS_CHANGED)
        await slow.hears(TOOLS_CHANGED)
        assert len(sessions() - before) == 2
    await trio.testing.wait_all_tasks_blocked()
    assert sessions() == before
