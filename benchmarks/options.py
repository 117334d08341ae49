"""A flood through `tail_bytes`, beside a capture of all of it."""

import statistics
import subprocess
import sys
from functools import partial

import trio
from measure import pair, ratio, verdict

from supervisor.exec import open_supervisor

FLOOD = ["dd", "if=/dev/zero", "bs=1M", "count=256", "status=none"]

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


if __name__ == "__main__":
    trio.run(flood)
