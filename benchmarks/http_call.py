"""A trivial tool through `serve --http`, worker and all, beside the SDK's server on uvicorn."""

import contextlib
import json
import statistics
import subprocess
import sys
import tempfile
from collections.abc import AsyncIterator, Iterator
from functools import partial
from pathlib import Path

import anyio
import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from mcp_call import EACH, PACKAGE, add
from measure import pair, ratio, repeat, verdict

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
        ours, theirs = await pair(
            partial(repeat, partial(add, supervisor), EACH),
            partial(repeat, partial(add, peer), EACH),
            rounds=40,
        )
        each = statistics.median(ours) / EACH
        print(f"A call over HTTP, revision {supervisor.protocol_version}: {each * 1e6:.0f} us")
    verdict("time against the SDK's server", ratio(ours, theirs), at_most=1)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        where = ["--workspace", folder, "--state", f"{folder}/state"]
        package = Path(folder, "bench.py")
        package.write_text(PACKAGE)
        promote = [sys.executable, "-m", "supervisor", "promote", str(package), *where]
        subprocess.run(promote, check=True, stdout=subprocess.DEVNULL)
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
