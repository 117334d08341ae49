"""What may still be alive is `EXEC_CLEANUP`: through a call, through a job and at shutdown."""

import contextlib
import os
import signal
import subprocess

import pytest

from support import hosts, processes
from support.calls import start_call
from support.packages import events, install, tuned_runtime
from support.running import (
    LONG,
    SLEEP,
    UNTIL_ASLEEP,
    appears,
    failure,
    guards_killed,
    pid_in,
    state_of,
)

# It writes `pid`, then `termed` at SIGTERM, and stays. It has no handler: Python would run that
# only after the sleep, if the signal came just before it.
STAYS = f"""
import os, signal, time
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
signal.alarm({LONG})
with open("pid", "w") as file:
    print(os.getpid(), file=file)
signal.sigwait([signal.SIGTERM])
open("termed", "w").close()
time.sleep({LONG})
"""

PACKAGE = f"""
ARGV = [sys.executable, "-I", "-S", "-c", {STAYS!r}]

@tool
async def run(ctx):
    await ctx.exec(ARGV, grace={LONG})

@tool
async def swallow(ctx):
    try:
        await run(ctx)
    except ExecError as error:
        return error.code

@tool
async def leave_a_block(ctx):
    async with ctx.start(ARGV, grace={LONG}):
        while not os.path.exists("pid"):
            await trio.sleep(0.01)

@tool
async def start_job(ctx):
    await ctx.start_job("server", ARGV, grace={LONG})
"""


@contextlib.asynccontextmanager
async def serving(folder):
    """A runtime whose commands have another warden than its worker has, to be killed alone."""
    async with tuned_runtime(".", yield_after_cancel=LONG, longest_grace=LONG) as runtime:
        await install(runtime, folder, "p", PACKAGE)
        mask = os.umask(0o077)
        os.umask(mask ^ 0o001)  # a change in what commands inherit brings a new warden
        try:
            yield runtime
        finally:
            os.umask(mask)


@pytest.mark.parametrize(("tool", "moment"), [("run", "pid"), ("leave_a_block", "termed")])
async def test_a_survivor_fails_the_call_of_its_command_or_job(tmp_path, nursery, tool, moment):
    async with serving(tmp_path) as runtime:
        call = await start_call(nursery, runtime, f"p.{tool}")
        await appears(moment)
        async with guards_killed():
            await failure("EXEC_CLEANUP", call.result())
            await failure("EXEC_CLEANUP", runtime.shutdown())


async def test_a_survivor_outranks_the_cancellation_of_its_call(tmp_path, nursery):
    async with serving(tmp_path) as runtime:
        call = await start_call(nursery, runtime, "p.run")
        await pid_in("pid")
        call.scope.cancel()
        await appears("termed")
        async with guards_killed():
            await call.settled.wait()
            await failure("EXEC_CLEANUP", runtime.shutdown())
    await failure("EXEC_CLEANUP", call.result())


async def test_a_survivor_fails_the_call_even_if_the_tool_catches_the_error(tmp_path, nursery):
    async with serving(tmp_path) as runtime:
        call = await start_call(nursery, runtime, "p.swallow")
        async with guards_killed():
            await failure("EXEC_CLEANUP", call.result())
            await failure("EXEC_CLEANUP", runtime.shutdown())


async def test_shutdown_reports_a_job_that_may_still_run(tmp_path, nursery):
    async with serving(tmp_path) as runtime:
        await runtime.call("p.start_job")
        await pid_in("pid")
        runtime.service.begin_shutdown(drain=0)
        await appears("termed")
        async with guards_killed():
            await failure("EXEC_CLEANUP", runtime.shutdown())
    last = events(".")[-1]
    assert (last.kind, last.reason) == ("jobs_stopped", "server (may still be running)")


# The command becomes another user, whom its keeper may not signal.
UNKILLABLE = f"setpriv --reuid 65533 {SLEEP} & {UNTIL_ASLEEP}"

HOST = f"""
import signal, sys
import trio
from support.running import failure
from support.versions import given, opened

signal.alarm(55)

async def main():
    given("v1")
    async with opened() as runtime:
        call = runtime.call("demo.run", {{"script": {UNKILLABLE!r}}})
        print(*(await failure("EXEC_CLEANUP", call)).details["pids"], flush=True)
        await trio.to_thread.run_sync(sys.stdin.read)

trio.run(main)
"""


def test_a_call_names_its_survivor_and_shutdown_is_clean_once_that_is_gone(monkeypatch):
    monkeypatch.setenv("SUPERVISOR_STATE", "state")
    with hosts.started(HOST, hosts.as_nobody("setuid"), stdin=subprocess.PIPE) as host:
        named = host.stdout.readline()
        (survivor,) = processes.named("sleep")
        os.kill(survivor.pid, signal.SIGKILL)
        assert named == f"{survivor.pid}\n"
        processes.block_until(lambda: state_of(survivor.pid) is None)
        hosts.finish(host)
    assert processes.alive() == []
