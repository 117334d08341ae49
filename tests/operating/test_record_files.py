"""The record's files: their bounds, damage to them, and a disk that fails."""

import contextlib
import json
import os
import resource
import shutil
import stat
import time

import pytest

from supervisor.client import connect
from supervisor.errors import SupervisorError
from support import cli, in_process, processes, recording
from support.packages import tuned_runtime
from support.recording import given_segment, line, segments, total
from support.running import failure

MIB = 1024 * 1024
DAY = 24 * 60 * 60
COMMAND = {"program": "true", "ended": "exited", "code": 0, "duration": 0.1}

GARBLED = [
    *(text + b"\n" for text in (b"", b"\0" * 99, b"\xff\xfe", b"[]", b'"tool":"', b"[" * 9999)),
    line()[:40] + line(),
    line(id="\ud800"),
    line(tool="probe.\ud800"),
    *(line(**{name: [7]}) for name in json.loads(line())),
    *(line(at=at) for at in (1e300, float("nan"), -1e18)),
    line(duration=float("inf")),
    line(duration=10**400),
    line(commands={}),
    *(line(commands=[COMMAND | {name: [7]}]) for name in COMMAND),
    *(line(**{name: ["x"]}) for name in ("counts_as", "tally", "leftovers", "commands_left_out")),
    *(line(trial=trial) for trial in (7, [1, 2], [1, 1.5, 0, 0, 0], "abcde")),
    line(tally={"exited": 10**400}),
]


def opened(**options):
    return tuned_runtime(".", starters={}, **options)


async def call_nothing(runtime, times=1):
    """A call that costs no worker."""
    for _ in range(times):
        await failure("NOT_FOUND", runtime.call("no.tool"))


def kept():
    return in_process.document("calls")["calls"]


def counted():
    return total(in_process.run("metrics").stdout, "calls_total")


def test_reading_the_record_starts_no_runtime_and_creates_no_state():
    assert in_process.document("calls") == {"calls": [], "dropped": 0}
    assert in_process.run("calls").stdout == "No call is recorded.\n"
    assert counted() == 0
    in_process.run("status")
    assert os.listdir(os.environ["XDG_STATE_HOME"]) == []


async def test_the_record_survives_a_restart_and_only_its_owner_can_read_it():
    for _ in range(2):
        async with opened() as runtime:
            await call_nothing(runtime, 2)
    assert (len({call["id"] for call in kept()}), counted()) == (4, 4)
    paths = [recording.folder(), *recording.folder().iterdir()]
    assert [stat.S_IMODE(path.stat().st_mode) for path in paths] == [0o700, 0o600, 0o600]


async def test_a_full_record_loses_its_oldest_calls_but_not_their_counts():
    cli.given_probe()
    padding = 2 * MIB - len(line(id="")) - 20
    given = [given_segment(line(id="x" * padding), age=100 - n) for n in range(8)]
    async with opened() as runtime:
        await call_nothing(runtime)
    *older, _ = segments()
    assert older == given[1:]
    assert sum(path.stat().st_size for path in segments()) <= 16 * MIB
    assert (kept()[-1]["tool"], counted()) == ("no.tool", 9)


async def test_calls_are_forgotten_after_a_week():
    cli.given_probe()
    for name, age in (("stale", 7.1 * DAY), ("fresh", 6.9 * DAY)):
        then = time.time() - age
        os.utime(given_segment(line(id=name, at=then), age=age), (then, then))
    _, fresh = segments()
    assert [call["id"] for call in kept()] == ["fresh"]
    async with opened() as runtime:
        await call_nothing(runtime)
    assert (segments()[0], len(segments()), counted()) == (fresh, 2, 3)


async def test_garbled_and_torn_lines_are_skipped_and_cost_no_other_call():
    cli.given_probe()
    whole = line(id="whole", commands=[COMMAND], tally={"exited": 1}, trial=[1, 1, 0, 0, 0])
    given_segment(*GARBLED, whole, line()[:-9])
    (recording.folder() / "007.jsonl").write_bytes(line())
    assert ([call["id"] for call in kept()], counted()) == (["whole"], 1)
    assert in_process.document("status")["packages"]["probe"]["recent"]["calls"] == 1
    assert in_process.run("calls").stdout.count("probe.pid") == 1
    async with opened() as runtime:
        await call_nothing(runtime)
    assert ([call["tool"] for call in kept()], counted()) == (["probe.pid", "no.tool"], 2)


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[:-9],
        lambda data: b"[]",
        lambda data: data.replace(b'"durations":{"":[', b'"durations":{"":["x",'),
        lambda data: data.replace(b'"NOT_FOUND":2', b'"NOT_FOUND":7'),
    ],
    ids=["empty", "cut short", "a list", "another shape", "another count"],
)
async def test_a_damaged_summary_is_counted_again_from_the_record(damage):
    async with opened() as runtime:
        await call_nothing(runtime, 2)
    path = recording.folder() / "summary.json"
    damaged = damage(path.read_bytes())
    assert damaged != path.read_bytes()
    path.write_bytes(damaged)
    in_process.run("status")
    assert (len(kept()), counted()) == (2, 2)
    async with opened() as runtime:
        await call_nothing(runtime)
    assert counted() == 3


