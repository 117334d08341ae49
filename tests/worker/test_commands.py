"""`ctx.start` and the newer options of `ctx.exec`: what belongs to a call."""

import os
import signal
from pathlib import Path

import pytest

from support import processes
from support.calls import commands
from support.jobs import STUBBORN
from support.running import SLEEP, appears, failure, pid_in

pytestmark = pytest.mark.usefixtures("patient")


async def test_a_job_is_used_as_it_is_outside_a_package(serve, runtime):
    await serve(
        "p",
        f"""
        @tool
        async def talk(ctx):
            async with ctx.start(["sh", "-c", "cat; echo $PWD >&2; exit 3"]) as job:
                await job.write("one\\n")
                heard = [await job.readline(), await job.poll()]
                await job.close_stdin()
                heard += [line async for line in job]
                await job.wait()
            return [*heard, (await job.wait()).code]

        @tool
        async def leave(ctx):
            async with ctx.start(["sh", "-c", {STUBBORN!r}], grace=0.1) as job:
                await job.wait_for_line("ready")
            alive = os.path.exists(f"/proc/{{job.pid}}")
            return [alive, (await job.poll()).ended]

        @tool
        async def interrupt(ctx):
            async with ctx.start({SLEEP.split()!r}) as job:
                with trio.move_on_after(0.01):
                    await job.read()
                await job.signal("SIGUSR1")
                return (await job.wait()).signal

        @tool
        async def never_ready(ctx, argv: list[str]):
            async with ctx.start(argv) as job:
                await job.wait_for_port()

        @tool
        async def write_hastily(ctx):
            async with ctx.start(["cat"]) as job:
                async def write(number, task_status):
                    task_status.started()
                    await job.write(f"{{number}}\\n")
                async with trio.open_nursery() as nursery:
                    for number in range(100):
                        await nursery.start(write, number)
                await job.close_stdin()
                return [int(line) async for line in job]
        """,
    )
    assert await runtime.call("p.talk") == ["one\n", None, f"{Path.cwd()}\n", 3]
    assert await runtime.call("p.leave") == [False, "stopped"]
    assert commands() == []
    assert await runtime.call("p.interrupt") == "SIGUSR1"
    assert await runtime.call("p.write_hastily") == list(range(100))
    await failure("EXEC_SPAWN", runtime.call("p.never_ready", {"argv": ["./missing"]}))
    error = await failure("EXEC_FAILED", runtime.call("p.never_ready", {"argv": ["false"]}))
    assert error.result.code == 1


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


async def test_the_newer_options_and_their_errors_cross_to_the_runtime_and_back(serve, runtime):
    await serve(
        "p",
        """
        @tool
        async def run(ctx, script: str, options: dict):
            return await ctx.exec(["sh", "-c", script], **options)
        """,
    )

    async def run(script, **options):
        return await runtime.call("p.run", {"script": script, "options": options})

    result = await run("seq 1000; exit 1", max_bytes=4, tail_bytes=5, spill="all")
    assert (result["code"], result["stdout"], result["stdout_tail"]) == (1, "1\n2\n", "1000\n")
    assert result["stdout_bytes"] == Path("all").stat().st_size == 3893
    result = await run(r"echo a; printf '\377' >&2; echo b", merge_stderr=True, errors="replace")
    assert (result["stdout"], result["invalid_utf8"]) == ("a\n\ufffdb\n", True)
    assert (await run("stty size", pty=True, pty_size=[7, 9]))["stdout"].endswith("7 9\r\n")
    for code, ended, limit in [
        ("EXEC_IDLE_TIMEOUT", "idle_timeout", {"idle_timeout": 0.01}),
        ("EXEC_MEMORY_LIMIT", "memory_limit", {"max_memory": 1}),
    ]:
        assert (await failure(code, run(SLEEP, **limit))).result.ended == ended
        assert commands() == []
    await failure("TOO_LARGE", run("true", tail_bytes=64 * 1024**2))
