"""The CPU time of a worker's start, beside that of another commit: worker_start.py REVISION."""

import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from measure import SOURCE, plain_python, ratio, verdict

PACKAGE = """
import time
from supervisor.sdk import Context, tool

@tool
async def cpu(ctx: Context) -> float:
    return time.process_time()
"""

# It prints the CPU time that a new worker has used by its first call.
HOST = """
import sys, tempfile, trio
from supervisor.runtime import open_runtime

async def main():
    for _ in sys.stdin:
        async with open_runtime(".", tempfile.mkdtemp(dir=".")) as runtime:
            await runtime.promote("bench", await runtime.stage("bench.py"))
            seconds = await runtime.call("bench.cpu")
        print(seconds, flush=True)

trio.run(main)
"""

# What a worker cannot do without. As in a worker, the collector is off during imports.
FLOOR = "import gc; gc.disable(); import msgspec, time, trio; print(time.process_time())"


def host(folder: Path, source: Path) -> subprocess.Popen[bytes]:
    python, pipe = plain_python(folder, source), subprocess.PIPE
    (folder / "bench.py").write_text(PACKAGE)
    return subprocess.Popen([python, "-c", HOST], cwd=folder, stdin=pipe, stdout=pipe, bufsize=0)


def start_worker(process: subprocess.Popen[bytes]) -> float:
    process.stdin.write(b"\n")
    return float(process.stdout.readline())


def main(folder: Path, revision: str) -> None:
    archive = subprocess.check_output(["git", "archive", revision], cwd=SOURCE.parent)
    subprocess.run(["tar", "-x"], input=archive, cwd=folder, check=True)
    with host(folder / "a", SOURCE) as new, host(folder / "b", folder / "src") as old:
        floor = [new.args[0], "-c", FLOOR]
        rounds = [
            (start_worker(new), start_worker(old), float(subprocess.check_output(floor)))
            for _ in range(32)
        ]
    ours, theirs, least = zip(*rounds[2:], strict=True)
    times = " against ".join(f"{statistics.median(each) * 1e3:.0f} ms" for each in (ours, theirs))
    print(f"A worker's start: {times} of CPU")
    verdict(f"CPU against {revision}", ratio(ours, theirs), at_most=0.7)
    print(f"  importing only trio and msgspec: {ratio(least, theirs):.2f}x")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name), *sys.argv[1:])
