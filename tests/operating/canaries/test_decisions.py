"""How a canary begins and ends: by the runtime's own decision, or by an operator's."""

import os
import signal
from pathlib import Path

import pytest
import trio

from supervisor._api.packages import PromoteRequest, RollbackRequest
from support import processes
from support.canaries import (
    canary_of,
    counts,
    on_trial,
    promoted,
    staged,
    until_decided,
    until_recorded,
)
from support.packages import events
from support.running import failure, has_ended, pid_in, state_of
from support.versions import (
    collect_garbage,
    digest,
    generations,
    given,
    held_call,
    kinds,
    last_event,
    opened,
    recorded,
    spoil,
)


def counts_in(event):
    names = ("calls", "failures", "incumbent_calls", "incumbent_failures")
    return tuple(event.details[name] for name in names)


async def test_a_canary_that_always_fails_is_withdrawn_and_the_incumbent_never_stops():
    async with opened() as runtime:
        old = await promoted(runtime, "v1")
        incumbent = await runtime.call("demo.pid")
        for _ in range(49):
            await runtime.call("demo.work")
        new = await promoted(runtime, "v2", canary=100)
        assert (recorded().digest, (await canary_of(runtime)).digest) == (old, new)
        Path("v2.failing").touch()
        for _ in range(2):
            await failure("TOOL_FAILED", runtime.call("demo.work"))
        assert await runtime.call("demo.pid") == incumbent  # before it is even recorded
        await until_decided(runtime)
        event = last_event()
        assert (event.kind, event.digest, event.actor) == ("canary_withdrawn", new, "automatic")
        assert counts_in(event)[:2] == (2, 2)
        assert counts_in(event)[2:] in [(50, 0), (51, 0)]
        assert (recorded().digest, await canary_of(runtime)) == (old, None)
        canary = await pid_in("v2.pid")
        await processes.until(lambda: has_ended(canary))


async def test_a_good_canary_is_promoted_as_it_runs_and_can_be_rolled_back():
    async with opened() as runtime:
        old, new = await on_trial(runtime, canary_calls=3)
        [worker] = {await runtime.call("demo.pid") for _ in range(2)}
        await until_decided(runtime)
        assert kinds() == ["promoted", "canary_started"]
        await runtime.call("demo.pid")
        await until_decided(runtime)
        event = last_event()
        assert (event.kind, event.digest, event.previous) == ("promoted", new, old)
        assert (event.actor, counts_in(event)) == ("automatic", (3, 0, 0, 0))
        assert await runtime.call("demo.pid") == worker
        assert (recorded().chosen_by_operator, await canary_of(runtime)) == (True, None)
        assert await runtime.rollback("demo") == old


async def test_its_promotion_waits_for_the_calls_that_were_under_way(nursery, gate):
    async with opened() as runtime:
        old, new = await on_trial(runtime, canary_calls=1)
        early = await held_call(nursery, runtime, gate)
        await runtime.call("demo.which")
        await until_decided(runtime)
        assert recorded().digest == old
        late = await held_call(nursery, runtime, gate)
        os.killpg(early.pid, signal.SIGKILL)
        await failure("EXEC_FAILED", early.result())
        await until_decided(runtime)
        assert (recorded().digest, counts_in(last_event())[:2]) == (new, (2, 1))
        gate.open()
        assert await late.result() == "v2"


async def test_a_frozen_canary_is_not_promoted_and_goes_on_if_it_wakes():
    given("v1", staged=["v2"])
    async with opened(ping=0.2) as runtime:
        await runtime.promote("demo", digest("v2"), canary=100)
        worker = await runtime.call("demo.pid")
        os.kill(worker, signal.SIGSTOP)
        await processes.until(lambda: state_of(worker) == "T")
        await failure("UNAVAILABLE", runtime.promote("demo", digest("v2")))
        os.kill(worker, signal.SIGCONT)
        assert (recorded().digest, await runtime.call("demo.pid")) == (digest("v1"), worker)


