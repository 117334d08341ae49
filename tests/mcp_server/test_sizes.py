"""No message is larger than the client can read, and no request is held that is far too large."""

import json
import tracemalloc

import pytest
from mcp import types

from supervisor._mcp import sizes
from supervisor._mcp.stdio import Incoming, Outgoing
from support import mcp_in_process
from support.mcp_clients import bare_client, given_package

LIMIT = 32 * 1024

WORDY = """
@tool
async def wordy(ctx: Context) -> int:
    '''%s'''
    return 1

@tool
async def fail(ctx: Context) -> None:
    raise ValueError("first" + "\\x01" * 20_000 + "last")
""" % ("x" * LIMIT)


def text_of(result):
    return result["content"][0]["text"]


async def test_every_kind_of_answer_stays_within_the_limit(workspace):
    given_package(workspace, "big", WORDY)
    async with bare_client(workspace, "--max-message", "32KiB", "--allow-manage") as client:
        small = await client.call("kit__repeat", text="é", times=1000)
        assert text_of(small) == small["structuredContent"]["result"] == "é" * 1000
        once = await client.call("kit__repeat", text="é", times=15_000)
        assert once["structuredContent"] == {"result": "é" * 15_000}
        assert not once["isError"] and "structuredContent" in text_of(once)

        escaped = {"text": "\x01", "times": 6000}
        for refusal in (
            await client.call("kit__repeat", **escaped),
            await client.answer_to(
                await client.ask(
                    "tools/call",
                    {
                        "name": "call_tool",
                        "arguments": {"name": "kit__repeat", "arguments": escaped},
                    },
                )
            ),
            await client.call("inspect_package", package="big"),
        ):
            assert refusal["isError"] and "structuredContent" not in refusal
            assert text_of(refusal).startswith("TOO_LARGE: The tool ran")
            assert "--max-message" in text_of(refusal)

        failure = text_of(await client.call("big__fail"))
        assert failure.startswith("TOOL_FAILED") and "characters left out" in failure
        assert text_of(await client.call("x" * LIMIT)).startswith("NOT_FOUND")
        await client.ask("x" * LIMIT, {})
        assert (await client.receive())["error"]["code"] == types.METHOD_NOT_FOUND

        own = (await client.call("list_tools"))["structuredContent"]
        assert "big__wordy" in own["note"]
        for listing in (own, await client.answer_to(await client.ask("tools/list", {}))):
            names = {tool["name"] for tool in listing["tools"]}
            assert {"kit__point", "big__fail"} <= names and "big__wordy" not in names
        assert text_of(await client.call("big__wordy")) == "1"
    assert client.longest_line <= LIMIT


async def test_the_limit_on_a_messages_size_can_be_raised(workspace):
    async with mcp_in_process.bare_client(workspace, max_message=64 * 2**20) as client:
        result = await client.call("kit__repeat", text="x", times=11 * 2**20)
        assert text_of(result) == result["structuredContent"]["result"] == "x" * 11 * 2**20


def test_a_message_of_exactly_the_limit_is_sent_as_it_is():
    notification = types.JSONRPCNotification(jsonrpc="2.0", method="é" * 100)
    size = len(sizes.encode_within(notification, LIMIT))
    assert json.loads(sizes.encode_within(notification, size))["method"] == "é" * 100
    assert sizes.encode_within(notification, size - 1) is None


def test_a_package_of_many_small_tools_does_not_crowd_out_a_smaller_package():
    many = [{"name": f"many__t{number}"} for number in range(1000)]
    other = {"name": "other__tool", "description": "x" * 500}
    kept, left_out = sizes.tools_within([*many, other], 2000)
    assert other in kept and len(kept) + len(left_out) == 1001
    assert 1500 < sizes.json_size(kept) <= 2000


async def test_a_request_far_past_the_limit_on_arguments_is_never_held_whole(tmp_path):
    size = 100 * 2**20
    with open(tmp_path / "in", "w+b") as stdin, open(tmp_path / "out", "w+b") as stdout:
        stdin.write(b'{"jsonrpc": "2.0", "id": 5, "method": "tools/call", "params": "')
        stdin.seek(size)
        stdin.write(b'"}\n{"jsonrpc": "2.0", "id": 6, "method": "ping"}\n')
        stdin.seek(0)
        incoming = Incoming(stdin.fileno(), Outgoing(stdout.fileno(), on_broken=pytest.fail))
        tracemalloc.start()
        try:
            assert [item.message.id async for item in incoming] == [6]
            _, peak = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
    refusal = json.loads((tmp_path / "out").read_bytes())
    assert refusal["id"] == 5 and refusal["error"]["message"].startswith("TOO_LARGE")
    assert peak < 0.6 * size


@pytest.mark.parametrize(
    ("content", "text"),
    [
        ([], "TOO_LARGE: The tool failed"),
        ("no list", "TOO_LARGE: The tool failed"),
        ([7, {"type": "image", "data": "A" * LIMIT}, {"type": "text", "text": "why"}], "why"),
    ],
    ids=["empty", "invalid", "image first"],
)
def test_a_servers_failure_of_any_shape_is_shortened(content, text):
    result = {"isError": True, "content": content, "structuredContent": {"x": "x" * LIMIT}}
    response = types.JSONRPCResponse(jsonrpc="2.0", id=1, result=result)
    shortened = json.loads(sizes.encode_within(response, LIMIT))["result"]
    assert shortened["isError"] and text_of(shortened).startswith(text)
