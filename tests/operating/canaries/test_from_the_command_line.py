"""A canary as an operator sees it, where each command has a runtime of its own."""

from pathlib import Path

from support import cli
from support.canaries import TOOLS
from support.versions import digest, given, source


def test_a_bad_version_is_caught_although_no_runtime_stays_up():
    given("v1")
    Path("demo.py").write_bytes(source("v2", TOOLS))
    Path("v2.failing").touch()
    started = cli.document("promote", "demo.py", "--canary", "12.5%", "--canary-calls", "9")
    assert (started["canary"], started["previous"]) == (12.5, digest("v1"))
    cli.run("call", "demo.work", status=1)  # only the canary has this tool
    canary = cli.document("status")["packages"]["demo"]["canary"]
    assert canary.items() >= {"digest": started["digest"], "percent": 12.5}.items()
    assert (canary["calls"], canary["failures"]) == (1, 1)
    row = f"demo@{started['digest'][:12]} 12.5% 0 of 9 1 of 1 0 of 0"
    assert row in " ".join(cli.run("status").stdout.split())
    for _ in range(3):
        assert "it is failing" in cli.run("call", "demo.work", status=1).stderr
    assert cli.document("status")["packages"]["demo"]["canary"] is None
    assert "failed 4 of 4 calls" in cli.run("history", "--limit", "1").stdout
