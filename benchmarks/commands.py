"""The cost of running /bin/true, with both output streams captured, beside Python's own runners."""

import contextlib
import json
import os
import platform
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import trio
from contender import CONTENDERS
from measure import Step, interleave, ratio, stolen_seconds, verdict

OURS, TRIO, PLAIN = "supervisor.exec", "trio.run_process", "subprocess.run"
HERE = Path(__file__).parent

programs = {name: [sys.executable, HERE / "contender.py", name] for name in CONTENDERS}
ratios: dict[str, dict[str, float]] = {}  # for the chart


@contextlib.contextmanager
def contender(name: str, at_once: int, each: int) -> Iterator[Step]:
    async def run_round() -> None:
        process.stdin.write(b"\n")
        if not process.stdout.readline():
            raise RuntimeError(f"the contender {name} has died")

    argv = [*programs[name], str(at_once), str(each)]
    pipe = subprocess.PIPE
    with subprocess.Popen(argv, stdin=pipe, stdout=pipe, bufsize=0) as process:
        yield run_round
        process.communicate()


async def compare(title: str, at_once: int, each: int, rounds: int) -> dict[str, list[float]]:
    began, stolen = trio.current_time(), stolen_seconds()
    with contextlib.ExitStack() as stack:
        steps = {name: stack.enter_context(contender(name, at_once, each)) for name in programs}
        figures = await interleave(steps, rounds)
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
    for name, peer, target in (
        (OURS, PLAIN, 1),
        ("blocking.run", PLAIN, 1),
        ("aio.run", "asyncio", 0.9),
    ):
        verdict(f"{name} against {peer}", ratio(alone[name], alone[peer]), at_most=target)
    many = await compare("64 at once", at_once=64, each=10, rounds=24)
    verdict("throughput against trio", ratio(many[TRIO], many[OURS]), at_least=2.4)
    with idle_processes(2000):
        crowded = await compare("Beside 2,000 idle processes", at_once=1, each=50, rounds=60)
    verdict("time against trio", ratio(crowded[OURS], crowded[TRIO]), at_most=1.0)
    for file in sys.argv[1:]:
        Path(file).write_text(json.dumps(ratios))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        floor = Path(folder, "floor")
        subprocess.run(["cc", "-O2", "-Wall", "-Werror", "-o", floor, HERE / "floor.c"], check=True)
        programs["posix_spawn in C"] = [floor]
        trio.run(main)
