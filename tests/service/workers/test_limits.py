"""Kept daemons and a job's unread input are bounded too."""

import os
import signal

import trio
import trio.testing

from supervisor._api.runtime import ProcessesRequest
from supervisor._common.limits import DAEMON_SETS, UNREAD_INPUT_BYTES
from supervisor.exec import open_supervisor
from support import processes
from support.running import SLEEP, UNTIL_ASLEEP, failure, sh


async def test_kept_daemons_past_the_limit_are_busy_until_some_end(runtime, serve):
    source = """
        @tool
        async def run(ctx, argv: list[str], daemons: str = "keep"):
            return (await ctx.exec(argv, daemons=daemons, linger=0)).daemons
    """
    await serve("p", source)
    daemon = {"argv": sh(f"setsid {SLEEP} >/dev/null 2>&1 & {UNTIL_ASLEEP}")}
    kept = [await runtime.call("p.run", daemon) for _ in range(DAEMON_SETS)]
    await failure("BUSY", runtime.call("p.run", daemon))
    await runtime.call("p.run", {"argv": ["true"], "daemons": "stop"})
    os.kill(kept[0][0]["pid"], signal.SIGKILL)
    with trio.fail_after(processes.PATIENCE):
        while len((await runtime.request(ProcessesRequest())).generations[0].jobs) == DAEMON_SETS:
            await trio.sleep(0.01)
    assert await runtime.call("p.run", daemon)


async def test_commands_that_may_yet_keep_daemons_count_too(runtime, serve):
    source = """
        @tool
        async def run(ctx, argv: list[str], times: int):
            async with trio.open_nursery() as nursery:
                for _ in range(times):
                    nursery.start_soon(lambda: ctx.exec(argv, daemons="keep"))
    """
    await serve("p", source)
    await failure("BUSY", runtime.call("p.run", {"argv": SLEEP.split(), "times": DAEMON_SETS + 1}))
    await runtime.call("p.run", {"argv": ["true"], "times": DAEMON_SETS})


async def test_a_write_is_busy_until_the_job_has_read_what_is_queued(tmp_path):
    go = tmp_path / "go"
    os.mkfifo(go)
    size = UNREAD_INPUT_BYTES + 2**21
    argv = sh(f"read _ <{go}; head -c {size} >/dev/null; echo read; cat")
    async with open_supervisor() as runner, runner.start(argv, timeout=50) as job:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(job.write, bytes(size))
            await trio.testing.wait_all_tasks_blocked()
            nursery.cancel_scope.cancel()
        await failure("BUSY", job.write("refused\n"))
        go.write_text("\n")
        assert await job.read() == "read\n"
        await job.write("taken\n")
        assert await job.read() == "taken\n"
