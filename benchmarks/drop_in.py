"""`supervisor.subprocess.run` against the standard function."""

import shutil
import statistics
import subprocess as standard
import sys
import tempfile
from functools import partial
from pathlib import Path

import trio
from measure import interleave, pair, plain_python, ratio, verdict

from supervisor import subprocess as ours

TRUE = ["/bin/true"]
FLOOR = Path(__file__).with_name("two_forks.c")


async def call(module, argv):
    module.run(argv, capture_output=True, check=True)


def milliseconds(seconds: list[float]) -> str:
    return f"{statistics.median(seconds) * 1e3:.2f} ms"


async def command(argv: list[str], floor: Path, rounds: int, at_most: float) -> None:
    contenders = {
        "ours": partial(call, ours, argv),
        "standard": partial(call, standard, argv),
        "floor": partial(call, standard, [floor, *argv]),
    }
    seconds = await interleave(contenders, rounds)
    print(f"{' '.join(argv)}: {milliseconds(seconds['ours'])}", end=" ")
    print(f"against {milliseconds(seconds['standard'])}")
    verdict("time", ratio(seconds["ours"], seconds["standard"]), at_most=at_most)
    print(f"  the floor: {ratio(seconds['floor'], seconds['standard']):.2f}x")


async def script(python: str) -> None:
    use = f"subprocess.run({TRUE}, capture_output=True)"
    sources = (f"from supervisor import subprocess; {use}", f"import subprocess; {use}")
    steps = (partial(call, standard, [python, "-c", source]) for source in sources)
    with_ours, with_theirs = await pair(*steps, rounds=200)
    print(f"A whole script: {milliseconds(with_ours)} against {milliseconds(with_theirs)}")
    verdict("time", ratio(with_ours, with_theirs), at_most=1.2)


async def main(folder: Path) -> None:
    floor = folder / "floor"
    standard.run(["cc", "-O2", "-o", floor, FLOOR], check=True)
    await command(TRUE, floor, 2000, at_most=2)
    await command([shutil.which("sleep") or sys.exit("no sleep"), "0.01"], floor, 300, at_most=1.1)
    await script(plain_python(folder / "venv"))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        trio.run(main, Path(name))
