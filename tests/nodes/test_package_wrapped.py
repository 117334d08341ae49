"""A wrapped MCP server on a fleet."""

from support import processes
from support.fleet_packages import head_of
from support.puppets import stage_of
from support.wrapping import promote


async def test_each_node_runs_the_server_and_the_head_follows_its_tools(mock_clock):
    async with head_of(mock_clock, "n1", "n2") as head:
        runtime = head.runtime
        await promote(runtime, "v1")
        assert len({await runtime.call("srv.pid", node=name) for name in ("n1", "n2")}) == 2
        await promote(runtime, "v2")
        assert {await runtime.call("srv.label", node=name) for name in ("n1", "n2")} == {"v2"}
        await runtime.call("srv.grow", {"text": "fresh"}, node="n1")

        async def has_grown():
            return "srv.fresh" in [tool.name for tool in (await runtime.tools("srv")).tools]

        await processes.until(has_grown)
        assert await runtime.call("srv.fresh", node="n1") == "v2"


async def test_a_servers_request_its_answer_and_its_notifications_cross_the_link(mock_clock):
    async with head_of(mock_clock, "n1") as head, stage_of(head.runtime) as stage:
        await head.runtime.config("srv", secrets={"KEY": "hunter2hunter2"})
        server = await stage.promote()
        heard, call = await stage.listen(), await stage.request("a")
        number = (await server.receive("tools/call"))["id"]
        await server.send(id="q", method="elicitation/create", params={"message": "Sure?"})
        question = await call.heard.receive()
        assert question["params"] == {"message": "Sure?"}
        await call.answer(id=question["id"], result={"action": "accept"})
        assert (await server.receive())["result"] == {"action": "accept"}
        await server.send(id=number, error={"code": 1, "message": "hunter2hunter2"})
        assert (await call.result()).value["error"]["message"] == "********"
        await server.send(method="notifications/message", params={"data": "hunter2hunter2"})
        assert (await heard.receive())["params"] == {"data": "********"}
