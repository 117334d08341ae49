"""Which calls a canary gets, and which of them count."""

import itertools
from pathlib import Path

from supervisor._api.packages import PromoteRequest
from supervisor._service.packages import trial
from support import processes
from support.canaries import counts, on_trial, promoted, staged, until_decided
from support.running import appears, failure, has_ended, pid_in
from support.versions import held_call, hold, kinds, opened, spoil


def only(name):
    return f"@tool\nasync def {name}(ctx): return LABEL\n"


def taking(parameters):
    return f"@tool\nasync def take(ctx, {parameters}): return LABEL\n"


def draws(monkeypatch, *values):
    monkeypatch.setattr(trial, "_chance", itertools.cycle(values).__next__)


async def test_it_gets_its_share_of_the_calls_and_both_versions_are_counted(monkeypatch):
    draws(monkeypatch, *(step / 100 + 0.005 for step in range(100)))
    async with opened() as runtime:
        await on_trial(runtime, percent=10)
        answers = [await runtime.call("demo.work") for _ in range(100)]
        assert (answers.count("v1"), answers.count("v2")) == (90, 10)
        assert await counts(runtime) == (10, 0, 90, 0)


async def test_a_fault_that_both_versions_share_withdraws_nothing(monkeypatch):
    draws(monkeypatch, 0.5, 0.5, 0.5, 0)
    async with opened() as runtime:
        await on_trial(runtime, percent=25)
        Path("v1.failing").touch()
        Path("v2.failing").touch()
        for _ in range(60):
            await failure("TOOL_FAILED", runtime.call("demo.work"))
        assert await counts(runtime) == (15, 15, 45, 45)


async def test_a_tool_that_one_version_lacks_goes_to_the_other(monkeypatch):
    async with opened() as runtime:
        await promoted(runtime, "v1", only("old"))
        new = await staged(runtime, "v2", only("new"))
        reply = await runtime.request(PromoteRequest("demo", new, canary=50))
        assert "It lacks demo.old" in reply.warnings[0]
    async with opened() as runtime:  # it does not yet know the canary's tools
        for draw in (0.9, 0):
            draws(monkeypatch, draw)
            assert [await runtime.call(f"demo.{name}") for name in ("new", "old")] == ["v2", "v1"]
        await failure("NOT_FOUND", runtime.call("demo.neither"))
        assert {"demo.old", "demo.new"} <= {tool.name for tool in (await runtime.tools()).tools}
        await runtime.rollback("demo")
        assert "demo.new" not in {tool.name for tool in (await runtime.tools()).tools}


async def test_keyed_calls_stay_with_the_incumbent_and_do_not_count():
    async with opened() as runtime:
        await on_trial(runtime)
        assert [await runtime.call("demo.which", key=key) for key in "aab"] == ["v1"] * 3
        assert await counts(runtime) == (0, 0, 0, 0)


async def test_busy_and_cancelled_calls_do_not_count(nursery, gate):
    async with opened() as runtime:
        await on_trial(runtime)
        await (await held_call(nursery, runtime, gate)).cancel()
        Path("v2.failing").touch()
        await failure("BUSY", runtime.call("demo.work", {"code": "BUSY"}))
        assert await counts(runtime) == (0, 0, 0, 0)
        await failure("CALL_TIMEOUT", runtime.call("demo.work", {"code": "CALL_TIMEOUT"}))
        assert await counts(runtime) == (1, 1, 0, 0)


async def test_arguments_count_against_it_only_if_the_incumbent_takes_them():
    async with opened() as runtime:
        await on_trial(runtime, old=taking("a: int = 0"), new=taking("b: int = 0"))
        await failure("INVALID_ARGUMENT", runtime.call("demo.take", {"c": 1}))
        assert await counts(runtime) == (0, 0, 0, 0)
        assert await runtime.call("demo.take", {"a": 1}) == "v1"
        assert await counts(runtime) == (1, 1, 1, 0)
        assert await runtime.call("demo.take", {"b": 1}) == "v2"


