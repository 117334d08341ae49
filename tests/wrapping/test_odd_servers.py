"""What servers write although MCP does not allow it, or although JSON hardly does."""

import json

import pytest

from support.calls import logged
from support.puppets import OLD, TOOL

LOG = '{{"jsonrpc": "2.0", "method": "notifications/message", {}}}'


async def finish(server, request, call):
    await server.send(id=request["id"], result={"content": []})
    assert (await call.result()).value == {"result": {"content": []}}


async def test_a_member_that_is_null_counts_as_missing_in_the_handshake(stage):
    async def start(server):
        await server.answer("server/discover", supportedVersions=None)
        greeting = {"protocolVersion": None, "capabilities": {"tools": None, "prompts": {}}}
        await server.answer("initialize", **greeting)

    await stage.promote(start)
    reply = await (await stage.request("a", "initialize")).result()
    assert reply.revision == OLD
    assert (await stage.runtime.tools("srv")).tools == []


async def test_a_notification_whose_id_is_null_is_no_request(stage):
    server = await stage.promote()
    heard = await stage.listen()
    await server.send(id=None, method="notifications/prompts/list_changed", params=None)
    await server.settle()
    assert (await heard.receive())["method"] == "notifications/prompts/list_changed"


@pytest.mark.parametrize("spelling", [str, float])
async def test_an_id_may_come_back_as_a_text_or_a_float(stage, spelling):
    server = await stage.promote()
    call = await stage.request("a", _meta={"progressToken": "mine"})
    request = await server.receive("tools/call")
    progress = {"progressToken": spelling(request["params"]["_meta"]["progressToken"])}
    await server.send(method="notifications/progress", params=progress)
    await server.settle()
    await server.send(id=spelling(request["id"]), result={})
    await server.send(id=request["id"], result={"is_late": True})
    assert (await call.result()).value == {"result": {}}
    assert call.heard.receive_nowait()["params"] == {"progressToken": "mine"}


async def test_an_error_that_names_no_request_is_logged(stage):
    server = await stage.promote()
    await server.send(id=None, error={"code": -32700, "message": "Parse error"})
    await logged(".", "srv", "Parse error")


async def test_a_batch_is_taken_apart(stage):
    server = await stage.promote()
    call = await stage.request("a")
    answer = {"jsonrpc": "2.0", "id": (await server.receive("tools/call"))["id"], "result": {}}
    log = LOG.format('"params": {"data": 1}')
    await server.write(f"[{log}, {json.dumps(answer)}]")
    assert (await call.result()).value == {"result": {}}
    assert call.heard.receive_nowait()["params"] == {"data": 1}


async def test_what_strict_json_cannot_hold_is_replaced(stage):
    """Python writes NaN, and JavaScript half a character when it cuts a text."""
    schema = {"type": "object", "properties": {"n": {"maximum": 18446744073709552000}}}
    tool = TOOL | {"description": "cut \ud83d", "inputSchema": schema}
    server = await stage.promote(lambda server: server.start_old([tool]))
    [listed] = (await stage.runtime.tools("srv")).tools
    assert listed.description == "cut \ufffd"
    assert listed.input_schema["properties"]["n"]["maximum"] == 2**64
    call = await stage.request("a")
    request = await server.receive("tools/call")
    await server.send(id=request["id"], result={"odd": [float("nan"), "\ud83d", "😀", 10**30]})
    assert (await call.result()).value == {"result": {"odd": [None, "\ufffd", "😀", 10**30]}}


async def test_a_request_with_the_name_of_a_notification_harms_nothing(stage):
    server = await stage.promote()
    call = await stage.request("a")
    request = await server.receive("tools/call")
    await server.write(LOG.format('"id": 7, "params": ["hello"]'))
    assert (await call.heard.receive())["params"] == ["hello"]
    await finish(server, request, call)


async def test_a_message_that_is_nested_too_deeply_costs_only_itself(stage):
    await stage.runtime.config("srv", secrets={"KEY": "hunter2hunter2"})  # masking recurses
    server = await stage.promote()
    call = await stage.request("a")
    request = await server.receive("tools/call")
    deep = '{"a": ' * 600 + "1" + "}" * 600
    await server.write(LOG.format(f'"params": {{"data": {deep}}}'))
    await finish(server, request, call)

    call = await stage.request("a")
    number = (await server.receive("tools/call"))["id"]
    await server.write(f'{{"result": {deep}, "id": {number}, "jsonrpc": "2.0"}}')
    assert "nested too deeply" in (await call.result()).value["error"]["message"]
