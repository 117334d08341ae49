"""An MCP server in the test's own process, since importing the SDK costs each new one a second.

It speaks over real pipes and starts a real runtime. Its flags, signals, stderr and exit status need
a process, and so `support.mcp_clients`.
"""

import contextlib
import os
from types import SimpleNamespace

import anyio
import trio
from mcp import Client, types
from mcp.shared.message import SessionMessage

from supervisor._common.location import Location
from supervisor._mcp import DEFAULT_MESSAGE_BYTES, McpServer
from support.mcp_clients import BareClient


@contextlib.contextmanager
def _pipes_as_stdio():
    """Gives the client's ends."""
    (server_in, client_out), (client_in, server_out) = os.pipe(), os.pipe()
    with contextlib.ExitStack() as restore:
        for number, end in enumerate([server_in, server_out]):
            original = os.dup(number)
            restore.callback(os.close, original)
            restore.callback(os.dup2, original, number)
            os.dup2(end, number)
            os.close(end)
        yield SimpleNamespace(
            stdin=trio.lowlevel.FdStream(client_out), stdout=trio.lowlevel.FdStream(client_in)
        )


@contextlib.asynccontextmanager
async def _server(workspace, *, allow_manage=False, max_message=DEFAULT_MESSAGE_BYTES):
    """Gives a client that has said nothing yet. Leaving closes the server's stdin, and waits."""
    server = McpServer(Location(workspace), allow_manage=allow_manage, max_message=max_message)
    with _pipes_as_stdio() as pipes:
        async with pipes.stdout, trio.open_nursery() as nursery, pipes.stdin:
            nursery.start_soon(server.run)
            yield BareClient(pipes)


@contextlib.asynccontextmanager
async def bare_client(workspace, *, revision="2025-06-18", **options):
    async with _server(workspace, **options) as client:
        await client.shake_hands(revision)
        yield client


def sdk_client(workspace, *, allow_manage=False, **client_options):
    return Client(_transport(workspace, allow_manage), **client_options)


@contextlib.asynccontextmanager
async def _transport(workspace, allow_manage):
    to_sdk, sdk_reads = anyio.create_memory_object_stream()
    sdk_writes, from_sdk = anyio.create_memory_object_stream()

    async def pass_on_requests():
        async for item in from_sdk:
            line = item.message.model_dump_json(by_alias=True, exclude_unset=True)
            await client.process.stdin.send_all(line.encode() + b"\n")

    async def pass_on_answers():
        with contextlib.suppress(anyio.BrokenResourceError):  # the SDK's client has closed
            while message := await client.receive():
                parsed = types.jsonrpc_message_adapter.validate_python(message)
                await to_sdk.send(SessionMessage(parsed))

    with to_sdk, sdk_reads, sdk_writes, from_sdk:
        server = _server(workspace, allow_manage=allow_manage)
        async with server as client, trio.open_nursery() as nursery:
            nursery.start_soon(pass_on_requests)
            nursery.start_soon(pass_on_answers)
            yield sdk_reads, sdk_writes
            nursery.cancel_scope.cancel()
