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

from supervisor._api import holds, wire
from supervisor._client import TrioScheduler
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


def test_shutdown_starts_no_runtime_and_lets_clients_start_one_again(serve):
    with connect() as client:
        serve.terminate()
        serve.wait()
        client.shutdown()
        assert processes.alive() == []
        assert client.status().served is False


async def test_a_request_from_a_cancelled_scope_is_never_sent(probe):
    async with connect_async() as client:
        await client.status()
        with trio.CancelScope() as scope:
            scope.cancel()
            await client.stop("probe")
        assert await client.call("probe.echo", {"text": "on"}) == "on"
        assert "stopped" not in [event.kind for event in (await client.history()).events]


@pytest.mark.parametrize("answered", ["hold", "confirm_hold"])
async def test_a_hold_that_is_cancelled_too_late_is_released(probe, monkeypatch, answered):
    async def cancelled_once_answered(self, poller):
        await trio.lowlevel.wait_readable(poller)
        if sent[-1] == answered:
            scope.cancel()
            await trio.lowlevel.checkpoint()

    def noted(request_id, request):
        sent.append(request.op)
        return encode_request(request_id, request)

    sent, encode_request = [], wire.encode_request
    monkeypatch.setattr(wire, "encode_request", noted)
    monkeypatch.setattr(TrioScheduler, "wait_ready", cancelled_once_answered)
    async with connect_async() as client:
        with trio.CancelScope() as scope:
            await client.hold(["probe"], "me", 600)
        assert scope.cancelled_caught
        assert (await client.status()).holds == []
        assert [event.kind for event in (await client.history()).events][-2:] == [
            "held",
            "released",
        ]


def test_a_hold_whose_runtime_dies_before_it_is_confirmed_is_not_returned(monkeypatch):
    def after_a_kill(token):
        os.kill(pid, signal.SIGKILL)
        processes.block_until(lambda: has_ended(pid))
        return confirmation(token)

    confirmation = holds.ConfirmHoldRequest
    monkeypatch.setattr(holds, "ConfirmHoldRequest", after_a_kill)
    with connect() as client:
        pid = client.status().pid
        assert "there is no hold" in refusal("UNAVAILABLE", client.hold, ["p"], "me", 600).message
        assert client.status().holds == []


def run_program(body):
    head = "import os, signal, threading, time\nfrom supervisor.client import connect\n"
    command = [sys.executable, "-c", head + body]
    return subprocess.run(command, text=True, stdout=subprocess.PIPE, timeout=LONG).stdout


def test_interrupts_at_any_moment_cost_another_thread_no_answer(probe):
    program = """
def interrupt(*_):
    raise KeyboardInterrupt

def other():
    while not done:
        right.append(client.call("probe.echo", {"text": "other"}) == "other")
    print(all(right))

signal.signal(signal.SIGALRM, interrupt)
done, right = False, []
with connect() as client:
    client.status()
    thread = threading.Thread(target=other)
    thread.start()
    for turn in range(200):
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.001 + turn * 0.00002)
            time.sleep(0.0009)
            while signal.getitimer(signal.ITIMER_REAL)[0]:
                client.call("probe.echo", {"text": "x" * 100_000})
            time.sleep(1)  # only if the interrupt was lost in a finalizer
        except KeyboardInterrupt:
            pass
    done = True
    thread.join()
"""
    assert run_program(program) == "True\n"


def test_a_signal_handler_that_uses_the_busy_client_is_refused_and_does_not_hang(probe):
    program = f"""
def handler(*_):
    try:
        client.status()
    except Exception as error:
        print(error.code)
    open("handled", "w").close()

signal.signal(signal.SIGUSR1, handler)
with connect() as client:
    script = "kill -USR1 %d; timeout {LONG} sh -c 'until [ -e handled ]; do sleep 0.01; done'"
    client.call("probe.sh", {{"script": script % os.getpid()}})
    print("answered")
"""
    assert run_program(program) == "BUSY\nanswered\n"


def test_a_ctrl_c_that_cuts_leaving_short_wakes_the_other_threads(probe):
    program = f"""
def work():
    # It is told to stop once the client is leaving.
    script = "trap 'kill -INT %d' TERM; touch running; sleep {LONG} & wait; sleep {LONG}"
    try:
        client.call("probe.sh", {{"script": script % os.getpid()}})
    except Exception as error:
        print(error.code)

signal.signal(signal.SIGINT, signal.default_int_handler)
thread = threading.Thread(target=work)
try:
    with connect() as client:
        thread.start()
        while not os.path.exists("running"):
            time.sleep(0.01)
except KeyboardInterrupt:
    thread.join()
    print("left")
"""
    assert run_program(program) == "UNAVAILABLE\nleft\n"
    processes.block_until(lambda: not processes.named("sleep"))


def test_a_forked_child_does_not_keep_its_dead_parents_call_alive(probe):
    program = f"""
with connect() as client:
    threading.Thread(target=client.call, args=("probe.stay", {STAYS!r})).start()
    while not os.path.exists("running"):
        time.sleep(0.01)
    if child := os.fork():
        print(child, flush=True)
    else:
        os.close(1)
        signal.alarm({LONG})
        while not os.path.exists("checked"):
            time.sleep(0.01)
    os._exit(0)
"""
    child = run_program(program)
    processes.block_until(lambda: not processes.named("sleep"))
    Path("checked").touch()
    processes.block_until(lambda: has_ended(int(child)))
