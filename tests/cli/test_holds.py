"""Holds as the command line and MCP meet them."""

import json
import subprocess
from functools import partial
from pathlib import Path

import pytest

from supervisor.cli._app import _run
from support import cli
from support.packages import events
from support.versions import contents, digest, given, kinds, source


@pytest.fixture
def run(capsys):
    """A command line, parsed in this process. Returns all that it printed."""

    def run(*arguments, status=0):
        assert _run(list(arguments), "--json" in arguments) == status
        return "".join(capsys.readouterr())

    return run


def take(holder, *packages):
    return cli.run("hold", *packages, "--as", holder, "--ttl", "1h").stdout.strip()


def stale_token():
    with cli.connect(cli.here()) as client:
        return client.request("hold", packages=["demo"], holder="bob", ttl=60)["token"]


def test_every_change_needs_the_token_and_refuses_a_stale_one(run):
    given("v1")
    Path("demo.py").write_bytes(source("v2"))
    Path("contract.py").write_text("def test_it(): pass\n")
    changes = {
        "promoted": ["promote", "demo.py"],
        "rolled_back": ["rollback", "demo"],
        "stopped": ["stop", "demo"],
        "started": ["start", "demo"],
        "contract_set": ["contract", "set", "demo", "contract.py"],
        "contract_removed": ["contract", "remove", "demo", "--approve"],
        "removed": ["remove", "demo"],
    }
    with cli.serving("--drain", "0") as serve:
        stale, token = stale_token(), take("ada", "demo")
        for change in changes.values():
            before = events(".")
            assert "HELD: demo is held by ada" in run(*change, status=1)
            assert "FENCED: bob's hold" in run(*change, "--token", stale, status=1)
            assert events(".") == before
            run(*change, "--token", token)
        assert kinds() == ["promoted", "held", "released", "held", *changes]
        serve.terminate()
        log = serve.stderr.read()
    kept = log.encode() + b"".join(contents(cli.here().state).values())
    assert "ada" in log and token.encode() not in kept and stale.encode() not in kept


def test_a_hold_is_renewed_released_broken_and_shown_in_status(served_from_a_thread, run):
    def document(*arguments):
        return json.loads(run(*arguments, "--json"))

    held = document("hold", "new_b", "new_a", "--as", "ada", "--ttl", "1m")
    token = held.pop("token")
    assert (held["holder"], held["packages"], held["state"]) == ("ada", ["new_a", "new_b"], "held")
    assert document("status")["holds"] == [held]
    assert document("renew", token, "--ttl", "1h")["expires_at"] > held["expires_at"]
    assert "--force" in run("release", "new_a", status=1)

    broken = run("release", "--force", "new_b", "--reason", "ada is away")
    assert broken == "Broke ada's hold on new_a, new_b.\n"
    assert "lost: broken" in run("status")
    assert "holder ada: ada is away" in run("history", "new_a")
    assert "had already ended: broken" in run("release", token)

    token = take("ada", "new_a")
    assert [document("release", token)["changed"] for _ in range(2)] == [True, False]


def test_changes_over_mcp_need_the_token_and_refuse_a_stale_one(served_from_a_thread):
    with cli.started("mcp", "--allow-manage", stdin=subprocess.PIPE) as server:

        def send(method, params, **number):
            message = {"jsonrpc": "2.0", "method": method, "params": params, **number}
            print(json.dumps(message), file=server.stdin, flush=True)

        def ask(method, **params):
            send(method, params, id=1)
            return next(each for each in map(json.loads, server.stdout) if "id" in each)["result"]

        def use(tool, **arguments):
            result = ask("tools/call", name=tool, arguments={"package": "demo"} | arguments)
            return result["content"][0]["text"]

        client = {"name": "tester", "version": "1"}
        ask("initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo=client)
        send("notifications/initialized", {})
        stale, token = stale_token(), take("ada", "demo")
        assert digest("v1") in use("define_package", source=source("v1").decode())
        for tool, version in [("promote_package", "digest"), ("rollback_package", "to")]:
            attempt = partial(use, tool, **{version: digest("v1")})
            assert "HELD" in attempt()
            assert "FENCED" in attempt(token=stale)
            assert json.loads(attempt(token=token))["digest"] == digest("v1")
        cli.finish(server)
    assert kinds()[-2:] == ["held", "promoted"]
