"""MCP clients for tests: the official SDK's, and a bare one that shows every line."""

import contextlib
import json
import os
import subprocess
import sys

import trio
from mcp import Client, StdioServerParameters

from supervisor._common.location import Location
from supervisor._store.store import Store
from support.packages import write_package

KIT = '''
from dataclasses import dataclass

@dataclass
class Point:
    x: int
    y: int

@tool(read_only=True)
async def point(ctx: Context, x: int) -> Point:
    """Make a point."""
    print("noise that must stay off the wire")
    return Point(x, 2 * x)

@tool
async def points(ctx: Context) -> list[Point]:
    return [Point(1, 2)]

@tool
async def maybe(ctx: Context) -> dict[str, int] | None:
    return {"a": 1}

@tool
async def untyped(ctx, value):
    return value

@tool
async def repeat(ctx: Context, text: str, times: int) -> str:
    return text * times

@tool
async def nested(ctx: Context, depth: int) -> list:
    value = [0]
    for _ in range(depth - 1):
        value = [value]
    return value

@tool
async def no_object(ctx: Context) -> dict:
    return None

@tool
async def variable(ctx: Context, name: str) -> str:
    return (await ctx.exec(["printenv", name])).stdout.strip()

@tool
async def steps(ctx: Context) -> str:
    await ctx.progress(1, 2, "first")
    await ctx.progress("no number")
    await ctx.progress(2, 2)
    await ctx.exec(["timeout", "50", "sh", "-c", "until [ -e seen ]; do sleep 0.01; done"])
    return "done"

@tool
async def linger(ctx: Context) -> None:
    await ctx.exec(["sh", "-c", "setsid sleep 50 & sleep 50"])

@tool
async def runtime_pid(ctx: Context) -> int:
    pid = os.getpid()
    for _ in ("keeper", "warden", "runtime"):
        pid = int(Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()[1])
    return pid
'''

EXTRA = """
@tool
async def version(ctx: Context) -> int:
    return {}
"""


def command(workspace, *flags, python=sys.executable):
    return [python, "-m", "supervisor", "mcp", "--workspace", str(workspace), *flags]


async def supervisor(workspace, *arguments):
    argv = [sys.executable, "-m", "supervisor", *arguments, "--workspace", workspace, "--json"]
    return json.loads((await trio.run_process(argv, capture_stdout=True)).stdout)


def given_package(workspace, name, body):
    """Makes it active by writing the history, since a promotion costs a second."""
    with contextlib.closing(Store(Location(workspace))) as store:
        digest = store.stage(name, write_package(workspace, name, body).read_bytes(), "test")
        store.record("promoted", name, digest, actor="test")


async def promote(workspace, name, body):
    return await supervisor(workspace, "promote", write_package(workspace, name, body))


def sdk_client(workspace, *flags, env=None, **options):
    program, *arguments = command(workspace, *flags)
    server = StdioServerParameters(command=program, args=arguments, env=os.environ | (env or {}))
    return Client(server, **options)


def text_of(result):
    (block,) = result.content
    return block.text


class BareClient:
    """Speaks the 2025 handshake by hand. Any line that is not JSON-RPC fails the test."""

    def __init__(self, process):
        self.process = process
        self._buffer = bytearray()
        self._last_id = 0
        self.longest_line = 0

    async def send(self, method, params=None, **more):
        message = {"jsonrpc": "2.0", "method": method, "params": params or {}, **more}
        await self.process.stdin.send_all(json.dumps(message).encode() + b"\n")

    async def ask(self, method, params):
        self._last_id += 1
        await self.send(method, params, id=self._last_id)
        return self._last_id

    async def receive(self):
        """The next message, or None at the end."""
        data = self._buffer
        while b"\n" not in data:
            data = await self.process.stdout.receive_some()
            if not data:
                assert self._buffer == b""
                return None
            self._buffer += data
        line, _, self._buffer = self._buffer.partition(b"\n")
        message = json.loads(line)
        self.longest_line = max(self.longest_line, len(line) + 1)
        for each in message if isinstance(message, list) else [message]:
            assert each["jsonrpc"] == "2.0"
        return message

    async def answer_to(self, request_id):
        while (message := await self.receive()).get("id") != request_id:
            pass
        return message["result"]

    async def shake_hands(self, revision):
        about = {"name": "test", "version": "1"}
        hello = {"protocolVersion": revision, "capabilities": {}, "clientInfo": about}
        await self.answer_to(await self.ask("initialize", hello))
        await self.send("notifications/initialized")

    async def begin_call(self, name, **arguments):
        return await self.ask("tools/call", {"name": name, "arguments": arguments})

    async def call(self, name, **arguments):
        return await self.answer_to(await self.begin_call(name, **arguments))

    async def finish(self):
        while await self.receive():
            pass
        return await self.process.wait()


@contextlib.asynccontextmanager
async def bare_client(
    workspace, *flags, launcher=(), revision="2025-06-18", python=sys.executable, stderr=None
):
    argv = [*launcher, *command(workspace, *flags, python=python)]
    process = await trio.lowlevel.open_process(
        argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=stderr
    )
    client = BareClient(process)
    try:
        await client.shake_hands(revision)
        yield client
    finally:
        with trio.CancelScope(shield=True):
            await process.stdin.aclose()
            await process.wait()
            await process.stdout.aclose()
