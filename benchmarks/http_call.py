"""A trivial tool through `serve --http`, worker and all, beside the SDK's server on uvicorn."""

import contextlib
import json
import subprocess
import sys
import tempfile
from collections.abc import AsyncIterator, Iterator
from pathlib import Path

import anyio
import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from mcp_call import promote_package, time_calls

PEER = """
import socket
import uvicorn
from mcp.server import MCPServer

server = MCPServer("peer", log_level="WARNING")

@server.tool()
async def bench__add(a: int, b: int) -> int:
    return a + b

# With the protocol named, asyncio turns off Nagle's algorithm, as when uvicorn binds for itself.
listener = socket.socket(proto=socket.IPPROTO_TCP)
listener.bind(("127.0.0.1", 0))
listener.listen()
print(f"http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
uvicorn.Server(uvicorn.Config(server.streamable_http_app(), log_level="warning")).run([listener])
"""


@contextlib.contextmanager
def running(*arguments: str, **pipes: int) -> Iterator[subprocess.Popen[str]]:
    with subprocess.Popen([sys.executable, *arguments], text=True, **pipes) as process:
        try:
            yield process
        finally:
            process.terminate()
            process.communicate()


@contextlib.asynccontextmanager
async def client(url: str, token: str, mode: str) -> AsyncIterator[Client]:
    async with (
        httpx2.AsyncClient(headers={"authorization": f"Bearer {token}"}, trust_env=False) as http,
        Client(streamable_http_client(f"{url}/mcp", http_client=http), mode=mode) as connected,
    ):
        yield connected


async def compare(our_url: str, peer_url: str, token: str, mode: str) -> None:
    async with client(our_url, token, mode) as supervisor, client(peer_url, token, mode) as peer:
        await time_calls("A call over HTTP", supervisor, peer)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        where = promote_package(folder)
        serve = ["-m", "supervisor", "serve", "--http", "127.0.0.1:0", *where]
        with (
            running(*serve, stderr=subprocess.PIPE) as ours,
            running("-c", PEER, stdout=subprocess.PIPE) as peer,
        ):
            events = map(json.loads, ours.stderr)
            our_url = next(each["http"] for each in events if each["event"] == "ready")
            peer_url = peer.stdout.readline().strip()
            token = Path(folder, "state/http.token").read_text().strip()
            for mode in ("legacy", "auto"):
                anyio.run(compare, our_url, peer_url, token, mode)


if __name__ == "__main__":
    main()
