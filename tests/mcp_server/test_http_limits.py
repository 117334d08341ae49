"""The bounds on HTTP clients. Each is passed in small, and the others are left as they are."""

import json

import pytest
import trio

from support import processes
from support.http_clients import HOLD, REVISIONS, BareHttpClient, http_server, result_of
from support.mcp_clients import EXTRA, given_package
from support.running import descriptors, pid_in

LONG = 3600
PING = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "ping"}).encode()
CHUNKED = {"content_length": None, "transfer_encoding": "chunked"}


def chunk(data):
    return b"%x\r\n%s\r\n" % (len(data), data)


async def test_headers_are_bounded_whether_or_not_they_end(workspace):
    async with http_server(workspace, header_bytes=1000, header_seconds=LONG) as site:
        assert (await site.ask("GET", "/metrics", cookie="x" * 500)).status == 200
        assert (await site.ask("GET", "/metrics", cookie="x" * 1000)).status == 431
        assert (await site.ask("GET", "/metrics?" + "x" * 1000)).status == 431
        endless = (await site.connect()).stream
        await endless.send_all(b"GET / HTTP/1.1\r\ncookie: " + b"x" * 1000)
        assert (await endless.receive_some()).startswith(b"HTTP/1.1 431")


async def test_a_body_that_is_too_large_is_refused_before_it_ends(workspace):
    async with http_server(workspace, body_bytes=1000, transfer_seconds=LONG) as site:
        client, full = await site.client(), PING.ljust(1000)
        assert (await client.ask("POST", full)).status == 200
        assert (await client.ask("POST", chunk(full) + chunk(b""), **CHUNKED)).status == 200
        declared = await client.ask("POST", content_length=1001)
        assert declared.status == 413
        assert declared.json["error"]["message"].startswith("TOO_LARGE")
        assert (await client.ask("POST", chunk(full) + chunk(b" "), **CHUNKED)).status == 413


async def test_the_bodies_of_open_requests_share_a_bounded_room(workspace):
    given_package(workspace, "slow", HOLD)
    async with http_server(workspace, all_bodies_bytes=3000) as site:
        client = await site.client()
        padded = {"arguments": {"name": "a"}, "_meta": {"padding": "x" * 2000}}
        call = await client.begin("tools/call", name="slow__hold", **padded)
        await pid_in(workspace / "a")
        ping = PING.replace(b"1", b"9")
        assert (await client.ask("POST", ping.ljust(2000))).status == 503
        assert (await client.ask("POST", ping)).status == 200
        (workspace / "a.go").touch()
        await result_of(call)

        async def has_room():
            return (await client.ask("POST", ping.ljust(3000))).status == 200

        await processes.until(has_room)


@pytest.mark.parametrize("sent", [b"", b"GET /metrics HTTP/1.1\r\nhost: "])
async def test_a_client_that_is_slow_with_its_headers_is_dropped(workspace, sent):
    async with http_server(workspace, header_seconds=0.05, keep_alive_seconds=LONG) as site:
        connection = await site.connect()
        await connection.stream.send_all(sent)
        assert await connection.wait_closed() == 0


async def test_a_client_that_is_slow_with_its_body_is_dropped(workspace):
    async with http_server(workspace, transfer_seconds=0.2) as site:
        connection = await site.begin("POST", "/mcp", b"{", content_length=2)
        await connection.wait_closed()


async def test_a_connection_that_is_not_used_again_is_closed(workspace):
    async with http_server(workspace, keep_alive_seconds=0.05, header_seconds=LONG) as site:
        connection = await site.begin("GET", "/metrics")
        assert (await connection.reply()).status == 200
        await connection.wait_closed()


async def test_a_client_that_does_not_read_holds_up_no_other(workspace):
    async with http_server(workspace, transfer_seconds=LONG) as site:
        client = await site.client()
        unread = await client.begin_call("kit__repeat", text="x", times=8 * 2**20)
        await trio.lowlevel.wait_readable(unread.stream.socket)
        assert not (await client.call("kit__point", x=1))["isError"]
        assert not (await result_of(unread))["isError"]


