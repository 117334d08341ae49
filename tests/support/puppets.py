"""A wrapped server whose part the test plays, line by line, and clients whose calls it gets.

Each process of the server only joins its stdin and stdout to a socket of the test's.
"""

import contextlib
import itertools
import json
import math
import socket
from functools import partial
from pathlib import Path

import trio

from supervisor._api import calls, relaying
from supervisor._common.arguments import encode_arguments
from supervisor._common.server_files import wrapping_version
from supervisor._common.wrapping import Wrap
from supervisor._service import Caller
from support.running import in_a_task

OLD, NEW = "2025-11-25", "2026-07-28"
TOOL = {"name": "work", "inputSchema": {"type": "object"}}
_CAPABILITIES = {"tools": {}, "resources": {"subscribe": True}}
_JOIN = """
import os, select, socket
test = socket.create_connection(("127.0.0.1", {port}))
while True:
    for source in select.select([0, test.fileno()], [], [])[0]:
        data = os.read(source, 65536) or os._exit(0)
        test.sendall(data) if source == 0 else os.write(1, data)
"""
_numbers = itertools.count()


class Puppet:
    """One process of the server."""

    def __init__(self, stream):
        self._stream, self._unread = stream, b""

    async def write(self, line):
        await self._stream.send_all(line.encode() + b"\n")

    async def send(self, **message):
        await self.write(json.dumps({"jsonrpc": "2.0", **message}))

    async def receive(self, method=None):
        """The next message, which must have this method, or be an answer."""
        while b"\n" not in self._unread:
            data = await self._stream.receive_some()
            assert data, "the server's process has ended"
            self._unread += data
        line, _, self._unread = self._unread.partition(b"\n")
        message = json.loads(line)
        assert message.get("method") == method, message
        return message

    async def answer(self, method, **result):
        request = await self.receive(method)
        await self.send(id=request["id"], result=result)
        return request["params"]

    async def settle(self):
        """Returns once the worker has read all that was sent, if it has sent nothing itself."""
        await self.send(id="settle", method="ping")
        assert (await self.receive())["id"] == "settle"

    async def initialize(self, capabilities=_CAPABILITIES):
        await self.answer("initialize", protocolVersion=OLD, capabilities=capabilities)
        await self.receive("notifications/initialized")

    async def start_old(self, tools=(TOOL,)):
        await self.answer("server/discover")
        await self.initialize()
        await self.answer("tools/list", tools=tools)

    async def start_new(self):
        await self.answer("server/discover", supportedVersions=[NEW], capabilities=_CAPABILITIES)
        await self.acknowledge()
        await self.answer("tools/list", tools=[TOOL])

    async def acknowledge(self):
        await self.receive("subscriptions/listen")
        await self.send(method="notifications/subscriptions/acknowledged")


class Stage:
    """`runtime` is one of `versions.opened`."""

    def __init__(self, runtime, nursery, listener):
        self.runtime, self._nursery, self._listener = runtime, nursery, listener
        self.sockets = contextlib.ExitStack()
        self._handle = partial(runtime.service.handle, caller=Caller("mcp"))

    async def next_process(self):
        connection, _ = await self._listener.accept()
        return Puppet(trio.SocketStream(self.sockets.enter_context(connection)))

    async def promote(self, start=Puppet.start_old, **terms):
        """The server's first process, which `start` has taken through the handshake."""
        source = _JOIN.format(port=self._listener.getsockname()[1])
        wrap = Wrap(["python", "-S", "-c", source, str(next(_numbers))])
        (path := Path("puppet.bundle")).write_bytes(wrapping_version(wrap, None, [])[0])
        digest = await self.runtime.stage(path, "srv")
        async with trio.open_nursery() as nursery:
            nursery.start_soon(lambda: self.runtime.promote("srv", digest, **terms))
            await start(puppet := await self.next_process())
        return puppet

    async def request(self, client, method="tools/call", revision=OLD, tool="work", **params):
        """A call under way. `heard` is a channel of what the server says to its client."""
        capabilities = {"elicitation": {}}
        relay = relaying.Relay(str(next(_numbers)), client, method, params, revision, capabilities)
        name = f"srv.{tool}" if method == "tools/call" else relaying.relayed_name("srv", method)
        call = await self._begin(calls.CallRequest(name, encode_arguments({}), [], relay=relay))
        call.answer = lambda **message: self._handle(relaying.AnswerRequest(relay.id, message))
        return call

    async def listen(self):
        """A channel of the notifications that belong to no call."""
        heard = (await self._begin(relaying.ListenRequest())).heard
        assert await heard.receive() is None
        return heard

    async def _begin(self, request):
        sender, heard = trio.open_memory_channel(math.inf)
        asking = self._handle(request, on_progress=lambda each: sender.send_nowait(each.relayed))
        pending = await in_a_task(self._nursery, asking)
        pending.heard = heard
        return pending


@contextlib.asynccontextmanager
async def stage_of(runtime):
    with trio.socket.socket(socket.AF_INET) as listener:
        await listener.bind(("127.0.0.1", 0))
        listener.listen()
        async with trio.open_nursery() as nursery:
            stage = Stage(runtime, nursery, listener)
            with stage.sockets:
                try:
                    yield stage
                finally:
                    nursery.cancel_scope.cancel()
                    with trio.CancelScope(shield=True):
                        await runtime.shutdown(0)
