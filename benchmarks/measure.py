"""Compares contenders in interleaved rounds, so that a drifting machine favours none."""

import os
import statistics
import time
from collections.abc import Awaitable, Callable, Mapping

Step = Callable[[], Awaitable[object]]

_WARM_UP_ROUNDS = 2


async def interleave(contenders: Mapping[str, Step], rounds: int) -> dict[str, list[float]]:
    """The seconds that each contender took in each round. The order rotates."""
    names = list(contenders)
    seconds: dict[str, list[float]] = {name: [] for name in names}
    for number in range(_WARM_UP_ROUNDS + rounds):
        shift = number % len(names)
        for name in names[shift:] + names[:shift]:
            started = time.perf_counter()
            await contenders[name]()
            seconds[name].append(time.perf_counter() - started)
    return {name: figures[_WARM_UP_ROUNDS:] for name, figures in seconds.items()}


async def pair(ours: Step, theirs: Step, rounds: int) -> tuple[list[float], list[float]]:
    seconds = await interleave({"ours": ours, "theirs": theirs}, rounds)
    return seconds["ours"], seconds["theirs"]


async def repeat(step: Step, times: int) -> None:
    for _ in range(times):
        await step()


def ratio(ours: list[float], theirs: list[float]) -> float:
    """The median of the rounds' ratios."""
    return statistics.median(a / b for a, b in zip(ours, theirs, strict=True))


def stolen_seconds() -> float:
    """How long the cores of this virtual machine have had to wait for real ones."""
    with open("/proc/stat") as stat:
        return int(stat.readline().split()[8]) / os.sysconf("SC_CLK_TCK")


def verdict(what: str, value: float, *, at_most: float = 1e9, at_least: float = 0) -> None:
    target = f"at least {at_least:g}" if at_least else f"at most {at_most:g}"
    met = "met" if at_least <= value <= at_most else "MISSED"
    print(f"  {what}: {value:.2f}x (target {target}: {met})")
