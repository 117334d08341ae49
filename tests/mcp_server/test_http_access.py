"""Who gets in over HTTP: the token, the Host and the Origin."""

import pytest

from support.http_clients import http_server

GUARDED = [
    ("POST", "/mcp"),
    ("GET", "/mcp"),
    ("DELETE", "/mcp"),
    ("POST", "/mcp/kit"),
    ("POST", "/mcp/missing"),
    ("GET", "/metrics"),
    ("HEAD", "/metrics"),
    ("GET", "/api/status"),
    ("POST", "/"),
    ("GET", "/console/../metrics"),
    ("GET", "/elsewhere"),
]


async def test_every_route_that_shows_or_does_anything_needs_the_token(workspace):
    async with http_server(workspace) as site:
        for method, path in GUARDED:
            refused = await site.ask(method, path, authorization=None)
            assert (refused.status, refused.headers["www-authenticate"]) == (401, "Bearer"), path
            assert (await site.ask(method, path)).status != 401, path
        assert (await site.ask("GET", "/", authorization=None)).status == 200


async def test_only_the_whole_token_is_accepted(workspace):
    async with http_server(workspace) as site:
        token = site.token
        wrong = ["Bearer", token, f"Basic {token}", f"Bearer {token[:-1]}", f"Bearer {token}0"]
        for given in [*wrong, "Bearer é", f"Bearer {token}\r\nauthorization: Bearer other"]:
            refused = await site.ask("GET", "/metrics", authorization=given)
            assert refused.status == 401, given
            assert token[:-1].encode() not in refused.body
        for given in (f"Bearer {token}", f"bearer  {token}"):
            assert (await site.ask("GET", "/metrics", authorization=given)).status == 200


async def test_a_connection_that_has_shown_the_token_must_show_it_again(workspace):
    async with http_server(workspace) as site:
        connection = await site.connect()
        for headers, status in [({}, 200), ({}, 200), ({"authorization": None}, 401)]:
            await connection.send("GET", "/metrics", site.headers(**headers))
            assert (await connection.reply()).status == status


async def test_a_request_without_the_token_is_refused_before_its_body_is_sent(workspace):
    async with http_server(workspace) as site:
        waiting = {"content_length": 2, "expect": "100-continue"}
        stranger = await site.begin("POST", "/mcp", authorization=None, **waiting)
        assert (await stranger.reply()).status == 401
        await stranger.wait_closed()
        page = await site.ask("GET", "/", authorization=None, **waiting)
        assert page.status == 413

        known = await site.begin("POST", "/mcp", **waiting)
        assert (await known.next_event()).status_code == 100


@pytest.mark.parametrize("behind_proxy", [False, True])
async def test_a_host_that_could_have_been_rebound_is_refused(workspace, behind_proxy):
    options = {"allowed_hosts": ["Tools.Test"], "behind_proxy": behind_proxy}
    async with http_server(workspace, options=options) as site:
        for host in ("other.test", "localhost.other.test", "127.0.0.1.test:80", "a@localhost", ""):
            for path in ("/", "/metrics"):
                refused = await site.ask("GET", path, host=host, origin=f"http://{host}")
                assert refused.status == 421, host
                assert "--allow-host" in refused.json["error"]["message"]
        for host in ("localhost:1", "LOCALHOST", "[::1]:80", "127.0.0.2", "tools.test:443"):
            assert (await site.ask("GET", "/metrics", host=host)).status == 200, host


async def test_a_page_of_another_origin_is_refused(workspace):
    async with http_server(workspace, options={"allowed_hosts": ["tools.test"]}) as site:
        others = ["http://other.test", "null", "", "http://127.0.0.1:1", "http://tools.test"]
        for origin in [*others, f"ftp://{site.address.netloc}"]:
            assert (await site.ask("GET", "/metrics", origin=origin)).status == 403, origin
        for origin in (None, site.url, "https://tools.test"):
            assert (await site.ask("GET", "/metrics", origin=origin)).status == 200, origin


@pytest.mark.parametrize("allow_manage", [False, True])
async def test_packages_can_be_managed_over_http_only_if_that_is_allowed(workspace, allow_manage):
    async with http_server(workspace, options={"allow_manage": allow_manage}) as site:
        client = await site.client()
        result = await client.call("define_package", package="new", source="")
        assert result["isError"] is not allow_manage
        assert allow_manage or "--allow-manage" in result["content"][0]["text"]
