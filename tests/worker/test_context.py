"""What `ctx` tells a tool of its surroundings: the environment, paths and the log."""

import shutil
from pathlib import Path

import pytest

from supervisor._service.workers import package_log
from supervisor.errors import SupervisorError
from supervisor.runtime import open_runtime
from supervisor.sdk import Context
from support.calls import log_path, logged
from support.packages import install
from support.running import failure

RUNS = """
    @tool
    async def run(ctx, argv, options: dict = {}):
        return await ctx.exec(argv, **options)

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
