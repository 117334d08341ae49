"""A start that fails beside what is still ending, which may hold its port, condemns no version."""

import subprocess
from pathlib import Path

import pytest

from support import hosts, processes
from support.running import LONG, SLEEP, appears, failure
from support.versions import digest, given, held_call, kinds, opened, operate, spoil

# The file `port` stands for one.
NEEDS_THE_PORT = "if os.path.exists('port'): Path('refused').touch(); raise RuntimeError('taken')"

HOST = f"""
import signal, sys
import trio
from support.packages import install
from support.versions import opened

signal.alarm(55)

async def main():
    async with opened() as runtime:
        await install(runtime, ".", "holder", sys.stdin.read())
        await trio.sleep({LONG})

trio.run(main)
"""

HOLDER = """
async def activate(ctx):
    await ctx.start_job("server", ["sh", "-c", {script!r}], grace={grace})

@tool
async def nothing(ctx): ...
"""


@pytest.fixture
def killed_runtime(gate):
    """It has left a job, which gives the port up and ends when the gate opens."""
    given("v1", "v2", staged=["v3"])
    given("v4", package="other")
    stay = f"stay() {{ trap '' TERM; {gate.wait}; rm port; exit; }}; trap stay TERM"
    script = f"{SLEEP} & {stay}; touch port; wait"
    with hosts.started(HOST, stdin=subprocess.PIPE) as host:
        host.stdin.write(HOLDER.format(script=script, grace=LONG))
        host.stdin.close()
        processes.block_until(Path("port").exists)
        host.kill()
    yield
    gate.open()
    processes.block_until(lambda: not processes.alive())


async def test_a_start_that_fails_beside_a_killed_runtimes_processes_is_judged_by_its_retry(
    killed_runtime, gate, begin
):
    spoil("v2", NEEDS_THE_PORT)
    spoil("v3", "Path('tried').touch(); raise RuntimeError('spoilt')")
    async with opened(lingering=LONG) as runtime:
        call = await begin(runtime.call("demo.which"))
        promotion = await begin(runtime.promote("demo", digest("v3")))
        assert await runtime.call("other.which") == "v4"
        await appears("refused")
        await appears("tried")
        gate.open()
        assert await call.result() == "v2"
        await failure("CANDIDATE_REJECTED", promotion.result())
    assert kinds()[2:] == ["rejected"]


async def test_a_start_beside_its_own_draining_calls_waits_for_them(nursery, gate, begin):
    given("v1", "v2")
    async with opened(lingering=LONG) as runtime:
        draining = await held_call(nursery, runtime, gate)
        Path("port").touch()
        spoil("v2", NEEDS_THE_PORT)
        await operate(runtime, "stop")
        starting = await begin(operate(runtime, "start"))
        await appears("refused")
        call = await begin(runtime.call("demo.which"))
        Path("port").unlink()
        gate.open()
        assert (await draining.result(), await call.result()) == ("v2", "v2")
        assert (await starting.result()).digest == digest("v2")
    assert kinds()[2:] == ["stopped", "started"]


async def test_lingering_processes_excuse_only_the_failed_start_of_their_own_version(nursery, gate):
    given("v1", "v2", staged=["v3"])
    async with opened(lingering=0) as runtime:
        draining = await held_call(nursery, runtime, gate)
        spoil("v2")
        spoil("v3")
        await runtime.rollback("demo")
        error = await failure("UNAVAILABLE", runtime.rollback("demo", to=digest("v2")))
        assert "still ending" in error.message
        await failure("CANDIDATE_REJECTED", runtime.promote("demo", digest("v3")))
        gate.open()
        await draining.result()
    assert kinds()[2:] == ["rolled_back", "rejected"]
