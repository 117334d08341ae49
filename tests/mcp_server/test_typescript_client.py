"""The TypeScript SDK's clients: the first generation (2025) and the second (2026)."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
import trio

from support import awkward_types, processes
from support.http_clients import http_server, wrap_raw_server
from support.mcp_clients import EXTRA, command, given_package

FOLDER = Path(__file__).resolve().parent / "typescript"
GENERATIONS = [("v1", None), ("v2", "2026-07-28")]


@pytest.fixture(autouse=True)
def _installed():
    if not (shutil.which("node") and (FOLDER / "node_modules").is_dir()):
        assert os.environ.get("CI") != "true", "CI must run `make typescript` first"
        pytest.skip("needs Node.js and `make typescript`")


@pytest.mark.parametrize(("generation", "revision"), GENERATIONS)
def test_the_typescript_client_is_served(workspace, generation, revision):
    source = "from supervisor.sdk import Context, tool\n" + EXTRA.format(5)
    given_package(workspace, "awkward", awkward_types.SOURCE)
    server = command(workspace, "--allow-manage")
    calls = json.dumps(awkward_types.VALUES)
    argv = ["node", FOLDER / "check.mjs", generation, source, calls, *server]
    seen = json.loads(subprocess.run(argv, stdout=subprocess.PIPE, check=True).stdout)

    assert seen["revision"] == revision
    assert {"kit__point", "list_tools", "call_tool"} <= set(seen["names"])
    assert seen["point"] == {"x": 3, "y": 6}
    assert seen["points"] == {"result": [{"x": 1, "y": 2}]}
    assert (
        seen["refusal"]["isError"] and "INVALID_ARGUMENT" in seen["refusal"]["content"][0]["text"]
    )
    assert (seen["echoes"], seen["refused"]) == (awkward_types.ECHOES, [])
    assert seen["large"] == round(5.1 * 2**20)
    assert seen["tooLarge"]["isError"]
    assert seen["tooLarge"]["content"][0]["text"].startswith("TOO_LARGE: The tool ran")
    assert seen["announced"] and seen["version"] == {"result": 5}
    processes.block_until(lambda: not processes.alive())


@pytest.mark.parametrize(("generation", "revision"), GENERATIONS)
async def test_the_typescript_client_is_served_over_http(workspace, generation, revision):
    source = "from supervisor.sdk import Context, tool\n" + EXTRA.format(5)
    async with http_server(workspace, options={"allow_manage": True}) as site:
        await wrap_raw_server(site, workspace, "2025-11-25")
        argv = ["node", FOLDER / "over_http.mjs", generation, f"{site.url}/mcp"]
        env = os.environ | {"TOKEN": site.token, "SOURCE": source}
        done = await trio.run_process(argv, capture_stdout=True, env=env)
    assert json.loads(done.stdout) == {
        "revision": revision,
        "point": {"x": 3, "y": 6},
        "elicited": {"Who?": generation},
        "announced": True,
    }
