"""Endpoints in the test's own process, on a real runtime, each with any number of clients."""

import contextlib
import itertools
import json
import math
from pathlib import Path

import anyio
import trio
from mcp import Client, types
from mcp.shared.message import SessionMessage

from supervisor._api import packages
from supervisor._common.location import Location
from supervisor._common.server_files import wrapping_version
from supervisor._common.wrapping import Wrap
from supervisor._mcp import DEFAULT_MESSAGE_BYTES
from supervisor._mcp.endpoint import Endpoint
from supervisor._mcp.watcher import RuntimeWatcher

OLD, NEW = "2025-11-25", "2026-07-28"
REVISIONS = [OLD, NEW]
META = "io.modelcontextprotocol/"
RAW_SERVER = Path(__file__).with_name("mcp_raw_server.py")


class Site:
    def __init__(self, workspace, nursery):
        self._location, self._nursery, self._endpoints = Location(workspace), nursery, []
        self.runtime = RuntimeWatcher(self._location, self._on_change)

    def _on_change(self):
        for endpoint in self._endpoints:
            endpoint.note_tools_changed()

    def endpoint(self, only=None, backend=None, max_message=DEFAULT_MESSAGE_BYTES):
        options = {"only": only, "allow_manage": False, "max_message": max_message}
        endpoint = Endpoint(backend or self.runtime, self._location, **options)
        self._endpoints.append(endpoint)
        self._nursery.start_soon(endpoint.run)
        return endpoint

    async def stage(self, name, *arguments, server=RAW_SERVER):
        version, *_ = wrapping_version(Wrap(["python", server.name, *arguments]), str(server), [])
        return (await self.runtime.request(packages.StageRequest(name, version))).digest

    async def wrap(self, name, *arguments, **options):
        digest = await self.stage(name, *arguments, **options)
        await self.runtime.request(packages.PromoteRequest(name, digest))


@contextlib.asynccontextmanager
async def open_site(workspace):
    async with trio.open_nursery() as nursery:
        site = Site(workspace, nursery)
        nursery.start_soon(site.runtime.stay_connected)
        yield site
        nursery.cancel_scope.cancel()


@contextlib.asynccontextmanager
async def _streams(endpoint, buffer=math.inf):
    """Leaving ends the session, and waits for that."""
    to_client, client_reads = anyio.create_memory_object_stream(buffer)
    client_writes, from_client = anyio.create_memory_object_stream(math.inf)
    options = endpoint.server.create_initialization_options()
    with to_client, from_client:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(endpoint.server.run, from_client, to_client, options)
            with client_reads, client_writes:
                yield client_reads, client_writes


def sdk_client(endpoint, revision, **options):
    return Client(_streams(endpoint), mode="legacy" if revision == OLD else "auto", **options)


def value_of(result):
    """Of a tool of the raw server, from the SDK's client or from a `RawClient`."""
    if isinstance(result, dict):
        return json.loads(result["result"]["content"][0]["text"])
    return json.loads(result.content[0].text)


class RawClient:
    """It reads only while it waits for something, and keeps what else it meets in `inbox`."""

    def __init__(self, streams, revision, capabilities):
        self._reads, self._writes = streams
        self._numbers = itertools.count(1)
        self.revision, self.capabilities = revision, capabilities
        self.inbox = []
        self.greeting = None

    def send(self, **message):
        parsed = types.jsonrpc_message_adapter.validate_python({"jsonrpc": "2.0", **message})
        self._writes.send_nowait(SessionMessage(parsed))

    def begin(self, method, meta=None, **params):
        meta = dict(meta or {})
        if self.revision == NEW:
            meta |= {f"{META}protocolVersion": NEW, f"{META}clientCapabilities": self.capabilities}
        number = next(self._numbers)
        self.send(id=number, method=method, params=params | ({"_meta": meta} if meta else {}))
        return number

    async def take(self, is_it):
        while not (found := next(filter(is_it, self.inbox), None)):
            message = (await self._reads.receive()).message
            self.inbox.append(message.model_dump(by_alias=True, exclude_unset=True))
        self.inbox.remove(found)
        return found

    async def answer_to(self, number):
        return await self.take(lambda each: each.get("id") == number and "method" not in each)

    async def hears(self, method):
        return await self.take(lambda each: each.get("method") == method)

    def heard(self, method):
        """The `params` of those that have been read so far, which it then forgets."""
        found = [each for each in self.inbox if each.get("method") == method]
        self.inbox = [each for each in self.inbox if each not in found]
        return [each.get("params") for each in found]

    async def request(self, method, meta=None, **params):
        return await self.answer_to(self.begin(method, meta, **params))

    async def call(self, name, meta=None, **arguments):
        return await self.request("tools/call", meta, name=name, arguments=arguments)

    async def follow(self, *uris):
        """Asks for every changed list, and for updates of these resources."""
        if self.revision == NEW:
            wanted = {f"{each}ListChanged": True for each in ("tools", "prompts", "resources")}
            wanted["resourceSubscriptions"] = list(uris)
            self.begin("subscriptions/listen", notifications=wanted)
            await self.hears("notifications/subscriptions/acknowledged")
        for uri in uris if self.revision == OLD else ():
            assert (await self.request("resources/subscribe", uri=uri))["result"] == {}


@contextlib.asynccontextmanager
async def raw_client(endpoint, revision, capabilities=None, buffer=math.inf):
    async with _streams(endpoint, buffer) as streams:
        client = RawClient(streams, revision, capabilities or {})
        if revision == NEW:
            client.greeting = (await client.request("server/discover"))["result"]
        else:
            hello = {"protocolVersion": revision, "capabilities": client.capabilities}
            about = {"name": "test", "version": "1"}
            answer = await client.request("initialize", clientInfo=about, **hello)
            client.greeting = answer["result"]
            client.send(method="notifications/initialized")
            await client.request("ping")
        yield client
