"""A call's way from the caller to the tool and back."""

from pathlib import Path

import trio

from supervisor._common.limits import ARGUMENTS_BYTES, RESULT_BYTES
from supervisor.runtime import open_runtime
from support import processes
from support.packages import install, write_package
from support.running import descriptors, failure

LINES = '''
    @tool
    async def count(ctx: Context, path: str) -> int:
        """Count the lines of a file."""
        Path("ran").touch()
        result = await ctx.exec(["wc", "-l", ctx.path(path)], check=True)
        return int(result.stdout.split()[0])
'''

FAILING = """
    @tool
    async def pid(ctx):
        return os.getpid()

    def divide(by):
        return 1 / by

    @tool
    async def divides(ctx):
        return divide(0)

    @tool
    async def chains(ctx):
        try:
            await ctx.exec(["false"], check=True)
        except ExecError as error:
            raise KeyError("second") from error

    @tool
    async def refuses(ctx):
        raise SupervisorError("NOT_FOUND", "No branch \\udcff.", branch="b")

    @tool
    async def in_tasks(ctx, kinds: list[str]):
        errors = {
            "own": SupervisorError("CONFLICT", "Taken."),
            "cleanup": ExecError("EXEC_CLEANUP", "Alive.", pids=[]),
            "value": ValueError("in a task"),
        }
        raise ExceptionGroup("nursery", [errors[kind] for kind in kinds])

    @tool
    async def rambles(ctx):
        raise ValueError("\\udcff" + "x" * 1_000_000)

    @tool
    async def cannot_travel(ctx, how: str):
        if how == "details":
            raise SupervisorError("NOT_FOUND", "Odd.", ratio=float("nan"))
        raise SupervisorError("\\udcff", "Odd.")

    @tool
    async def exits(ctx):
        sys.exit(3)

    @tool
    async def interrupts(ctx):
        raise KeyboardInterrupt
"""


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


async def test_wrong_names_and_arguments_are_refused_before_the_tool_runs(runtime, serve):
    await serve("lines", LINES)
    for code, tool, arguments, hint in [
        ("NOT_FOUND", "lnes.count", {}, "Did you mean 'lines'?"),
        ("NOT_FOUND", "lines.cuont", {}, "Did you mean 'lines.count'?"),
        ("INVALID_ARGUMENT", "count", {}, "PACKAGE.TOOL"),
        ("INVALID_ARGUMENT", "lines.count", {"pth": "a"}, "Did you mean 'path'?"),
        ("INVALID_ARGUMENT", "lines.count", None, "needs the argument 'path'"),
        ("INVALID_ARGUMENT", "lines.count", {"path": 3}, "Expected `str`"),
        ("INVALID_ARGUMENT", "lines.count", {"path": object()}, "JSON"),
        ("INVALID_ARGUMENT", "lines.count", ["a"], "map names to values"),
        ("TOO_LARGE", "lines.count", {"path": "x" * ARGUMENTS_BYTES}, "in a file"),
    ]:
        assert hint in (await failure(code, runtime.call(tool, arguments))).message
    assert not Path("ran").exists()
    assert await runtime.call("lines.count", {"path": "ran"}) == 0


async def test_calls_run_at_once_and_each_gets_its_own_answer(runtime, serve, start):
    await serve(
        "p",
        """
        arrived, all_here = [], trio.Event()

        @tool
        async def meet(ctx, number: int):
            arrived.append(number)
            if len(arrived) == 20:
                all_here.set()
            await all_here.wait()
            return int((await ctx.exec(["echo", str(number)])).stdout)
        """,
    )
    calls = [await start("p.meet", {"number": number}) for number in range(20)]
    assert [await call.result() for call in calls] == list(range(20))


