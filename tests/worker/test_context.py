"""What a tool can do with `ctx`."""

import os
import shutil
from pathlib import Path

import pytest

from supervisor._api.calls import CallRequest, encoded
from supervisor._common.limits import PACKAGE_EXEC_BYTES
from supervisor._service.workers import package_log
from supervisor.errors import ExecError, SupervisorError
from supervisor.runtime import open_runtime
from supervisor.sdk import Context
from support.calls import commands, log_path, logged
from support.packages import install
from support.running import FLOOD, SLEEP, UNTIL_ASLEEP, failure, sh

RUNS = """
    @tool
    async def run(ctx, argv, options: dict = {}):
        return await ctx.exec(argv, **options)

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
    async def wander(ctx):
        os.chdir("/")
        os.environ["COLOUR"] = "the worker's"
        return ctx.workspace

    @tool
    async def colour(ctx):
        result = await ctx.exec(["printenv", "COLOUR"])
        return [ctx.env.get("COLOUR"), result.stdout]
"""


@pytest.fixture
async def run(runtime, serve):
    await serve("p", RUNS)
    return lambda argv, **options: runtime.call("p.run", {"argv": argv, "options": options})


async def test_exec_takes_every_option_and_gives_the_whole_result(runtime, run, workspace):
    result = await run(sh("cat; echo err >&2; exit 3"), input="é")
    assert result["argv"] == sh("cat; echo err >&2; exit 3")
    assert (result["stdout"], result["stderr"], result["stdout_bytes"]) == ("é", "err\n", 2)
    assert (result["ok"], result["ended"], result["code"]) == (False, "exited", 3)
    assert (await run(sh("kill -USR1 $$")))["signal"] == "SIGUSR1"
    assert await runtime.call("p.binary") is True

    Path("inner").mkdir()
    assert (await run(["pwd"], cwd="inner"))["stdout"] == f"{workspace}/inner\n"
    assert (await run(["/usr/bin/env"], env={"A": "1"}, inherit_env=False))["stdout"] == "A=1\n"
    assert (await run(["printenv", "XDG_STATE_HOME"], env={"XDG_STATE_HOME": None}))["code"] == 1

    result = await run(sh(FLOOD), max_bytes=4, allow_truncated=True)
    assert result["stdout"] == "y\ny\n"
    assert (result["ended"], result["truncated"]) == ("output_limit", True)

    result = await run(sh(f"trap '' TERM; setsid {SLEEP} & {UNTIL_ASLEEP}"), linger=0, grace=0)
    assert commands() == []
    assert [(left["name"], left["forced"]) for left in result["leftovers"]] == [("sleep", True)]


async def test_execs_errors_reach_the_tool_and_then_the_caller_with_their_results(runtime, run):
    assert await runtime.call("p.catches") == ["EXEC_FAILED", 4, "out\n"]

    script = f"echo out; {SLEEP} & {UNTIL_ASLEEP}; exit 4"
    error = await failure("EXEC_FAILED", run(sh(script), check=True, linger=0))
    assert isinstance(error, ExecError)
    assert (error.result.code, error.result.stdout) == (4, "out\n")
    assert error.result.leftovers[0].name == "sleep"
    error = await failure("EXEC_FAILED", runtime.call("p.odd_name"))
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


async def test_commands_get_the_callers_environment_and_the_real_workspace(
    workspace, tmp_path, monkeypatch
):
    (tmp_path / "link").symlink_to(workspace)
    monkeypatch.chdir("/")
    monkeypatch.setenv("COLOUR", "at the start")
    async with open_runtime(tmp_path / "link", tmp_path / "state") as runtime:
        await install(runtime, tmp_path, "p", RUNS)
        assert await runtime.call("p.wander") == str(workspace)
        assert (await runtime.call("p.run", {"argv": ["pwd"]}))["stdout"] == f"{workspace}\n"
        monkeypatch.setenv("COLOUR", "ultramarine")
        assert await runtime.call("p.colour") == ["ultramarine", "ultramarine\n"]
        monkeypatch.delenv("COLOUR")
        assert await runtime.call("p.colour") == [None, ""]
    stored = [path for path in (tmp_path / "state").rglob("*") if path.is_file()]
    assert stored
    assert not any(b"ultramarine" in path.read_bytes() for path in stored)


@pytest.fixture
def ctx(workspace):
    Path("inner").mkdir()
    for link, target in {"in": "inner", "out": "..", "loop": "loop", "dangling": "../new"}.items():
        Path(link).symlink_to(target)
    return Context(None, 1, "p.t", workspace, {})


