"""A call of a plain `def` and of an asyncio tool, against the same call of a trio tool."""

import statistics
import tempfile
from functools import partial
from pathlib import Path

import trio
from measure import interleave, ratio, repeat, verdict

from supervisor.runtime import Runtime, open_runtime

CALLS, ROUNDS = 100, 60

PLAIN = """
from supervisor.sdk import BlockingContext, tool

@tool
def nothing(ctx: BlockingContext) -> None:
    pass

@tool
def true(ctx: BlockingContext) -> None:
    ctx.exec(["/bin/true"], check=True)
"""

ASYNC = """
from supervisor.sdk import Context, tool

@tool
async def nothing(ctx: Context) -> None:
    pass

@tool
async def true(ctx: Context) -> None:
    await ctx.exec(["/bin/true"], check=True)
"""

ON_ASYNCIO = """\
# /// script
# [tool.supervisor]
# loop = "asyncio"
# ///
"""

PACKAGES = {
    "async_on_trio": ASYNC,
    "async_on_asyncio": ON_ASYNCIO + ASYNC,
    "def_on_trio": PLAIN,
    "def_on_asyncio": ON_ASYNCIO + PLAIN,
}


async def compare(runtime: Runtime, tool: str, what: str) -> None:
    calls = {name: partial(runtime.call, f"{name}.{tool}") for name in PACKAGES}
    seconds = await interleave(
        {name: partial(repeat, call, CALLS) for name, call in calls.items()}, ROUNDS
    )
    base = seconds.pop("async_on_trio")
    print(f"A call of a trio tool that {what}: {statistics.median(base) / CALLS * 1e6:.0f} us")
    for name, times in seconds.items():
        each = statistics.median(times) / CALLS * 1e6
        verdict(f"{each:.0f} us for {name.replace('_', ' ')}", ratio(times, base), at_most=1.5)


async def main() -> None:
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        async with open_runtime(folder, folder / "state") as runtime:
            for name, source in PACKAGES.items():
                (folder / f"{name}.py").write_text(source)
                await runtime.promote(name, await runtime.stage(folder / f"{name}.py"))
            await compare(runtime, "nothing", "does nothing")
            await compare(runtime, "true", "runs /bin/true")


if __name__ == "__main__":
    trio.run(main)
