"""What the machine does to a candidate's `activate` is not held against the version."""

import contextlib
import resource

import pytest
import trio

from supervisor._common.location import Location
from supervisor._store.store import Store
from supervisor.exec import open_supervisor
from support.running import SLEEP, failure, sh
from support.versions import digest, given, kinds, mend, opened, play, spoil, stage

CANDIDATE = """
from supervisor.sdk import tool

@tool
async def nothing(ctx) -> None: ...

async def activate(ctx):
    job = await ctx.start_job("server", ["sh", "-c", {script!r}])
    await job.write("go\\n")
    await {wait}
"""

WAITS = ["job.wait_for_port()", "job.wait_for_line('up')", "job.write(bytes(2**21))"]


@pytest.mark.parametrize("wait", WAITS)
@pytest.mark.parametrize(
    ("ending", "code", "events"),
    [
        (f"kill -9 $PPID; exec {SLEEP}", "UNAVAILABLE", []),
        ("exit 1", "CANDIDATE_REJECTED", ["rejected"]),
    ],
    ids=["its keeper is lost", "it fails"],
)
async def test_a_job_that_ends_during_activate_rejects_the_candidate_only_if_it_failed(
    wait, ending, code, events
):
    source = CANDIDATE.format(script=f"read x; {ending}", wait=wait)
    async with opened() as runtime:
        await failure(code, runtime.promote("demo", await stage(runtime, source.encode())))
    assert kinds() == events


async def test_a_runtime_that_cannot_look_for_ports_condemns_no_version(monkeypatch):
    run_sync = trio.to_thread.run_sync

    async def refusing(work, **options):
        if getattr(work, "func", work).__name__ == "listening_ports":
            raise RuntimeError("can't start new thread")
        return await run_sync(work, **options)

    source = CANDIDATE.format(script=SLEEP, wait="job.wait_for_port()")
    async with opened() as runtime:
        candidate = await stage(runtime, source.encode())
        with monkeypatch.context() as patch:
            patch.setattr(trio.to_thread, "run_sync", refusing)
            error = await failure("UNAVAILABLE", runtime.promote("demo", candidate))
    assert "ulimit" in error.message
    assert kinds() == ["jobs_stopped"]


async def test_a_worker_that_cannot_start_a_thread_condemns_no_version():
    given(staged=["v1"])
    spoil("v1", """raise RuntimeError("can't start new thread")""")
    async with opened() as runtime:
        await failure("UNAVAILABLE", runtime.promote("demo", digest("v1")))
    assert kinds() == []


async def test_a_shortage_during_an_automatic_rollback_passes_over_no_target():
    given("v1", "v2", "v3")
    spoil("v2", "raise OSError(24, 'Too many open files')")
    async with opened() as runtime:
        for _ in range(3):
            await failure("WORKER_LOST", runtime.call("demo.crash"))
        assert await runtime.call("demo.which") == "v3"
        mend("v2")
        await failure("WORKER_LOST", runtime.call("demo.crash"))
        assert await runtime.call("demo.which") == "v2"


async def test_a_target_that_the_machine_always_fails_is_passed_over_and_not_marked():
    given("v1", "v2", "v3")
    spoil("v2", "raise OSError(28, 'No space left on device')")
    with contextlib.closing(Store(Location("."))) as store:
        play(store, ", ".join(["crashed v3"] * 3))
    spoil("v3")
    async with opened() as runtime:
        await failure("UNAVAILABLE", runtime.call("demo.which"))
        assert await runtime.call("demo.which") == "v1"
        mend("v2")
        assert await runtime.rollback("demo") == digest("v2")
    assert "rejected" not in kinds()


async def without_descriptors(code, work):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (3, limits[1]))
    try:
        return await failure(code, work)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


async def test_without_descriptors_a_job_is_not_said_to_have_no_ports():
    async with open_supervisor() as runner, runner.start(sh(SLEEP)) as job:
        assert await job.listening_ports() == []
        error = await without_descriptors("UNAVAILABLE", job.listening_ports())
    assert error.details == {"errno": "EMFILE"}


async def test_a_write_that_lacks_descriptors_does_not_blame_the_disk():
    given("v1")
    async with opened() as runtime:
        await runtime.call("demo.which")
        error = await without_descriptors("STATE_WRITE_FAILED", runtime.call("demo.which", key="k"))
        assert await runtime.call("demo.which", key="k") == "v1"
    assert "ulimit -n" in error.message
    assert "space" not in error.message
