"""Settings, holds, the gate, `apply`, folders, dependencies and jobs, with workers on nodes."""

import os
from pathlib import Path

from supervisor._common.masking import MASKED
from support import descriptions, processes
from support.calls import logged
from support.environments import files_with
from support.fleet_packages import given, head_of
from support.index import Index
from support.packages import events, install, write_folder
from support.running import appears, failure, has_ended
from support.versions import generations, until_generations

TOKEN = "tok-4f1d0c9a7b"
CONFIGURED = """
    from dataclasses import dataclass
    from supervisor.sdk import Secret, settings

    @settings
    @dataclass
    class Config:
        fails_on: str = ""
        token: Secret = ""

    async def activate(ctx):
        if ctx.settings.fails_on == os.environ["NODE"]:
            raise ValueError(f"will not start with {ctx.settings.token}")

    @tool
    async def get(ctx):
        return ctx.settings.token

    @tool
    async def leak(ctx, script: str):
        token = ctx.settings.token
        print("printing", token, flush=True)
        await ctx.progress(token)
        await ctx.start_job(token, ["sleep", "50"])
        await ctx.exec(["sh", "-c", script, token])
        try:
            await ctx.exec([token])
        finally:
            raise SupervisorError("LEAK", f"failing with {token}", token=token)
"""
CONTRACT = """
async def test_label(package):
    assert await package.call("which") != "v2"
"""
GREETS = """\
# /// script
# dependencies = ["greeting"]
# [tool.supervisor]
# ///
import sys
from supervisor.sdk import tool

@tool
def greet() -> list[str]:
    import greeting
    return [greeting.VERSION, sys.prefix]
"""


def folders_of_nodes():
    return Path(os.environ["XDG_STATE_HOME"]).glob("*/nodes/*")


async def test_settings_reach_every_node_and_a_secret_shows_nowhere(mock_clock, begin, gate):
    async with head_of(mock_clock, "n1", "n2") as head:
        runtime, progress = head.runtime, []
        await runtime.config("p", {"token": TOKEN})  # only its worker knows that this is secret
        await install(runtime, ".", "p", CONFIGURED)
        refused = await failure("CANDIDATE_REJECTED", runtime.config("p", {"fails_on": "n2"}))
        assert [await runtime.call("p.get", node=name) for name in ("n1", "n2")] == [TOKEN] * 2
        await runtime.config("p", {"fails_on": "n3"})
        await head.join("n3")
        no_start = await failure("UNAVAILABLE", runtime.call("p.get", node="n3"))

        script = {"script": f"touch running; {gate.wait}"}
        call = await begin(head.reply("p.leak", script, progress.append))
        await appears("running")
        shown = [refused, no_start, progress, await generations(runtime), await runtime.status()]
        gate.open()
        error = await failure("LEAK", call.result())
        shown += [error, error.details, await runtime.calls(), await runtime.stop("p")]
        shown += [await logged(".", "p", "printing"), events("."), head.log]
        for each in shown:
            assert MASKED in str(each) and TOKEN not in f"{each} {each!r}"
        assert [files_with(folder, TOKEN) for folder in folders_of_nodes()] == [[]] * 3


async def test_a_hold_or_the_gate_refuses_a_version_before_any_node_gets_it(mock_clock):
    given("v1")
    Path("contract.py").write_text(CONTRACT)
    async with head_of(mock_clock, "n1") as head:
        token = (await head.runtime.hold(["demo"], "ann", 3600)).token
        await failure("HELD", head.promote("v2"))
        await head.runtime.set_contract("demo", "contract.py", token=token, timeout=1000)
        await failure("GATE_FAILED", head.promote("v2", token=token))
        assert not Path("loaded").exists()
        await head.promote("v3", token=token)
        assert await head.where() == "v3 n1"


async def test_apply_changes_every_package_on_every_node_or_none(mock_clock):
    descriptions.given("a1", "b1")
    description = descriptions.describe("a2", "b2")
    async with head_of(mock_clock, "n1", "n2") as head:

        async def serving():
            calls = [(f"{name}.which", node) for name in "ab" for node in ("n1", "n2")]
            return [await head.runtime.call(tool, node=node) for tool, node in calls]

        await serving()
        Path("b2.fault").write_text("assert os.environ['NODE'] == 'n1'")
        await failure("CANDIDATE_REJECTED", head.runtime.apply(description))
        assert await serving() == ["a1", "a1", "b1", "b1"]
        Path("b2.fault").unlink()
        await head.runtime.apply(description)
        assert await serving() == ["a2", "a2", "b2", "b2"]


