"""Which timeout applies to a call."""

import trio

from supervisor.runtime import open_runtime
from support.packages import install


async def test_a_calls_timeout_is_its_own_else_its_tools_else_300(workspace, tmp_path, clock):
    body = """
        waiting, released = [], trio.Event()

        @tool
        async def plain(ctx):
            waiting.append(ctx)
            await released.wait()

        @tool(timeout=1000)
        async def slow(ctx):
            await plain(ctx)

        @tool
        async def count(ctx, release: bool = False):
            if release:
                released.set()
            return len(waiting)
    """
    ends = []

    async def call(tool, **options):
        try:
            ends.append(await runtime.call(tool, **options))
        except Exception as error:
            ends.append(str(error).partition(".")[2].partition(". ")[0])

    async with open_runtime(workspace) as runtime, trio.open_nursery() as nursery:
        await install(runtime, tmp_path, "p", body)
        clock.rate = 0
        nursery.start_soon(lambda: call("p.slow", timeout=100))
        nursery.start_soon(call, "p.plain")
        nursery.start_soon(call, "p.slow")
        nursery.start_soon(lambda: call("p.slow", timeout=None))
        while await runtime.call("p.count") < 4:
            pass
        for ended, seconds in enumerate([100.5, 200, 700], 1):
            clock.jump(seconds)
            while len(ends) < ended:
                await runtime.call("p.count")
        clock.jump(1e6)
        await runtime.call("p.count", {"release": True})
    assert ends == [
        "slow was stopped after 100 s",
        "plain was stopped after 300 s",
        "slow was stopped after 1000 s",
        None,
    ]