async def test_a_canary_that_crashes_is_withdrawn_at_once():
    async with opened() as runtime:
        _, new = await on_trial(runtime)
        await failure("WORKER_LOST", runtime.call("demo.crash"))
        assert await runtime.call("demo.which") == "v1"
        await until_decided(runtime)
        assert kinds() == ["promoted", "canary_started", "canary_withdrawn"]
        assert last_event().reason.startswith("it crashed")
        assert counts_in(last_event())[:2] == (1, 1)
        [warning] = (await runtime.request(PromoteRequest("demo", new))).warnings
        assert f"had withdrawn demo@{new[:12]} as a canary: it crashed" in warning


async def test_a_version_that_does_not_start_is_rejected_and_leaves_the_earlier_canary():
    async with opened() as runtime:
        await on_trial(runtime)
        spoil("v3")
        await failure("CANDIDATE_REJECTED", promoted(runtime, "v3", canary=100))
        await failure("CANDIDATE_REJECTED", promoted(runtime, "v3"))
        assert await runtime.call("demo.which") == "v2"
        assert kinds() == ["promoted", "canary_started", "rejected", "rejected"]


async def test_promoting_the_same_digest_finishes_it_and_with_a_share_keeps_its_counts():
    async with opened() as runtime:
        _, new = await on_trial(runtime)
        worker = await runtime.call("demo.pid")
        await runtime.promote("demo", new, canary=25, canary_calls=7)
        canary = await canary_of(runtime)
        assert (canary.percent, canary.canary_calls, canary.calls) == (25, 7, 1)
        await runtime.promote("demo", new, reason="enough")
        assert await runtime.call("demo.pid") == worker
        assert kinds() == ["promoted", "canary_started", "canary_started", "promoted"]
        assert (last_event().reason, counts_in(last_event())) == ("enough", (1, 0, 0, 0))


async def test_rollback_only_withdraws_it_and_lets_its_calls_finish(nursery, gate):
    async with opened() as runtime:
        await promoted(runtime, "v0")
        old, new = await on_trial(runtime)
        call = await held_call(nursery, runtime, gate)
        reply = await runtime.request(RollbackRequest("demo", reason="I doubt it"))
        assert (reply.digest, reply.withdrawn, reply.changed) == (old, new, True)
        assert await runtime.call("demo.which") == "v1"
        gate.open()
        assert await call.result() == "v2"
        assert (last_event().kind, last_event().reason) == ("canary_withdrawn", "I doubt it")
        assert not (await runtime.request(RollbackRequest("demo", to=old))).changed


async def test_a_rollback_that_waits_behind_the_withdrawal_goes_no_further(disk, begin):
    async with opened(open_database=disk.open) as runtime:
        await promoted(runtime, "v0")
        old, _ = await on_trial(runtime)
        write = disk.pause("canary_withdrawn")
        await failure("WORKER_LOST", runtime.call("demo.crash"))
        await write.reached()
        rollback = await begin(runtime.rollback("demo"))
        write.resume()
        assert await rollback.result() == recorded().digest == old


async def test_a_rollback_that_waits_behind_its_start_or_its_promotion_undoes_only_that(
    disk, begin
):
    given("v0", "v1", staged=["v2"])
    async with opened(open_database=disk.open) as runtime:
        write = disk.pause("canary_started")
        await begin(runtime.promote("demo", digest("v2"), canary=100))
        await write.reached()
        rollback = await begin(runtime.rollback("demo"))
        write.resume()
        await rollback.result()
        assert recorded().serving == [digest("v1")]

        await runtime.promote("demo", digest("v2"), canary=100, canary_calls=1)
        write = disk.pause("promoting")
        await runtime.call("demo.which")
        await write.reached()
        rollback = await begin(runtime.rollback("demo"))
        write.resume()
        await rollback.result()
        assert (recorded().serving, kinds()[-2:]) == ([digest("v1")], ["promoted", "rolled_back"])


async def test_promoting_the_incumbent_withdraws_it():
    async with opened() as runtime:
        old, _ = await on_trial(runtime)
        await runtime.promote("demo", old)
        assert (recorded().serving, kinds()[-1]) == ([old], "canary_withdrawn")


