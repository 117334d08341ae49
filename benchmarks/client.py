"""A trivial call through each client, against the same call on a `Runtime` in this process."""

import asyncio
import statistics
import tempfile
from functools import partial
from pathlib import Path

import trio
from measure import interleave, ratio, repeat, verdict

from supervisor.client import connect, connect_async
from supervisor.runtime import open_runtime

CALLS, ROUNDS = 100, 60

PACKAGE = """
from supervisor.sdk import Context, tool

@tool
async def nothing(ctx: Context) -> None:
    pass

@tool
async def true(ctx: Context) -> None:
    await ctx.exec(["/bin/true"], check=True)
"""


async def compare(tool: str, runtime, blocking, under_trio, under_asyncio, loop) -> None:
    async def call_blocking() -> None:
        blocking.call(tool)

    def calls_under_asyncio() -> None:
        loop.run(repeat(partial(under_asyncio.call, tool), CALLS))

    seconds = await interleave(
        {
            "Runtime": partial(repeat, partial(runtime.call, tool), CALLS),
            "blocking": partial(repeat, call_blocking, CALLS),
            "trio": partial(repeat, partial(under_trio.call, tool), CALLS),
            "asyncio": partial(trio.to_thread.run_sync, calls_under_asyncio),
        },
        ROUNDS,
    )
    base = seconds.pop("Runtime")
    print(f"{tool} on a Runtime: {statistics.median(base) / CALLS * 1e6:.0f} us")
    for name, times in seconds.items():
        each = statistics.median(times) / CALLS * 1e6
        verdict(f"{each:.0f} us through the {name} client", ratio(times, base), at_most=1.5)


async def main(folder: Path, loop: asyncio.Runner, under_asyncio) -> None:
    with connect(folder, folder / "served") as blocking:
        async with (
            open_runtime(folder, folder / "embedded") as runtime,
            connect_async(folder, folder / "served") as under_trio,
        ):
            for each in (runtime, under_trio):
                await each.promote("bench", await each.stage(folder / "bench.py"))
            for tool in ("bench.nothing", "bench.true"):
                await compare(tool, runtime, blocking, under_trio, under_asyncio, loop)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name, asyncio.Runner() as loop:
        Path(name, "bench.py").write_text(PACKAGE)
        connection = connect_async(name, Path(name, "served"))
        try:
            trio.run(main, Path(name), loop, loop.run(connection.__aenter__()))
        finally:
            loop.run(connection.__aexit__(None, None, None))
