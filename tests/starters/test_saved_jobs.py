"""What the `shell` starter can tell of a job after its generation or its runtime has ended."""

import contextlib
import os
import resource
import signal
from functools import partial
from pathlib import Path

import pytest
import trio

from starters.bench import draft
from supervisor._api.runtime import ProcessesRequest
from support import cli, processes
from support.packages import events, tuned_runtime
from support.running import LONG, SLEEP, UNTIL_ASLEEP, Gate, appears, failure, has_ended, in_a_task

TRAPPED = f"trap 'echo bye; exit 3' TERM; {SLEEP} & {UNTIL_ASLEEP}; echo hi; wait"
HEAD_BYTES, TAIL_BYTES = 128 * 1024, 1024 * 1024


@pytest.fixture(scope="module")
def shell_draft(tmp_path_factory):
    return draft("shell", tmp_path_factory.mktemp("drafts"))


@pytest.fixture(autouse=True)
def in_workspace(tmp_path, monkeypatch):
    (tmp_path / "workspace").mkdir()
    monkeypatch.chdir(tmp_path / "workspace")


@pytest.fixture
async def runtime(in_workspace, shell_draft):
    async with tuned_runtime(".", dispose=LONG) as runtime:
        await runtime.promote("shell", await runtime.stage(shell_draft))
        yield runtime


@pytest.fixture
def shell(runtime):
    async def call(tool, **arguments):
        return await runtime.call(f"shell.{tool}", arguments)

    return call


@pytest.fixture
def reconfigure(runtime):
    """Gives the package a new generation, which has a memory limit of its own."""
    limits = iter(range(2**40, 2**41))
    return lambda: runtime.config("shell", {"max_memory": next(limits)})


def ask(client, tool, **arguments):
    return client.request("call", **cli.call_params(f"shell.{tool}", **arguments))["value"]


def promote(client, path):
    source = path.read_bytes().decode("latin-1")
    client.request("promote", package="shell", source=source, digest="", expect=None, reason=None)


def ending(job):
    return job["running"], job["ended"], job["code"]


def said(job):
    return " ".join(job["notes"])


async def finished(shell, name, command):
    """Runs a job to its end, and gives its last state."""
    await shell("start_job", name=name, command=command)
    read = {"cursor": 0, "job": {"running": True}}
    while read["job"]["running"]:
        read = await shell("read_job", name=name, cursor=read["cursor"], max_bytes=2**20, wait=30)
    return read["job"]


def test_a_job_that_a_disconnect_stopped_is_read_in_the_next_runtime(shell_draft):
    with cli.connect(cli.here()) as client:
        promote(client, shell_draft)
        started = ask(client, "start_job", name="build", command=TRAPPED)
        cursor = ask(client, "read_job", name="build", wait=30)["cursor"]
    assert "last client disconnects" in said(started)
    assert "supervisor serve" in said(started)
    assert started["started_by"].endswith(" via cli")

    with cli.serving(), cli.connect(cli.here()) as client:
        read = ask(client, "read_job", name="build", cursor=cursor, wait=200)
        assert (read["output"], read["more"]) == ("bye\n", False)
        assert ask(client, "list_jobs") == [read["job"]]
        assert ask(client, "start_job", name="served", command=SLEEP)["notes"] == []
    assert ending(read["job"]) == (False, "stopped", 3)
    assert "its runtime shut down" in said(read["job"])
    for field in ("command", "pid", "started_by"):
        assert read["job"][field] == started[field]


def test_after_a_killed_runtime_a_jobs_end_is_unknown(shell_draft):
    with cli.serving() as serve, cli.connect(cli.here()) as client:
        promote(client, shell_draft)
        pid = ask(client, "start_job", name="build", command=TRAPPED)["pid"]
        head = Path(cli.here().jobs, "shell", "1", "0")
        processes.block_until(lambda: head.exists() and head.read_text() == "hi\n")
        serve.kill()
    processes.block_until(partial(has_ended, pid))
    with cli.serving(), cli.connect(cli.here()) as client:
        read = ask(client, "read_job", name="build")
        assert (read["output"], ending(read["job"])) == ("hi\n", (None, None, None))
        # A reader may have got further than the disk had.
        assert ask(client, "read_job", name="build", cursor=99, wait=200)["output"] == ""
    assert "not known, and its last output may be missing" in said(read["job"])