async def test_no_canary_starts_beside_jobs_of_either_version():
    async with opened() as runtime:
        await promoted(runtime, "v1")
        starts_one = "async def activate(ctx): await ctx.start_job('web', ['sleep', '50'])\n"
        error = await failure("CONFLICT", promoted(runtime, "v2", starts_one, canary=10))
        assert "(web)" in error.message
        assert not processes.named("sleep")
        await runtime.call("demo.start_job")
        error = await failure("CONFLICT", promoted(runtime, "v3", canary=10))
        assert "(job)" in error.message
        assert "canary_started" not in kinds()


async def test_the_version_that_starts_a_job_gets_every_later_call(monkeypatch):
    async with opened() as runtime:
        _, new = await on_trial(runtime, percent=50)
        draws(monkeypatch, 0)
        assert (
            await runtime.call("demo.start_job", {"script": "echo $$ >job; exec sleep 50"}) == "v2"
        )
        draws(monkeypatch, 0.9)
        assert await runtime.call("demo.which") == "v2"
        assert await runtime.call("demo.which", key="k") == "v2"
        await runtime.promote("demo", new)
        job = await pid_in("job")
        assert not has_ended(job)


async def test_a_job_that_has_ended_in_the_incumbent_still_keeps_the_calls_there(monkeypatch):
    async with opened() as runtime:
        await on_trial(runtime, percent=50)
        draws(monkeypatch, 0.9)
        assert await runtime.call("demo.start_job", {"script": "echo $$ >job"}) == "v1"
        job = await pid_in("job")
        await processes.until(lambda: has_ended(job))
        draws(monkeypatch, 0)
        assert await runtime.call("demo.which") == "v1"


async def test_a_running_job_of_the_incumbent_puts_the_promotion_off(monkeypatch):
    waits = []

    def log(event, reason=None, **_):
        waits.extend([reason] * (event == "canary_waits"))

    async with opened(log=log) as runtime:
        await on_trial(runtime, new=only("new"), percent=50, canary_calls=1)
        draws(monkeypatch, 0.9)
        await runtime.call("demo.start_job")
        assert await runtime.call("demo.new") == "v2"
        await until_decided(runtime)
        assert kinds()[-1] == "canary_started"
        assert waits == ["its promotion would stop the incumbent's jobs"]


async def test_its_own_tool_is_answered_while_a_stuck_worker_is_replaced(begin):
    stuck = "@tool\nasync def block(ctx): Path('blocked').touch(); time.sleep(50)\n"
    async with opened(yield_after_cancel=0.01) as runtime:
        await on_trial(runtime, new=only("new") + stuck)
        call = await begin(runtime.call("demo.block"))
        await appears("blocked")
        canary = runtime.service._catalog.packages["demo"].trial.generation
        call.scope.cancel()
        await canary._changed.until(lambda: canary.state != "canary")
        assert await runtime.call("demo.new") == "v2"


async def test_a_canary_that_is_slow_to_restart_leaves_its_calls_to_the_incumbent(gate):
    async with opened() as runtime:
        await on_trial(runtime)
    hold("v2", gate)
    async with opened(canary_start=0.05) as runtime:
        assert await runtime.call("demo.which") == "v1"
        await appears("activating")
        gate.open()
        await processes.until(lambda: _is_answered_by(runtime, "v2"))


async def _is_answered_by(runtime, label):
    return await runtime.call("demo.which") == label


async def test_an_automatic_rollback_of_the_incumbent_withdraws_it():
    async with opened() as runtime:
        await promoted(runtime, "v0")
        await on_trial(runtime)
    spoil("v1")
    async with opened() as runtime:
        assert await runtime.call("demo.which") == "v0"
        await until_decided(runtime)
        assert kinds()[-2:] == ["canary_withdrawn", "rolled_back"]
