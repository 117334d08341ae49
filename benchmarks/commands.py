"""The cost of running /bin/true, with both output streams captured, beside Python's own runners."""

import asyncio
import contextlib
import json
import os
import platform
import statistics
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import trio
from measure import Step, interleave, ratio, repeat, stolen_seconds, verdict

from supervisor.exec import open_supervisor

ARGV = ["/bin/true"]
OURS, TRIO, PLAIN = "supervisor", "trio.run_process", "subprocess.run"

ratios: dict[str, dict[str, float]] = {}  # for the chart


async def in_trio(step: Step, at_once: int, each: int) -> None:
    async with trio.open_nursery() as nursery:
        for _ in range(at_once):
            nursery.start_soon(repeat, step, each)


async def in_asyncio(at_once: int, each: int) -> None:
    async def loop() -> None:
        for _ in range(each):
            pipe = asyncio.subprocess.PIPE
            process = await asyncio.create_subprocess_exec(*ARGV, stdout=pipe, stderr=pipe)
            await process.communicate()

    await asyncio.gather(*(loop() for _ in range(at_once)))


def in_threads(at_once: int, each: int) -> None:
    def loop(_: int) -> None:
        for _ in range(each):
            subprocess.run(ARGV, capture_output=True)

    with ThreadPoolExecutor(at_once) as threads:
        list(threads.map(loop, range(at_once)))


async def compare(title: str, at_once: int, each: int, rounds: int) -> dict[str, list[float]]:
    run_process = partial(trio.run_process, ARGV, capture_stdout=True, capture_stderr=True)
    apart = trio.to_thread.run_sync
    began, stolen = trio.current_time(), stolen_seconds()
    async with open_supervisor() as runner:
        figures = await interleave(
            {
                OURS: partial(in_trio, partial(runner.exec, ARGV), at_once, each),
                TRIO: partial(in_trio, run_process, at_once, each),
                "asyncio": partial(apart, lambda: asyncio.run(in_asyncio(at_once, each))),
                PLAIN: partial(apart, in_threads, at_once, each),
            },
            rounds,
        )
    share = (stolen_seconds() - stolen) / (trio.current_time() - began) / (os.cpu_count() or 1)
    print(f"{title} ({share:.0%} of the cores' time was stolen)")
    ratios[title] = {name: ratio(seconds, figures[TRIO]) for name, seconds in figures.items()}
    for name, seconds in figures.items():
        one = statistics.median(seconds) / (at_once * each)
        print(
            f"  {name:18}{one * 1e6:6.0f} us each{1 / one:7.0f} a second"
            f"{ratios[title][name]:7.2f}x trio's time"
        )
    return figures


@contextlib.contextmanager
def idle_processes(count: int) -> Iterator[None]:
    """They wait on a pipe, so they end with this process however it ends."""
    reader, writer = os.pipe()
    idlers = [subprocess.Popen(["cat"], stdin=reader) for _ in range(count)]
    try:
        yield
    finally:
        os.close(reader)
        os.close(writer)
        for idler in idlers:
            idler.wait()


async def main() -> None:
    cores = len(os.sched_getaffinity(0))
    print(f"Python {platform.python_version()}, trio {trio.__version__}, {cores} cores")
    alone = await compare("One at a time", at_once=1, each=50, rounds=60)
    verdict("time against trio", ratio(alone[OURS], alone[TRIO]), at_most=1.0)
    verdict("time against subprocess.run", ratio(alone[OURS], alone[PLAIN]), at_most=1.15)
    many = await compare("64 at once", at_once=64, each=10, rounds=16)
    for target in (1.5, 2):
        verdict("throughput against trio", ratio(many[TRIO], many[OURS]), at_least=target)
    with idle_processes(2000):
        crowded = await compare("Beside 2,000 idle processes", at_once=1, each=50, rounds=60)
    verdict("time against trio", ratio(crowded[OURS], crowded[TRIO]), at_most=1.0)
    for file in sys.argv[1:]:
        Path(file).write_text(json.dumps(ratios))


if __name__ == "__main__":
    trio.run(main)
