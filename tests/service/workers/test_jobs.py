"""Who owns a job or a kept daemon, and how the end of one is reported."""

import contextlib
import os
import signal
from pathlib import Path

import pytest

from supervisor._api.packages import PromoteRequest
from support import processes
from support.calls import commands
from support.jobs import JOBS, LEAVES_A_DAEMON, STUBBORN
from support.packages import events, write_package
from support.running import SLEEP, Gate, appears, failure, has_ended, pid_in

pytestmark = pytest.mark.usefixtures("patient")


async def said_to_be_stopped():
    """The digest and reason of each `jobs_stopped`, once there is one."""

    def found():
        return [(e.digest, e.reason) for e in events(".") if e.kind == "jobs_stopped"]

    return await processes.until(found)


async def test_a_later_call_finds_a_job_and_is_told_what_was_dropped(serve, runtime):
    await serve(
        "p",
        JOBS
        + """
@tool
async def flood(ctx):
    await (await ctx.start_job("flood", ["seq", "100000"], tail_bytes=7)).wait()

@tool
async def read(ctx, name: str, cursor: int):
    return await ctx.jobs[name].read_from(cursor)

@tool
async def stop(ctx, name: str):
    return (await ctx.jobs[name].stop()).ended

@tool
async def replace_while_held(ctx, name: str):
    old = ctx.jobs[name]
    await ctx.start_job(name, ["true"])
    return (await old.read_from(0)).data
""",
    )
    pid = await runtime.call("p.start", {"name": "server"})
    await runtime.call("p.flood")
    assert not has_ended(pid)
    piece = await runtime.call("p.read", {"name": "flood", "cursor": 5})
    assert (piece["data"], piece["cursor"], piece["dropped"]) == ("100000\n", 588895, 588883)
    await failure("CONFLICT", runtime.call("p.start", {"name": "server"}))
    await failure("INVALID_ARGUMENT", runtime.call("p.start", {"name": "two\nlines"}))
    assert await runtime.call("p.stop", {"name": "server"}) == "stopped"
    assert commands() == []
    assert await runtime.call("p.replace_while_held", {"name": "server"}) == "ready\n"
    assert await runtime.call("p.names") == ["flood", "server"]


async def test_running_jobs_are_bounded_and_only_those_that_ended_are_forgotten(serve, runtime):
    await serve(
        "p",
        f"""
        @tool
        async def fill(ctx):
            for number in range(64):
                await ctx.start_job(str(number), {SLEEP.split()!r})
            return (await ctx.exec(["echo", "still runs"])).stdout

        @tool
        async def one_more(ctx, stop: str | None = None):
            if stop:
                await ctx.jobs[stop].stop()
            await ctx.start_job("more", ["true"])
            return list(ctx.jobs)
        """,
    )
    assert await runtime.call("p.fill") == "still runs\n"
    await failure("BUSY", runtime.call("p.one_more"))
    kept = [str(number) for number in range(64) if number != 7]
    assert await runtime.call("p.one_more", {"stop": "7"}) == [*kept, "more"]
    await runtime.shutdown()
    assert processes.alive() == []


async def test_a_promotion_ends_jobs_and_daemons_and_a_rejected_one_does_not(serve, runtime):
    old = await serve("p", JOBS)
    pids = [await runtime.call("p.start", {"name": "server"}), *await runtime.call("p.daemon")]
    candidate = """
async def activate(ctx):
    await start(ctx, "of the candidate")
    raise ValueError
"""
    await failure("CANDIDATE_REJECTED", serve("p", JOBS + candidate))
    assert [has_ended(pid) for pid in pids] == [False, False]
    assert len(processes.named("sleep")) == 2

    await serve("p", JOBS + "# new")
    assert commands() == []
    assert await runtime.call("p.names") == []
    await runtime.shutdown()
    rejected, replaced = await said_to_be_stopped()
    assert (rejected[1], replaced) == ("of the candidate", (old, "daemons of sh, server"))


async def test_a_promotion_of_a_stopped_package_ends_and_names_its_candidates_jobs(serve, runtime):
    await serve("p", JOBS)
    await runtime.stop("p")
    activate = "async def activate(ctx): await start(ctx, 'web')"
    digest = await runtime.stage(write_package(".", "p", JOBS + activate))
    switched = await runtime.request(PromoteRequest("p", digest))
    assert (switched.ending_jobs, commands()) == (["web"], [])
    await runtime.start("p")
    assert await runtime.call("p.names") == ["web"]


async def test_jobs_last_while_their_generation_drains(serve, runtime, start, tmp_path):
    old = await serve("p", JOBS)
    pid = await runtime.call("p.start", {"name": "server"})
    with contextlib.closing(Gate(tmp_path / "gate")) as gate:
        draining = await start("p.sh", {"script": f"touch running; {gate.wait}"})
        await appears("running")
        await serve("p", JOBS + "# new")
        assert not has_ended(pid)
        gate.open()
        await draining.result()
    assert await said_to_be_stopped() == [(old, "server")]
    assert commands() == []


async def test_jobs_are_gone_before_the_caller_hears_of_their_workers_death(serve, runtime, start):
    late = f"""
@tool
async def leave_a_daemon_late(ctx):
    script = {LEAVES_A_DAEMON!r} + "; touch running; wait"
    await ctx.exec(["bash", "-c", script], daemons="keep")
"""
    digest = await serve("p", JOBS + late)
    await runtime.call("p.start", {"name": "server"})
    other = await start("p.leave_a_daemon_late")
    await appears("running")
    for call in (await start("p.die"), other):
        await failure("WORKER_LOST", call.result())
        assert call.commands == []
    assert await said_to_be_stopped() == [(digest, "daemons of bash, server")]


async def test_a_job_is_gone_before_the_caller_hears_of_a_cancellation_or_a_death(serve, start):
    await serve(
        "p",
        f"""
        @tool
        async def hold(ctx, name: str):
            async with ctx.start(["sh", "-c", {STUBBORN!r}], grace=0.2) as job:
                await job.wait_for_line("ready")
                Path(name).write_text(f"{{os.getpid()}}\\n")
                try:
                    await job.read()
                finally:
                    try:
                        await ctx.start_job("late", ["touch", "ran"])
                    except ExecError as error:
                        Path("late").write_text(error.code)
        """,
    )
    cancelled = await start("p.hold", {"name": "first"})
    await appears("first")
    await cancelled.cancel()
    assert cancelled.commands == []
    assert (Path("late").read_text(), Path("ran").exists()) == ("EXEC_DISPOSED", False)

    lost = await start("p.hold", {"name": "second"})
    worker = await pid_in("second")
    assert len(processes.named("sleep")) == 1
    os.kill(worker, signal.SIGKILL)
    await failure("WORKER_LOST", lost.result())
    assert lost.commands == []
