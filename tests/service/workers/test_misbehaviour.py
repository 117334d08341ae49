"""A package that misbehaves costs at most its own worker."""

import os
import signal
from pathlib import Path

import pytest

from support import processes
from support.calls import commands, logged, start_call
from support.packages import install, tuned_runtime
from support.running import LONG, SLEEP, appears, failure, has_ended, pid_in
from support.versions import begin_in

PID = """
    @tool
    async def pid(ctx):
        return os.getpid()
"""

UNRULY = f"""{PID}
    import ctypes, multiprocessing, resource, subprocess

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

    @tool
    async def hold(ctx):
        await ctx.exec(["sh", "-c", "echo $$ >held; exec {SLEEP}"])

    @tool
    async def spin(ctx):
        Path("spinning").touch()
        end = time.monotonic() + {LONG}
        while time.monotonic() < end:
            pass

    @tool
    async def defy(ctx):
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        Path("defying").touch()
        with trio.CancelScope(shield=True):
            await trio.sleep({LONG})

    @tool
    async def spawn(ctx):
        return subprocess.Popen({SLEEP.split()!r}, start_new_session=True, close_fds=False).pid

    @tool
    async def fork_a_sleeper(ctx):
        if child := ctypes.PyDLL(None).fork():  # behind Python's back, so it keeps the socket
            return child
        time.sleep({LONG})
        os._exit(0)

    @tool
    async def fork(ctx, then: str):
        if child := os.fork():
            return child
        signal.alarm({LONG})
        if then == "exit":
            sys.exit()
        if then == "await":
            await trio.sleep({LONG})
        return "the copy's answer"

    @tool
    async def pool(ctx):
        with multiprocessing.get_context("fork").Pool(1) as pool:
            return pool.map(abs, [-1, -2])

    async def crash():
        raise ValueError("in the background")

    @tool
    async def die(ctx, how: str):
        if how == "exit":
            print("last words")
            os._exit(7)
        if how == "segfault":
            ctypes.string_at(0)
        trio.lowlevel.spawn_system_task(crash)
        await trio.sleep({LONG})
"""


@pytest.mark.parametrize(
    ("how", "causes"),
    [
        ("exit", ["exited with 7", "last words"]),
        ("segfault", ["SIGSEGV", 'File "p.py"']),
        ("task", []),
    ],
)
async def test_a_worker_that_dies_leaves_nothing_and_is_replaced(
    runtime, serve, start, workspace, how, causes
):
    await serve("p", UNRULY)
    tools = ("p.pid", "p.spawn", "p.fork_a_sleeper")
    doomed = [await runtime.call(tool) for tool in tools]
    bystander = await start("p.hold")
    doomed.append(await pid_in("held"))
    assert not any(map(has_ended, doomed))

    culprit = await start("p.die", {"how": how})
    for call in (culprit, bystander):
        message = (await failure("WORKER_LOST", call.result())).message
        assert [cause for cause in causes if cause in message] == causes
        assert not {process.pid for process in call.survivors} & set(doomed)
    if how == "task":
        await logged(workspace, "p", "in the background")
    assert await runtime.call("p.pid") not in doomed


async def test_a_busy_loop_costs_its_worker_and_no_other(workspace, tmp_path, nursery, clock):
    async with tuned_runtime(workspace, yield_after_cancel=0.05) as runtime:
        await install(runtime, tmp_path, "p", UNRULY)
        await install(runtime, tmp_path, "other", PID)
        stuck, other = await runtime.call("p.pid"), await runtime.call("other.pid")
        bystander = await start_call(nursery, runtime, "p.hold", timeout=None)
        await pid_in("held")
        culprit = await start_call(nursery, runtime, "p.spin", timeout=1000)
        await appears("spinning")
        assert await runtime.call("other.pid") == other

        clock.jump(1000)
        await failure("CALL_TIMEOUT", culprit.result())
        assert stuck not in [process.pid for process in culprit.survivors]
        assert "p.spin" in (await failure("WORKER_LOST", bystander.result())).message
        assert bystander.commands == []
        assert await runtime.call("p.pid") != stuck
        assert await runtime.call("other.pid") == other


