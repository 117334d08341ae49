"""What a wrapped server asks of its client: sampling, elicitation and roots."""

import json
import math

import pytest
import trio
from mcp import types

from supervisor._api import calls, relaying
from supervisor._common.location import Location
from supervisor._mcp.endpoint import Endpoint
from supervisor._mcp.wrapped.parking import MOST_PARKED, PARKED_SECONDS
from support.mcp_endpoints import NEW, OLD, REVISIONS, raw_client, sdk_client, value_of

ROOTS = {"method": "roots/list"}
HAS_ROOTS = {"roots": {}}
FORM = {"message": "Who?", "requestedSchema": {"type": "object", "properties": {}}}
ELICIT = {"method": "elicitation/create", "params": FORM}
SAMPLE = {"method": "sampling/createMessage", "params": {"messages": [], "maxTokens": 5}}


def roots_of(name):
    return {"roots": [{"uri": f"file:///{name}"}]}


def callbacks(name):
    async def sample(_context, _params):
        content = types.TextContent(text="hi")
        return types.CreateMessageResult(role="assistant", content=content, model=name)

    async def elicit(_context, params):
        return types.ElicitResult(action="accept", content={params.message: name})

    async def list_roots(_context):
        return types.ListRootsResult(**roots_of(name))

    return {
        "sampling_callback": sample,
        "elicitation_callback": elicit,
        "list_roots_callback": list_roots,
    }


def begin_round(client, earlier=None, answer=None, name="ask"):
    more = {}
    if earlier:
        (key,) = earlier["inputRequests"]
        responses = {key: answer} if answer else {}
        more = {"requestState": earlier["requestState"], "inputResponses": responses}
    return client.begin("tools/call", name=name, arguments={"request": ROOTS}, **more)


async def round_of(client, *arguments, **options):
    return await client.answer_to(begin_round(client, *arguments, **options))


async def first_message_of(*clients):
    found = []

    async def take(client):
        found.append(await client.take(lambda each: "id" in each))
        nursery.cancel_scope.cancel()

    for client in clients:
        client.inbox.clear()
    async with trio.open_nursery() as nursery:
        for client in clients:
            nursery.start_soon(take, client)
    return found[0]


@pytest.mark.parametrize("server", REVISIONS)
async def test_the_client_that_called_answers_whichever_revision_each_speaks(site, server):
    await site.wrap("srv", server, "a1")
    for endpoint, tool in [(site.endpoint("srv"), "ask"), (site.endpoint(), "srv__ask")]:
        async with (
            sdk_client(endpoint, OLD, **callbacks("old")) as old,
            sdk_client(endpoint, NEW, **callbacks("new")) as new,
        ):
            for name, client in [("old", old), ("new", new)]:
                sampled, elicited, roots = [
                    value_of(await client.call_tool(tool, {"request": request}))
                    for request in (SAMPLE, ELICIT, ROOTS)
                ]
                assert (sampled["model"], elicited["content"]) == (name, {"Who?": name})
                assert roots == roots_of(name)


async def test_a_request_that_may_be_for_another_client_reaches_nobody(site):
    await site.wrap("srv", OLD, "a1")
    endpoint = site.endpoint("srv")
    for revision in REVISIONS:
        async with (
            raw_client(endpoint, revision, HAS_ROOTS) as other,
            raw_client(endpoint, revision, HAS_ROOTS) as asking,
        ):
            begun = {"messages": [("progress", {"progress": 1})]}
            held = other.begin("tools/call", {"progressToken": 1}, name="hold", arguments=begun)
            await other.hears("notifications/progress")
            begin_round(asking)
            # Either client might get the request, and that must not leave the test waiting.
            first = await first_message_of(asking, other)
            assert "method" not in first and "Several clients" in value_of(first)["message"]
            # Its own other calls do not stand in a client's way.
            if revision == OLD:
                number = begin_round(other)
                other.send(id=(await other.hears("roots/list"))["id"], result=roots_of("other"))
                assert value_of(await other.answer_to(number)) == roots_of("other")
            await asking.call("release")
            assert value_of(await other.answer_to(held)) == "a1"
            assert other.heard("roots/list") == asking.heard("roots/list") == []


async def test_a_refusal_reaches_the_server_and_the_end_of_a_call_withdraws_its_request(site):
    await site.wrap("srv", OLD, "a1")
    async with raw_client(site.endpoint("srv", max_message=8192), OLD, HAS_ROOTS) as client:
        number, error = begin_round(client), {"code": -1, "message": "No.", "data": [1]}
        client.send(id=(await client.hears("roots/list"))["id"], error=error)
        assert value_of(await client.answer_to(number)) == error

        too_large = await client.call("ask", request=ROOTS | {"params": {"x": "x" * 9000}})
        assert "too large" in value_of(too_large)["message"]

        number = begin_round(client)
        request = await client.hears("roots/list")
        client.send(method="notifications/cancelled", params={"requestId": number})
        withdrawal = await client.hears("notifications/cancelled")
        assert withdrawal["params"]["requestId"] == request["id"]


