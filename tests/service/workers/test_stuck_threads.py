"""A plain `def` tool that outruns its timeout, which nothing but its worker's end can stop."""

import math

import trio

from support import processes
from support.packages import install
from support.running import appears, failure, has_ended, pid_in
from support.versions import generations, kinds, opened

PACKAGE = """
    @tool(idempotent=True)
    def stick(again: bool = False):
        with open("stuck", "a") as file:
            print(os.getpid(), file=file)
        if not os.path.exists("cured"):
            time.sleep(50)
        return "done"

    @tool
    async def pid(ctx, script: str = "true"):
        await ctx.exec(["sh", "-c", script])
        return os.getpid()
"""


async def test_a_stuck_def_tool_costs_no_other_call_its_answer(begin, gate):
    async with opened(yield_after_cancel=0) as runtime:
        await install(runtime, ".", "demo", PACKAGE)
        other = await begin(runtime.call("demo.pid", {"script": f"touch running; {gate.wait}"}))
        await appears("running")
        stuck = await begin(runtime.call("demo.stick"))
        old = await pid_in("stuck")
        await stuck.cancel()
        assert await runtime.call("demo.pid") != old
        assert not has_ended(old)
        gate.open()
        assert await other.result() == old
        await processes.until(lambda: has_ended(old))
    assert kinds() == ["promoted"]


async def test_a_stuck_def_tool_that_is_alone_is_gone_before_its_caller_hears(begin):
    async with opened(yield_after_cancel=0) as runtime:
        await install(runtime, ".", "demo", PACKAGE)
        stuck = await begin(runtime.call("demo.stick", key="alone"))
        old = await pid_in("stuck")
        await stuck.cancel()
        assert old not in [process.pid for process in stuck.survivors]
        assert [each.state for each in (await runtime.operations()).operations] == ["unknown"]
        assert await runtime.call("demo.pid") != old


async def test_the_key_of_a_stuck_call_stays_busy_until_its_worker_is_gone(begin, gate, clock):
    async with opened(yield_after_cancel=0, start=math.inf) as runtime:
        await install(runtime, ".", "demo", PACKAGE)
        script = {"script": f"touch running; {gate.wait}"}
        other = await begin(runtime.call("demo.pid", script, timeout=None))
        await appears("running")
        stuck = await begin(runtime.call("demo.stick", key="k", timeout=100))
        old = await pid_in("stuck")
        clock.jump(100)
        error = await failure("CALL_TIMEOUT", stuck.result())
        assert error.details == {"still_running": True, "key": "k", "outcome": "unknown"}
        assert "was stopped" not in error.message and "100 s" in error.message
        await trio.Path("cured").touch()
        repeat = await begin(runtime.call("demo.stick", key="k"))
        fresh = await runtime.call("demo.pid")
        for key in "abc":  # if the key were free, the repeat would be done before these are
            await runtime.call("demo.pid", key=key)
        await failure("BUSY", runtime.resolve("k", done=False))
        assert [each.state for each in (await runtime.operations()).operations] == ["running"]
        assert not repeat.settled.is_set() and await pid_in("stuck") == old
        gate.open()
        assert (await other.result(), await repeat.result()) == (old, "done")
        assert old not in [process.pid for process in repeat.survivors]
        assert [each.worker_pid for each in await generations(runtime)] == [fresh]


async def test_shutdown_ends_a_worker_that_was_set_aside(begin, gate):
    async with opened(yield_after_cancel=0) as runtime:
        await install(runtime, ".", "demo", PACKAGE)
        other = await begin(runtime.call("demo.pid", {"script": f"touch running; {gate.wait}"}))
        await appears("running")
        stuck = await begin(runtime.call("demo.stick", key="k"))
        await pid_in("stuck")
        await stuck.cancel()
        await runtime.shutdown(drain=0)
        assert processes.alive() == []
        await failure("SHUTTING_DOWN", other.result())
    assert kinds()[-1] == "call_unknown"
