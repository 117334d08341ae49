"""Shutdown answers all that it admitted, and then nothing remains."""

import signal
from pathlib import Path

import pytest
import trio

from supervisor._common import locks
from supervisor._common.location import Location
from supervisor.runtime import open_runtime
from support import hosts, processes
from support.running import SLEEP, appears, failure, pid_in
from support.versions import (
    digest,
    given,
    held_call,
    hold,
    kill_worker,
    kinds,
    opened,
    recorded,
    source,
    stage,
)


def assert_nothing_remains():
    assert processes.alive() == []
    assert locks.holder(Location(".").lock) is None


async def test_new_work_is_refused_while_admitted_calls_drain(nursery, begin, gate):
    given("v1", "v2")
    async with opened() as runtime:
        call = await held_call(nursery, runtime, gate)
        shutdown = await begin(runtime.shutdown(drain=50))
        for work in (
            runtime.call("demo.which"),
            runtime.promote("demo", digest("v1")),
            runtime.rollback("demo"),
            stage(runtime, source("v3")),
        ):
            await failure("SHUTTING_DOWN", work)
        assert not shutdown.settled.is_set()
        gate.open()
        assert await call.result() == "v2"
        await shutdown.result()
        assert_nothing_remains()
        await runtime.shutdown()
        await failure("SHUTTING_DOWN", runtime.call("demo.which"))
    assert Path("v2.disposed").exists()


async def test_when_the_drain_ends_every_generation_is_disposed(nursery, begin, gate):
    given("v1", staged=["v2"])
    async with opened() as runtime:
        draining = await held_call(nursery, runtime, gate)
        await runtime.promote("demo", digest("v2"))
        active = await held_call(nursery, runtime, gate)
        await begin(runtime.shutdown(drain=3600))
        await runtime.shutdown(drain=0)  # a later request may shorten it
        assert_nothing_remains()
        for call in (draining, active):
            await failure("SHUTTING_DOWN", call.result())
            assert call.pid not in [process.pid for process in call.survivors]
    assert sorted(path.stem for path in Path().glob("*.disposed")) == ["v1", "v2"]


@pytest.mark.parametrize("candidate", ["unborn", "activating"])
async def test_admitted_changes_finish_however_short_the_drain(begin, gate, candidate):
    given("v1", staged=["v2"])
    hold("v2", gate)
    async with opened() as runtime:
        promotion = await begin(runtime.promote("demo", digest("v2")))
        queued = await begin(runtime.rollback("demo"))
        if candidate == "activating":
            await appears("activating")
        shutdown = await begin(runtime.shutdown(drain=0))
        shutdown.scope.cancel()  # which does not cut it short
        await appears("activating")
        assert not shutdown.settled.is_set()
        gate.open()
        await shutdown.result()
        assert_nothing_remains()
        assert (await promotion.result(), await queued.result()) == (digest("v2"), digest("v1"))
    assert kinds() == ["promoted", "promoted", "rolled_back"]


@pytest.mark.parametrize("drain", [50, 0])
async def test_a_call_whose_worker_is_still_starting_gets_the_drain_time(begin, gate, drain):
    given("v1")
    hold("v1", gate)
    async with opened() as runtime:
        call = await begin(runtime.call("demo.which"))
        await appears("activating")
        await begin(runtime.shutdown(drain))
        if drain:
            gate.open()
            assert await call.result() == "v1"
        else:
            await failure("SHUTTING_DOWN", call.result())
    assert_nothing_remains()
    assert kinds() == ["promoted"]


LATE = """
async def try_exec(ctx, name):
    try:
        await ctx.exec(["touch", "ran"])
    except SupervisorError as error:
        Path(name).write_text(error.code)

@tool
async def late(ctx: Context) -> None:
    try:
        Path("begun").touch()
        await trio.sleep(50)
    finally:
        with trio.CancelScope(shield=True):
            await try_exec(ctx, "handler")

async def dispose(ctx):
    await try_exec(ctx, "hook")
"""


async def test_a_late_exec_is_refused_in_a_handler_and_in_dispose(begin):
    async with opened() as runtime:
        await runtime.promote("demo", await stage(runtime, source("v1", LATE)))
        call = await begin(runtime.call("demo.late"))
        await appears("begun")
        await runtime.shutdown(drain=0)
        await failure("SHUTTING_DOWN", call.result())
    assert [Path(name).read_text() for name in ("handler", "hook")] == ["EXEC_DISPOSED"] * 2
    assert not Path("ran").exists()


STUBBORN = """
signal.signal(signal.SIGTERM, signal.SIG_IGN)

@tool
async def stick(ctx: Context) -> None:
    Path("stuck").touch()
    time.sleep(50)
    Path("waited out").touch()

async def dispose(ctx):
    await stick(ctx)
"""


