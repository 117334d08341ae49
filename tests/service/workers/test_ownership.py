"""A command belongs to the call that asked for it, and is gone before that call ends."""

import os
import signal
from pathlib import Path

import pytest

from support import processes
from support.calls import commands
from support.running import SLEEP, UNTIL_ASLEEP, appears, failure, has_ended, pid_in

pytestmark = pytest.mark.usefixtures("patient")

# It outlasts SIGTERM, so a caller that was answered too early would find it alive.
STUBBORN = f"trap '' TERM; setsid {SLEEP} & {UNTIL_ASLEEP}; echo $! >$0; wait"

OWNER = f"""
    import contextlib

    async def appears(name):
        while not os.path.exists(name):
            await trio.sleep(0.01)

    @tool
    async def pid(ctx):
        return os.getpid()

    @tool
    async def hold(ctx, name: str = "held"):
        await ctx.exec(["sh", "-c", {STUBBORN!r}, name], grace=0.2)

    async def hold_quietly(ctx):
        with contextlib.suppress(ExecError):
            await hold(ctx)

    @tool
    async def abandon(ctx, fail: bool):
        trio.lowlevel.spawn_system_task(hold_quietly, ctx)
        await appears("held")
        if fail:
            raise ValueError
        return "returned"

    @tool
    async def change_mind(ctx):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(hold, ctx)
            await appears("cancel")
            nursery.cancel_scope.cancel()
        alive = os.path.exists(f"/proc/{{int(Path('held').read_text())}}")
        return [alive, (await ctx.exec(["echo", "next"])).stdout]

    @tool
    async def clean_up_late(ctx):
        try:
            await hold(ctx)
        finally:
            try:
                await ctx.exec(["touch", "ran"])
            except ExecError as error:
                Path("late").write_text(error.code)

    @tool
    async def retry(ctx):
        while True:
            with trio.CancelScope(shield=not os.path.exists("held")):
                await hold_quietly(ctx)

    kept = []

    @tool
    async def use_first_context(ctx):
        kept.append(ctx)
        return (await kept[0].exec(["true"])).ok
"""


@pytest.fixture
async def worker(runtime, serve):
    await serve("p", OWNER)
    return await runtime.call("p.pid")


async def test_a_tool_that_ends_takes_its_commands_with_it(worker, start):
    call = await start("p.abandon", {"fail": False})
    assert await call.result() == "returned"
    assert call.commands == []

    Path("held").unlink()
    call = await start("p.abandon", {"fail": True})
    await failure("TOOL_FAILED", call.result())
    assert call.commands == []


async def test_a_timeout_ends_the_commands_and_spares_the_worker(runtime, worker, start, clock):
    call = await start("p.hold", timeout=1000)
    await pid_in("held")
    assert len(commands()) == 2
    clock.jump(1000)
    await failure("CALL_TIMEOUT", call.result())
    assert call.commands == []
    assert await runtime.call("p.pid") == worker


async def test_cancellation_ends_that_calls_commands_and_no_others(runtime, worker, start):
    first, second = [await start("p.hold", {"name": name}) for name in ("first", "second")]
    await pid_in("first")
    others = await pid_in("second")
    await first.cancel()
    assert len(first.commands) == 2
    assert others in [process.pid for process in first.commands]
    await second.cancel()
    assert second.commands == []
    assert await runtime.call("p.pid") == worker


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT], ids=lambda number: number.name)
async def test_a_workers_death_ends_the_commands_of_all_its_calls(runtime, worker, start, number):
    calls = [await start("p.hold", {"name": name}) for name in ("first", "second")]
    await pid_in("first")
    await pid_in("second")
    os.kill(worker, number)
    for call in calls:
        assert number.name in (await failure("WORKER_LOST", call.result())).message
        assert call.commands == []
    assert await runtime.call("p.pid") != worker


async def test_the_loss_of_a_workers_keeper_ends_the_worker_and_its_commands(worker, start):
    call = await start("p.hold")
    await pid_in("held")
    (keeper,) = [process.parent for process in processes.survivors() if process.pid == worker]
    os.kill(keeper, signal.SIGKILL)
    assert "keeper" in (await failure("WORKER_LOST", call.result())).message
    assert call.commands == []
    assert has_ended(worker)


async def test_a_tool_that_cancels_a_command_goes_on_once_it_is_gone(worker, start):
    call = await start("p.change_mind")
    await pid_in("held")
    Path("cancel").touch()
    assert await call.result() == [False, "next\n"]


async def test_a_call_that_has_ended_starts_no_command(runtime, worker, start):
    assert await runtime.call("p.use_first_context") is True
    assert (await failure("EXEC_DISPOSED", runtime.call("p.use_first_context"))).result is None

    call = await start("p.clean_up_late")
    await pid_in("held")
    await call.cancel()
    assert Path("late").read_text() == "EXEC_DISPOSED"
    assert not Path("ran").exists()

    Path("held").unlink()
    call = await start("p.retry")
    await appears("held")
    await call.cancel()
    assert call.commands == []
    assert await runtime.call("p.pid") == worker


async def test_a_cancelled_call_starts_no_command_before_its_worker_reads_the_cancellation(
    serve, start
):
    script = f"{SLEEP} & trap ': >termed; exit' TERM; : >held; wait"
    await serve(
        "p",
        f"""
        @tool
        async def late(ctx):
            async with trio.open_nursery() as nursery:
                nursery.start_soon(ctx.exec, ["sh", "-c", {script!r}])
                while not os.path.exists("held"):
                    await trio.sleep(0.01)
                Path("deaf").touch()
                while not os.path.exists("termed"):
                    time.sleep(0.01)  # so the cancellation stays unread
                with trio.CancelScope(shield=True):
                    try:
                        await ctx.exec(["touch", "ran"])
                    except ExecError as error:
                        Path("late").write_text(error.code)
        """,
    )
    call = await start("p.late")
    await appears("deaf")
    await call.cancel()
    assert not Path("ran").exists()
    assert Path("late").read_text() == "EXEC_DISPOSED"


async def test_cancellation_at_any_step_of_a_commands_start_leaves_nothing(runtime, serve, start):
    await serve(
        "p",
        f"""
        @tool
        async def sleep(ctx):
            await ctx.exec({SLEEP.split()!r})

        @tool
        async def pid(ctx):
            return os.getpid()
        """,
    )
    worker = await runtime.call("p.pid")
    for round_trips in range(12):
        call = await start("p.sleep")
        for _ in range(round_trips):
            assert await runtime.call("p.pid") == worker
        await call.cancel()
        assert call.commands == []
