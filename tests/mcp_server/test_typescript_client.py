"""The TypeScript SDK's clients: the first generation (2025) and the second (2026)."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from support import awkward_types, processes
from support.mcp_clients import EXTRA, command, given_package

FOLDER = Path(__file__).resolve().parent / "typescript"


@pytest.mark.parametrize(("generation", "revision"), [("v1", None), ("v2", "2026-07-28")])
def test_the_typescript_client_is_served(workspace, generation, revision):
    if not (shutil.which("node") and (FOLDER / "node_modules").is_dir()):
        assert os.environ.get("CI") != "true", "CI must run `make typescript` first"
        pytest.skip("needs Node.js and `make typescript`")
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