async def test_a_record_that_cannot_be_written_fails_no_call_and_is_taken_up_again():
    cli.given_probe()
    recording.folder().write_text("a file in the folder's place")
    logged = []
    async with opened(start=50, ping=50, log=lambda event, **_: logged.append(event)) as runtime:
        for dropped in (1, 2):
            assert await runtime.call("probe.sh", {"script": "echo well"}) == "well\n"

            async def is_counted(dropped=dropped):
                return (
                    total((await runtime.metrics()).text, "call_records_dropped_total") == dropped
                )

            await processes.until(is_counted)
        recording.folder().unlink()
        await runtime.call("probe.pid")
    reply = in_process.document("calls")
    assert ([call["tool"] for call in reply["calls"]], reply["dropped"]) == (["probe.pid"], 2)
    assert (counted(), logged.count("call_record_failed")) == (3, 1)
    assert "2 call(s) could not be recorded" in in_process.run("calls").stderr


def test_a_disk_that_fills_up_within_a_line_costs_only_that_call(serve):
    with connect() as client:

        def call(tool):
            with pytest.raises(SupervisorError, match="NOT_FOUND"):
                client.call(tool)

        call("no.first")
        processes.block_until(kept)
        limits = resource.prlimit(serve.pid, resource.RLIMIT_FSIZE)
        room = segments()[0].stat().st_size + 30
        resource.prlimit(serve.pid, resource.RLIMIT_FSIZE, (room, limits[1]))
        call("no.second")
        processes.block_until(lambda: total(client.metrics().text, "call_records_dropped_total"))
        resource.prlimit(serve.pid, resource.RLIMIT_FSIZE, limits)
        call("no.third")
        client.shutdown()
    reply = in_process.document("calls")
    assert [call["tool"] for call in reply["calls"]] == ["no.first", "no.third"]
    assert (reply["dropped"], counted()) == (1, 3)


@pytest.fixture
def end_stall(workspace, no_process_outlives_the_test):
    """A runtime's first write appends its calls, and then stalls as it opens this named pipe."""
    cli.given_probe()
    recording.folder().mkdir()
    path = recording.folder() / "summary.json.new"
    os.mkfifo(path)
    with contextlib.ExitStack() as stack:
        yield lambda: stack.enter_context(
            path.rename(path.parents[1] / "pipe").open("r+b", buffering=0)
        )


async def test_calls_go_on_while_the_disk_stalls_and_those_without_room_are_counted(end_stall):
    async with opened(start=50, ping=50) as runtime:
        await call_nothing(runtime)
        await processes.until(kept)
        for _ in range(3000):
            await failure("NOT_FOUND", runtime.call("no." + "🐘" * 200))
        assert await runtime.call("probe.sh", {"script": "echo well"}) == "well\n"
        assert len(kept()) == 1
        end_stall()
    dropped = in_process.document("calls", "--limit", "1")["dropped"]
    assert dropped > 0
    assert (len(kept()) + dropped, counted()) == (3002, 3002)


@pytest.mark.usefixtures("end_stall")
def test_a_stalled_disk_does_not_keep_the_runtime_from_ending():
    with cli.started("serve") as serve:
        cli.logged(serve, "ready")
        in_process.refusal("NOT_FOUND", "call", "no.tool")
        processes.block_until(kept)
        serve.terminate()
        processes.block_until(lambda: serve.poll() is not None)
        assert serve.returncode == 0


def test_a_call_that_a_killed_runtime_left_open_is_no_success():
    cli.given_probe()
    with cli.serving() as serve, cli.Wire() as wire:
        cli.call("probe.pid")
        processes.block_until(kept)
        wire.send("call", **cli.call_params("probe.sh", script=cli.STAY))
        cli.wait_for_file("running")
        cli.call("probe.pid")
        processes.block_until(lambda: len(kept()) > 1)
        serve.kill()
    processes.block_until(lambda: not processes.alive())
    assert [(call["tool"], call["error"]) for call in kept()] == [("probe.pid", None)] * 2
    assert counted() == 2


async def test_deleting_the_record_under_a_runtime_loses_no_later_call():
    async with opened() as runtime:
        await call_nothing(runtime, 2)
        await runtime.calls()
        shutil.rmtree(recording.folder())
        await call_nothing(runtime)
    assert (len(kept()), counted()) == (1, 3)


async def test_backup_verify_and_gc_leave_the_record_alone(tmp_path):
    cli.given_probe()
    given_segment(b"garbled\n", line())
    async with opened() as runtime:
        await runtime.gc()
    assert in_process.document("verify")["ok"]
    in_process.run("backup", tmp_path / "backup")
    assert len(kept()) == 1
    assert in_process.document("calls", "--state", tmp_path / "backup")["calls"] == []
