"""`ctx.exec`, `ctx.start` and `ctx.progress`, which all go through the runtime."""

import os
from pathlib import Path

import pytest

from supervisor._api.calls import CallRequest, encoded
from supervisor._common.limits import PACKAGE_EXEC_BYTES
from supervisor.errors import ExecError
from support.calls import commands
from support.jobs import STUBBORN
from support.running import FLOOD, SLEEP, UNTIL_ASLEEP, failure, sh

PACKAGE = f"""
    import sys
    from pathlib import Path
    from supervisor.exec import ExecResult
    from supervisor.sdk import BlockingContext

    @tool
    async def run(ctx, argv, options: dict = {{}}):
        return await ctx.exec(argv, **options)

    @tool
    def piped(ctx: BlockingContext, fail: bool = False) -> ExecResult[str]:
        odd = os.fsdecode(b"\\xff") * fail
        stages = [["sh", "-c", "cat; exit $0", str(int(fail)), odd], ["tac"]]
        return ctx.pipeline(stages, stdin=Path("in"), stderr="null", check=True)

    @tool
    async def redirected(ctx, option: str, value):
        value = {{"file": sys.stderr, "alias": Path("/dev/stdout")}}.get(str(value), value)
        await ctx.exec(["touch", "ran"], **{{option: value}})

    @tool
    async def complaining(ctx):
        async with ctx.start(["sh", "-c", "echo err >&2; cat"], stderr="capture") as job:
            return await job.stderr.readline()

    @tool
    async def binary(ctx):
        data = bytes(range(256)) * 4096
        return (await ctx.exec(["cat"], input=data, text=False)).stdout == data

    @tool
    async def odd_name(ctx):
        await ctx.exec(["false", os.fsdecode(b"\\xff")], check=True, text=False)

    @tool
    async def catches(ctx):
        try:
            await ctx.exec(["sh", "-c", "echo out; exit 4"], check=True)
        except ExecError as error:
            return [error.code, error.result.code, error.result.stdout]

    @tool
    async def talk(ctx):
        async with ctx.start(["sh", "-c", "cat; echo $PWD >&2; exit 3"]) as job:
            await job.write("one\\n")
            heard = [await job.readline(), await job.poll()]
            await job.close_stdin()
            heard += [line async for line in job]
            await job.wait()
        return [*heard, (await job.wait()).code]

    @tool
    async def leave(ctx):
        async with ctx.start(["sh", "-c", {STUBBORN!r}], grace=0.1) as job:
            await job.wait_for_line("ready")
        alive = os.path.exists(f"/proc/{{job.pid}}")
        return [alive, (await job.poll()).ended]

    @tool
    async def interrupt(ctx):
        async with ctx.start({SLEEP.split()!r}) as job:
            with trio.move_on_after(0.01):
                await job.read()
            await job.signal("SIGUSR1")
            return (await job.wait()).signal

    @tool
    async def never_ready(ctx, argv: list[str]):
        async with ctx.start(argv) as job:
            await job.wait_for_port()

    @tool
    async def write_hastily(ctx):
        async with ctx.start(["cat"]) as job:
            async def write(number, task_status):
                task_status.started()
                await job.write(f"{{number}}\\n")
            async with trio.open_nursery() as nursery:
                for number in range(100):
                    await nursery.start(write, number)
            await job.close_stdin()
            return [int(line) async for line in job]

    @tool
    async def work(ctx):
        await ctx.progress(3, 10, "linking")
        await ctx.progress("x" * 5000)
        return "done"

    @tool
    async def wrong(ctx):
        await ctx.progress(float("nan"))
"""


@pytest.fixture
def run(shared):
    return lambda argv, **options: shared.call("p.run", {"argv": argv, "options": options})


async def test_exec_takes_every_option_and_gives_the_whole_result(shared, run):
    result = await run(sh("cat; echo err >&2; exit 3"), input="é")
    assert result["argv"] == sh("cat; echo err >&2; exit 3")
    assert (result["stdout"], result["stderr"], result["stdout_bytes"]) == ("é", "err\n", 2)
    assert (result["ok"], result["ended"], result["code"]) == (False, "exited", 3)
    assert (await run(sh("kill -USR1 $$")))["signal"] == "SIGUSR1"
    assert await shared.call("p.binary") is True

    Path("inner").mkdir()
    assert (await run(["pwd"], cwd="inner"))["stdout"] == f"{shared.workspace}/inner\n"
    assert (await run(["/usr/bin/env"], env={"A": "1"}, inherit_env=False))["stdout"] == "A=1\n"
    assert (await run(["printenv", "XDG_STATE_HOME"], env={"XDG_STATE_HOME": None}))["code"] == 1

    result = await run(sh(FLOOD), max_bytes=4, allow_truncated=True)
    assert result["stdout"] == "y\ny\n"
    assert (result["ended"], result["truncated"]) == ("output_limit", True)

    result = await run(sh(f"trap '' TERM; setsid {SLEEP} & {UNTIL_ASLEEP}"), linger=0, grace=0)
    assert commands() == []
    assert [(left["name"], left["forced"]) for left in result["leftovers"]] == [("sleep", True)]