async def test_a_withdrawal_that_landed_unseen_leaves_the_incumbents_worker_alone(disk):
    async with opened(open_database=disk.open) as runtime:
        await on_trial(runtime)
        incumbent = await runtime.call("demo.pid", key="k")
        disk.fail("canary_withdrawn", landed=True, unreadable=True)
        await failure("STATE_WRITE_FAILED", runtime.rollback("demo"))
        disk.unreadable = False
        await runtime.start("demo")
        assert await runtime.call("demo.pid") == incumbent


@pytest.mark.parametrize("change", ["promote", "canary", "rollback", "remove"])
async def test_another_change_withdraws_it_in_the_same_write(disk, change):
    async with opened(open_database=disk.open) as runtime:
        first = await promoted(runtime, "v0")
        _, new = await on_trial(runtime)
        third = await staged(runtime, "v3")
        make, kind = {
            "promote": (lambda: runtime.promote("demo", third), "promoted"),
            "canary": (lambda: runtime.promote("demo", third, canary=100), "canary_started"),
            "rollback": (lambda: runtime.rollback("demo", first), "rolled_back"),
            "remove": (lambda: runtime.remove("demo"), "removed"),
        }[change]
        worker = await runtime.call("demo.pid")
        disk.fail("canary_withdrawn")
        await failure("STATE_WRITE_FAILED", make())
        assert (await runtime.call("demo.pid"), kinds()[-1]) == (worker, "canary_started")
        await make()
        withdrawal, last = events(".", "demo")[-2:]
        assert (withdrawal.kind, withdrawal.digest, last.kind) == ("canary_withdrawn", new, kind)
        assert counts_in(withdrawal) == (2, 0, 0, 0)
        await processes.until(lambda: has_ended(worker))


async def test_a_withdrawal_that_cannot_be_written_still_keeps_calls_away_and_is_retried(disk):
    async with opened(open_database=disk.open) as runtime:
        await on_trial(runtime)
        disk.fail("canary_withdrawn")
        await failure("WORKER_LOST", runtime.call("demo.crash"))
        await until_decided(runtime)
        assert kinds()[-1] == "canary_started"

        async def is_withdrawn():
            assert await runtime.call("demo.which") == "v1"
            return kinds()[-1] == "canary_withdrawn"

        await processes.until(is_withdrawn)


async def test_a_promotion_that_cannot_be_written_leaves_the_trial_going_on(disk):
    async with opened(open_database=disk.open) as runtime:
        old, _ = await on_trial(runtime, canary_calls=1)
        disk.fail("promoted")
        await runtime.call("demo.which")
        await until_decided(runtime)
        assert recorded().digest == old

        async def is_promoted():
            await runtime.call("demo.which")
            return kinds()[-1] == "promoted"

        await processes.until(is_promoted)


async def test_a_canary_that_fails_while_its_promotion_is_written_is_not_promoted(disk):
    async with opened(open_database=disk.open) as runtime:
        old, _ = await on_trial(runtime, canary_calls=1)
        write = disk.pause("promoting")
        await runtime.call("demo.which")
        await write.reached()
        await failure("WORKER_LOST", runtime.call("demo.crash"))
        write.resume()
        await until_decided(runtime)
        assert (recorded().digest, kinds()[-1]) == (old, "canary_withdrawn")


async def test_it_survives_restarts_with_its_counts_and_gc_keeps_it():
    async with opened() as runtime:
        _, new = await on_trial(runtime, canary_calls=3)
        assert await runtime.call("demo.which") == "v2"
    async with opened() as runtime:
        runtime.service.store.blocking.commit([("UPDATE versions SET staged_at = ?", ["2000"])])
        assert await collect_garbage(runtime) == []
        assert await runtime.call("demo.which") == "v2"
        assert await counts(runtime) == (2, 0, 0, 0)
    async with opened() as runtime:
        await runtime.call("demo.which")
    assert recorded().digest == new  # shutdown has waited for it


async def test_a_canary_that_no_longer_starts_is_withdrawn_and_fails_no_call():
    async with opened() as runtime:
        await on_trial(runtime)
    spoil("v2")
    async with opened() as runtime:
        assert await runtime.call("demo.which") == "v1"
        await until_recorded("canary_withdrawn")
        assert "cannot start" in last_event().reason


