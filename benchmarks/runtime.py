"""The runtime under promotion, and the cost of a call, of the command line and of a start."""

import statistics
import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path

import trio
from measure import pair, plain_python, ratio, repeat, verdict

from supervisor._common.location import Location
from supervisor._store.store import Store
from supervisor.errors import SupervisorError
from supervisor.runtime import Runtime, open_runtime

CHANGES, CALLERS = 200, 32

PACKAGE = """
from supervisor.sdk import Context, tool

@tool
async def true(ctx: Context) -> int:
    await ctx.exec(["/bin/true"], check=True)
    return {version}

@tool
async def nothing(ctx: Context) -> None:
    pass
"""


def write_version(folder: Path, version: int) -> Path:
    path = folder / "bench.py"
    path.write_text(PACKAGE.format(version=version))
    return path


async def promote(runtime: Runtime, digest: str, _number: int) -> None:
    await runtime.promote("bench", digest)


async def try_out(runtime: Runtime, digest: str, number: int) -> None:
    """In turn: the runtime promotes it, the operator does, and the operator withdraws it."""
    good_calls = 20 if number % 3 == 0 else 10**6
    await runtime.promote("bench", digest, canary=50, canary_calls=good_calls)
    while (canary := (await runtime.status()).packages["bench"].canary) and (
        number % 3 == 0 or canary.calls < 20
    ):
        await trio.sleep(0.01)
    if number % 3 == 1:
        await runtime.promote("bench", digest)
    elif number % 3 == 2:
        await runtime.rollback("bench")


async def changes_under_load(folder: Path, what: str, change) -> None:
    answered, failures, versions = 0, [], set()
    async with open_runtime(folder, folder / what) as runtime:

        async def keep_calling() -> None:
            nonlocal answered
            while not finished:
                try:
                    versions.add(await runtime.call("bench.true"))
                    answered += 1
                except SupervisorError as error:
                    failures.append(error)

        await runtime.promote("bench", await runtime.stage(write_version(folder, 0)))
        finished, started = False, time.perf_counter()
        async with trio.open_nursery() as nursery:
            for _ in range(CALLERS):
                nursery.start_soon(keep_calling)
            for number in range(1, CHANGES + 1):
                await change(runtime, await runtime.stage(write_version(folder, number)), number)
            finished = True
    print(f"{CHANGES} {what} under {CALLERS} busy callers")
    print(
        f"  {answered} calls to {len(versions)} versions in {time.perf_counter() - started:.0f} s"
    )
    print(f"  failed calls: {len(failures)} (target 0: {'MISSED' if failures else 'met'})")
    for error in failures[:3]:
        print(f"  {error}")


async def call_against_trio(folder: Path) -> None:
    each = 50
    run_process = partial(trio.run_process, ["/bin/true"], capture_stdout=True, capture_stderr=True)
    async with open_runtime(folder, folder / "state") as runtime:
        await runtime.promote("bench", await runtime.stage(write_version(folder, 0)))
        ours, theirs = await pair(
            partial(repeat, partial(runtime.call, "bench.true"), each),
            partial(repeat, run_process, each),
            rounds=40,
        )
    print(f"A call that runs /bin/true: {statistics.median(ours) / each * 1e6:.0f} us")
    verdict("time against trio.run_process", ratio(ours, theirs), at_most=1.15)


async def command_line_against_python(folder: Path) -> None:
    python = plain_python(folder / "venv")
    command = [python, "-c", "from supervisor.cli import main; main()"]  # what the script does
    where = ["--workspace", str(folder), "--state", str(folder / "state")]
    with subprocess.Popen([*command, "serve", *where], stderr=subprocess.PIPE) as server:
        try:
            server.stderr.readline()  # its first log line says that it is ready
            run = partial(trio.run_process, stdout=subprocess.DEVNULL)
            ours, theirs = await pair(
                partial(run, [*command, "call", "bench.nothing", *where]),
                partial(run, [python, "-c", "pass"]),
                rounds=60,
            )
        finally:
            server.terminate()
            server.communicate()
    print(f"`supervisor call` to a serving runtime: {statistics.median(ours) * 1e3:.0f} ms")
    verdict("time against `python -c pass`", ratio(ours, theirs), at_most=5)


def write_history(folder: Path, state: Path, promotions: int) -> None:
    store = Store(Location(folder, state))
    for version in range(promotions):
        digest = store.stage("bench", PACKAGE.format(version=version).encode(), "benchmark")
        for kind in ("promoting", "promoted"):
            store.record(kind, "bench", digest, actor="benchmark")
    store.close()


async def start_against_history(folder: Path) -> None:
    async def start(state: Path) -> None:
        async with open_runtime(folder, state):
            pass

    for promotions in (300, 3000):
        write_history(folder, folder / str(promotions), promotions)
    long, short = await pair(
        partial(start, folder / "3000"), partial(start, folder / "300"), rounds=200
    )
    print(f"Opening a runtime after 3,000 promotions: {statistics.median(long) * 1e3:.1f} ms")
    verdict("time against 300, with 5% for noise", ratio(long, short), at_most=1.05)


async def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        await call_against_trio(Path(name))
        await command_line_against_python(Path(name))
        await start_against_history(Path(name))
        await changes_under_load(Path(name), "promotions", promote)
        await changes_under_load(Path(name), "canaries", try_out)


if __name__ == "__main__":
    trio.run(main)
