"""What each event loop does for a whole worker: its hooks, its children and a tool that blocks."""

import os
from pathlib import Path

import pytest

from support.calls import logged, start_call
from support.packages import install, tuned_runtime
from support.running import LONG, SLEEP, appears, failure, guards_killed, pid_in
from support.versions import begin_in
from worker.kinds import ON_ASYNCIO, with_plain_copies


async def test_a_worker_that_runs_a_command_loads_nothing_that_would_run_it(runtime, serve):
    body = """
        @tool
        async def modules(ctx: Context) -> list[str]:
            await ctx.exec(["true"])
            return list(sys.modules)
    """
    await serve("p", body)
    loaded = await runtime.call("p.modules")
    parts = ("_engine.pool", "_engine.drivers", "_engine.host", "_engine.streams", "_keeper.linux")
    assert "supervisor._engine.model" in loaded
    assert [name for name in loaded if name.endswith(parts)] == []


async def test_plain_hooks_run_and_one_that_needs_asyncio_is_told_so(runtime, serve, workspace):
    needs_asyncio = """
        import asyncio

        async def activate():
            await asyncio.sleep(0.001)

        @tool
        def one(): ...
    """
    error = await failure("CANDIDATE_REJECTED", serve("p", needs_asyncio))
    assert '# loop = "asyncio"' in error.message

    await serve(
        "p",
        """
        def dispose():
            raise ValueError("disposed in a thread")

        @tool
        def has_imported(module: str):
            return module in sys.modules
        """,
    )
    assert not await runtime.call("p.has_imported", {"module": "asyncio"})
    await runtime.shutdown()
    await logged(workspace, "p", "dispose raised ValueError: disposed in a thread")


async def test_the_asyncio_tool_that_blocks_the_loop_is_named_and_not_a_busy_thread(
    workspace, tmp_path, nursery, clock
):
    body = f"""{ON_ASYNCIO}
import asyncio

@tool
def in_thread():
    Path("in thread").touch()
    time.sleep({LONG})

@tool
async def blocks():
    async def block():
        Path("blocking").touch()
        for _ in range({LONG}00):
            time.sleep(0.01)
    await asyncio.create_task(block())

@tool
async def victim(): ...
"""
    async with tuned_runtime(workspace, yield_after_cancel=0.05) as runtime:
        await install(runtime, tmp_path, "p", body)
        bystander = await start_call(nursery, runtime, "p.in_thread", timeout=None)
        await appears("in thread")
        await start_call(nursery, runtime, "p.blocks", timeout=None)
        await appears("blocking")
        victim = await begin_in(nursery, runtime.call("p.victim", timeout=1000))
        clock.jump(1000)
        await failure("CALL_TIMEOUT", victim.result())
        assert "p.blocks blocked" in (await failure("WORKER_LOST", bystander.result())).message


SURVIVOR = """
    @tool
    async def hold(ctx, in_job: bool):
        try:
            if in_job:
                async with ctx.start(STAYS, grace=LONG) as job:
                    Path("in the block").touch()
                    await job.wait()
            await ctx.exec(STAYS, grace=LONG)
        except ExecError as error:
            Path("caught").write_text(error.code)
            while True:  # it has swallowed its cancellation, and must get another
                with contextlib.suppress(ExecError):
                    await ctx.exec(["true"])
"""


@pytest.mark.parametrize(
    ("tool", "in_job"), [("hold", False), ("hold", True), ("plain_hold", False)]
)
async def test_a_survivor_takes_the_place_of_the_cancellation_on_asyncio_and_in_a_thread(
    tmp_path, nursery, tool, in_job
):
    stays = ["sh", "-c", f"trap '' TERM; echo $$ >pid; exec {SLEEP}"]
    body = f"{ON_ASYNCIO}import contextlib\nSTAYS, LONG = {stays!r}, {LONG}\n"
    body += "@tool\nasync def nothing(): ...\n" + with_plain_copies(SURVIVOR)
    async with tuned_runtime(".", yield_after_cancel=LONG, longest_grace=LONG) as runtime:
        await install(runtime, tmp_path, "p", body)
        mask = os.umask(0o077)
        os.umask(mask ^ 0o001)  # so the command gets another warden than the worker's
        try:
            call = await start_call(nursery, runtime, f"p.{tool}", {"in_job": in_job})
            await pid_in("pid")
            if in_job:  # the program may run before its keeper has reported the start
                await appears("in the block")
        finally:
            os.umask(mask)
        call.scope.cancel()
        await runtime.call("p.nothing")
        async with guards_killed():
            await failure("EXEC_CLEANUP", call.result())
            await failure("EXEC_CLEANUP", runtime.shutdown())
    assert Path("caught").read_text() == "EXEC_CLEANUP"


POOLS = """
    @tool
    async def squares(method: str):
        starter = multiprocessing.get_context(method)
        with ProcessPoolExecutor(1, starter) as processes, ThreadPoolExecutor(1) as threads:
            return [processes.submit(square, 2).result(), threads.submit(square, 3).result()]
"""


@pytest.mark.parametrize("loop", ["trio", "asyncio"])
async def test_process_and_thread_pools_work_in_a_folder_by_every_start_method(
    runtime, tmp_path, loop
):
    folder = tmp_path / "pools"
    folder.mkdir()
    (folder / "pyproject.toml").write_text(f'[tool.supervisor]\nloop = "{loop}"\n')
    (folder / "helper.py").write_text("def square(number):\n    return number * number\n")
    (folder / "__init__.py").write_text(
        "import multiprocessing\n"
        "from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor\n"
        "from supervisor.sdk import tool\n"
        "from .helper import square\n" + with_plain_copies(POOLS)
    )
    await runtime.promote("pools", await runtime.stage(folder))
    for method in ("fork", "spawn", "forkserver"):
        for tool in ("squares", "plain_squares"):
            assert await runtime.call(f"pools.{tool}", {"method": method}) == [4, 9]
