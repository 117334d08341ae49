"""One key through Python, the command line and MCP."""

from support import cli, in_process, mcp_in_process
from support.mcp_clients import text_of
from support.payments import given, leave_unknown, runs
from support.versions import opened


async def test_a_key_means_the_same_in_python_on_the_command_line_and_over_mcp(workspace):
    digest = given()
    async with opened() as runtime:
        await runtime.call("pay.once", {"amount": 5, "to": "12"}, key="a")
        await leave_unknown(runtime, "pay.once", "lost")
    replayed = {"value": "v1 run 1", "digest": digest, "replayed": True}
    with cli.serving():
        for arguments in (["to=12", "amount=5.0"], ["--args", '{"to": "12"}', "amount=5"]):
            assert in_process.document("call", "pay.once", *arguments, "--key", "a") == replayed
        error = in_process.refusal(
            "OUTCOME_UNKNOWN", "call", "pay.once", "amount=5", "--key", "lost"
        )
        assert (error["key"], error["outcome"]) == ("lost", "unknown")
        (lost,) = cli.document("operations")["operations"]
        assert lost["arguments"] == {"amount": 5, "to": "ann"}
        cli.run("resolve", "lost", "--not-done", "--value", "1", status=2)
        in_process.refusal("INVALID_ARGUMENT", "resolve", "lost", "--done", "--value", "booked")

        async with mcp_in_process.sdk_client(workspace, allow_manage=True) as client:

            async def call(key, **arguments):
                request = {"name": "pay__once", "arguments": arguments, "key": key}
                return await client.call_tool("call_tool", request)

            assert (await call("a", to="12", amount=5)).structured_content == replayed
            for key, code in [("a", "CONFLICT"), ("lost", "OUTCOME_UNKNOWN")]:
                assert text_of(await call(key, amount=5)).startswith(code)
            assert (await call("new", amount=5)).structured_content["replayed"] is False
            inspected = await client.call_tool("inspect_package", {"package": "pay"})
            history = inspected.structured_content["history"]
            assert [event["kind"] for event in history] == ["staged", "promoted"]
    assert len(runs("a")) == len(runs("lost")) == 1
