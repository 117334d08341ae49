"""Who runs, who waits, and what closing and cancellation do to both."""

import select
from pathlib import Path

import pytest
import trio
import trio.testing

from supervisor._engine.model.options import make_spec
from supervisor._engine.pool.command import Command
from supervisor._engine.pool.engine import Engine
from supervisor.errors import ExecError
from supervisor.exec import open_supervisor
from support import processes
from support.running import LONG, SLEEP, appears, failure, sh, start_in


async def test_max_running_commands_run_at_once_and_no_more(nursery, gate):
    async with open_supervisor(max_running=3) as runner:
        script = f"echo in >>log; {gate.wait}; echo out >>log"
        commands = [await start_in(nursery, runner, sh(script)) for _ in range(9)]
        log = Path("log")
        await processes.until(lambda: log.exists() and log.read_text().count("in") >= 3)
        gate.open(9)
        assert all([(await command.result()).ok for command in commands])
    lines = log.read_text().split()
    assert max(2 * lines[:n].count("in") - n for n in range(len(lines))) == 3


def test_every_command_of_a_burst_starts_without_another_event(gate):
    def submit(count):
        commands = [Command(make_spec(sh(gate.wait), {}), lambda: None) for _ in range(count)]
        for command in commands:
            engine.submit(command)
        return commands

    def poll_until(done):
        while not done():
            assert select.select([engine], [], [], LONG)[0]
            engine.poll()

    engine = Engine(20, None)
    try:
        warm_up = submit(20)
        poll_until(lambda: all(command.keeper_pid for command in warm_up))
        gate.open(20)
        poll_until(lambda: all(command.end for command in warm_up))
        burst = submit(20)
        while select.select([engine], [], [], 0)[0]:
            engine.poll()
        assert all(command.keeper_pid for command in burst)
    finally:
        engine.close()
        poll_until(lambda: engine.closed)
        engine.release()


async def test_commands_wait_in_order(nursery):
    async with open_supervisor(max_running=1) as runner:
        commands = [await start_in(nursery, runner, sh(f"echo {n} >>log")) for n in range(10)]
        await commands[-1].result()
    assert Path("log").read_text().split() == list("0123456789")


async def test_waiting_for_a_slot_does_not_count_against_the_timeout(nursery):
    async with open_supervisor(max_running=1) as runner:
        await start_in(nursery, runner, ["sleep", "3.2"])
        assert (await runner.exec(["true"], timeout=3)).ok


@pytest.mark.parametrize("max_waiting", [0, 2])
async def test_past_max_waiting_is_busy_until_there_is_room(nursery, gate, max_waiting):
    async with open_supervisor(max_running=1, max_waiting=max_waiting) as runner:
        admitted = [await start_in(nursery, runner, sh(gate.wait)) for _ in range(1 + max_waiting)]
        assert (await failure("BUSY", runner.exec(["touch", "ran"]))).result is None
        gate.open(len(admitted))
        assert all([(await command.result()).ok for command in admitted])
        assert (await runner.exec(["true"])).ok
    assert not Path("ran").exists()


async def test_a_cancelled_waiter_never_runs_and_frees_its_place(nursery, gate):
    async with open_supervisor(max_running=1, max_waiting=1) as runner:
        await start_in(nursery, runner, sh(gate.wait))
        await (await start_in(nursery, runner, ["touch", "ran"])).cancel()
        following = await start_in(nursery, runner, ["true"])
        gate.open()
        assert (await following.result()).ok
    assert not Path("ran").exists()


async def test_a_caller_that_is_already_cancelled_starts_nothing(runner):
    await runner.exec(["true"])
    with trio.CancelScope() as scope:
        scope.cancel()
        await runner.exec(["touch", "ran"])
    assert scope.cancelled_caught
    await runner.aclose()
    assert not Path("ran").exists()


async def test_once_closing_has_begun_nothing_spawns(nursery):
    async with open_supervisor(max_running=1) as runner:
        running = await start_in(nursery, runner, sh(f"touch ready; exec {SLEEP}"))
        waiting = await start_in(nursery, runner, ["touch", "ran"])
        await appears("ready")
        nursery.start_soon(runner.aclose)
        assert (await failure("EXEC_DISPOSED", waiting.result())).result is None
        assert (await failure("EXEC_DISPOSED", runner.exec(["touch", "ran"]))).result is None
        assert (await failure("EXEC_DISPOSED", running.result())).result.ended == "disposed"
    await failure("EXEC_DISPOSED", runner.exec(["touch", "ran"]))
    assert not Path("ran").exists()


@pytest.mark.parametrize("running", [0, 1, 5])
async def test_closing_while_the_pool_grows_answers_everyone(nursery, running):
    async with open_supervisor() as runner:
        commands = [await start_in(nursery, runner, sh(f"exec {SLEEP}")) for _ in range(20)]
        await processes.until(lambda: len(processes.named("sleep")) >= running)
    assert processes.alive() == []
    for command in commands:
        await failure("EXEC_DISPOSED", command.result())


async def test_every_closer_waits_even_when_cancelled(runner, start):
    async def close():
        with trio.CancelScope() as scope:
            scope.cancel()
            await runner.aclose()
        left.append(processes.alive())

    left = []
    await start(sh(f"trap '' TERM; touch ready; exec {SLEEP}"), grace=0.2)
    await appears("ready")
    async with trio.open_nursery() as closers:
        closers.start_soon(close)
        closers.start_soon(close)
    await close()
    assert left == [[], [], []]


async def test_a_late_stop_never_hits_the_next_command(runner):
    for _ in range(100):
        await runner.exec(["echo", "too much"], max_bytes=1, allow_truncated=True)
        assert (await runner.exec(["echo", "next"])).ok


async def test_many_concurrent_commands_each_get_their_own_result(runner):
    async def one(number):
        result = await runner.exec(sh(f"cat; echo $N >&2; exit {number}"), **given(number))
        answers[number] = (result.stdout, result.stderr, result.code)

    def given(number):
        return {"input": f"in {number}", "env": {"N": str(number)}}

    answers = {}
    async with trio.open_nursery() as nursery:
        for number in range(200):
            nursery.start_soon(one, number)
    assert answers == {n: (f"in {n}", f"{n}\n", n) for n in range(200)}


async def test_an_error_leaves_the_supervisors_block_without_an_exception_group():
    with pytest.raises(ExecError, match="EXEC_FAILED"):
        async with open_supervisor() as runner:
            await runner.exec(["false"], check=True)
    with pytest.raises(KeyError):
        async with open_supervisor() as runner:
            await runner.exec(["true"])
            raise KeyError
    assert processes.alive() == []


def test_a_virtual_clock_does_not_cut_the_clean_up_short():
    async def main():
        async with open_supervisor() as runner, trio.open_nursery() as nursery:
            script = f"trap '' TERM; touch ready; exec {SLEEP}"
            pending = await start_in(nursery, runner, sh(script), grace=0.2)
            await appears("ready")
            await pending.cancel()
            return pending.survivors

    assert trio.run(main, clock=trio.testing.MockClock(autojump_threshold=0)) == []
