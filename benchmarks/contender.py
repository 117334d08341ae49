"""One way to run /bin/true, in a process of its own: contender.py NAME AT_ONCE EACH.

It runs a round for each line on stdin, and answers with a line. In a shared process every peer's
spawn would pay for closing the descriptors of our pool.
"""

import asyncio
import subprocess
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import trio
from measure import Step, repeat

from supervisor.exec import aio, blocking, open_supervisor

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


async def asyncio_command() -> None:
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(*ARGV, stdout=pipe, stderr=pipe)
    await process.communicate()


def in_asyncio(step: Step, at_once: int, each: int) -> None:
    async def main() -> None:
        for _ in rounds():
            await asyncio.gather(*(repeat(step, each) for _ in range(at_once)))

    asyncio.run(main())


def in_threads(step: Callable[[], object], at_once: int, each: int) -> None:
    def loop(_: int) -> None:
        for _ in range(each):
            step()

    with ThreadPoolExecutor(at_once) as threads:
        for _ in rounds():
            list(threads.map(loop, range(at_once)))


CONTENDERS = {
    "supervisor.exec": partial(trio.run, with_supervisor),
    "aio.run": partial(in_asyncio, partial(aio.run, ARGV)),
    "blocking.run": partial(in_threads, partial(blocking.run, ARGV)),
    "trio.run_process": partial(trio.run, with_trio),
    "asyncio": partial(in_asyncio, asyncio_command),
    "subprocess.run": partial(in_threads, partial(subprocess.run, ARGV, capture_output=True)),
}

if __name__ == "__main__":
    CONTENDERS[sys.argv[1]](*map(int, sys.argv[2:]))
