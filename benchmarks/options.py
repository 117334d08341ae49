"""A flood through `tail_bytes`, and the forms of `exec` that need no trio."""

import asyncio
import statistics
import subprocess
import sys
from functools import partial

import trio
from measure import interleave, pair, ratio, verdict

from supervisor.exec import aio, blocking, open_supervisor

MIB = 1024 * 1024
FLOOD = ["dd", "if=/dev/zero", "bs=1M", "count=256", "status=none"]
TRUE = ["/bin/true"]
EACH = 50

# In a fresh interpreter, whose peak is not yet that of the peer's capture.
PEAK = f"""
import re, trio
from supervisor.exec import open_supervisor

def peak():
    return int(re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1])

async def main():
    async with open_supervisor() as runner:
        await runner.exec(["true"])
        before = peak()
        await runner.exec({FLOOD}, tail_bytes=65536)
        print(peak() - before)

trio.run(main)
"""


async def flood() -> None:
    capture = partial(subprocess.run, FLOOD, capture_output=True)
    async with open_supervisor() as runner:
        ours, theirs = await pair(
            partial(runner.exec, FLOOD, tail_bytes=65536),
            partial(trio.to_thread.run_sync, capture),
            rounds=30,  # the peer's time varies threefold, with its page faults
        )
    print(f"256 MiB through tail_bytes: {statistics.median(ours) * 1e3:.0f} ms")
    verdict("speed against subprocess.run", ratio(theirs, ours), at_least=3)
    measured = await trio.run_process([sys.executable, "-c", PEAK], capture_stdout=True)
    extra = int(measured.stdout) / 1024
    print(f"  extra memory: {extra:.1f} MiB (target under 16: {'met' if extra < 16 else 'MISSED'})")


async def without_trio() -> None:
    async def plain() -> None:
        pipe = asyncio.subprocess.PIPE
        for _ in range(EACH):
            process = await asyncio.create_subprocess_exec(*TRUE, stdout=pipe, stderr=pipe)
            await process.communicate()

    async def through_aio() -> None:
        for _ in range(EACH):
            await aio.run(TRUE)

    async def through_blocking() -> None:
        for _ in range(EACH):
            blocking.run(TRUE)

    contenders = {"asyncio": plain, "aio.run": through_aio, "blocking.run": through_blocking}
    seconds = await interleave(contenders, rounds=60)
    for name in ("aio.run", "blocking.run"):
        print(f"/bin/true through {name}: {statistics.median(seconds[name]) / EACH * 1e6:.0f} us")
        against = ratio(seconds[name], seconds["asyncio"])
        verdict("time against asyncio.create_subprocess_exec", against, at_most=1.3)


if __name__ == "__main__":
    trio.run(flood)
    asyncio.run(without_trio())
