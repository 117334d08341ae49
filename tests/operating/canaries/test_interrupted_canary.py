"""A death at each durable step of a canary leaves the step before it or the one after, whole."""

import pytest

from supervisor._common.location import Location
from supervisor._store.verification import verify
from support import processes
from support.canaries import until_decided
from support.dying import steps_until_killed
from support.versions import digest, given, kinds, opened, recorded

STEPS = {
    "good": ["canary_started", "promoting", "promoted"],
    "crashing": ["canary_started", "canary_withdrawn"],
}
DURABLE_STEPS = {
    story: [f"{when} {kind}" for kind in written for when in ("inside", "after")]
    for story, written in STEPS.items()
}

TRY_OUT = """
async def try_out(runtime, tool):
    await runtime.promote("demo", digest("v2"), canary=100, canary_calls=1)
    with contextlib.suppress(SupervisorError):
        await runtime.call(tool)
"""


@pytest.mark.parametrize(
    ("story", "fatal"), [(story, step) for story in STEPS for step in DURABLE_STEPS[story]]
)
async def test_a_runtime_killed_during_a_trial_leaves_a_whole_state(story, fatal):
    given("v1", staged=["v2"])
    tool, steps = "demo.which" if story == "good" else "demo.crash", DURABLE_STEPS[story]
    number = steps.index(fatal)
    reached = await steps_until_killed(number, f"await try_out(runtime, {tool!r})", TRY_OUT)
    assert reached == steps[: number + 1]  # so the list misses no step

    assert verify(Location("."))["ok"]
    landed = [step.split()[1] for step in reached if step.startswith("after")]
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