@pytest.mark.parametrize(
    ("given", "resolved"),
    [(".", ""), ("", ""), ("in/new", "inner/new"), ("out/workspace/a", "a"), ("-rf", "-rf")],
)
def test_a_path_inside_the_workspace_is_made_absolute_and_real(ctx, workspace, given, resolved):
    assert ctx.path(given) == ctx.path(workspace / given) == workspace / resolved


@pytest.mark.parametrize(
    "given", ["..", "/", "inner/../..", "../workspace2", "out/a", "dangling", "loop/../out/a"]
)
def test_a_path_that_leaves_the_workspace_is_refused(ctx, given):
    with pytest.raises(SupervisorError, match="OUTSIDE_WORKSPACE"):
        ctx.path(given)


@pytest.mark.parametrize("given", [None, 3, "a\0b"])
def test_what_is_no_path_is_refused(ctx, given):
    with pytest.raises(SupervisorError, match="INVALID_ARGUMENT"):
        ctx.path(given)


async def test_progress_reaches_the_caller_that_listens(runtime, serve):
    await serve(
        "p",
        """
        @tool
        async def work(ctx):
            await ctx.progress(3, 10, "linking")
            await ctx.progress("x" * 5000)
            return "done"

        @tool
        async def wrong(ctx):
            await ctx.progress(float("nan"))
        """,
    )
    reports = []
    await runtime.request(CallRequest("p.work", encoded({}), []), reports.append)
    assert [(report.done, report.total, report.message) for report in reports] == [
        (3, 10, "linking"),
        (None, None, "x" * 1000),
    ]
    assert await runtime.call("p.work") == "done"
    await failure("INVALID_ARGUMENT", runtime.call("p.wrong"))


async def test_prints_and_logs_go_to_a_capped_log_and_nowhere_else(
    runtime, serve, workspace, capfd
):
    await serve(
        "p",
        """
        print("while loading")

        @tool
        async def talk(ctx):
            os.write(1, b"\\xff raw\\n")
            print("to stderr", file=sys.stderr)
            ctx.log.warning("odd file", name=os.fsdecode(b"\\xff"))
            return sys.stdin.read()

        @tool
        async def flood(ctx):
            for _ in range(50):
                print("x" * 100_000)
            print("the end")
        """,
    )
    assert await runtime.call("p.talk") == ""
    log = await logged(workspace, "p", "udcff")
    for text in ("while loading", " raw", "to stderr", 'level=warning at=p.talk event="odd file"'):
        assert text in log

    await runtime.call("p.flood")
    await logged(workspace, "p", "the end")
    sizes = {path.name: path.stat().st_size for path in log_path(workspace, "p").parent.glob("p.*")}
    assert sorted(sizes) == ["p.log", "p.log.1"]
    assert max(sizes.values()) <= package_log.LOG_BYTES
    assert capfd.readouterr() == ("", "")


def test_a_log_that_cannot_be_written_loses_only_its_text(workspace):
    Path("logs").touch()
    package_log.append(f"{workspace}/logs/p.log", b"lost")
    Path("logs").unlink()
    package_log.append(f"{workspace}/logs/p.log", b"kept")
    assert Path("logs/p.log").read_bytes() == b"kept"


READS_TWO_WAYS = """
    @tool
    async def read(ctx, path: str = "f"):
        return [Path(path).read_text(), ctx.path(path).read_text()]

    @tool
    async def where(ctx, path: str):
        return ctx.path(path)
"""


@pytest.mark.parametrize("how", ["moved", "deleted"])
async def test_a_workspace_that_was_made_again_is_the_current_folder_too(
    runtime, serve, workspace, how
):
    await serve("p", READS_TWO_WAYS)
    (workspace / "f").write_text("old")
    assert await runtime.call("p.read") == ["old", "old"]
    if how == "moved":
        workspace.rename(workspace.with_name("aside"))
    else:
        shutil.rmtree(workspace)
    workspace.mkdir()
    (workspace / "f").write_text("new")
    assert await runtime.call("p.read") == ["new", "new"]


async def test_a_path_may_start_with_a_tilde(runtime, serve, workspace, monkeypatch):
    monkeypatch.setenv("HOME", str(workspace.parent))
    await serve("p", READS_TWO_WAYS)
    assert await runtime.call("p.where", {"path": "~/workspace/f"}) == str(workspace / "f")
    await failure("OUTSIDE_WORKSPACE", runtime.call("p.where", {"path": "~/f"}))
    (workspace / "~root").touch()
    assert await runtime.call("p.where", {"path": "~root"}) == str(workspace / "~root")
