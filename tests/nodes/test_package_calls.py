"""A call on a node behaves as it does on the runtime's own machine."""

import os
import shutil
from pathlib import Path

from support import processes
from support.fleet_packages import given, head_of, outcome_of
from support.packages import install
from support.running import appears, failure, guards_killed, has_ended, pid_in
from support.versions import kinds, opened

FAILING = """
    from supervisor.sdk import NothingDone

    @tool
    async def do(ctx, how: str, number: int = 0):
        exec(how)

    @tool
    async def command(ctx):
        await ctx.exec(["sh", "-c", "echo said; exit 3"], check=True)

    @tool
    async def report(ctx):
        for done in range(3):
            await ctx.progress(f"step {done}")
        return "x" * 300_000
"""
ONLY_ON_N1 = """
    @tool
    def common():
        return "ran"

    if os.environ["NODE"] == "n1":
        @tool
        def special():
            return "ran"
"""
SURVIVING = """
    @tool
    async def run(ctx):
        await ctx.exec(["sh", "-c", "echo $$ >pid; exec sleep 50"])
"""


async def test_calls_go_to_the_least_busy_node_or_to_the_one_that_is_named(
    mock_clock, nursery, gate
):
    given("v1")
    async with head_of(mock_clock, "n1", "n2") as head:
        assert await head.everywhere() == ["v1 n1", "v1 n2"]
        assert [await head.where() for _ in range(4)].count("v1 n1") == 2
        assert [await head.where(key=key) for key in "abcd"].count("v1 n1") == 2
        busy = await head.held_call(nursery, gate, "n1")
        assert {await head.where() for _ in range(4)} == {"v1 n2"}
        assert await head.where("n1") == "v1 n1"
        assert "n2" in (await failure("NOT_FOUND", head.where("n22"))).message
        gate.open()
        assert await busy.result() == "v1 n1"
    async with opened() as runtime:
        await failure("INVALID_ARGUMENT", runtime.call("demo.where", node="n1"))


async def test_values_and_errors_from_a_node_equal_local_ones(mock_clock):
    async def outcomes(runtime, key):
        calls = [
            ("p.do", {"how": "raise ValueError('no')"}),
            ("p.do", {"how": "raise SupervisorError('MINE', 'no', why=[1])"}),
            ("p.do", {"how": "raise NothingDone('declined', why='funds')"}),
            ("p.do", {"how": "", "number": "one"}),
            ("p.do", {"how": "os._exit(7)"}),
            ("p.command", {}),
            ("p.missing", {}),
            ("p.report", {}),
        ]
        seen = [await outcome_of(runtime.call(*call)) for call in calls]
        for call in calls[2:4]:  # neither uses the key up
            error = await outcome_of(runtime.call(*call, key=key))
            assert error[3]["outcome"] == "not_done"
        return seen

    mock_clock.rate = 1
    async with opened() as runtime:
        await install(runtime, ".", "p", FAILING)
        local = await outcomes(runtime, "here")
    async with head_of(mock_clock, "n1") as head:
        assert await outcomes(head.runtime, "there") == local
        progress = []
        await head.reply("p.report", on_progress=progress.append)
        assert [each.message for each in progress] == ["step 0", "step 1", "step 2"]


async def test_a_timeout_or_a_cancellation_answers_once_the_commands_on_the_node_are_gone(
    mock_clock, nursery, gate
):
    given("v1")
    async with head_of(mock_clock, "n1") as head:
        worker = await head.runtime.call("demo.pid")
        cancelled = await head.held_call(nursery, gate)
        await cancelled.cancel()
        late = await head.held_call(nursery, gate, timeout=100)
        await head.tick(100)
        await failure("CALL_TIMEOUT", late.result())
        for call in (cancelled, late):
            assert call.pid not in [process.pid for process in call.survivors]
        assert await head.runtime.call("demo.pid") == worker


async def test_a_stuck_def_tool_on_a_node_keeps_its_key_and_costs_no_other_call(
    mock_clock, nursery, begin, gate
):
    given("v1")
    async with head_of(mock_clock, "n1", yield_after_cancel=0) as head:
        runtime = head.runtime
        other = await head.held_call(nursery, gate)
        stuck = await begin(runtime.call("demo.stick", key="k", timeout=100))
        old = await pid_in("stuck")
        await head.tick(100)
        error = await failure("CALL_TIMEOUT", stuck.result())
        assert error.details == {"still_running": True, "key": "k", "outcome": "unknown"}
        assert await runtime.call("demo.pid") != old
        await failure("BUSY", runtime.resolve("k", done=False))
        gate.open()
        assert await other.result() == "v1 n1"
        await processes.until(lambda: "call_unknown" in kinds())
        assert has_ended(old)

        Path("stuck").unlink()
        alone = await begin(runtime.call("demo.stick"))
        old = await pid_in("stuck")
        await alone.cancel()
        assert old not in [process.pid for process in alone.survivors]
        assert await head.where() == "v1 n1"
    assert "crashed" not in kinds()


async def test_a_survivor_on_a_node_fails_its_call_and_the_shutdown(mock_clock, begin):
    async with head_of(mock_clock, "n1") as head:
        await install(head.runtime, ".", "p", SURVIVING)
        call = await begin(head.runtime.call("p.run"))
        await appears("pid")
        async with guards_killed():
            error = await failure("EXEC_CLEANUP", call.result())
            assert error.details["node"] == "n1"
            error = await failure("EXEC_CLEANUP", head.runtime.shutdown())
            assert error.details["node"] == "n1"


async def test_a_tool_that_only_another_node_has_is_not_found(mock_clock):
    async with head_of(mock_clock, "n1", "n2") as head:
        await install(head.runtime, ".", "p", ONLY_ON_N1)
        assert await head.runtime.call("p.special", node="n1") == "ran"
        await failure("NOT_FOUND", head.runtime.call("p.special", node="n2"))
        assert await head.runtime.call("p.common", node="n2") == "ran"


async def test_with_no_node_a_call_says_so_and_works_once_one_joins(mock_clock):
    given("v1")
    async with head_of(mock_clock) as head:
        assert "No node" in (await failure("UNAVAILABLE", head.where())).message
        assert "No node" in (await failure("UNAVAILABLE", head.promote("v2"))).message
        await head.join("n1")
        assert await head.where() == "v1 n1"
    assert kinds() == ["promoted"]


async def test_a_missing_workspace_is_a_clear_error_until_it_is_made(mock_clock, tmp_path):
    workspace = tmp_path / "workspace"
    workspace.mkdir()
    os.chdir(workspace)
    given("v1")
    async with head_of(mock_clock) as head:
        os.chdir(tmp_path)
        shutil.rmtree(workspace)
        await head.join("n1")
        advice = f"it has no workspace. Make the folder {workspace} on it"
        assert advice in (await failure("UNAVAILABLE", head.where())).message
        node = (await head.nodes())["n1"]
        assert node.state == "failed" and advice in node.reason
        workspace.mkdir()

        async def is_mended():
            return (await head.nodes())["n1"].state == "ready"

        await processes.until(is_mended)
        assert await head.runtime.call("demo.where", {"script": "touch here"}) == "v1 n1"
        assert (workspace / "here").exists()

        await head.runtime.stop("demo")
        shutil.rmtree(workspace)
        error = await failure("UNAVAILABLE", head.runtime.start("demo"))
        assert "n1" in error.message and advice in error.message
        assert (await head.runtime.status()).packages["demo"].state == "idle"
