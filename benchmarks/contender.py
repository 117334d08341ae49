"""One way to run /bin/true, in a process of its own: contender.py NAME AT_ONCE EACH.

It runs a round for each line on stdin, and answers with a line. In a shared process every peer's
spawn would pay for closing the descriptors of our pool.
"""

import asyncio
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import trio
from measure import Step, repeat

from supervisor.exec import open_supervisor

ARGV = ["/bin/true"]


def rounds() -> Iterator[None]:
    for _ in sys.stdin:
        yield
        print(flush=True)


async def in_trio(step: Step, at_once: int, each: int) -> None:
    for _ in rounds():
        async with trio.open_nursery() as nursery:
            for _ in range(at_once):
                nursery.start_soon(repeat, step, each)


async def with_supervisor(at_once: int, each: int) -> None:
    async with open_supervisor() as runner:
        await in_trio(partial(runner.exec, ARGV), at_once, each)


async def with_trio(at_once: int, each: int) -> None:
    step = partial(trio.run_process, ARGV, capture_stdout=True, capture_stderr=True)
    await in_trio(step, at_once, each)


async def with_asyncio(at_once: int, each: int) -> None:
    async def step() -> None:
        pipe = asyncio.subprocess.PIPE
        process = await asyncio.create_subprocess_exec(*ARGV, stdout=pipe, stderr=pipe)
        await process.communicate()

    for _ in rounds():
        await asyncio.gather(*(repeat(step, each) for _ in range(at_once)))


def with_threads(at_once: int, each: int) -> None:
    def loop(_: int) -> None:
        for _ in range(each):
            subprocess.run(ARGV, capture_output=True)

    with ThreadPoolExecutor(at_once) as threads:
        for _ in rounds():
            list(threads.map(loop, range(at_once)))


CONTENDERS = {
    "supervisor": partial(trio.run, with_supervisor),
    "trio.run_process": partial(trio.run, with_trio),
    "asyncio": lambda at_once, each: asyncio.run(with_asyncio(at_once, each)),
    "subprocess.run": with_threads,
}

if __name__ == "__main__":
    CONTENDERS[sys.argv[1]](*map(int, sys.argv[2:]))
