"""The cost of running /bin/true, with both output streams captured, beside Python's own runners."""

import asyncio
import contextlib
import os
import platform
import statistics
import subprocess
import time
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import trio
from measure import interleave, ratio, seconds_each, verdict

from supervisor.exec import open_supervisor

ARGV = ["/bin/true"]
ROUNDS = 11
OURS, TRIO = "supervisor", "trio.run_process"

Step = Callable[[], Awaitable[object]]


async def in_trio(step: Step, at_once: int, times: int) -> float:
    async def burst(each: int) -> None:
        async def loop() -> None:
            for _ in range(each):
                await step()

        async with trio.open_nursery() as nursery:
            for _ in range(at_once):
                nursery.start_soon(loop)

    await burst(5)
    started = time.perf_counter()
    await burst(times // at_once)
    return (time.perf_counter() - started) / times


async def with_supervisor(at_once: int, times: int) -> float:
    async with open_supervisor() as runner:
        return await in_trio(partial(runner.exec, ARGV), at_once, times)


async def with_trio(at_once: int, times: int) -> float:
    step = partial(trio.run_process, ARGV, capture_stdout=True, capture_stderr=True)
    return await in_trio(step, at_once, times)


async def with_asyncio(at_once: int, times: int) -> float:
    async def step() -> None:
        pipe = asyncio.subprocess.PIPE
        process = await asyncio.create_subprocess_exec(*ARGV, stdout=pipe, stderr=pipe)
        await process.communicate()

    each = [seconds_each(step, times // at_once) for _ in range(at_once)]
    return statistics.mean(await asyncio.gather(*each)) / at_once


def with_subprocess(at_once: int, times: int) -> float:
    def loop(each: int) -> None:
        for _ in range(each):
            subprocess.run(ARGV, capture_output=True)

    with ThreadPoolExecutor(at_once) as threads:
        list(threads.map(loop, [5] * at_once))
        started = time.perf_counter()
        list(threads.map(loop, [times // at_once] * at_once))
        return (time.perf_counter() - started) / times


def compare(title: str, at_once: int, times: int) -> dict[str, list[float]]:
    figures = interleave(
        {
            OURS: lambda: trio.run(with_supervisor, at_once, times),
            TRIO: lambda: trio.run(with_trio, at_once, times),
            "asyncio": lambda: asyncio.run(with_asyncio(at_once, times)),
            "subprocess.run": lambda: with_subprocess(at_once, times),
        },
        ROUNDS,
    )
    print(title)
    for name, rounds in figures.items():
        each = statistics.median(rounds)
        print(
            f"  {name:18}{each * 1e6:6.0f} us each{1 / each:7.0f} a second"
            f"{ratio(rounds, figures[TRIO]):7.2f}x trio's time"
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


def main() -> None:
    print(f"Python {platform.python_version()}, trio {trio.__version__}, {os.cpu_count()} cores")
    alone = compare("One at a time", 1, 300)
    verdict("time against trio", ratio(alone[OURS], alone[TRIO]), at_most=1.0)
    many = compare("64 at once", 64, 1280)
    verdict("throughput against trio", ratio(many[TRIO], many[OURS]), at_least=1.5)
    with idle_processes(2000):
        crowded = compare("One at a time, beside 2,000 idle processes", 1, 300)
    verdict("time against trio", ratio(crowded[OURS], crowded[TRIO]), at_most=1.0)


if __name__ == "__main__":
    main()
