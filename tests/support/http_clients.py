"""An HTTP server in the test's own process, on loopback, and clients that show every byte."""

import asyncio
import contextlib
import itertools
import json
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlsplit

import h11
import httpx2
import trio
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from supervisor._common.location import Location
from supervisor._common.server_files import wrapping_version
from supervisor._common.wrapping import Wrap
from supervisor._mcp.http import HttpLimits, HttpOptions, serve_http
from support.mcp_endpoints import RAW_SERVER
from support.packages import tuned_runtime

MODERN = "2026-07-28"
REVISIONS = ["2025-11-25", MODERN]

# `hold` writes its command's pid to the file NAME, and stays until it is stopped or NAME.go exists.
HOLD = """
@tool
async def hold(ctx: Context, name: str) -> str:
    wait = f"echo $$ > {name}; until [ -e {name}.go ]; do sleep 0.01; done"
    await ctx.exec(["sh", "-c", wait], timeout=50)
    return name
"""


class Reply:
    def __init__(self, head, body):
        self.status = head.status_code
        self.headers = {name.decode(): value.decode() for name, value in head.headers}
        self.body = body

    @property
    def json(self):
        return json.loads(self.body)


class RawConnection:
    def __init__(self, stream):
        self.stream = stream
        self._http = None
        self._unparsed = b""

    async def send(self, method, path, headers, body=b""):
        """Nothing is checked or added, and a header whose value is None is left out."""
        self._http = h11.Connection(h11.CLIENT)
        self._http.send(h11.Request(method=method, target="/", headers=[("host", "any")]))
        lines = [f"{name}: {value}\r\n" for name, value in headers.items() if value is not None]
        await self.stream.send_all(f"{method} {path} HTTP/1.1\r\n{''.join(lines)}\r\n".encode())
        await self.stream.send_all(body)

    async def next_event(self):
        while (event := self._http.next_event()) is h11.NEED_DATA:
            self._http.receive_data(await self.stream.receive_some())
        return event

    async def reply(self):
        head, body = await self.next_event(), b""
        while isinstance(event := await self.next_event(), h11.Data):
            body += event.data
        return Reply(head, body)

    async def next_message(self):
        """The next message in a stream of events, or None at its orderly end."""
        while True:
            line, has_ended, rest = self._unparsed.partition(b"\r\n")
            if has_ended:
                self._unparsed = rest
                if line.startswith(b"data: "):
                    return json.loads(line.removeprefix(b"data: "))
            elif isinstance(event := await self.next_event(), h11.Data):
                self._unparsed += event.data
            elif isinstance(event, h11.EndOfMessage):
                return None

    async def wait_closed(self):
        """Returns how many more bytes came."""
        size = 0
        with contextlib.suppress(trio.BrokenResourceError):
            while data := await self.stream.receive_some():
                size += len(data)
        return size

    async def aclose(self):
        await trio.aclose_forcefully(self.stream)


class Site:
    """A server as its clients see it. Its connections are closed with `stack`."""

    def __init__(self, url, token, stack):
        self.url, self.token, self._stack = url, token, stack
        self.address = urlsplit(url)

    async def connect(self):
        connection = RawConnection(
            await trio.open_tcp_stream(self.address.hostname, self.address.port)
        )
        self._stack.push_async_callback(connection.aclose)
        return connection

    def headers(self, **changes):
        usual = {
            "host": self.address.netloc,
            "authorization": f"Bearer {self.token}",
            "accept": "application/json, text/event-stream",
            "content-type": "application/json",
        }
        return usual | {name.replace("_", "-"): value for name, value in changes.items()}

    async def begin(self, method, path, body=b"", **headers):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        connection = await self.connect()
        headers = self.headers(**{"content_length": len(body)} | headers)
        await connection.send(method, path, headers, body)
        return connection

    async def ask(self, method, path, body=b"", **headers):
        connection = await self.begin(method, path, body, **headers)
        reply = await connection.reply()
        await connection.aclose()
        return reply

    async def client(self, revision=REVISIONS[0], path="/mcp", capabilities=None):
        client = BareHttpClient(self, revision, path, capabilities)
        if revision != MODERN:
            assert (await client.initialize()).status == 200
            assert (await client.post({"method": "notifications/initialized"})).status == 202
        return client

    async def with_sdk_client(self, revision, use, path="/mcp", **options):
        """Awaits `use(client)` under asyncio, in a thread: under trio, httpx leaks generators."""

        async def main():
            headers = {"authorization": f"Bearer {self.token}"}
            mode = "auto" if revision == MODERN else "legacy"
            async with httpx2.AsyncClient(headers=headers, trust_env=False, timeout=50) as http:
                transport = streamable_http_client(self.url + path, http_client=http)
                async with Client(transport, mode=mode, **options) as client:
                    assert client.protocol_version == revision
                    return await use(client)

        return await trio.to_thread.run_sync(lambda: asyncio.run(main()))


