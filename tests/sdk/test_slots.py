"""Packages share the runtime's command slots."""

import os
import signal
from pathlib import Path

import pytest

from supervisor.runtime._core import MAX_RUNNING_COMMANDS, MAX_WAITING_COMMANDS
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
    call = await ask("greedy", SLEEP.split(), MAX_RUNNING_COMMANDS)
    await processes.until(lambda: len(processes.named("sleep")) == MAX_RUNNING_COMMANDS)
    yield call
    await call.cancel()
    assert commands() == []


async def test_packages_take_turns_and_a_worker_needs_no_slot(serve, ask, hog):
    await serve("modest", ASKS)
    cancelled = await ask("modest", sh("echo cancelled >>order"), 2)
    await cancelled.cancel()
    greedy = await ask("greedy", sh("echo greedy >>order"), 5)
    modest = await ask("modest", sh("echo modest >>order"), 2)
    assert not Path("order").exists()

    os.kill(processes.named("sleep")[0].pid, signal.SIGKILL)
    await greedy.value()
    await modest.value()
    assert Path("order").read_text().split() == ["greedy", "modest"] * 2 + ["greedy"] * 3


async def test_the_queue_is_bounded_and_a_cancelled_call_leaves_it(runtime, ask, hog):
    waiting = await ask("greedy", ["/bin/true"], MAX_WAITING_COMMANDS, bare=True)
    one_more = {"argv": ["true"], "times": 1}
    await failure("BUSY", runtime.call("greedy.run", one_more))
    assert not waiting.settled.is_set()

    await waiting.cancel()
    os.kill(processes.named("sleep")[0].pid, signal.SIGKILL)
    await runtime.call("greedy.run", one_more)
