"""`idle_timeout` and `max_memory`."""

import contextlib
import time

import trio

from supervisor.errors import ExecError
from support import processes
from support.running import FLOOD, LONG, SLEEP, failure, python, sh

MIB = 1024 * 1024
HOG = f"import time; data = b'x' * {40 * MIB}; time.sleep({LONG})"


async def test_silence_stops_the_command(runner):
    argv = sh(f"setsid {SLEEP} & wait")
    error = await failure("EXEC_IDLE_TIMEOUT", runner.exec(argv, idle_timeout=0.05))
    assert processes.survivors() == []
    assert (error.result.ended, error.result.signal) == ("idle_timeout", "SIGTERM")


async def test_output_starts_the_idle_clock_anew(runner):
    # A loaded machine may pause for longer than the limit; then it is tried again with more.
    for limit in (0.3, 1.5, 6, 20):
        async with runner.start(sh("cat >&2"), merge_stderr=False, idle_timeout=limit) as job:
            enough = time.monotonic() + limit + 0.3
            while time.monotonic() < enough and not await job.poll():
                with contextlib.suppress(ExecError):
                    await job.write(".")
                await trio.sleep(limit / 20)
            if (await job.stop()).ended == "stopped":
                return
    raise AssertionError("it was always taken for idle")


async def test_a_job_that_is_held_back_is_not_idle(runner):
    for limit in (0.2, 1.5, 6, 20):
        async with runner.start(sh(FLOOD), max_bytes=4, idle_timeout=limit) as job:
            await job.read_from(wait=None)
            # It starts later with the same limit, so its end shows that the limit has passed.
            await failure("EXEC_IDLE_TIMEOUT", runner.exec(sh(SLEEP), idle_timeout=limit + 0.1))
            if (await job.stop()).ended == "stopped":
                return
    raise AssertionError("it was always taken for idle")


async def test_the_memory_limit_is_on_the_whole_tree_daemons_included(runner):
    argv = [*sh('(setsid "$@" &); "$@"'), "sh", *python(HOG)]
    options = {"max_memory": 70 * MIB, "daemons": "keep"}
    error = await failure("EXEC_MEMORY_LIMIT", runner.exec(argv, **options))
    assert processes.survivors() == []
    assert (error.result.ended, error.result.daemons) == ("memory_limit", ())


async def test_memory_that_forks_share_counts_once(runner):
    source = HOG.replace(
        "time.sleep", "import os; os.fork(); os.fork(); os.write(1, b'up\\n'); time.sleep"
    )
    async with runner.start(python(source), max_memory=100 * MIB) as job:
        assert [await job.readline() for _ in range(4)] == ["up\n"] * 4
        # By the end of a command that breaks its own limit, the job has been sampled too.
        for _ in range(2):
            await failure("EXEC_MEMORY_LIMIT", runner.exec(sh(SLEEP), max_memory=1))
        assert (await job.stop()).ended == "stopped"
