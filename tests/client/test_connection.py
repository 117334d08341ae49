"""Sharing a client, cancelling its calls, and outliving its runtime."""

import asyncio
import multiprocessing
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import trio

from supervisor.client import connect, connect_async
from support import cli, processes
from support.running import LONG, failure, has_ended, state_of
from support.versions import refusal

# Deaf to SIGTERM, so it is still there for a moment after it was told to stop.
STAYS = {"script": f"trap '' TERM; echo >>runs; touch running; exec sleep {LONG}"}
ECHO = "@tool\nasync def echo(ctx, text: str): return text\n"
BRISK = """
@tool
async def stay(ctx, script: str):
    await ctx.exec(["sh", "-c", script], grace=0.3)
"""


@pytest.fixture
def probe(serve):
    cli.promote(body=cli.PROBE + ECHO + BRISK)


def texts(count):
    """Some are larger than the socket's buffer, so that they are sent in pieces."""
    return [str(number) * (400_000 if number % 50 == 0 else 1) for number in range(count)]


def test_threads_share_a_client_and_each_gets_its_own_answer(probe, gate):
    with connect() as client, ThreadPoolExecutor(17) as pool:
        slow = pool.submit(client.call, "probe.sh", {"script": f"{gate.wait}; echo slow"})
        answers = pool.map(lambda text: client.call("probe.echo", {"text": text}), texts(300))
        assert list(answers) == texts(300)
        gate.open()
        assert slow.result() == "slow\n"


def test_asyncio_tasks_share_a_client_and_a_cancelled_call_has_left_nothing(probe):
    async def main():
        async with connect_async() as client:
            staying = asyncio.ensure_future(client.call("probe.stay", STAYS))
            calls = [client.call("probe.echo", {"text": text}) for text in texts(500)]
            assert await asyncio.gather(*calls) == texts(500)
            await asyncio.to_thread(processes.block_until, lambda: processes.named("sleep"))
            while not staying.done():  # again and again, which must not cut the clean-up short
                staying.cancel()
                await asyncio.sleep(0.01)
            assert (staying.cancelled(), processes.named("sleep")) == (True, [])
            assert await client.call("probe.echo", {"text": "on"}) == "on"

    asyncio.run(main())


async def test_a_call_that_trio_cancels_has_left_nothing_and_the_others_go_on(probe, gate):
    async with connect_async() as client, trio.open_nursery() as others:
        async with trio.open_nursery() as cancelled:
            cancelled.start_soon(client.call, "probe.stay", STAYS)
            await processes.until(lambda: processes.named("sleep"))
            others.start_soon(client.call, "probe.sh", {"script": f"{gate.wait}; touch done"})
            await client.status()
            cancelled.cancel_scope.cancel()
        assert processes.named("sleep") == []
        gate.open()
    assert Path("done").exists()


INTERRUPTED = f"""
import signal, sys
from supervisor.client import connect

signal.alarm({LONG})
signal.signal(signal.SIGINT, signal.default_int_handler)
with connect() as client:
    try:
        client.call("probe.stay", {STAYS!r})
    except KeyboardInterrupt:
        print("interrupted", flush=True)
    sys.stdin.read()
    print(client.call("probe.echo", {{"text": "on"}}), "trio" in sys.modules)
"""


def test_ctrl_c_stops_a_blocking_calls_commands_and_the_client_goes_on_without_trio(probe):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", INTERRUPTED], text=True, **pipes) as program:
        processes.block_until(lambda: processes.named("sleep"))
        program.send_signal(signal.SIGINT)
        assert program.stdout.readline() == "interrupted\n"
        assert processes.named("sleep") == []
        assert program.communicate("")[0] == "on False\n"


def test_after_a_kill_the_next_request_reconnects_and_the_lost_one_is_not_repeated():
    cli.given_probe()
    script = {"script": f"echo >>runs; touch running; exec sleep {LONG}"}
    with connect() as client, ThreadPoolExecutor() as pool:
        first = client.status().pid
        lost = pool.submit(refusal, "UNAVAILABLE", client.call, "probe.sh", script)
        cli.wait_for_file("running")
        os.kill(first, signal.SIGKILL)
        assert lost.result().details == {"outcome": "unknown"}
        second = client.status().pid
        assert second not in (None, first)

        os.kill(second, signal.SIGKILL)  # this time with nobody waiting, so nobody has noticed
        processes.block_until(lambda: has_ended(second))
        assert client.call("probe.sh", {"script": "echo again"}) == "again\n"
    assert Path("runs").read_text() == "\n"
    processes.block_until(lambda: not processes.alive())


def test_a_request_that_a_dying_runtime_never_read_goes_to_the_next():
    with connect() as client, ThreadPoolExecutor() as pool:
        first = client.status().pid
        os.kill(first, signal.SIGSTOP)
        processes.block_until(lambda: state_of(first) == "T")
        waiting = pool.submit(client.status)
        processes.block_until(waiting.running)
        os.kill(first, signal.SIGKILL)
        assert waiting.result().pid not in (None, first)


async def test_a_client_of_serve_starts_no_runtime_and_finds_the_next_serve(serve):
    async with connect_async() as client:
        serve.terminate()
        serve.wait()
        assert "is not running" in (await failure("UNAVAILABLE", client.status())).message
        with cli.serving() as second:
            assert (await client.status()).pid == second.pid


def test_leaving_ends_a_runtime_only_with_its_last_client_and_closes_the_client():
    with connect() as first:
        with connect() as second:
            pid = second.status().pid
        assert first.status().pid == pid
    assert processes.alive() == []
    assert refusal("UNAVAILABLE", first.status).details == {"outcome": "not_sent"}
    assert processes.alive() == []


def test_leaving_stops_the_call_of_another_thread(probe):
    with ThreadPoolExecutor() as pool:
        with connect() as client:
            lost = pool.submit(refusal, "UNAVAILABLE", client.call, "probe.stay", STAYS)
            processes.block_until(lambda: processes.named("sleep"))
        assert processes.named("sleep") == []
        assert "client was closed" in lost.result().message


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork:DeprecationWarning")
def test_a_forked_child_gets_a_connection_of_its_own(probe):
    def in_the_child():
        assert client.call("probe.echo", {"text": "child"}) == "child"

    with connect() as client:
        client.status()
        child = multiprocessing.get_context("fork").Process(target=in_the_child)
        child.start()
        while child.is_alive():
            assert client.call("probe.echo", {"text": "parent"}) == "parent"
        assert child.exitcode == 0
        child.close()
