"""Compares contenders in interleaved rounds, so that a drifting machine favours none."""

import os
import statistics
import sysconfig
import time
import venv
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path

Step = Callable[[], Awaitable[object]]

SOURCE = Path(__file__).resolve().parents[1] / "src"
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


def busy_seconds() -> float:
    """The CPU time of the whole machine, for work that is not done by our children alone."""
    with open("/proc/stat") as stat:
        user, nice, system, _, _, interrupts, deferred = map(int, stat.readline().split()[1:8])
    return (user + nice + system + interrupts + deferred) / os.sysconf("SC_CLK_TCK")


def stolen_seconds() -> float:
    """How long the cores of this virtual machine have had to wait for real ones."""
    with open("/proc/stat") as stat:
        return int(stat.readline().split()[8]) / os.sysconf("SC_CLK_TCK")


def plain_python(folder: Path, source: Path = SOURCE) -> str:
    """An interpreter that has our modules on its path, as after an ordinary install.

    The hook of an editable install would lengthen the bare start, and flatter the ratio.
    """
    venv.create(folder, symlinks=True)
    (site,) = folder.glob("lib/*/site-packages")
    paths = [source, sysconfig.get_path("purelib")]
    (site / "paths.pth").write_text("".join(f"{path}\n" for path in paths))
    return str(folder / "bin" / "python")


def verdict(what: str, value: float, *, at_most: float = 1e9, at_least: float = 0) -> None:
    target = f"at least {at_least:g}" if at_least else f"at most {at_most:g}"
    met = "met" if at_least <= value <= at_most else "MISSED"
    print(f"  {what}: {value:.2f}x (target {target}: {met})")
