"""MCP's conformance suite, on the Python SDK's server for it: alone, and then wrapped."""

import contextlib
import json
import re
import socket
import subprocess
import sys
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import trio

from support import cli
from support.http_clients import REVISIONS
from support.published import NODE_MODULES, http_service, running

pytestmark = [pytest.mark.install, pytest.mark.others]

SUITE = NODE_MODULES / ".bin/conformance"
EXAMPLES = Path(sys.prefix, "mcp-source/examples/servers")
SERVER = EXAMPLES / "everything-server/mcp_everything_server/server.py"
OVER_STDIO = ("--from", SERVER, "--", "python", "-c", "import server; server.mcp.run('stdio')")

# Optional parts of the transport. We resume no broken stream, and a quick answer is plain JSON.
NOT_OFFERED = {
    "2025-11-25": {
        ("server-sse-multiple-streams", "server-sse-streams-functional"),
        ("server-sse-polling", "server-sse-disconnect-resume"),
        ("server-sse-polling", "server-sse-priming-event"),
        ("server-sse-polling", "server-sse-retry-field"),
    },
    "2026-07-28": set(),
}


async def run_suite(url, revision, folder):
    """Each scenario's checks, by the scenario's name."""
    options = ["--suite", "all", "--spec-version", revision, "--output-dir", folder]
    done = await trio.run_process(
        [SUITE, "server", "--url", url, *options],
        capture_stdout=True,
        stderr=subprocess.STDOUT,
        check=False,
    )
    scenarios = {}
    for path in folder.glob("*/checks.json"):
        name = re.fullmatch(r"server-(.+)-\d{4}-\d\d-\d\dT.+", path.parent.name)[1]
        scenarios[name] = json.loads(path.read_text())
    assert scenarios, done.stdout.decode()
    return scenarios


def passed(scenarios):
    return {
        name
        for name, checks in scenarios.items()
        if all(check["status"] != "FAILURE" for check in checks)
    }


def successes(scenarios):
    return {
        (name, check["id"])
        for name, checks in scenarios.items()
        for check in checks
        if check["status"] == "SUCCESS"
    }


async def add_token(service, client):
    """The suite can send no token. This passes on every byte, and adds that header."""

    async def copy(source, sink, change):
        with contextlib.suppress(trio.BrokenResourceError):
            async for data in source:
                await sink.send_all(change(data))
        nursery.cancel_scope.cancel()

    def with_token(data):
        end_of_line = b" HTTP/1.1\r\n"
        header = f"Authorization: Bearer {service.token}\r\n".encode()
        return data.replace(end_of_line, end_of_line + header)

    server = await trio.open_tcp_stream("127.0.0.1", urlsplit(service.url).port)
    async with server, trio.open_nursery() as nursery:
        nursery.start_soon(copy, client, server, with_token)
        nursery.start_soon(copy, server, client, bytes)


async def alone(revision, folder):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    log = folder.with_suffix(".log")
    with running(sys.executable, SERVER, "--port", str(port), log=log, ready="Uvicorn running"):
        return await run_suite(f"http://127.0.0.1:{port}/mcp", revision, folder)


async def wrapped(revision, folder, *flags):
    with http_service(folder.with_suffix(".log")) as service:
        cli.run("wrap", "everything", *flags, *OVER_STDIO)
        async with trio.open_nursery() as nursery:
            proxy = partial(trio.serve_tcp, partial(add_token, service), 0, host="127.0.0.1")
            (listener,) = await nursery.start(proxy)
            url = f"http://127.0.0.1:{listener.socket.getsockname()[1]}/mcp/everything"
            scenarios = await run_suite(url, revision, folder)
            nursery.cancel_scope.cancel()
    return scenarios


def report(way, scenarios):
    counts = f"{len(passed(scenarios))} of {len(scenarios)} scenarios"
    print(f"{way}: {counts} pass, with {len(successes(scenarios))} checks that succeed")
    for name in sorted(scenarios.keys() - passed(scenarios)):
        failure = next(check for check in scenarios[name] if check["status"] == "FAILURE")
        print(f"  {name}: {failure.get('errorMessage')}")


@pytest.mark.parametrize("revision", REVISIONS)
async def test_every_scenario_that_a_server_passes_alone_passes_when_wrapped(revision, tmp_path):
    (other,) = set(REVISIONS) - {revision}
    before = await alone(revision, tmp_path / "alone")
    after = await wrapped(revision, tmp_path / "wrapped")
    report(f"{revision}, alone", before)
    report(f"{revision}, wrapped", after)
    assert passed(before) == before.keys()
    assert passed(after) == passed(before)
    assert successes(before) - successes(after) == NOT_OFFERED[revision]
    # Only reported: this server has tools that work in one revision alone.
    translated = await wrapped(revision, tmp_path / "translated", "--revision", other)
    report(f"{revision}, wrapped with --revision {other}", translated)