async def test_a_client_that_does_not_read_is_dropped(workspace):
    async with http_server(workspace, transfer_seconds=1, connections=1) as site:
        client = await site.client(REVISIONS[-1])
        unread = await client.begin_call("kit__repeat", text="x", times=8 * 2**20)
        await trio.lowlevel.wait_readable(unread.stream.socket)
        await processes.until(lambda: _is_served(site))
        assert await unread.wait_closed() < 16 * 2**20


async def _is_served(site):
    """A connection that is turned away may be reset before its request has been sent."""
    try:
        return (await site.ask("GET", "/metrics")).status == 200
    except trio.BrokenResourceError:
        return False


async def test_silent_connections_neither_keep_a_client_out_nor_use_up_descriptors(workspace):
    async with http_server(workspace, connections=4, header_seconds=LONG) as site:
        regular = await site.begin("GET", "/metrics")
        assert (await regular.reply()).status == 200
        before = len(descriptors())
        silent = [await site.connect() for _ in range(40)]
        assert (await site.ask("GET", "/metrics")).status == 200
        assert len(descriptors()) <= before + len(silent) + 10
        assert await silent[0].wait_closed() == 0
        await regular.send("GET", "/metrics", site.headers())
        assert (await regular.reply()).status == 200


async def test_a_connection_is_turned_away_while_all_are_at_work(workspace):
    async with http_server(workspace, connections=2) as site:
        client = await site.client(REVISIONS[-1])
        streams = [await client.listen(), await client.listen()]
        refusal = await (await site.connect()).stream.receive_some()
        assert refusal.startswith(b"HTTP/1.1 503") and b"BUSY" in refusal
        await streams[0].aclose()
        await processes.until(lambda: _is_served(site))


async def test_a_new_session_displaces_the_longest_idle_but_none_that_is_in_use(workspace):
    async with http_server(workspace, sessions=3) as site:
        listening = await site.client()
        await listening.listen()
        oldest, newer, newest = await site.client(), await site.client(), await site.client()
        assert (await oldest.ask("POST", PING)).status == 404
        await newer.listen()
        await newest.listen()
        refused = await BareHttpClient(site, REVISIONS[0]).initialize()
        assert refused.status == 503
        assert (await listening.ask("POST", PING)).status == 200


async def test_a_session_may_have_only_so_many_requests_under_way(workspace):
    given_package(workspace, "slow", HOLD)
    async with http_server(workspace, session_requests=1) as site:
        client = await site.client()
        call = await client.begin_call("slow__hold", name="a")
        await pid_in(workspace / "a")
        assert (await client.request("ping")).status == 503
        (workspace / "a.go").touch()
        await result_of(call)
        assert (await client.request("ping")).status == 200


async def test_the_paths_of_packages_are_bounded_and_a_session_keeps_its_own(workspace):
    given_package(workspace, "extra", EXTRA.format(1))
    async with http_server(workspace, mounts=1) as site:
        first = await site.client(path="/mcp/kit")
        second = BareHttpClient(site, REVISIONS[0], "/mcp/extra")
        assert (await second.initialize()).status == 503
        await first.ask("DELETE")
        await processes.until(lambda: _is_admitted(second))


async def test_a_session_that_stays_idle_ends(workspace):
    """To ask after it would keep it alive. But it holds the only place for a package's path."""
    given_package(workspace, "extra", EXTRA.format(1))
    limits = {"mounts": 1, "abandoned_seconds": 0.01, "idle_session_seconds": 0.05}
    async with http_server(workspace, **limits) as site:
        idle = BareHttpClient(site, REVISIONS[0], "/mcp/kit")
        assert await _is_admitted(idle)
        other = BareHttpClient(site, REVISIONS[0], "/mcp/extra")
        await processes.until(lambda: _is_admitted(other))


async def _is_admitted(client):
    return (await client.initialize()).status == 200