async def test_values_cross_whole_and_a_bad_one_costs_only_its_call(runtime, serve):
    await serve(
        "p",
        """
        from dataclasses import dataclass

        @dataclass
        class Row:
            text: str
            pid: int = os.getpid()

        @tool
        async def repeat(ctx, row: Row, times: int = 1) -> Row:
            return Row(row.text * times)

        @tool
        async def raw(ctx):
            return {"data": b"bytes"}
        """,
    )
    text = "é\0\n" * 300_000
    row = await runtime.call("p.repeat", {"row": {"text": text}})
    assert row["text"] == text
    assert "not JSON" in (await failure("TOOL_FAILED", runtime.call("p.raw"))).message
    too_much = {"row": {"text": "x"}, "times": RESULT_BYTES}
    await failure("TOO_LARGE", runtime.call("p.repeat", too_much))
    assert await runtime.call("p.repeat", {"row": {"text": ""}}) == {"text": "", "pid": row["pid"]}


async def test_a_traceback_shows_the_version_that_ran_and_none_of_ours(runtime, serve, tmp_path):
    await serve("p", FAILING)
    line = (tmp_path / "p.py").read_text().splitlines().index("    return 1 / by") + 1
    Path("p.py").write_text("another file of that name\n" * 100)

    message = (await failure("TOOL_FAILED", runtime.call("p.divides"))).message
    assert message.startswith("p.divides raised ZeroDivisionError: division by zero\n")
    assert f'File "p.py", line {line}, in divide\n    return 1 / by\n' in message
    assert message.count("File ") == 2

    message = (await failure("TOOL_FAILED", runtime.call("p.chains"))).message
    assert "EXEC_FAILED" in message
    assert message.count("File ") == message.count('File "p.py"') == 2


async def test_whatever_a_tool_raises_reaches_its_caller_and_spares_the_worker(runtime, serve):
    await serve("p", FAILING)
    worker = await runtime.call("p.pid")

    error = await failure("NOT_FOUND", runtime.call("p.refuses"))
    assert (error.message, error.details) == ("No branch \\udcff.", {"branch": "b"})
    for code, kinds in [
        ("CONFLICT", ["own"]),
        ("EXEC_CLEANUP", ["own", "cleanup"]),
        ("EXEC_CLEANUP", ["value", "cleanup"]),
        ("TOOL_FAILED", ["value"]),
        ("TOOL_FAILED", ["own", "value"]),
    ]:
        error = await failure(code, runtime.call("p.in_tasks", {"kinds": kinds}))
        assert ("in a task" in error.message) == (code == "TOOL_FAILED")
    message = (await failure("TOOL_FAILED", runtime.call("p.rambles"))).message
    assert "characters left out" in message
    assert len(message) < 10_000
    for how in ("details", "code"):
        error = await failure("TOOL_FAILED", runtime.call("p.cannot_travel", {"how": how}))
        assert "Odd." in error.message
    assert "SystemExit: 3" in (await failure("TOOL_FAILED", runtime.call("p.exits"))).message
    await failure("TOOL_FAILED", runtime.call("p.interrupts"))

    assert await runtime.call("p.pid") == worker


async def test_a_calls_timeout_is_its_own_else_its_tools_else_300(workspace, tmp_path, clock):
    body = """
        waiting, released = [], trio.Event()

        @tool
        async def plain(ctx):
            waiting.append(ctx)
            await released.wait()

        @tool(timeout=1000)
        async def slow(ctx):
            await plain(ctx)

        @tool
        async def count(ctx, release: bool = False):
            if release:
                released.set()
            return len(waiting)
    """
    ends = []

    async def call(tool, **options):
        try:
            ends.append(await runtime.call(tool, **options))
        except Exception as error:
            ends.append(str(error).partition(".")[2].partition(". ")[0])

    async with open_runtime(workspace) as runtime, trio.open_nursery() as nursery:
        await install(runtime, tmp_path, "p", body)
        clock.rate = 0
        nursery.start_soon(lambda: call("p.slow", timeout=100))
        nursery.start_soon(call, "p.plain")
        nursery.start_soon(call, "p.slow")
        nursery.start_soon(lambda: call("p.slow", timeout=None))
        while await runtime.call("p.count") < 4:
            pass
        for ended, seconds in enumerate([100.5, 200, 700], 1):
            clock.jump(seconds)
            while len(ends) < ended:
                await runtime.call("p.count")
        clock.jump(1e6)
        await runtime.call("p.count", {"release": True})
    assert ends == [
        "slow was stopped after 100 s",
        "plain was stopped after 300 s",
        "slow was stopped after 1000 s",
        None,
    ]
