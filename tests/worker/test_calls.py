"""A call's way to its tool and back: arguments, values and errors."""

from pathlib import Path

import pytest

from supervisor._common.limits import ARGUMENTS_BYTES, NESTING_LEVELS, RESULT_BYTES
from support.calls import start_call
from support.running import failure

PACKAGE = """
    @tool
    async def count(ctx: Context, path: str) -> int:
        Path("ran").touch()
        result = await ctx.exec(["wc", "-l", ctx.path(path)], check=True)
        return int(result.stdout.split()[0])

    arrived, all_here = [], trio.Event()

    @tool
    async def meet(ctx, number: int):
        arrived.append(number)
        if len(arrived) == 20:
            all_here.set()
        await all_here.wait()
        return int((await ctx.exec(["echo", str(number)])).stdout)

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

    @tool
    async def wrap(ctx, value, times: int):
        for _ in range(times):
            value = [value]
        return value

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


async def test_wrong_names_and_arguments_are_refused_before_the_tool_runs(shared):
    for code, tool, arguments, hint in [
        ("NOT_FOUND", "pp.count", {}, "Did you mean 'p'?"),
        ("NOT_FOUND", "p.cuont", {}, "Did you mean 'p.count'?"),
        ("INVALID_ARGUMENT", "count", {}, "PACKAGE.TOOL"),
        ("INVALID_ARGUMENT", "p.count", {"pth": "a"}, "Did you mean 'path'?"),
        ("INVALID_ARGUMENT", "p.count", None, "needs the argument 'path'"),
        ("INVALID_ARGUMENT", "p.count", {"path": 3}, "Expected `str`"),
        ("INVALID_ARGUMENT", "p.count", {"path": object()}, "JSON"),
        ("INVALID_ARGUMENT", "p.count", ["a"], "map names to values"),
        ("TOO_LARGE", "p.count", {"path": "x" * ARGUMENTS_BYTES}, "in a file"),
    ]:
        assert hint in (await failure(code, shared.call(tool, arguments))).message
    assert not Path("ran").exists()
    assert await shared.call("p.count", {"path": "ran"}) == 0


async def test_calls_run_at_once_and_each_gets_its_own_answer(shared, nursery):
    calls = [
        await start_call(nursery, shared, "p.meet", {"number": number}) for number in range(20)
    ]
    assert [await call.result() for call in calls] == list(range(20))


async def test_values_cross_whole_and_a_bad_one_costs_only_its_call(shared):
    text = "é\0\n" * 300_000
    row = await shared.call("p.repeat", {"row": {"text": text}})
    assert row["text"] == text
    assert "not JSON" in (await failure("TOOL_FAILED", shared.call("p.raw"))).message
    too_much = {"row": {"text": "x"}, "times": RESULT_BYTES}
    await failure("TOO_LARGE", shared.call("p.repeat", too_much))
    assert await shared.call("p.repeat", {"row": {"text": ""}}) == {"text": "", "pid": row["pid"]}


def nested(levels):
    value = []
    for _ in range(levels - 1):
        value = [value]
    return value


@pytest.mark.parametrize("too_many", [NESTING_LEVELS + 1, 100_000])
async def test_a_call_is_refused_past_the_limit_in_either_direction(shared, too_many):
    deepest = {"value": nested(NESTING_LEVELS - 1), "times": 1}
    assert await shared.call("p.wrap", deepest) == nested(NESTING_LEVELS)
    deep_in = {"value": nested(too_many - 1), "times": 0}
    assert "argument" in (await failure("TOO_LARGE", shared.call("p.wrap", deep_in))).message
    deep_out = {"value": None, "times": too_many}
    assert "tool ran" in (await failure("TOO_LARGE", shared.call("p.wrap", deep_out))).message


async def test_a_traceback_shows_the_version_that_ran_and_none_of_ours(shared):
    line = (shared.workspace.parent / "p.py").read_text().splitlines().index(
        "    return 1 / by"
    ) + 1
    Path("p.py").write_text("another file of that name\n" * 100)

    message = (await failure("TOOL_FAILED", shared.call("p.divides"))).message
    assert message.startswith("p.divides raised ZeroDivisionError: division by zero\n")
    assert f'File "p.py", line {line}, in divide\n    return 1 / by\n' in message
    assert message.count("File ") == 2

    message = (await failure("TOOL_FAILED", shared.call("p.chains"))).message
    assert "EXEC_FAILED" in message
    assert message.count("File ") == message.count('File "p.py"') == 2


async def test_whatever_a_tool_raises_reaches_its_caller_and_spares_the_worker(shared):
    worker = await shared.call("p.pid")

    error = await failure("NOT_FOUND", shared.call("p.refuses"))
    assert (error.message, error.details) == ("No branch \\udcff.", {"branch": "b"})
    for code, kinds in [
        ("CONFLICT", ["own"]),
        ("EXEC_CLEANUP", ["own", "cleanup"]),
        ("EXEC_CLEANUP", ["value", "cleanup"]),
        ("TOOL_FAILED", ["value"]),
        ("TOOL_FAILED", ["own", "value"]),
    ]:
        error = await failure(code, shared.call("p.in_tasks", {"kinds": kinds}))
        assert ("in a task" in error.message) == (code == "TOOL_FAILED")
    message = (await failure("TOOL_FAILED", shared.call("p.rambles"))).message
    assert "characters left out" in message
    assert len(message) < 10_000
    for how in ("details", "code"):
        error = await failure("TOOL_FAILED", shared.call("p.cannot_travel", {"how": how}))
        assert "Odd." in error.message
    assert "SystemExit: 3" in (await failure("TOOL_FAILED", shared.call("p.exits"))).message
    await failure("TOOL_FAILED", shared.call("p.interrupts"))

    assert await shared.call("p.pid") == worker