@pytest.mark.parametrize("stuck_in", ["handler", "dispose"])
async def test_a_worker_that_is_stuck_at_shutdown_is_killed_after_a_time_limit(begin, stuck_in):
    async with opened(yield_after_cancel=0.01, dispose=0.1) as runtime:
        await runtime.promote("demo", await stage(runtime, source("v1", STUBBORN)))
        if stuck_in == "handler":
            call = await begin(runtime.call("demo.stick"))
            await appears("stuck")
        await runtime.shutdown(drain=0)
        assert_nothing_remains()
        if stuck_in == "handler":
            await failure("SHUTTING_DOWN", call.result())
    assert (Path("waited out").exists(), kinds()) == (False, ["promoted"])


async def test_the_commands_of_a_dying_generation_are_waited_for(begin):
    given("v1")
    script = f"trap '' TERM; echo $$ >waiting; exec {SLEEP}"
    async with opened() as runtime:
        call = await begin(runtime.call("demo.run", {"script": script}))
        await pid_in("waiting")
        await kill_worker("v1")
        await runtime.shutdown(drain=50)
        assert_nothing_remains()
        await failure("WORKER_LOST", call.result())
    assert kinds() == ["promoted", "crashed"]


async def test_a_forced_shutdown_skips_the_drain_and_abandons_unswapped_promotions(
    nursery, begin, gate
):
    given("v1", staged=["v2", "v3"])
    hold("v2", gate)
    async with opened() as runtime:
        call = await held_call(nursery, runtime, gate)
        starting = await begin(runtime.promote("demo", digest("v2")))
        queued = await begin(runtime.promote("demo", digest("v3")))
        await appears("activating")
        await begin(runtime.shutdown(drain=3600))
        runtime.service.force_shutdown()
        for work in (call, starting, queued):
            await failure("SHUTTING_DOWN", work.result())
    assert_nothing_remains()
    assert (kinds(), Path("v3.pid").exists()) == (["promoted"], False)


@pytest.mark.parametrize(("kind", "swapped"), [("promoting", False), ("promoted", True)])
async def test_a_forced_shutdown_during_a_write_keeps_a_promotion_only_if_it_has_swapped(
    begin, disk, kind, swapped
):
    given("v1", staged=["v2"])
    write = disk.pause(kind)
    async with opened(open_database=disk.open) as runtime:
        promotion = await begin(runtime.promote("demo", digest("v2")))
        await write.reached()
        runtime.service.force_shutdown()
        write.resume()
        if swapped:
            assert await promotion.result() == digest("v2")
        else:
            await failure("SHUTTING_DOWN", promotion.result())
    assert_nothing_remains()
    assert kinds() == ["promoted"] * (1 + swapped)


async def test_leaving_the_block_by_an_error_or_by_cancellation_shuts_down():
    given("v1")
    with pytest.raises(ZeroDivisionError):
        async with open_runtime(".") as runtime:
            await runtime.call("demo.which")
            raise ZeroDivisionError
    assert_nothing_remains()
    with trio.CancelScope() as scope:
        async with open_runtime(".") as runtime:
            await runtime.call("demo.which")
            scope.cancel()
            await trio.sleep_forever()
    assert_nothing_remains()


@pytest.mark.parametrize("drain", [-1, None, "10", float("nan")])
async def test_a_wrong_drain_begins_no_shutdown(drain):
    async with opened() as runtime:
        await failure("INVALID_ARGUMENT", runtime.shutdown(drain))
        assert await stage(runtime, source("v1")) == digest("v1")


INTERRUPTED_HOST = """
import signal
import trio
from support import processes
from support.versions import *

signal.alarm(55)
signal.signal(signal.SIGINT, signal.default_int_handler)

async def main():
    async with opened() as runtime:
        with trio.CancelScope() as caller:
            async with trio.open_nursery() as nursery:
                await begin_in(nursery, runtime.promote("demo", digest("v2")))
                caller.cancel()
        trio.lowlevel.spawn_system_task(announce, runtime)

async def announce(runtime):
    await runtime.service.shutdown_begun.wait()
    print("shutting down", flush=True)

try:
    trio.run(main)
except KeyboardInterrupt:
    print("interrupted", len(processes.survivors()), len(processes.alive()))
"""


def test_ctrl_c_forces_a_shutdown_and_is_raised_once_every_process_is_gone(gate):
    given("v1", staged=["v2"])
    hold("v2", gate)
    with hosts.started(INTERRUPTED_HOST) as host:
        assert host.stdout.readline() == "shutting down\n"
        processes.block_until(Path("activating").exists)
        host.send_signal(signal.SIGINT)
        assert hosts.finish(host) == "interrupted 0 0\n"
    assert recorded().digest == digest("v1")
