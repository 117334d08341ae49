"""Batches, progress while a tool is silent, and a stderr that nobody reads."""

import json
import os

import trio

from supervisor._api.calls import Progress
from supervisor._mcp.progress import ProgressReporter
from support import mcp_in_process, processes
from support.mcp_clients import bare_client


def request(request_id, tool, **arguments):
    params = {"name": tool, "arguments": arguments}
    return {"jsonrpc": "2.0", "id": request_id, "method": "tools/call", "params": params}


async def send(client, batch):
    await client.process.stdin.send_all(json.dumps(batch).encode() + b"\n")


async def test_a_batch_gets_one_answer_within_the_limit(workspace):
    notification = {"jsonrpc": "2.0", "method": "notifications/roots/list_changed"}
    options = {"max_message": 32 * 1024, "revision": "2025-03-26"}
    async with mcp_in_process.bare_client(workspace, **options) as client:
        await send(client, [notification])  # which gets no answer at all
        point = request("a", "kit__point", x=1)
        await send(client, [point, notification, 7, request("b", "kit__linger")])
        await processes.until(lambda: processes.named("sleep"))
        await client.send("notifications/cancelled", {"requestId": "b"})
        answers = {answer["id"]: answer for answer in await client.receive()}
        assert answers.keys() == {"a", None}
        assert answers["a"]["result"]["structuredContent"] == {"x": 1, "y": 2}
        assert answers[None]["error"]["code"] == -32600

        await send(client, [point, point])
        assert sorted("error" in answer for answer in await client.receive()) == [False, True]

        await send(client, [request(n, "kit__repeat", text="x", times=20_000) for n in (1, 2, 3)])
        results = [answer["result"] for answer in await client.receive()]
        assert [result["isError"] for result in results] == [False, True, True]
        assert results[1]["content"][0]["text"].startswith("TOO_LARGE: The tool ran")

        for refused in ([], [request(n, "kit__points") for n in range(100)]):
            await send(client, refused)
            assert (await client.receive())["error"]["code"] == -32600
    assert client.longest_line <= 32 * 1024


async def test_a_later_revision_has_no_batches(workspace):
    async with mcp_in_process.bare_client(workspace) as client:
        assert not (await client.call("kit__points"))["isError"]
        await send(client, [request(1, "kit__points")])
        assert (await client.receive())["error"]["code"] == -32600


async def test_a_silent_call_reports_progress_to_a_client_that_asked(workspace):
    async with mcp_in_process.bare_client(workspace) as client:
        await client.begin_call("kit__linger")
        await processes.until(lambda: processes.named("sleep"))
        await client.ask("tools/call", {"name": "kit__linger", "_meta": {"progressToken": 0}})
        report = (await client.receive())["params"]
        assert report["progressToken"] == 0 and report["message"].startswith("Still running")


async def test_progress_rises_and_fills_only_the_silences(nursery, autojump_clock):
    sent = []

    async def record(done, total, message):
        sent.append((trio.current_time(), done, total))

    progress = ProgressReporter(record)
    nursery.start_soon(progress.keep_alive)
    await trio.sleep(8)
    await progress.report(Progress(done=1, total=4))
    await trio.sleep(11)
    times, numbers, totals = zip(*sent, strict=True)
    assert (times, totals) == ((5, 8, 13, 18), (None, 4, 4, 4))
    assert numbers[0] < numbers[1] == 1 < numbers[2] < numbers[3] < 1.001


async def test_a_stderr_that_nobody_reads_holds_nothing_up(workspace):
    reader, writer = os.pipe()
    with open(reader, "rb") as unread:
        async with bare_client(workspace, stderr=writer) as client:
            os.close(writer)
            try:
                # The SDK logs a warning for each, and together they overfill the pipe.
                with trio.fail_after(60):
                    for _ in range(2000):
                        await client.send("notifications/cancelled", {"requestId": []})
                    assert not (await client.call("kit__points"))["isError"]
                    await client.process.stdin.aclose()
                    assert await client.finish() == 0
            finally:
                client.process.kill()
        assert unread.read().count(b"malformed params") > 500
