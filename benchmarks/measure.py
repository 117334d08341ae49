"""Compares contenders in interleaved rounds, so that a drifting machine favours none."""

import statistics
import time
from collections.abc import Awaitable, Callable, Mapping


def interleave(
    contenders: Mapping[str, Callable[[], float]], rounds: int
) -> dict[str, list[float]]:
    """Each contender's figure in each round. The order rotates."""
    names = list(contenders)
    figures: dict[str, list[float]] = {name: [] for name in names}
    for round_number in range(rounds):
        shift = round_number % len(names)
        for name in names[shift:] + names[:shift]:
            figures[name].append(contenders[name]())
    return figures


def ratio(ours: list[float], theirs: list[float]) -> float:
    """The median of the rounds' ratios."""
    return statistics.median(a / b for a, b in zip(ours, theirs, strict=True))


async def seconds_each(step: Callable[[], Awaitable[object]], times: int) -> float:
    """The mean time of a step, run one after another, after a warm-up."""
    for _ in range(max(times // 10, 1)):
        await step()
    started = time.perf_counter()
    for _ in range(times):
        await step()
    return (time.perf_counter() - started) / times


def verdict(what: str, value: float, *, at_most: float = 1e9, at_least: float = 0) -> None:
    target = f"at least {at_least:g}" if at_least else f"at most {at_most:g}"
    met = "met" if at_least <= value <= at_most else "MISSED"
    print(f"  {what}: {value:.2f}x (target {target}: {met})")
