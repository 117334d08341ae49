"""A trivial tool of a server on the SDK: directly, wrapped, and through FastMCP's proxy.

It installs FastMCP into a temporary environment, so it needs a package index.
"""

import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
import venv
from functools import partial
from pathlib import Path

import anyio
from mcp import Client, StdioServerParameters
from measure import interleave, ratio, repeat, verdict

EACH = 50

SERVER = """
from mcp.server import MCPServer

server = MCPServer("peer")

@server.tool()
async def add(a: int, b: int) -> int:
    return a + b

server.run()
"""

PROXY = """
import sys
from fastmcp.client.transports import StdioTransport
from fastmcp.server import create_proxy

create_proxy(StdioTransport(sys.argv[1], sys.argv[2:])).run(show_banner=False, log_level="ERROR")
"""


def install_fastmcp(folder: Path) -> tuple[str, str]:
    """Its interpreter, and its version."""
    venv.create(folder, symlinks=True)
    python = str(folder / "bin" / "python")
    pip = [sys.executable, "-m", "pip", "--python", python, "--disable-pip-version-check"]
    subprocess.run([*pip, "install", "--quiet", "fastmcp"], check=True)
    ask = "from importlib.metadata import version; print(version('fastmcp'))"
    return python, subprocess.check_output([python, "-c", ask], text=True).strip()


async def add(server: Client) -> None:
    result = await server.call_tool("add", {"a": 1, "b": 2})
    assert result.structured_content == {"result": 3}, result


async def compare(commands: dict[str, list[str]], mode: str) -> None:
    env = os.environ | {"FASTMCP_CHECK_FOR_UPDATES": "off"}
    async with contextlib.AsyncExitStack() as stack:
        clients = {}
        for name, (program, *arguments) in commands.items():
            server = StdioServerParameters(command=program, args=arguments, env=env)
            clients[name] = await stack.enter_async_context(Client(server, mode=mode))
        steps = {name: partial(repeat, partial(add, each), EACH) for name, each in clients.items()}
        seconds = await interleave(steps, rounds=30)
        print(f"A wrapped server's call, revision {clients['wrapped'].protocol_version}")
    for name, figures in seconds.items():
        print(f"  {name}: {statistics.median(figures) / EACH * 1e6:.0f} us")
    direct, wrapped, proxied = seconds.values()
    verdict("time against the direct call", ratio(wrapped, direct), at_most=2)
    verdict("time against FastMCP's proxy", ratio(wrapped, proxied), at_most=1)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        supervisor = [sys.executable, "-m", "supervisor"]
        where = ["--workspace", folder, "--state", f"{folder}/state"]
        server = Path(folder, "server.py")
        server.write_text(SERVER)
        wrap = ["wrap", "bench", "--from", str(server), *where, "--", "python", server.name]
        subprocess.run([*supervisor, *wrap], check=True, capture_output=True)
        python, version = install_fastmcp(Path(folder, "fastmcp"))
        direct = [sys.executable, str(server)]
        commands = {
            "direct": direct,
            "wrapped": [*supervisor, "mcp", "--only", "bench", *where],
            f"FastMCP {version}": [python, "-c", PROXY, *direct],
        }
        for mode in ("legacy", "auto"):
            anyio.run(compare, commands, mode)


if __name__ == "__main__":
    main()
