"""A death at each durable step of a canary leaves the step before it or the one after, whole."""

import signal

import pytest

from supervisor._common.location import Location
from supervisor._store.verification import verify
from support import hosts, processes
from support.canaries import until_decided
from support.versions import digest, given, kinds, opened, recorded

STEPS = {
    "good": ["canary_started", "promoting", "promoted"],
    "crashing": ["canary_started", "canary_withdrawn"],
}
DURABLE_STEPS = {
    story: [f"{when} {kind}" for kind in written for when in ("inside", "after")]
    for story, written in STEPS.items()
}

HOST = """
import contextlib, os, signal
import trio
from supervisor._store.database import Database
from support.versions import *

signal.alarm(55)

def step(name):
    print(name, flush=True)
    if name == {fatal!r}:
        os.kill(os.getpid(), signal.SIGKILL)

class Dying(Database):
    def commit(self, statements):
        def before_the_commit():
            yield from statements
            step(f"inside {{kind_written(statements)}}")
        super().commit(before_the_commit())
        step(f"after {{kind_written(statements)}}")

async def main():
    async with opened(open_database=Dying) as runtime:
        await runtime.promote("demo", digest("v2"), canary=100, canary_calls=1)
        with contextlib.suppress(SupervisorError):
            await runtime.call({tool!r})

trio.run(main)
"""


@pytest.mark.parametrize(
    ("story", "fatal"), [(story, step) for story in STEPS for step in DURABLE_STEPS[story]]
)
async def test_a_runtime_killed_during_a_trial_leaves_a_whole_state(story, fatal):
    given("v1", staged=["v2"])
    tool, steps = "demo.which" if story == "good" else "demo.crash", DURABLE_STEPS[story]
    with hosts.started(HOST.format(fatal=fatal, tool=tool)) as host:
        reached, errors = host.communicate()
    assert host.returncode == -signal.SIGKILL, errors
    assert reached.splitlines() == steps[: steps.index(fatal) + 1]  # so the list misses no step
    await processes.until(lambda: not processes.alive())

    assert verify(Location("."))["ok"]
    landed = [step.split()[1] for step in reached.splitlines() if step.startswith("after")]
    assert kinds() == ["promoted", *(kind for kind in landed if kind != "promoting")]
    is_on_trial = landed[-1:] in (["canary_started"], ["promoting"])
    active = "v2" if "promoted" in landed else "v1"
    assert recorded().serving == [digest(active), *[digest("v2")] * is_on_trial]
    async with opened() as runtime:
        if is_on_trial:
            await processes.until(lambda: _answers(runtime, "v2"))
            await until_decided(runtime)
            assert recorded().serving == [digest("v2")]
        else:
            assert await _answers(runtime, active)


async def _answers(runtime, label):
    return await runtime.call("demo.which") == label