async def test_execs_errors_reach_the_tool_and_then_the_caller_with_their_results(shared, run):
    assert await shared.call("p.catches") == ["EXEC_FAILED", 4, "out\n"]

    script = f"echo out; {SLEEP} & {UNTIL_ASLEEP}; exit 4"
    error = await failure("EXEC_FAILED", run(sh(script), check=True, linger=0))
    assert isinstance(error, ExecError)
    assert (error.result.code, error.result.stdout) == (4, "out\n")
    assert error.result.leftovers[0].name == "sleep"
    error = await failure("EXEC_FAILED", shared.call("p.odd_name"))
    assert (error.result.argv, error.result.stdout) == (("false", os.fsdecode(b"\xff")), b"")

    error = await failure("EXEC_SPAWN", run(["no-such-program"]))
    assert (error.result, error.details) == (None, {"errno": "ENOENT"})
    assert (await failure("EXEC_TIMEOUT", run(sh(SLEEP), timeout=0.01))).result.ended == "timeout"
    assert (await failure("EXEC_OUTPUT_LIMIT", run(sh(FLOOD), max_bytes=2))).result.stdout == "y\n"
    assert (await failure("EXEC_INVALID_UTF8", run(["printf", r"a\377"]))).result.stdout == "a"
    assert commands() == []

    await failure("INVALID_ARGUMENT", run("git status"))
    assert "'timeout'?" in (await failure("INVALID_ARGUMENT", run(["true"], timout=1))).message
    await failure("TOO_LARGE", run(["true"], max_bytes=PACKAGE_EXEC_BYTES + 1))
    assert (await run(["true"], max_bytes=PACKAGE_EXEC_BYTES))["ok"]


async def test_tails_spills_terminals_and_limits_work_from_a_tool(shared):

    async def run(script, **options):
        return await shared.call("p.run", {"argv": sh(script), "options": options})

    result = await run("seq 1000; exit 1", max_bytes=4, tail_bytes=5, spill="all")
    assert (result["code"], result["stdout"], result["stdout_tail"]) == (1, "1\n2\n", "1000\n")
    assert result["stdout_bytes"] == Path("all").stat().st_size == 3893
    result = await run(r"echo a; printf '\377' >&2; echo b", merge_stderr=True, errors="replace")
    assert (result["stdout"], result["invalid_utf8"]) == ("a\n\ufffdb\n", True)
    assert (await run("stty size", pty=True, pty_size=[7, 9]))["stdout"].endswith("7 9\r\n")
    for code, ended, limit in [
        ("EXEC_IDLE_TIMEOUT", "idle_timeout", {"idle_timeout": 0.01}),
        ("EXEC_MEMORY_LIMIT", "memory_limit", {"max_memory": 1}),
    ]:
        assert (await failure(code, run(SLEEP, **limit))).result.ended == ended
        assert commands() == []
    await failure("TOO_LARGE", run("true", tail_bytes=64 * 1024**2))


async def test_a_job_is_used_as_it_is_outside_a_package(shared):
    assert await shared.call("p.talk") == ["one\n", None, f"{Path.cwd()}\n", 3]
    assert await shared.call("p.leave") == [False, "stopped"]
    assert commands() == []
    assert await shared.call("p.interrupt") == "SIGUSR1"
    assert await shared.call("p.write_hastily") == list(range(100))
    await failure("EXEC_SPAWN", shared.call("p.never_ready", {"argv": ["./missing"]}))
    error = await failure("EXEC_FAILED", shared.call("p.never_ready", {"argv": ["false"]}))
    assert error.result.code == 1


async def test_progress_reaches_the_caller_that_listens(shared):
    reports = []
    await shared.request(CallRequest("p.work", encoded({}), []), reports.append)
    assert [(report.done, report.total, report.message) for report in reports] == [
        (3, 10, "linking"),
        (None, None, "x" * 1000),
    ]
    assert await shared.call("p.work") == "done"
    await failure("INVALID_ARGUMENT", shared.call("p.wrong"))


async def test_a_package_has_pipelines_paths_and_a_jobs_stderr(shared):
    Path(shared.workspace, "in").write_text("a\nb\n")
    result = await shared.call("p.piped")
    assert (result["stdout"], result["uncaptured"]) == ("b\na\n", ["stderr"])
    assert [stage["code"] for stage in result["stages"]] == [0, 0]
    error = await failure("EXEC_FAILED", shared.call("p.piped", {"fail": True}))
    assert [stage.code for stage in error.result.stages] == [1, 0]
    assert await shared.call("p.complaining") == "err\n"


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("stdin", "inherit"),
        ("stdout", "tee"),
        ("stdout", 1),
        ("stderr", "file"),
        ("stdout", "alias"),
        ("pass_fds", [3]),
    ],
)
async def test_a_workers_own_descriptors_cannot_be_given_to_a_command(shared, option, value):
    call = shared.call("p.redirected", {"option": option, "value": value})
    assert "runs under the runtime" in (await failure("INVALID_ARGUMENT", call)).message
    assert not Path(shared.workspace, "ran").exists()


async def test_output_that_would_outgrow_a_message_as_utf8_is_refused_beforehand(run):
    await failure("TOO_LARGE", run(["true"], max_bytes=PACKAGE_EXEC_BYTES, encoding="cp1252"))
    assert (await run(["true"], max_bytes=PACKAGE_EXEC_BYTES // 4, encoding="cp1252"))["ok"]
