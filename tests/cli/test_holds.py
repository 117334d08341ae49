"""Holds as the command line and MCP meet them."""

import json
from functools import partial
from pathlib import Path

from support import cli, in_process, mcp_in_process
from support.packages import events
from support.versions import contents, digest, given, kinds, source


def run(*arguments, status=0):
    """All that the command printed."""
    done = in_process.run(*arguments, status=status)
    return done.stdout + done.stderr


def take(holder, *packages):
    return in_process.run("hold", *packages, "--as", holder, "--ttl", "1h").stdout.strip()


def stale_token():
    with cli.connect(cli.here()) as client:
        return client.request("hold", packages=["demo"], holder="bob", ttl=60)["token"]


def test_every_change_needs_the_token_and_refuses_a_stale_one():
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


def test_a_hold_is_renewed_released_broken_and_shown_in_status(served_from_a_thread):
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


async def test_changes_over_mcp_need_the_token_and_refuse_a_stale_one(served_from_a_thread):
    async with mcp_in_process.bare_client(".", allow_manage=True) as client:

        async def use(tool, **arguments):
            return (await client.call(tool, package="demo", **arguments))["content"][0]["text"]

        stale, token = stale_token(), take("ada", "demo")
        assert digest("v1") in await use("define_package", source=source("v1").decode())
        for tool, version in [("promote_package", "digest"), ("rollback_package", "to")]:
            attempt = partial(use, tool, **{version: digest("v1")})
            assert "HELD" in await attempt()
            assert "FENCED" in await attempt(token=stale)
            assert json.loads(await attempt(token=token))["digest"] == digest("v1")
    assert kinds()[-2:] == ["held", "promoted"]
