"""What becomes of calls over HTTP when their client goes, or the runtime does."""

import pytest
import trio

from support import processes
from support.calls import commands
from support.http_clients import HOLD, MODERN, REVISIONS, http_server, result_of
from support.mcp_clients import given_package
from support.running import has_ended, pid_in

LONG = 3600


@pytest.fixture(autouse=True)
def slow_package(workspace, monkeypatch):
    monkeypatch.chdir(workspace)
    given_package(workspace, "slow", HOLD)


async def held(client, name):
    """A call's connection, and the pid of its command."""
    return await client.begin_call("slow__hold", name=name), await pid_in(name)


async def test_a_client_of_2026_that_closes_its_request_loses_that_call_alone(workspace):
    """With no pings, whose failure would also show that it has left."""
    async with http_server(workspace, ping_seconds=LONG) as site:
        client = await site.client(MODERN)
        (dropped, pid), (kept, _) = await held(client, "a"), await held(client, "b")
        await dropped.aclose()
        await processes.until(lambda: has_ended(pid))
        (workspace / "b.go").touch()
        assert not (await result_of(kept))["isError"]


async def test_deleting_a_session_returns_once_its_commands_are_gone(workspace):
    async with http_server(workspace, abandoned_seconds=LONG) as site:
        leaving, staying = await site.client(), await site.client()
        (call, pid), (kept, _) = await held(leaving, "a"), await held(staying, "b")
        assert (await leaving.ask("DELETE")).status == 200
        assert has_ended(pid)
        assert b'"error"' in (await call.reply()).body
        (workspace / "b.go").touch()
        assert not (await result_of(kept))["isError"]


async def test_a_cancellation_over_http_ends_the_call_and_its_response(workspace):
    async with http_server(workspace) as site:
        client = await site.client()
        call, _ = await held(client, "a")
        await client.post({"method": "notifications/cancelled", "params": {"requestId": 1}})
        assert b"Request cancelled" in (await call.reply()).body
        await processes.until(lambda: not commands())


async def test_a_session_without_a_connection_loses_its_calls_but_is_kept(workspace):
    async with http_server(workspace, abandoned_seconds=0.05) as site:
        gone, listening = await site.client(), await site.client()
        await listening.listen()
        (first, kept_pid), (second, lost_pid) = await held(listening, "a"), await held(gone, "b")
        await first.aclose()
        await second.aclose()
        await processes.until(lambda: has_ended(lost_pid))
        assert not has_ended(kept_pid)
        assert not (await gone.call("kit__point", x=1))["isError"]


async def test_a_session_keeps_its_calls_through_a_short_gap(workspace):
    async with http_server(workspace, abandoned_seconds=LONG) as site:
        client = await site.client()
        call, pid = await held(client, "a")
        await call.aclose()
        assert not (await (await site.client()).call("kit__point", x=1))["isError"]
        assert not has_ended(pid)


async def test_shutdown_answers_every_call_that_came_over_http_and_refuses_later_ones(workspace):
    async with http_server(workspace, flush_seconds=LONG) as site:
        clients = [await site.client(revision) for revision in REVISIONS]
        streams = [await client.listen() for client in clients]
        finishing = [await held(client, f"a{n}") for n, client in enumerate(clients)]
        stopped = [await held(client, f"b{n}") for n, client in enumerate(clients)]
        site.runtime.service.begin_shutdown(LONG)
        for number, (client, (call, _)) in enumerate(zip(clients, finishing, strict=True)):
            late = await client.call("kit__point", x=1)
            assert late["content"][0]["text"].startswith("SHUTTING_DOWN")
            (workspace / f"a{number}.go").touch()
            assert not (await result_of(call))["isError"]
        site.runtime.service.begin_shutdown(0)
        for call, _ in stopped:
            assert (await result_of(call))["content"][0]["text"].startswith("SHUTTING_DOWN")
        await site.ended.wait()
        for stream in streams:
            while await stream.next_message():
                pass


async def unread_answer(site, revision):
    """Far more than the buffers of a connection hold."""
    client = await site.client(revision)
    call = await client.begin_call("kit__repeat", text="x", times=8 * 2**20)
    await trio.lowlevel.wait_readable(call.stream.socket)
    await processes.until(lambda: _has_recorded_a_call(site))
    return call


async def _has_recorded_a_call(site):
    return (await site.runtime.calls("kit")).calls


@pytest.mark.parametrize("revision", REVISIONS)
async def test_the_listener_outlasts_the_runtime_until_the_last_answer_is_taken(
    workspace, revision
):
    async with http_server(workspace, flush_seconds=LONG) as site:
        call = await unread_answer(site, revision)
        await site.runtime.shutdown(0)
        late = await site.ask("GET", "/metrics")
        assert (late.status, late.json["error"]["code"]) == (503, "SHUTTING_DOWN")
        assert len((await result_of(call))["structuredContent"]["result"]) == 8 * 2**20
        await site.ended.wait()


async def test_a_client_that_does_not_read_cannot_hold_up_the_shutdown(workspace):
    async with http_server(workspace, flush_seconds=0.05, transfer_seconds=LONG) as site:
        await unread_answer(site, MODERN)
        await site.runtime.shutdown(0)
        await site.ended.wait()
