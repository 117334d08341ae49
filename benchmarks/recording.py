"""What the record of calls costs: a call that writes to it, and a command that reads all of it."""

import json
import statistics
import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path
from unittest import mock

import trio
from measure import interleave, pair, plain_python, ratio, repeat, verdict

from supervisor._common.location import Location
from supervisor._service.calls import operations
from supervisor._service.observing import CallNotes, Recorder
from supervisor._store import call_record
from supervisor.runtime import open_runtime

CALLS, CALL_ROUNDS, COMMAND_ROUNDS = 1000, 60, 15

PACKAGE = """
from supervisor.sdk import Context, tool

@tool
async def nothing(ctx: Context) -> None:
    pass
"""


async def compare_calls(runtime) -> None:
    """One runtime and one worker take both sides, so that only the recording differs."""
    calls = partial(repeat, partial(runtime.call, "bench.nothing"), CALLS)
    recorder, no_notes = runtime._service._host.recorder, CallNotes(None, None, False, list)

    async def recorded() -> None:
        await calls()
        await recorder.flush()  # or the other side would pay for the last batch

    async def unrecorded() -> None:
        with (
            mock.patch.object(Recorder, "begin", lambda *_: no_notes),
            mock.patch.object(operations, "record", lambda *_: None),
        ):
            await calls()

    ours, bare = await pair(recorded, unrecorded, CALL_ROUNDS)
    print(f"a trivial call with no record: {statistics.median(bare) / CALLS * 1e6:.0f} us")
    each = statistics.median(ours) / CALLS * 1e6
    verdict(f"{each:.0f} us with the record", ratio(ours, bare), at_most=1.05)


def fill_record(location: Location, entry: dict, fail_every: int) -> int:
    """Fill it to its bound with copies of a real entry, and return their number."""
    for path in Path(location.calls).iterdir():
        path.unlink()
    began, count = time.time() - 600, 0
    for segment in range(call_record.SEGMENTS):
        lines = bytearray()
        while len(lines) < call_record.SEGMENT_BYTES - 1024:
            count += 1
            error = None if count % fail_every else "TOOL_FAILED"
            copy = entry | {"id": f"{count:018}", "at": began + count / 1000, "error": error}
            lines += json.dumps(copy, separators=(",", ":")).encode() + b"\n"
        Path(location.calls, f"{int(began) + segment}.jsonl").write_bytes(lines)
    return count


async def compare_commands(python: str, location: Location) -> None:
    async def run(*arguments: str) -> None:
        argv = [python, "-m", "supervisor", *arguments]
        argv += ["--workspace", location.workspace, "--state", location.state]
        subprocess.run(argv, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=True)

    [entry], _ = call_record.find(location, call_record.Filter(), 1)
    for fail_every in (100, 1):
        count = fill_record(location, entry, fail_every)
        await run("call", "bench.nothing")  # its runtime saves the summary that `status` reads
        commands = ("status", "calls --failed", "calls --failed --json")
        seconds = await interleave({c: partial(run, *c.split()) for c in commands}, COMMAND_ROUNDS)
        base = seconds.pop("status")
        print(
            f"status beside {count} calls, of which {100 // fail_every}% failed: "
            f"{statistics.median(base) * 1e3:.0f} ms"
        )
        for name, times in seconds.items():
            each = statistics.median(times) * 1e3
            verdict(f"{each:.0f} ms for {name}", ratio(times, base), at_most=2)


async def main(folder: Path) -> None:
    (folder / "bench.py").write_text(PACKAGE)
    async with open_runtime(folder, folder / "state") as runtime:
        await runtime.promote("bench", await runtime.stage(folder / "bench.py"))
        await compare_calls(runtime)
    await compare_commands(plain_python(folder / "venv"), Location(folder, folder / "state"))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        trio.run(main, Path(name))