async def test_stop_ends_its_worker_and_start_resumes_it_and_new_settings_reach_it():
    settings = (
        "from dataclasses import dataclass\nfrom supervisor.sdk import settings\n"
        "@settings\n@dataclass\nclass Settings:\n    word: str = 'old'\n"
        "@tool\nasync def word(ctx): return [LABEL, ctx.settings.word]\n"
    )
    async with opened() as runtime:
        _, new = await on_trial(runtime, old=settings, new=settings)
        await runtime.stop("demo")
        assert await generations(runtime) == []
        await failure("UNAVAILABLE", runtime.call("demo.word"))
        await runtime.start("demo")
        assert await runtime.call("demo.word") == ["v2", "old"]
        await runtime.config("demo", {"word": "new"})
        assert await runtime.call("demo.word") == ["v2", "new"]
        assert await counts(runtime) == (2, 0, 0, 0)
        await runtime.config("demo", secrets={"word": "new"})  # the same value
        await runtime.promote("demo", new)
        assert recorded().settings.secret_keys == {"word"}


async def test_it_needs_the_holds_token_and_the_expected_version():
    async with opened() as runtime:
        old, new = await promoted(runtime, "v1"), await staged(runtime, "v2")
        await failure("CONFLICT", runtime.promote("demo", new, expect=new, canary=100))
        token = (await runtime.hold(["demo"], "ada", 3600)).token
        await failure("HELD", runtime.promote("demo", new, canary=100))
        await runtime.promote("demo", new, old, canary=100, canary_calls=1, token=token)
        await failure("HELD", runtime.rollback("demo"))
        await failure("CONFLICT", runtime.rollback("demo", expect=new, token=token))
        await runtime.call("demo.which")
        await until_decided(runtime)
        assert recorded().digest == new  # the holder has asked for this


async def test_a_later_hold_puts_its_promotion_off_but_not_its_withdrawal():
    async with opened() as runtime:
        old, new = await on_trial(runtime, canary_calls=1)
        token = (await runtime.hold(["demo"], "ada", 3600)).token
        await runtime.call("demo.which")
        await until_decided(runtime)
        assert recorded().digest == old
        await runtime.release(token)

        async def is_promoted():
            await runtime.call("demo.which")
            return recorded().digest == new

        await processes.until(is_promoted)
        await promoted(runtime, "v3", canary=100)
        await runtime.hold(["demo"], "ada", 3600)
        await failure("WORKER_LOST", runtime.call("demo.crash"))
        await until_decided(runtime)
        assert kinds()[-1] == "canary_withdrawn"


async def test_no_call_fails_because_a_canary_starts_is_promoted_or_is_withdrawn():
    answers = []

    async def call_on():
        while True:
            answers.append(await runtime.call("demo.run", {"script": "true"}))

    async def until_it_answers(label):
        since = len(answers)
        await processes.until(lambda: label in answers[since:])

    async with opened() as runtime, trio.open_nursery() as callers:
        await promoted(runtime, "v1")
        for _ in range(4):
            callers.start_soon(call_on)
        await promoted(runtime, "v2", canary=50, canary_calls=10**6)
        await until_it_answers("v2")
        await runtime.rollback("demo")
        third = await promoted(runtime, "v3", canary=50, canary_calls=10**6)
        await until_it_answers("v3")
        await runtime.promote("demo", third)
        await promoted(runtime, "v4", canary=50, canary_calls=10)
        await until_recorded("promoted", times=3)
        await until_it_answers("v4")
        callers.cancel_scope.cancel()


async def test_what_makes_no_sense_is_refused_and_stages_nothing():
    async with opened() as runtime:
        source = b"from supervisor.sdk import tool\n@tool\ndef one(): return 1\n"

        def request(**terms):
            return runtime.request(PromoteRequest("demo", source=source, **terms))

        assert "Leave out --canary" in (await failure("CONFLICT", request(canary=10))).message
        await promoted(runtime, "v1")
        for percent in (0, -1, 100.5, float("nan")):
            await failure("INVALID_ARGUMENT", request(canary=percent))
        await failure("INVALID_ARGUMENT", request(canary=10, canary_calls=0))
        await failure("INVALID_ARGUMENT", request(canary_calls=5))
        assert [event.kind for event in events(".", "demo")] == ["staged", "promoted"]