def test_output_that_the_disk_had_no_room_for_is_said_to_be_missing(shell_draft):
    with cli.serving() as serve, cli.connect(cli.here()) as client:
        promote(client, shell_draft)
        ask(client, "start_job", name="build", command="read x; printf %9000s; read x; exit 5")
        limits = resource.prlimit(serve.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(serve.pid, resource.RLIMIT_FSIZE, (4000, limits[1]))
        ask(client, "write_job", name="build", text="\n")
        processes.block_until(lambda: "cannot be saved" in said(ask(client, "list_jobs")[0]))
        ask(client, "write_job", name="build", text="\n")
        processes.block_until(lambda: ask(client, "list_jobs")[0]["code"] == 5)
        assert ask(client, "read_job", name="build")["cursor"] == 9000
    with cli.serving(), cli.connect(cli.here()) as client:
        saved = ask(client, "read_job", name="build")
        lost = ask(client, "read_job", name="build", cursor=saved["cursor"])
    assert (len(saved["output"]), lost["output"], lost["dropped_bytes"]) == (4000, "", 5000)
    assert ending(lost["job"]) == (False, "exited", 5)
    assert "Its last output is missing" in said(lost["job"])


async def test_a_saved_job_says_why_it_was_stopped_only_if_its_generation_did_that(
    shell, runtime, reconfigure
):
    await finished(shell, "failed", "exit 7")
    for name in ("by hand", "by a change"):
        await shell("start_job", name=name, command=TRAPPED)
        await shell("read_job", name=name, wait=30)
    await shell("stop_job", name="by hand")
    await reconfigure()
    failed, by_hand, by_a_change = await shell("list_jobs")
    assert (ending(failed), ending(by_hand)) == ((False, "exited", 7), (False, "stopped", 3))
    assert "because" not in said(failed) + said(by_hand)
    assert "because its package was replaced, reconfigured" in said(by_a_change)
    assert (await shell("read_job", name="by a change"))["output"] == "hi\nbye\n"
    assert "read_job" in (await failure("NOT_FOUND", shell("stop_job", name="failed"))).message
    await failure("INVALID_ARGUMENT", shell("read_job", name="failed", cursor=1))

    await shell("start_job", name="orphan", command=TRAPPED)
    await shell("read_job", name="orphan", wait=30)
    [generation] = (await runtime.request(ProcessesRequest())).generations
    os.kill(generation.worker_pid, signal.SIGKILL)
    await processes.until(lambda: "orphan" in [e.reason for e in events(".")])
    read = await shell("read_job", name="orphan")
    assert (read["output"], ending(read["job"])) == ("hi\nbye\n", (False, "stopped", 3))
    assert "worker died" in said(read["job"])


async def test_a_long_output_keeps_its_head_and_its_tail_in_whole_characters(shell, reconfigure):
    written = ("€" * 1_000_000).encode()
    Path("text").write_bytes(written)
    await finished(shell, "flood", "cat text")
    await reconfigure()
    head = await shell("read_job", name="flood", max_bytes=2**20)
    assert head["output"] == "€" * (HEAD_BYTES // 3)
    assert (head["dropped_bytes"], head["more"]) == (0, True)
    tail = await shell("read_job", name="flood", cursor=head["cursor"], max_bytes=2**20)
    rest = await shell("read_job", name="flood", cursor=tail["cursor"], max_bytes=2**20)
    kept = (tail["output"] + rest["output"]).encode()
    assert (rest["cursor"], rest["more"], rest["dropped_bytes"]) == (len(written), False, 0)
    assert kept == written[head["cursor"] + tail["dropped_bytes"] :]
    assert TAIL_BYTES - 3 < len(kept) <= TAIL_BYTES + HEAD_BYTES


async def test_any_name_is_safe_and_its_latest_job_is_the_one_that_is_kept(shell, reconfigure):
    names = ["../../up", "/", ".", "é" * 100]
    for name in names:
        await finished(shell, name, "echo first")
    await reconfigure()
    await finished(shell, "/", "echo second")
    assert (await shell("read_job", name="/"))["output"] == "second\n"
    assert len(await shell("list_jobs")) == len(names)
    await reconfigure()
    outputs = [(await shell("read_job", name=name))["output"] for name in names]
    assert outputs == ["first\n", "second\n", "first\n", "first\n"]
    jobs = Path(cli.here().jobs)
    assert sorted(os.listdir(jobs / "shell")) == ["1", "3", "4", "5"]
    assert not [path for path in (jobs, *jobs.rglob("*")) if path.stat().st_mode & 0o077]


async def test_a_job_of_a_generation_that_is_still_draining_is_read_as_running(shell, reconfigure):
    with contextlib.closing(Gate(Path("gate").absolute())) as gate:
        async with trio.open_nursery() as nursery:
            await shell("start_job", name="web", command=TRAPPED)
            await shell("read_job", name="web", wait=30)
            await in_a_task(nursery, shell("run", command=f"touch held; {gate.wait}"))
            await appears(Path("held"))
            await reconfigure()
            await finished(shell, "other", "true")  # which clears out old records
            read = await shell("read_job", name="web", wait=30)
            assert (read["output"], read["job"]["running"]) == ("hi\n", True)
            later = await in_a_task(nursery, shell("read_job", name="web", cursor=3, wait=30))
            gate.open()
            assert (await later.result())["output"] == "bye\n"


async def test_a_job_runs_although_it_cannot_be_saved_and_is_saved_once_it_can(shell, reconfigure):
    obstacle = Path(cli.here().jobs)
    obstacle.touch()
    job = await shell("start_job", name="build", command=TRAPPED)
    assert (job["running"], "cannot be saved" in said(job)) == (True, True)
    assert (await shell("read_job", name="build", wait=30))["output"] == "hi\n"
    assert len(await shell("list_jobs")) == 1
    obstacle.unlink()
    await reconfigure()
    assert (await shell("read_job", name="build"))["output"] == "hi\nbye\n"


async def test_a_failed_jobs_notes_on_its_confinement_outlast_the_settings(shell, runtime):
    await runtime.config("shell", {"sandbox": True, "max_memory": 50_000_000})
    jobs = [
        await finished(shell, "write", "echo 'touch: Read-only file system'; false"),
        await finished(shell, "memory", f"x=$(head -c 80000000 /dev/zero | tr -c x x); {SLEEP}; :"),
        await finished(shell, "plain", "false"),
    ]
    await runtime.config("shell", {"sandbox": False, "max_memory": 2**40})
    assert "The sandbox is the likely cause" in said(jobs[0])
    assert "more than 50000000 bytes" in said(jobs[1])
    assert jobs[2]["notes"] == []
    assert [job["notes"][1:] for job in await shell("list_jobs")] == [j["notes"] for j in jobs]
