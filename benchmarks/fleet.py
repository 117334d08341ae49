"""A fleet beside a bare Ray task, how it scales, and what a call costs its head.

It runs inside the tests' cluster, which has no route out: see `make bench-fleet`.
"""

import statistics
import subprocess
import sys
import time
from functools import partial

import psutil
import trio
from measure import interleave, ratio, repeat, verdict

from supervisor.client import connect_async
from supervisor.fleet import open_fleet
from support import cluster

COMMANDS, ROUNDS = 100, 20
WAITING = ["sleep", "0.5"]
SLOTS, WAVES = 16, 8  # of each node, and how often they are all filled
CALL_SECONDS = 5

PACKAGE = """
from supervisor.sdk import Context, tool

@tool
async def nothing(ctx: Context) -> None:
    pass

@tool
async def command(ctx: Context) -> None:
    await ctx.exec(["/bin/true"])
"""

# In a process of its own, so that Ray's threads do not slow the other side down.
BARE_RAY = f"""
import subprocess, sys, ray

ray.init(log_to_driver=False, logging_level="ERROR")

@ray.remote
def run(argv):
    return subprocess.run(argv, capture_output=True)

for line in sys.stdin:
    for _ in range({COMMANDS}):
        ray.get(run.remote(["/bin/true"]))
    print(flush=True)
"""


async def compare_with_a_task() -> None:
    argv, pipe = [sys.executable, "-c", BARE_RAY], subprocess.PIPE
    with subprocess.Popen(argv, stdin=pipe, stdout=pipe, bufsize=0) as peer:

        async def tasks() -> None:
            peer.stdin.write(b"\n")
            assert await trio.to_thread.run_sync(peer.stdout.readline)

        async with open_fleet(cluster.RAY_ADDRESS) as fleet:
            contenders = {
                "on any node": partial(repeat, partial(fleet.exec, ["/bin/true"]), COMMANDS),
                "on one node": partial(
                    repeat, partial(fleet.exec, ["/bin/true"], node="n1"), COMMANDS
                ),
                "tasks": tasks,
            }
            seconds = await interleave(contenders, ROUNDS)
    bare = seconds.pop("tasks")
    print(f"/bin/true in a bare Ray task: {statistics.median(bare) / COMMANDS * 1e3:.2f} ms")
    for name, times in seconds.items():
        each = statistics.median(times) / COMMANDS * 1e3
        verdict(f"{each:.2f} ms with fleet.exec {name}", ratio(times, bare), at_most=1.15)


async def compare_sizes() -> None:
    async with open_fleet(cluster.RAY_ADDRESS, max_running=SLOTS) as fleet:

        async def batch(node: str | None) -> None:
            async with trio.open_nursery() as nursery:
                for _ in range(3 * SLOTS * WAVES):
                    nursery.start_soon(partial(fleet.exec, WAITING, node=node))

        seconds = await interleave({"one": partial(batch, "n1"), "all": partial(batch, None)}, 3)
    rate = 3 * SLOTS * WAVES / statistics.median(seconds["one"])
    print(f"{' '.join(WAITING)} on one node with {SLOTS} slots: {rate:.1f} a second")
    verdict("on three nodes", ratio(seconds["one"], seconds["all"]), at_least=2.8)


def cpu_seconds(head: psutil.Process) -> tuple[float, float]:
    """Those of the runtime, and of its descendants, of which Ray's driver is one."""

    def of(process: psutil.Process) -> float:
        return sum(process.cpu_times()[:2])

    return of(head), sum(map(of, head.children(recursive=True)))


async def head_cost(client, head: psutil.Process, tool: str, callers: int) -> None:
    count = 0

    async def keep_calling() -> None:
        nonlocal count
        while time.monotonic() < end:
            await client.call(tool)
            count += 1

    before, end = cpu_seconds(head), time.monotonic() + CALL_SECONDS
    async with trio.open_nursery() as nursery:
        for _ in range(callers):
            nursery.start_soon(keep_calling)
    own, driver = ((b - a) / count * 1e3 for a, b in zip(before, cpu_seconds(head), strict=True))
    met = "met" if own + driver <= 1 else "MISSED"
    print(
        f"  {tool}, {callers} at once, {count / CALL_SECONDS:.0f} a second: {own:.2f} ms in the "
        f"runtime and {driver:.2f} in the driver, {own + driver:.2f} ms (target at most 1: {met})"
    )


async def measure_head() -> None:
    workspace = cluster.shared() / "workspace"
    workspace.mkdir()
    (workspace / "bench.py").write_text(PACKAGE)
    argv = [sys.executable, "-m", "supervisor", "serve", "--ray", cluster.RAY_ADDRESS]
    with subprocess.Popen(argv, cwd=workspace, stderr=subprocess.PIPE) as serving:
        try:
            next(line for line in serving.stderr if b'"event": "ready"' in line)
            head = psutil.Process(serving.pid)
            async with connect_async(workspace) as client:
                await client.promote("bench", await client.stage(workspace / "bench.py"))
                before = sum(cpu_seconds(head))
                await trio.sleep(CALL_SECONDS)
                idle = (sum(cpu_seconds(head)) - before) / CALL_SECONDS
                print(f"the head's CPU time: {idle * 1e3:.0f} ms a second when idle. For a call:")
                for tool in ("bench.nothing", "bench.command"):
                    for callers in (1, 8, 64):
                        await head_cost(client, head, tool, callers)
        finally:
            serving.terminate()


PARTS = {"task": compare_with_a_task, "sizes": compare_sizes, "head": measure_head}

if __name__ == "__main__":
    if not cluster.is_inside():
        sys.exit("Ray must have no route out, so run this with `make bench-fleet`.")
    for part in sys.argv[1:] or PARTS:
        trio.run(PARTS[part])