async def test_a_call_on_a_worker_that_is_being_replaced_gets_worker_lost_and_no_exec_error(
    workspace, tmp_path, nursery
):
    async with tuned_runtime(workspace, yield_after_cancel=0.05) as runtime:
        await install(runtime, tmp_path, "p", UNRULY)
        bystander = await start_call(nursery, runtime, "p.hold")
        culprit = await start_call(nursery, runtime, "p.defy")
        await pid_in("held")
        await appears("defying")
        await culprit.cancel()
        assert "p.defy" in (await failure("WORKER_LOST", bystander.result())).message
        assert bystander.commands == []


async def test_what_a_package_spawns_by_itself_ends_with_its_worker(runtime, serve):
    await serve("p", UNRULY)
    child = await runtime.call("p.spawn")
    await processes.until(lambda: processes.named("sleep"))
    assert [process.pid for process in commands()] == [child]
    await runtime.shutdown()
    assert processes.alive() == []


async def test_a_forked_copy_neither_answers_nor_takes_the_workers_events(runtime, serve):
    await serve("p", UNRULY)
    worker = await runtime.call("p.pid")
    for then in ("return", "exit", "await"):
        child = await runtime.call("p.fork", {"then": then})
        await processes.until(lambda child=child: has_ended(child))
        assert await runtime.call("p.pid") == worker
    assert await runtime.call("p.pool") == [1, 2]


async def test_a_worker_imports_nothing_from_the_workspace(
    runtime, serve, workspace, tmp_path, monkeypatch
):
    for folder in (workspace, workspace / "lib"):
        (folder / "supervisor").mkdir(parents=True)
        for module in ("sitecustomize", "trio", "json", "local", "supervisor/__init__"):
            (folder / f"{module}.py").write_text(f"open('{workspace}/imported', 'w')")
    (tmp_path / "link").symlink_to(workspace / "lib")
    outside = tmp_path / "workspace-libraries"
    outside.mkdir()
    (outside / "library.py").touch()
    entries = ["", ".", "lib", workspace, workspace / "lib", tmp_path / "link", outside]
    monkeypatch.setenv("PYTHONPATH", ":".join(map(str, entries)))
    await serve(
        "p",
        """
        @tool
        async def use(ctx, module: str):
            return __import__(module).__file__
        """,
    )
    error = await failure("TOOL_FAILED", runtime.call("p.use", {"module": "local"}))
    assert "ModuleNotFoundError" in error.message
    assert await runtime.call("p.use", {"module": "library"}) == str(outside / "library.py")
    assert not Path("imported").exists()


async def time_out_unanswered(nursery, runtime, clock):
    victim = await begin_in(nursery, runtime.call("p.pid", timeout=1000))
    clock.jump(1000)
    await failure("CALL_TIMEOUT", victim.result())


async def test_the_tool_that_blocks_the_loop_is_named_and_not_the_call_that_it_kept_waiting(
    workspace, tmp_path, nursery, clock
):
    async with tuned_runtime(workspace, yield_after_cancel=0.05) as runtime:
        await install(runtime, tmp_path, "p", UNRULY)
        culprit = await start_call(nursery, runtime, "p.spin", timeout=None)
        await appears("spinning")
        await time_out_unanswered(nursery, runtime, clock)
        message = (await failure("WORKER_LOST", culprit.result())).message
        assert "p.spin blocked" in message
        assert "p.pid" not in message


async def test_nobody_is_named_if_the_worker_cannot_say_what_blocks_it(
    workspace, tmp_path, nursery, clock
):
    async with tuned_runtime(workspace, yield_after_cancel=0.05) as runtime:
        await install(runtime, tmp_path, "p", UNRULY)
        bystander = await start_call(nursery, runtime, "p.hold", timeout=None)
        await pid_in("held")
        os.kill(await runtime.call("p.pid"), signal.SIGSTOP)
        await time_out_unanswered(nursery, runtime, clock)
        cause = (await failure("WORKER_LOST", bystander.result())).message.partition(": ")[2]
        assert "blocked" in cause
        assert "p." not in cause
