"""A trivial tool through `supervisor mcp`, worker and all, beside the SDK's high-level server."""

import statistics
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import anyio
from mcp import Client, StdioServerParameters
from measure import pair, ratio, repeat, verdict

EACH = 50

PACKAGE = """
from supervisor.sdk import Context, tool

@tool
async def add(ctx: Context, a: int, b: int) -> int:
    return a + b
"""

PEER = """
from mcp.server import MCPServer

server = MCPServer("peer")

@server.tool()
async def bench__add(a: int, b: int) -> int:
    return a + b

server.run()
"""


def client(arguments: list[str], mode: str) -> Client:
    return Client(
        StdioServerParameters(command=sys.executable, args=arguments),
        mode=mode,
    )


async def add(server: Client) -> None:
    result = await server.call_tool("bench__add", {"a": 1, "b": 2})
    assert result.structured_content == {"result": 3}, result


async def time_calls(title: str, supervisor: Client, peer: Client) -> None:
    ours, theirs = await pair(
        partial(repeat, partial(add, supervisor), EACH),
        partial(repeat, partial(add, peer), EACH),
        rounds=40,
    )
    each = statistics.median(ours) / EACH
    print(f"{title}, revision {supervisor.protocol_version}: {each * 1e6:.0f} us")
    verdict("time against the SDK's server", ratio(ours, theirs), at_most=1)


def promote_package(folder: str) -> list[str]:
    """Returns the flags that name the workspace and the state folder."""
    where = ["--workspace", folder, "--state", f"{folder}/state"]
    package = Path(folder, "bench.py")
    package.write_text(PACKAGE)
    promote = [sys.executable, "-m", "supervisor", "promote", str(package), *where]
    subprocess.run(promote, check=True, stdout=subprocess.DEVNULL)
    return where


async def compare(where: list[str], mode: str) -> None:
    async with (
        client(["-m", "supervisor", "mcp", *where], mode) as supervisor,
        client(["-c", PEER], mode) as peer,
    ):
        await time_calls("An MCP call", supervisor, peer)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        where = promote_package(folder)
        for mode in ("legacy", "auto"):
            anyio.run(compare, where, mode)


if __name__ == "__main__":
    main()