async def test_a_folder_reaches_a_node_from_the_store_and_leaves_with_its_worker(mock_clock):
    code = "@tool\ndef read() -> list[str]:\n    path = Path(__file__).with_name('data')\n"
    folder = write_folder(
        "p", {"__init__.py": f"{code}    return [path.read_text(), str(path)]", "data": "stored"}
    )
    async with head_of(mock_clock, "n1") as head:
        staged = await head.runtime.stage(folder)
        (folder / "data").write_text("changed")
        await head.runtime.promote("p", staged)
        text, path = await head.runtime.call("p.read")
        assert text == "stored" and Path(path).is_relative_to(*folders_of_nodes())
        await head.runtime.stop("p")
        assert not Path(path).exists()


async def test_a_node_installs_dependencies_for_itself_and_gc_removes_them(
    mock_clock, monkeypatch, tmp_path
):
    Path("p.py").write_text(GREETS)
    with Index() as index:
        index.add("greeting", "1.0")
        index.add("other", "1.0")
        index.use_in_this_process(monkeypatch, tmp_path / "uv")
        async with head_of(mock_clock, "n1") as head:
            runtime = head.runtime
            await runtime.promote("p", await runtime.stage("p.py"))
            version, prefix = await runtime.call("p.greet")
            assert version == "1.0" and Path(prefix).is_relative_to(*folders_of_nodes())

            Path("p.py").write_text(GREETS.replace('"greeting"', '"other"') + "import greeting")
            await failure("CANDIDATE_REJECTED", runtime.promote("p", await runtime.stage("p.py")))
            [rejected] = (await runtime.gc(dry_run=True)).environments
            on_node = Path(prefix).with_name(rejected)
            assert on_node.exists()
            await runtime.gc()
            await processes.until(lambda: not on_node.exists())
            assert Path(prefix).exists()


async def test_a_call_reaches_the_node_that_has_its_job(mock_clock, begin):
    given("v1")
    async with head_of(mock_clock, "n1", "n2") as head:

        def call(tool, name, node=None):
            return head.runtime.call(f"demo.{tool}", {"name": name}, node=node)

        await head.everywhere()
        first = await call("start_job", "first", "n2")
        assert [await call("find_job", "first") for _ in range(3)] == [["n2", True]] * 3
        assert await call("find_job", "first", "n1") == ["n1", False]
        await head.cut("n2")
        waiting = await begin(call("find_job", "first"))
        await head.heal("n2")
        assert await waiting.result() == ["n2", True]

        second = await call("start_job", "second", "n1")
        assert await call("find_job", "first") == ["n2", True]
        assert await call("find_job", "second") == ["n1", True]
        await head.cut("n2")
        stopped = await head.runtime.stop("demo")
        assert stopped.ending_jobs == ["first on n2 (may still be running)", "second on n1"]
        assert has_ended(second) and not has_ended(first)
        await head.heal("n2")
        await processes.until(lambda: has_ended(first))
        await until_generations(head.runtime, lambda running: not running)


async def test_the_shell_starter_keeps_to_the_node_of_its_job(mock_clock):
    async with head_of(mock_clock, "n1", "n2", starters=None) as head:

        def shell(tool, **arguments):
            return head.reply(f"shell.{tool}", arguments)

        await head.runtime.start("shell")
        runs = [await shell("run", command="printenv NODE") for _ in range(2)]
        assert sorted(run.value["output"] for run in runs) == ["n1\n", "n2\n"]
        node = (await shell("start_job", name="echo", command="cat")).node
        replies = [
            await shell("write_job", name="echo", text="hello\n"),
            await shell("read_job", name="echo", wait=50),
            await shell("run", command="true"),
            await shell("stop_job", name="echo"),
        ]
        assert "hello" in str(replies[1].value)
        assert {reply.node for reply in replies} == {node}