class BareHttpClient:
    """Each request has a connection of its own."""

    def __init__(self, site, revision, path="/mcp", capabilities=None):
        self.site, self.revision, self.path = site, revision, path
        self.session = None
        self._capabilities = capabilities or {}
        self._ids = itertools.count(1)

    async def initialize(self):
        params = {
            "protocolVersion": self.revision,
            "capabilities": self._capabilities,
            "clientInfo": {"name": "bare", "version": "1"},
        }
        reply = await self.post({"id": 0, "method": "initialize", "params": params})
        self.session = reply.headers.get("mcp-session-id")
        return reply

    async def open(self, method, body=b"", **headers):
        own = {"mcp_protocol_version": self.revision, "mcp_session_id": self.session}
        return await self.site.begin(method, self.path, body, **own | headers)

    async def ask(self, method, body=b"", **headers):
        return await _whole_reply(await self.open(method, body, **headers))

    async def post(self, message):
        return await self.ask("POST", {"jsonrpc": "2.0"} | message)

    async def begin(self, method, **params):
        headers = {}
        if self.revision == MODERN:
            headers = {"mcp_method": method, "mcp_name": params.get("name")}
            params["_meta"] = params.get("_meta", {}) | {
                "io.modelcontextprotocol/protocolVersion": MODERN,
                "io.modelcontextprotocol/clientCapabilities": self._capabilities,
            }
        message = {"jsonrpc": "2.0", "id": next(self._ids), "method": method, "params": params}
        return await self.open("POST", message, **headers)

    async def request(self, method, **params):
        return await _whole_reply(await self.begin(method, **params))

    async def begin_call(self, tool, /, **arguments):
        return await self.begin("tools/call", name=tool, arguments=arguments)

    async def call(self, tool, /, **arguments):
        return await result_of(await self.begin_call(tool, **arguments))

    async def listen(self):
        """A stream of changed lists, once it stands."""
        if self.revision == MODERN:
            wanted = {"toolsListChanged": True}
            stream = await self.begin("subscriptions/listen", notifications=wanted)
            assert "acknowledged" in (await stream.next_message())["method"]
        else:
            stream = await self.open("GET")
            assert (await stream.next_event()).status_code == 200
        return stream


async def _whole_reply(connection):
    reply = await connection.reply()
    await connection.aclose()
    return reply


async def result_of(connection):
    """A request's result, whether it comes as JSON or, after a long wait, as an event."""
    reply = await _whole_reply(connection)
    assert reply.status == 200, reply.body
    is_stream = reply.headers["content-type"].startswith("text/event-stream")
    return json.loads(reply.body.rpartition(b"\ndata: ")[2] if is_stream else reply.body)["result"]


@contextlib.asynccontextmanager
async def site_at(url, workspace):
    token = Path(Location(workspace).http_token).read_text().strip()
    async with contextlib.AsyncExitStack() as stack:
        yield Site(url, token, stack)


@contextlib.asynccontextmanager
async def http_server(workspace, address="127.0.0.1:0", *, options=None, **limits):
    """Gives a `Site` with its `runtime`. Leaving shuts it down. No request may have failed."""
    events, ended = [], trio.Event()
    chosen = HttpOptions(address, **options or {})

    def log(event, **fields):
        events.append(SimpleNamespace(event=event, **fields))

    async def serve(task_status):
        await serve_http(chosen, runtime.service, HttpLimits(**limits), task_status=task_status)
        ended.set()

    async with (
        tuned_runtime(workspace, starters={}, log=log) as runtime,
        trio.open_nursery() as nursery,
        site_at(await nursery.start(serve), workspace) as site,
    ):
        site.runtime, site.ended = runtime, ended
        yield site
        runtime.service.begin_shutdown(0)
    failures = [each.traceback for each in events if each.event == "request_failed"]
    assert not failures, "\n".join(failures)


async def wrap_raw_server(site, workspace, revision, label="v1"):
    """Promotes it as the package `raw`."""
    command = Wrap(["python", RAW_SERVER.name, revision, label])
    version, *_ = wrapping_version(command, str(RAW_SERVER), [])
    (path := workspace / "raw.bundle").write_bytes(version)
    await site.runtime.promote("raw", await site.runtime.stage(path, "raw"))
