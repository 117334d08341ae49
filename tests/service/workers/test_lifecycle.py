"""A generation's life: its start at first use, `activate`, `dispose`, and the order of its end."""

from pathlib import Path

import pytest

from supervisor.runtime import open_runtime
from support import processes
from support.calls import commands, logged, start_call
from support.packages import install, tuned_runtime, write_package
from support.running import LONG, SLEEP, appears, descriptors, failure, has_ended, pid_in

NOTE = """
    def note(*words):
        with open("notes", "a") as notes:
            print(*words, file=notes)

    @tool
    async def pid(ctx):
        return os.getpid()
"""


def notes():
    return Path("notes").read_text().splitlines()


LINES = '''
    @tool
    async def count(ctx: Context, path: str) -> int:
        """Count the lines of a file."""
        Path("ran").touch()
        result = await ctx.exec(["wc", "-l", ctx.path(path)], check=True)
        return int(result.stdout.split()[0])
'''


async def test_a_worker_starts_at_first_use_and_is_kept_until_the_end(workspace, tmp_path):
    Path("three").write_text("a\nb\nc\n")
    before = descriptors()
    async with open_runtime(workspace) as runtime:
        path = write_package(tmp_path, "lines", LINES)
        await runtime.promote("named", await runtime.stage(path, name="named"))
    async with open_runtime(workspace) as runtime:
        assert processes.survivors() == []
        assert await runtime.call("named.count", {"path": "three"}) == 3
        (worker,) = processes.survivors()
        assert await runtime.call("named.count", {"path": Path("three")}) == 3
        assert processes.survivors() == [worker]
    assert processes.alive() == []
    assert descriptors() == before


async def test_activate_runs_once_before_any_call_and_may_exec(runtime, serve, monkeypatch):
    monkeypatch.setenv("COLOUR", "red")
    await serve(
        "p",
        f"""{NOTE}
    async def activate(ctx):
        global kept
        kept = ctx
        note(ctx.env["COLOUR"], (await ctx.exec(["printenv", "COLOUR"])).stdout.strip())

    @tool
    async def reuse(ctx):
        await kept.exec(["true"])
    """,
    )
    assert notes() == ["red red"]
    await failure("EXEC_DISPOSED", runtime.call("p.reuse"))
    assert notes() == ["red red"]


async def test_a_failure_to_start_quotes_only_the_packages_own_lines(serve):
    Path("p.py").write_text("another file of that name\n" * 100)
    message = (await failure("CANDIDATE_REJECTED", serve("p", "def broken(:"))).message
    assert 'File "p.py", line 6\n    def broken(:\n' in message

    body = f"""{NOTE}
    async def activate(ctx):
        raise OSError("no database")

    async def dispose(ctx):
        note("disposed")
    """
    message = (await failure("CANDIDATE_REJECTED", serve("p", body))).message
    assert "activate raised OSError: no database" in message
    assert message.count("File ") == message.count('File "p.py"') == 1
    assert processes.survivors() == []
    assert not Path("notes").exists()


async def test_a_worker_that_dies_in_activate_takes_its_commands_with_it(serve):
    script = f"trap '' TERM; touch started; {SLEEP}"
    body = f"""{NOTE}
    async def activate(ctx):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(lambda: ctx.exec(["sh", "-c", {script!r}], grace=0.2))
            while not os.path.exists("started"):
                await trio.sleep(0.01)
            os._exit(9)
    """
    assert "exited with 9" in (await failure("CANDIDATE_REJECTED", serve("p", body))).message
    assert processes.survivors() == []


@pytest.mark.usefixtures("patient")
async def test_commands_end_then_handlers_then_dispose_runs_and_cannot_exec(runtime, serve, start):
    await serve(
        "p",
        f"""{NOTE}
    import threading

    async def try_to_run(ctx, who):
        try:
            await ctx.exec(["touch", "ran"])
        except ExecError as error:
            alive = os.path.exists("/proc/" + Path("held").read_text().strip())
            note(who, error.code, "command alive" if alive else "command gone")

    @tool
    async def hold(ctx):
        threading.Thread(target=time.sleep, args=[{LONG}]).start()
        try:
            await ctx.exec(["sh", "-c", "trap '' TERM; echo $$ >held; {SLEEP}"], grace=0.2)
        finally:
            with trio.CancelScope(shield=True):
                await try_to_run(ctx, "handler")

    async def dispose(ctx):
        await try_to_run(ctx, "dispose")
    """,
    )
    call = await start("p.hold")
    await pid_in("held")
    await runtime.shutdown(drain=0)
    assert processes.alive() == []
    await failure("SHUTTING_DOWN", call.result())
    assert call.commands == []
    assert notes() == ["handler EXEC_DISPOSED command gone", "dispose EXEC_DISPOSED command gone"]
    assert not Path("ran").exists()


@pytest.mark.usefixtures("patient")
async def test_a_replaced_version_is_disposed_and_its_error_is_logged(runtime, serve, workspace):
    await serve("p", NOTE + "\n    async def dispose(ctx): raise ValueError('untidy')")
    old = await runtime.call("p.pid")
    await serve("p", NOTE)
    await logged(workspace, "p", "dispose raised ValueError: untidy")
    await processes.until(lambda: has_ended(old))
    assert await runtime.call("p.pid") != old


async def test_a_dispose_that_hangs_is_ended_by_force(workspace, tmp_path, nursery, clock):
    body = f"""{NOTE}
    async def dispose(ctx):
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        Path("disposing").touch()
        time.sleep({LONG})
        note("finished")
    """
    async with tuned_runtime(workspace, dispose=1000) as runtime:
        await install(runtime, tmp_path, "p", body)
        nursery.start_soon(runtime.shutdown)
        await appears("disposing")
        assert len(processes.survivors()) == 1
        clock.jump(1000)
    assert processes.alive() == []
    assert not Path("notes").exists()


async def test_a_handler_that_defies_shutdown_is_ended_by_force(workspace, tmp_path, nursery):
    body = f"""{NOTE}
    @tool
    async def defy(ctx):
        with trio.CancelScope(shield=True):
            for _ in range({LONG} * 10):
                try:
                    await ctx.exec(["sh", "-c", "echo $$ >>held; exec {SLEEP}"])
                except ExecError:
                    await trio.sleep(0.1)
        note("finished")
    """
    async with tuned_runtime(workspace, yield_after_cancel=0.2) as runtime:
        await install(runtime, tmp_path, "p", body)
        call = await start_call(nursery, runtime, "p.defy")
        first = await pid_in("held")
        assert [process.pid for process in commands()] == [first]
        await runtime.shutdown(drain=0)
        assert processes.alive() == []
    await failure("SHUTTING_DOWN", call.result())
    assert Path("held").read_text() == f"{first}\n"
    assert not Path("notes").exists()
