"""The records of named jobs: what they hold, how many stay, and what a bad disk does to a job."""

import os
from pathlib import Path

import pytest

from supervisor._common.location import Location
from support.running import SLEEP, failure

pytestmark = pytest.mark.usefixtures("patient")

PACKAGE = """
from dataclasses import dataclass
from supervisor.sdk import BlockingContext, Secret, settings

@settings
@dataclass
class Settings:
    token: Secret | None = None
    turn: int = 0

@tool
def start(ctx: BlockingContext, name: str, script: str, wait: bool = True):
    job = ctx.start_job(name, ["sh", "-c", script], label=script[:30], tail_bytes=100)
    if wait:
        job.wait()
    return ctx.job_save_error(name)

@tool
async def error_of(ctx, name: str):
    return await ctx.job_save_error(name)

@tool
async def wait(ctx, name: str):
    await ctx.jobs[name].wait()

@tool
async def head(ctx, name: str):
    return ctx.past_jobs[name].read_from().data

@tool
def past(ctx: BlockingContext):
    jobs = ctx.past_jobs.items()
    return {name: [job.label, job.result.argv, job.read_from().data] for name, job in jobs}
"""


@pytest.fixture
async def call(serve, runtime):
    async def call(tool, **arguments):
        return await runtime.call(f"p.{tool}", arguments)

    await serve("p", PACKAGE)
    return call


def records():
    return Path(Location(".").jobs, "p")


async def test_a_record_has_the_label_but_no_arguments_and_no_secret(call, runtime):
    await runtime.config("p", secrets={"token": "hunter2-hunter2"})
    # The second half comes once the runtime has read the first, which it has if it saved the "a".
    saved = records() / "1" / "0"
    script = f"printf 'a hunter'; until [ -s {saved} ]; do :; done; printf '2-hunter2 b hun'"
    assert await call("start", name="job", script=script) is None
    assert await call("past") == {}
    await failure("NOT_FOUND", call("error_of", name="other"))
    await runtime.config("p", {"turn": 1})
    assert await call("past") == {"job": [script[:30], ["sh"], f"a {'*' * 15} b hun"]}


async def test_saved_output_is_deleted_once_it_is_older_than_the_tail(call, runtime):
    # It writes the rest when the runtime has saved the third segment of the first part.
    saved = records() / "1" / str(2 * 128 * 1024)
    script = f"head -c 300000 /dev/zero; until [ -s {saved} ]; do :; done; head -c 3M /dev/zero"
    await call("start", name="job", script=script)
    await runtime.config("p", {"turn": 1})
    sizes = [path.stat().st_size for path in (records() / "1").glob("[0-9]*")]
    assert 1.125 * 2**20 <= sum(sizes) <= 1.25 * 2**20


async def test_only_the_latest_records_stay_and_that_of_a_running_job(call, runtime):
    await call("start", name="old", script=SLEEP, wait=False)
    for number in range(68):
        await call("start", name=str(number), script="true")
    await runtime.config("p", {"turn": 1})
    names = list(await call("past"))
    assert (names[0], names[-64:]) == ("old", [str(number) for number in range(4, 68)])
    assert len(os.listdir(records())) <= 66  # the last but one may still have been in the writing


async def test_gc_deletes_only_old_records_of_jobs_that_have_ended(call, runtime):
    for name in ("old", "recent", "garbled"):
        await call("start", name=name, script="true")
    await runtime.config("p", {"turn": 1})
    await call("start", name="running", script=SLEEP, wait=False)
    (records() / "3" / "job.json").write_text("[")
    for number in ("1", "4"):
        os.utime(records() / number, (0, 0))
    assert (await runtime.gc(dry_run=True)).files == ["jobs/p/1"]
    assert list(await call("past")) == ["old", "recent"]
    assert (await runtime.gc()).files == ["jobs/p/1"]
    assert sorted(os.listdir(records())) == ["2", "3", "4"]


async def test_a_disk_that_stalls_does_not_hold_a_job_back_or_lose_its_head(call, runtime):
    await call("start", name="first", script="until [ -e go ]; do :; done", wait=False)
    os.mkfifo(records() / "1" / "job.new")  # opening it blocks, and all later writes wait
    Path("go").touch()
    await call("wait", name="first")
    assert await call("start", name="flood", script="seq 500000") == "The disk does not answer"
    (records() / "1" / "job.new").rename("fifo")
    with open(os.open("fifo", os.O_RDONLY | os.O_NONBLOCK), "rb"):
        await runtime.config("p", {"turn": 1})
    assert (await call("head", name="flood")).startswith("1\n2\n3\n")
