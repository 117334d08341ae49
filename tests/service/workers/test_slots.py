"""Packages share the runtime's command slots, and none can use up another's room."""

import os
import signal
from pathlib import Path

import pytest
import trio
import trio.testing

from supervisor._common.limits import CALLS, RUNNING_COMMANDS, WAITING_COMMANDS
from support import processes
from support.calls import commands
from support.running import SLEEP, failure, sh

pytestmark = pytest.mark.usefixtures("patient")

ASKS = """
    import trio.testing

    asking = trio.Semaphore(0)

    @tool
    async def run(ctx, argv: list[str], times: int, bare: bool = False):
        async with trio.open_nursery() as nursery:
            for _ in range(times):
                nursery.start_soon(lambda: ctx.exec(argv, inherit_env=not bare))
            asking.release()

    @tool
    async def asked(ctx):
        "Its answer follows the requests of one `run`, on the same stream."
        await asking.acquire()
        await trio.testing.wait_all_tasks_blocked()
"""


@pytest.fixture
async def ask(runtime, start):
    async def ask(package, argv, times, **more):
        call = await start(f"{package}.run", {"argv": argv, "times": times, **more})
        await runtime.call(f"{package}.asked")
        return call

    return ask


@pytest.fixture
async def hog(serve, ask):
    """A call that holds every slot."""
    await serve("greedy", ASKS)
    call = await ask("greedy", SLEEP.split(), RUNNING_COMMANDS)
    await processes.until(lambda: len(processes.named("sleep")) == RUNNING_COMMANDS)
    yield call
    await call.cancel()
    assert commands() == []


async def test_packages_take_turns_and_a_worker_needs_no_slot(serve, ask, hog):
    await serve("modest", ASKS)
    sleepers = processes.named("sleep")
    held = await ask("modest", SLEEP.split(), 1)
    await processes.until(lambda: len(processes.named("sleep")) == RUNNING_COMMANDS + 1)
    cancelled = await ask("modest", sh("echo cancelled >>order"), 2)
    await cancelled.cancel()
    greedy = await ask("greedy", sh("echo greedy >>order"), 5)
    modest = await ask("modest", sh("echo modest >>order"), 2)
    assert not Path("order").exists()

    for sleeper in sleepers[:2]:
        os.kill(sleeper.pid, signal.SIGKILL)
    await greedy.result()
    await modest.result()
    assert Path("order").read_text().split() == ["greedy", "modest"] * 2 + ["greedy"] * 3
    await held.cancel()


async def test_a_flood_fills_only_its_own_queue_and_starves_no_other_package(
    runtime, serve, ask, hog
):
    waiting = await ask("greedy", ["/bin/true"], WAITING_COMMANDS, bare=True)
    one_more = {"argv": ["true"], "times": 1}
    await failure("BUSY", runtime.call("greedy.run", one_more))
    await serve("modest", ASKS)
    await runtime.call("modest.run", {"argv": ["true"], "times": 3})
    assert not waiting.settled.is_set()

    await waiting.cancel()
    os.kill(processes.named("sleep")[0].pid, signal.SIGKILL)
    await runtime.call("greedy.run", one_more)


async def test_calls_past_the_limit_are_busy_for_that_package_alone(runtime, serve):
    source = """
        @tool
        async def wait(ctx):
            await trio.sleep_forever()

        @tool
        async def answer(ctx):
            return 1
    """
    await serve("greedy", source)
    await serve("modest", source)
    async with trio.open_nursery() as calls:
        for _ in range(CALLS - 1):
            calls.start_soon(runtime.call, "greedy.wait")
        await trio.testing.wait_all_tasks_blocked()
        assert await runtime.call("greedy.answer") == 1
        calls.start_soon(runtime.call, "greedy.wait")
        await trio.testing.wait_all_tasks_blocked()
        await failure("BUSY", runtime.call("greedy.answer"))
        assert len((await runtime.tools("greedy")).tools) == 2
        assert await runtime.call("modest.answer") == 1
        calls.cancel_scope.cancel()
    assert await runtime.call("greedy.answer") == 1
