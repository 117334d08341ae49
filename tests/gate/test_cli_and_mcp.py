"""The gate, from the command line and over MCP."""

import os
import re
from pathlib import Path

from supervisor._mcp.fixed_tools import fixed_tools
from support import cli
from support.mcp_clients import bare_client
from support.versions import digest, given, kinds, source


def test_watching_goes_on_after_a_failure_and_a_person_accepts(by_label):
    Path("contract.py").write_text(by_label)
    Path("v1.bad").touch()
    Path("demo.py").write_bytes(source("v1"))
    Path("saved").write_bytes(source("v2"))
    with cli.serving():
        cli.run("contract", "set", "demo", "contract.py", "--require-acceptance")
        assert cli.run("contract", "show", "demo").stdout == by_label
        with cli.started("promote", "demo.py", "--watch") as watch:
            assert any("failed its contract" in line for line in watch.stderr)
            os.replace("saved", "demo.py")
            asks = next(line for line in watch.stderr if "supervisor accept" in line)
        accepted = cli.run("accept", re.search(r"supervisor accept (\w+)", asks)[1]).stdout
        assert f"Next: supervisor promote demo@{digest('v2')[:12]}" in accepted
        assert "Next: supervisor promote" in cli.run("check", "demo.py").stdout
        assert "--approve" in cli.run("contract", "remove", "demo", status=1).stderr
        assert "dropped: test_label" in cli.run("contract", "remove", "demo", "--approve").stdout
    assert "promoted" not in kinds()


async def test_a_promotion_over_mcp_must_pass_the_gate(operating, workspace):
    given("v1", staged=["v2"])
    async with operating() as operator:
        await operator.set("def test_a(): assert False")
    with cli.serving():
        async with bare_client(
            workspace, launcher=["sh", "-c", 'exec "$@" --allow-manage', "-"]
        ) as agent:
            result = await agent.call("promote_package", package="demo", digest=digest("v2"))
    assert result["isError"]
    assert re.search("GATE_FAILED.*test_a", result["content"][0]["text"])


def test_an_agent_has_no_tool_for_contracts_or_acceptance():
    assert set(fixed_tools(allow_manage=True)) == {
        *("list_tools", "call_tool", "define_package"),
        *("inspect_package", "promote_package", "rollback_package"),
    }
