"""Several clients of one wrapped server: whom its messages reach, and their subscriptions."""

from functools import partial

import pytest
import trio

from support.calls import logged
from support.puppets import NEW, Puppet

SECRET = "hunter2hunter2"


async def calling(stage, server, client):
    call = await stage.request(client)
    call.id = (await server.receive("tools/call"))["id"]
    return call


async def finish(server, call):
    """All that its client has been told."""
    await server.send(id=call.id, result={})
    await call.result()
    return [call.heard.receive_nowait() for _ in range(call.heard.statistics().current_buffer_used)]


async def assert_nobody_is_asked(server):
    await server.send(method="notifications/message", params={"data": "for whom?"})
    await server.send(id="q", method="elicitation/create", params={})
    answers = {}
    for ping in range(3):  # each takes a turn of the worker's loop, and a refusal takes two
        await server.send(id=ping, method="ping")
        while ping not in answers:
            answer = await server.receive()
            answers[answer["id"]] = answer
    assert "error" in answers.get("q", {})


async def test_a_request_reaches_a_client_only_while_no_other_has_a_call(stage):
    server = await stage.promote()
    first, second = await calling(stage, server, "a"), await calling(stage, server, "b")
    await assert_nobody_is_asked(server)
    assert await finish(server, first) == []
    await logged(".", "srv", "for whom?")

    await server.send(id="q", method="elicitation/create", params={})
    question = await second.heard.receive()
    assert question["method"] == "elicitation/create"
    await first.answer(id=question["id"], result={"from": "a"})
    await second.answer(id=question["id"], result={"from": "b"})
    assert await server.receive() == {"jsonrpc": "2.0", "id": "q", "result": {"from": "b"}}


async def test_a_cancelled_call_counts_until_the_server_answers_it(stage):
    server = await stage.promote()
    cancelled, other = await calling(stage, server, "a"), await calling(stage, server, "b")
    await cancelled.cancel()
    await server.receive("notifications/cancelled")
    await assert_nobody_is_asked(server)
    await server.send(id=cancelled.id, error={"code": 0, "message": "Cancelled"})
    await server.send(method="notifications/message", params={"data": "for b"})
    assert [each["params"] for each in await finish(server, other)] == [{"data": "for b"}]


async def test_a_secret_is_masked_in_logs_progress_and_errors(stage):
    await stage.runtime.config("srv", secrets={"KEY": SECRET})
    server = await stage.promote()
    call = await stage.request("a", _meta={"progressToken": 1})
    number = (await server.receive("tools/call"))["id"]
    log = {"logger": f"https://{SECRET}@host", "data": {"key": SECRET}}
    await server.send(method="notifications/message", params=log)
    progress = {"progressToken": number, "message": SECRET}
    await server.send(method="notifications/progress", params=progress)
    await server.send(id=number, error={"code": 1, "message": SECRET})
    for shown in ((await call.result()).value, *(call.heard.receive_nowait() for _ in range(2))):
        assert "********" in str(shown)
        assert SECRET not in str(shown)


async def test_a_subscription_is_passed_on_after_a_cancelled_end_of_the_last(stage, nursery):
    server = await stage.promote()
    subscribing = await stage.request("a", "resources/subscribe", uri="x:1")
    await server.answer("resources/subscribe")
    await subscribing.result()
    leaving = await stage.request("a", "resources/unsubscribe", uri="x:1")
    await server.receive("resources/unsubscribe")
    await leaving.cancel()
    await server.receive("notifications/cancelled")
    nursery.start_soon(partial(server.answer, "resources/subscribe", by="the server"))
    subscribing = await stage.request("b", "resources/subscribe", uri="x:1")
    assert (await subscribing.result()).value == {"result": {"by": "the server"}}


async def second_process(stage):
    """Once it is asked to `initialize`, with the call that has made it start."""
    call = await stage.request("old")
    return await stage.next_process(), call


async def test_both_processes_hear_of_a_subscription_whose_call_is_cancelled(stage):
    first = await stage.promote(Puppet.start_new)
    second, _ = await second_process(stage)
    await second.initialize()
    await second.receive("tools/call")
    subscribing = await stage.request("new", "resources/subscribe", NEW, uri="x:1")
    await first.receive("subscriptions/listen")
    await subscribing.cancel()
    await second.send(id=1, method="ping")
    await second.receive("resources/subscribe")


async def test_a_second_process_hears_of_a_subscription_that_is_made_while_it_starts(stage):
    async def subscribe(uri):
        subscribing = await stage.request("new", "resources/subscribe", NEW, uri=uri)
        await first.acknowledge()
        await first.receive("notifications/cancelled")
        return subscribing

    first = await stage.promote(Puppet.start_new)
    await (await subscribe("x:1")).result()
    second, _ = await second_process(stage)
    await second.initialize()
    earlier = await second.receive("resources/subscribe")
    await subscribe("x:2")
    await second.send(id=earlier["id"], result={})
    await second.receive("tools/call")
    await second.send(id=1, method="ping")
    assert (await second.receive("resources/subscribe"))["params"] == {"uri": "x:2"}


@pytest.mark.parametrize(("tool", "counted"), [("work", 1), ("unknown", 0)])
async def test_a_canary_that_refuses_the_arguments_of_its_tool_has_failed(stage, tool, counted):
    servers = [await stage.promote(), await stage.promote(canary=99.9999)]
    call = await stage.request("a", tool=tool)
    async with trio.open_nursery() as nursery:

        async def refuse(server):
            number = (await server.receive("tools/call"))["id"]
            await server.send(id=number, error={"code": -32602, "message": "Invalid params"})

        for server in servers:
            nursery.start_soon(refuse, server)
        await call.result()
        nursery.cancel_scope.cancel()
    canary = (await stage.runtime.status()).packages["srv"].canary
    assert canary.failures + canary.incumbent_failures == counted
