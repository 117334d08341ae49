"""However a call, the server or the runtime ends, no command is left running."""

import os
import signal

import pytest
import trio

from support import mcp_in_process, processes
from support.mcp_clients import bare_client, supervisor


async def begin_lingering(client):
    request_id = await client.begin_call("kit__linger")
    await processes.until(lambda: len(processes.named("sleep")) == 2)
    return request_id


async def runtime_pid(client):
    return (await client.call("kit__runtime_pid"))["structuredContent"]["result"]


async def test_cancellation_stops_that_call_alone_and_a_closed_stdin_the_rest(workspace):
    async with bare_client(workspace) as client:
        cancelled = await begin_lingering(client)
        its_sleepers = processes.named("sleep")
        await client.begin_call("kit__linger")
        await processes.until(lambda: len(processes.named("sleep")) == 4)

        await client.send("notifications/cancelled", {"requestId": cancelled})
        await processes.until(lambda: not set(its_sleepers) & set(processes.named("sleep")))
        assert (await client.call("kit__point", x=1))["structuredContent"] == {"x": 1, "y": 2}
        assert len(processes.named("sleep")) == 2

        await client.process.stdin.aclose()
        assert await client.finish() == 0
        assert processes.alive() == []


async def test_bad_lines_are_refused_and_a_closed_stdin_tears_no_answer(workspace):
    async with bare_client(workspace) as client:
        for line, expected in [
            (b"\r\nnot json\n", (None, -32700)),
            (b'{"jsonrpc": "2.0", "id": 77, "method": "ping", "params": 5}\n', (77, -32600)),
            (b'{"jsonrpc": "2.0", "id": "a", "method": "\xff"}\n', ("a", -32600)),
        ]:
            await client.process.stdin.send_all(line)
            refusal = await client.receive()
            assert (refusal["id"], refusal["error"]["code"]) == expected
        assert (await client.call("kit__point", x=1))["structuredContent"] == {"x": 1, "y": 2}

        large = "x" * 1_000_000
        request_id = await client.begin_call("kit__untyped", value=large)
        await trio.lowlevel.wait_readable(client.process.stdout.fileno())
        await client.process.stdin.aclose()
        assert (await client.answer_to(request_id))["structuredContent"] == {"result": large}
        assert await client.finish() == 0


async def test_sigterm_cleans_up_before_the_exit_and_an_ignored_sighup_stays_so(workspace):
    async with bare_client(
        workspace, launcher=["sh", "-c", 'trap "" HUP; exec "$@"', "-"]
    ) as client:
        client.process.send_signal(signal.SIGHUP)
        await begin_lingering(client)
        client.process.terminate()
        assert await client.finish() == 128 + signal.SIGTERM
        assert processes.alive() == []


async def test_a_killed_mcp_server_soon_leaves_no_process(workspace):
    async with bare_client(workspace) as client:
        await begin_lingering(client)
        client.process.kill()
        await processes.until(lambda: not processes.alive())


async def test_a_client_that_stops_reading_ends_the_server(workspace):
    async with bare_client(workspace) as client:
        await begin_lingering(client)
        await client.process.stdout.aclose()
        await client.begin_call("kit__points")
        await client.process.wait()
        assert processes.alive() == []


@pytest.mark.parametrize("ending", ["crash", "shutdown"])
async def test_only_a_crashed_runtime_is_replaced(workspace, ending):
    async with mcp_in_process.bare_client(workspace) as client:
        first = await runtime_pid(client)
        interrupted = await begin_lingering(client)
        if ending == "crash":
            os.kill(first, signal.SIGKILL)
        else:
            await supervisor(workspace, "shutdown", "--drain", "0")
        answer = await client.answer_to(interrupted)
        assert answer["isError"]
        assert ("not known" if ending == "crash" else "SHUTTING_DOWN") in answer["content"][0][
            "text"
        ]

        if ending == "crash":
            assert await runtime_pid(client) != first
            await processes.until(lambda: not processes.named("sleep"))
        else:
            refusal = await client.call("kit__points")
            assert refusal["isError"] and "was shut down" in refusal["content"][0]["text"]
            assert processes.alive() == []
    await processes.until(lambda: not processes.alive())
