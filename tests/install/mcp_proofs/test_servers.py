"""Published MCP servers, unmodified: wrapped, compared with themselves, and swapped under load."""

import asyncio
import contextlib
import copy
import itertools
import os
import subprocess
import sys
from pathlib import Path

import httpx2
import pytest
from mcp import Client, MCPError, StdioServerParameters, types
from mcp.client.streamable_http import streamable_http_client
from uv import find_uv_bin

from support import processes
from support.http_clients import MODERN, REVISIONS
from support.mcp_clients import sdk_client
from support.published import SUPERVISOR, http_service
from support.published_servers import SERVERS

pytestmark = [
    pytest.mark.install,
    pytest.mark.others,
    pytest.mark.parametrize("name", SERVERS),
]

PATIENCE = 120
WAYS = list(itertools.product(REVISIONS, ["stdio", "HTTP"]))
# In a server's environment, this says which version it belongs to.
LABEL = "WRAPPED_VERSION"


def run(*argv):
    done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert done.returncode == 0, f"{argv}\n{done.stdout}\n{done.stderr}"


def wrap(name, version):
    server = SERVERS[name]
    flags = [f"--with={requirement}" for requirement in server.requirements]
    run(*SUPERVISOR, "wrap", name, *flags, "--", "env", f"{LABEL}={version}", *server.command)


@pytest.fixture
def service(name, workspace, tmp_path, monkeypatch, no_process_outlives_the_test):
    """It serves version 0 of the server."""
    monkeypatch.setenv("FASTMCP_CHECK_FOR_UPDATES", "off")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    Path("notes.txt").write_text("one\n")
    run("git", "init")
    run("git", "add", "notes.txt")
    run("git", "-c", "user.name=Test", "-c", "user.email=t@example.invalid", "commit", "-m", "One")
    Path("notes.txt").write_text("two\n")
    with http_service(tmp_path / "serve.log") as service:
        wrap(name, 0)
        yield service
    assert processes.alive() == []


def client_options(revision):
    """Each client offers all that a wrapped server is offered, since its lists may depend on it."""

    async def refuse(*_):
        raise MCPError(-32601, "not here")

    async def list_roots(_):
        """`filesystem` and `everything` ask for these unprompted, soon after they start."""
        return types.ListRootsResult(roots=[types.Root(uri=Path.cwd().as_uri())])

    return {
        "mode": "auto" if revision == MODERN else "legacy",
        "cache": None,
        "sampling_callback": refuse,
        "elicitation_callback": refuse,
        "list_roots_callback": list_roots,
    }


@contextlib.asynccontextmanager
async def through_us(service, name, revision, transport):
    options = client_options(revision)
    async with contextlib.AsyncExitStack() as stack:
        if transport == "stdio":
            client = sdk_client(Path.cwd(), "--only", name, **options)
        else:
            headers = {"authorization": f"Bearer {service.token}"}
            http = httpx2.AsyncClient(headers=headers, trust_env=False, timeout=PATIENCE)
            await stack.enter_async_context(http)
            url = f"{service.url}/mcp/{name}"
            client = Client(streamable_http_client(url, http_client=http), **options)
        await stack.enter_async_context(client)
        assert client.protocol_version == revision
        yield client


def installed_apart(server, folder):
    """How to start the server with nothing of ours."""
    if server.requirements:
        run(find_uv_bin(), "venv", "--python", sys.executable, folder)
        run(find_uv_bin(), "pip", "install", "--python", folder, *server.requirements)
    env = os.environ | {"PATH": f"{folder / 'bin'}:{os.environ['PATH']}"}
    return StdioServerParameters(command="env", args=server.command, env=env)


async def answers(client, server):
    """The server's lists, and its results or errors, by what was asked."""
    offered = client.server_capabilities
    requests = [("list_tools",), *[("call_tool", *call) for call in server.calls]]
    if offered.prompts:
        requests += [("list_prompts",), *[("get_prompt", *each) for each in server.prompts]]
    if offered.resources:
        requests += [("list_resources",), ("list_resource_templates",)]
        requests += [("read_resource", uri) for uri in server.resources]
    found = {}
    for method, *arguments in requests:
        try:
            answer = await getattr(client, method)(*arguments)
        except MCPError as error:
            answer = error.error
        found[f"{method}{arguments}"] = answer.model_dump()
    return found


def in_both_revisions(answers):
    """Without what 2026-07-28 has added to every result, or has removed from a tool."""
    answers = copy.deepcopy(answers)
    for answer in answers.values():
        for added in ["meta", "result_type", "ttl_ms", "cache_scope"]:
            answer.pop(added, None)
        for tool in answer.get("tools", []):
            del tool["execution"]
    return answers


def test_a_wrapped_server_gives_the_answers_that_it_gives_alone(name, service, tmp_path):
    server = SERVERS[name]
    alone = installed_apart(server, tmp_path / "venv")

    async def compare(revision):
        async with Client(alone, **client_options(revision)) as client:
            spoken, expected = client.protocol_version, await answers(client, server)
        for transport in ["stdio", "HTTP"]:
            async with through_us(service, name, revision, transport) as client:
                found = await answers(client, server)
            if spoken == revision:
                assert found == expected
            else:
                assert in_both_revisions(found) == in_both_revisions(expected)
        print(f"{name} in {spoken}: {len(expected)} answers are the same to clients of {revision}")

    for revision in REVISIONS:
        asyncio.run(compare(revision))


def versions_alive():
    """The label of each live process of a server, and of whatever it has started."""
    labels = set()
    for process in processes.alive():
        with contextlib.suppress(OSError):
            for variable in Path(f"/proc/{process.pid}/environ").read_bytes().split(b"\0"):
                if variable.startswith(f"{LABEL}=".encode()):
                    labels.add(int(variable.partition(b"=")[2]))
    return labels


class BusyClient:
    """Keeps one session, and repeats one call without a pause. Any other answer is an error."""

    def __init__(self):
        self.calls = 0
        self.is_wanted = True

    async def run(self, connection, call):
        async with connection as client:
            first = await client.call_tool(*call)
            assert not first.is_error, first
            while self.is_wanted:
                assert await client.call_tool(*call) == first
                self.calls += 1


async def until_served_by(version, clients):
    """Until no other version has a process, and each client has since begun and ended a call."""
    async with asyncio.timeout(PATIENCE):
        while versions_alive() != {version}:
            await asyncio.sleep(0.1)
        wanted = {client: client.calls + 2 for client in clients}
        while any(client.calls < wanted[client] for client in clients):
            await asyncio.sleep(0.1)


def test_swaps_and_rollbacks_under_eight_clients_fail_no_call_and_leave_no_process(name, service):
    server, clients = SERVERS[name], [BusyClient() for _ in range(8)]

    async def main():
        async with asyncio.TaskGroup() as tasks:
            for client, way in zip(clients, itertools.cycle(WAYS)):
                tasks.create_task(client.run(through_us(service, name, *way), server.calls[0]))
            await until_served_by(0, clients)
            for version in range(1, server.swaps + 1):
                await asyncio.to_thread(wrap, name, version)
                await until_served_by(version, clients)
                await asyncio.to_thread(run, *SUPERVISOR, "rollback", name)
                await until_served_by(0, clients)
            for client in clients:
                client.is_wanted = False

    asyncio.run(main())
    calls = sum(client.calls for client in clients)
    print(f"{name}: {2 * server.swaps} swaps and rollbacks, {calls} calls, none failed")
