"""A death at each step of a promotion leaves the old version or the new one, whole."""

import os
import signal

import pytest

from supervisor._common.location import Location
from supervisor._store.verification import verify
from support import processes
from support.dying import steps_until_killed
from support.running import appears, failure, pid_in
from support.versions import (
    digest,
    given,
    hold,
    kill_worker,
    kinds,
    opened,
    recorded,
    source,
    stage,
)

DURABLE_STEPS = [
    "before the file is synced",
    "before the folder is synced",
    "inside staged",
    "after staged",
    "inside promoting",
    "after promoting",
    "inside promoted",
    "after promoted",
]


@pytest.mark.parametrize("fatal", DURABLE_STEPS)
async def test_a_runtime_killed_during_a_promotion_leaves_one_whole_version(fatal):
    given("v1")
    number = DURABLE_STEPS.index(fatal)
    work = 'await runtime.promote("demo", await stage(runtime, source("v2")))'
    # So the list above misses no step.
    assert await steps_until_killed(number, work) == DURABLE_STEPS[: number + 1]

    assert verify(Location("."))["ok"]
    landed = fatal == "after promoted"
    assert kinds() == ["promoted"] * (1 + landed)
    async with opened() as runtime:
        assert await runtime.call("demo.which") == ("v2" if landed else "v1")
        assert await stage(runtime, source("v2")) == digest("v2")
    assert verify(Location("."))["versions"] == 2


async def assert_rejected(runtime, promotion, incumbent, cause):
    error = await failure("CANDIDATE_REJECTED", promotion.result())
    assert cause in error.message
    assert [process.pid for process in promotion.survivors] == [incumbent]
    assert await runtime.call("demo.pid") == incumbent
    assert (recorded().digest, kinds()[-1]) == (digest("v1"), "rejected")


async def test_a_candidate_killed_at_any_step_before_the_swap_is_rejected(disk, gate, begin):
    given("v1", staged=["v2"])
    async with opened(open_database=disk.open) as runtime:
        incumbent = await runtime.call("demo.pid")

        loading = await stage(runtime, source("v3", "os.kill(os.getpid(), signal.SIGKILL)"))
        promotion = await begin(runtime.promote("demo", loading))
        await assert_rejected(runtime, promotion, incumbent, "SIGKILL")

        hold("v2", gate)
        promotion = await begin(runtime.promote("demo", digest("v2")))
        await appears("activating")
        await kill_worker("v2")
        await assert_rejected(runtime, promotion, incumbent, "SIGKILL")

        write = disk.pause("promoting")
        promotion = await begin(runtime.promote("demo", digest("v2")))
        await write.reached()
        await kill_worker("v2")
        write.resume()
        await assert_rejected(runtime, promotion, incumbent, "SIGKILL")

        await runtime.promote("demo", digest("v2"))
        assert await runtime.call("demo.which") == "v2"


async def test_a_candidate_killed_before_its_interpreter_is_up_is_rejected(monkeypatch):
    given("v1", staged=["v2"])
    monkeypatch.setattr(
        "supervisor._service.workers.process.python_command", lambda *_: ["sh", "-c", "kill -9 $$"]
    )
    async with opened() as runtime:
        await failure("CANDIDATE_REJECTED", runtime.promote("demo", digest("v2")))
    assert recorded().digest == digest("v1")


async def test_a_candidate_that_freezes_during_the_write_is_rejected(disk, begin):
    given("v1", staged=["v2"])
    write = disk.pause("promoting")
    async with opened(open_database=disk.open, ping=0.05) as runtime:
        promotion = await begin(runtime.promote("demo", digest("v2")))
        await write.reached()
        os.kill(await pid_in("v2.pid"), signal.SIGSTOP)
        write.resume()
        error = await failure("CANDIDATE_REJECTED", promotion.result())
        assert "stopped answering" in error.message
        assert promotion.survivors == []
    assert recorded().digest == digest("v1")


async def test_a_candidate_killed_after_the_swap_is_promoted_and_restarted(disk, begin):
    given("v1", staged=["v2"])
    write = disk.pause("promoted")
    async with opened(open_database=disk.open) as runtime:
        promotion = await begin(runtime.promote("demo", digest("v2")))
        await write.reached()
        await kill_worker("v2")
        write.resume()
        assert await promotion.result() == digest("v2")
        await processes.until(lambda: "crashed" in kinds())
        assert await runtime.call("demo.which") == "v2"
    assert kinds() == ["promoted", "promoted", "crashed"]