@pytest.mark.parametrize("revision", REVISIONS)
async def test_a_malformed_request_is_refused_and_leaves_no_call_under_way(site, revision):
    await site.wrap("srv", OLD, "a1")
    endpoint = site.endpoint("srv")
    async with (
        raw_client(endpoint, revision, HAS_ROOTS) as client,
        raw_client(endpoint, OLD, HAS_ROOTS) as other,
    ):
        for params in ({"_meta": 5}, [1]):
            refused = await client.call("ask", request=ROOTS | {"params": params})
            assert value_of(refused)["code"] == types.INVALID_REQUEST
        number = begin_round(other)
        other.send(id=(await other.hears("roots/list"))["id"], result=roots_of("other"))
        assert value_of(await other.answer_to(number)) == roots_of("other")


async def test_an_answer_that_cannot_be_passed_on_reaches_the_server_as_an_error(site):
    await site.wrap("srv", OLD, "a1")
    async with raw_client(site.endpoint("srv"), OLD, HAS_ROOTS) as client:
        for unfit in (json.loads("[" * 190 + "]" * 190), math.nan):
            number = begin_round(client)
            client.send(id=(await client.hears("roots/list"))["id"], result={"roots": unfit})
            assert "cannot be passed on" in value_of(await client.answer_to(number))["message"]


async def test_only_the_same_request_of_the_same_client_resumes_a_parked_call_and_once(site):
    await site.wrap("srv", OLD, "a1")
    endpoint = site.endpoint("srv")
    async with (
        raw_client(endpoint, NEW, HAS_ROOTS) as client,
        raw_client(endpoint, NEW, HAS_ROOTS) as other,
    ):
        first = (await round_of(client))["result"]
        assert list(first["inputRequests"].values()) == [ROOTS]
        guessed = first | {"requestState": first["requestState"] + "x"}
        for refused in [
            await round_of(other, first, roots_of("other")),
            await round_of(client, first, roots_of("other"), name="label"),
            await round_of(client, guessed, roots_of("other")),
        ]:
            assert refused["error"]["code"] == -32602
        assert (await round_of(client, first))["result"] == first  # it still lacks the answer
        assert value_of(await round_of(client, first, roots_of("own"))) == roots_of("own")
        assert (await round_of(client, first, roots_of("own")))["error"]["code"] == -32602


class AskingRuntime:
    """Its server asks for roots in every call. A `revision` of 2026 does so in its result."""

    def __init__(self, revision):
        self.revision, self.calls, self.running = revision, [], 0

    async def request(self, request, on_progress=None):
        if isinstance(request, relaying.ListenRequest):
            await on_progress(calls.Progress())
            await trio.sleep_forever()
        self.calls.append(request)
        if self.revision == NEW:
            needs = {"inputRequests": {"it": ROOTS}, "requestState": "its own"}
            result = {"resultType": "input_required", **needs}
            return calls.CallReply({"result": result}, "digest", node="far", revision=NEW)
        self.running += 1
        try:
            await on_progress(calls.Progress(relayed={"id": 1, **ROOTS}))
            await trio.sleep_forever()
        finally:
            self.running -= 1


def client_of(runtime, nursery, folder):
    endpoint = Endpoint(runtime, Location(folder), only=None, allow_manage=False, max_message=9999)
    nursery.start_soon(endpoint.run)
    return raw_client(endpoint, NEW, HAS_ROOTS)


async def test_parked_calls_are_cancelled_when_too_many_or_too_old(
    nursery, tmp_path, autojump_clock
):
    runtime = AskingRuntime(OLD)
    async with client_of(runtime, nursery, tmp_path) as client:
        oldest, second, *_ = [
            (await round_of(client, name="srv__ask"))["result"] for _ in range(MOST_PARKED + 1)
        ]
        await trio.sleep(PARKED_SECONDS - 1)
        assert runtime.running == MOST_PARKED
        assert "error" in await round_of(client, oldest, name="srv__ask")
        assert "result" in await round_of(client, second, name="srv__ask")
        await trio.sleep(2)
        assert runtime.running == 0
        assert "error" in await round_of(client, second, name="srv__ask")


async def test_a_servers_own_state_goes_back_to_the_version_and_node_that_gave_it(
    nursery, tmp_path
):
    runtime = AskingRuntime(NEW)
    async with client_of(runtime, nursery, tmp_path) as client:
        first = (await round_of(client, name="srv__ask"))["result"]
        assert first["requestState"] == "its own"
        await round_of(client, first, roots_of("own"), name="other__ask")
        await round_of(client, first, roots_of("own"), name="srv__ask")
    routes = [(each.relay.follows, each.node) for each in runtime.calls]
    assert routes == [(None, None), (None, None), ("digest", "far")]
