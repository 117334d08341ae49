"""Packages with dependencies, through a real runtime and the command line.

An environment in which a worker can start costs a second or two, so each test tells a whole story.
"""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import trio

from supervisor.errors import SupervisorError
from support import cli, processes
from support.environments import files_with
from support.index import Index
from support.versions import opened

PASSWORD = "correct-horse"

CODE = """
import importlib.util
from supervisor.sdk import tool

@tool
def version() -> str:
    import greeting
    return greeting.VERSION

@tool
def has(module: str) -> bool:
    return importlib.util.find_spec(module) is not None
"""

CONTRACT = """
async def test_version(package):
    assert await package.call("version") == "1.0"
"""


def script(name, *dependencies, extra=""):
    header = f"# /// script\n# dependencies = {list(dependencies)}\n# [tool.supervisor]\n# ///\n"
    Path(f"{name}.py").write_text(header + CODE + extra)
    return f"{name}.py"


def folder(name, *dependencies):
    Path(name).mkdir(exist_ok=True)
    Path(name, "__init__.py").write_text(CODE)
    Path(name, "pyproject.toml").write_text(f"[project]\ndependencies = {list(dependencies)}\n")
    return name


async def promote(runtime, path, **options):
    return await runtime.promote(Path(path).stem, await runtime.stage(path, **options))


def environments():
    return sorted(os.listdir(cli.here().environments))


@pytest.fixture
def index(tmp_path, monkeypatch, no_process_outlives_the_test):
    """It has a worker's real libraries, and is the only index that this process knows."""
    with Index(login=("me", PASSWORD)) as index:
        index.add("greeting", "1.0")
        index.use_in_this_process(monkeypatch, tmp_path / "uv")
        yield index


async def test_conflicting_pins_serve_side_by_side_and_errors_leave_them_serving(
    index, tmp_path, monkeypatch
):
    index.add("greeting", "2.0")
    (tmp_path / "stray.py").touch()
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))

    async def refusal(*dependencies):
        with pytest.raises(SupervisorError) as raised:
            await promote(runtime, script("old", *dependencies))
        assert PASSWORD not in str(raised.value)
        return raised.value.code

    async with opened() as runtime:
        await promote(runtime, script("old", "greeting==1.0", "exec-supervisor"))
        await promote(runtime, folder("new", "greeting==2.0"))
        assert await refusal("greeting==3.0") == "INVALID_ARGUMENT"
        assert await refusal(f"a @ {index.url_with_login}/a.whl") == "INVALID_ARGUMENT"
        unbuilt = await runtime.stage(script("old", "greeting>=1"))
        index.is_down = True
        shutil.rmtree(tmp_path / "uv/cache")
        assert await refusal("greeting<9") == "UNAVAILABLE"
        with pytest.raises(SupervisorError, match="UNAVAILABLE"):
            await runtime.promote("old", unbuilt)

        assert [await runtime.call(f"{name}.version") for name in ("old", "new")] == ["1.0", "2.0"]
        for module in "psutil", "stray":
            assert not await runtime.call("old.has", {"module": module})
    assert len(environments()) == 2
    assert files_with(Path(cli.here().state), PASSWORD) == []


async def test_a_lock_stays_until_an_upgrade_and_a_rollback_needs_no_network(index, tmp_path):
    async with opened() as runtime:
        first = await promote(runtime, script("demo", "greeting"))
        index.add("greeting", "2.0")
        index.requests.clear()
        assert await runtime.stage("demo.py") == first
        await promote(runtime, script("demo", "greeting", extra="# an edit"))
        assert (await runtime.call("demo.version"), index.requests) == ("1.0", [])
        [older] = environments()

        upgraded = await promote(runtime, "demo.py", upgrade=True)
        assert await runtime.stage("demo.py") == upgraded
        assert await runtime.call("demo.version") == "2.0"
        needed = environments()

        with pytest.raises(SupervisorError, match="CANDIDATE_REJECTED"):
            await promote(runtime, script("demo", "greeting>=2", extra="raise ValueError"))
        [rejected] = set(environments()) - set(needed)
        assert (await runtime.gc(dry_run=True)).environments == [rejected]
        assert (await runtime.gc()).environments == [rejected]
        assert environments() == needed and older in needed

    index.is_down = True
    index.requests.clear()
    shutil.rmtree(tmp_path / "uv/cache")
    async with opened() as runtime:
        assert await runtime.call("demo.version") == "2.0"
        await runtime.rollback("demo")
        assert await runtime.call("demo.version") == "1.0"
    assert index.requests == []


async def test_a_slow_build_holds_up_no_call_or_rollback_and_a_forced_shutdown_ends_it(index):
    stall = index.stall("greeting")

    async def is_abandoned(path):
        with pytest.raises(SupervisorError, match="SHUTTING_DOWN"):
            await promote(runtime, path)

    async with opened() as runtime, trio.open_nursery() as nursery:
        first = await promote(runtime, script("demo"))
        await promote(runtime, script("demo", extra="# an edit"))
        nursery.start_soon(is_abandoned, script("demo", "greeting"))
        await trio.to_thread.run_sync(stall.reached.wait, abandon_on_cancel=True)
        assert await runtime.rollback("demo") == first
        assert await runtime.call("demo.has", {"module": "psutil"})
        await runtime.gc()
        assert processes.named("uv") and len(environments()) == 1
        runtime.service.force_shutdown()
    assert (processes.alive(), environments()) == ([], [])


async def test_a_build_ends_with_the_drain_of_a_shutdown(index):
    stall = index.stall("greeting")

    async def is_abandoned():
        with pytest.raises(SupervisorError, match="SHUTTING_DOWN"):
            await promote(runtime, script("demo", "greeting"))

    async with opened() as runtime, trio.open_nursery() as nursery:
        nursery.start_soon(is_abandoned)
        await trio.to_thread.run_sync(stall.reached.wait, abandon_on_cancel=True)
        await runtime.service.shutdown(drain=0)
    assert (processes.alive(), environments()) == ([], [])


def test_a_build_that_is_killed_with_its_runtime_leaves_nothing_in_use(index):
    stall = index.stall("greeting")
    with cli.serving() as serve, cli.started("promote", script("demo", "greeting")) as promotion:
        assert stall.reached.wait(processes.PATIENCE)
        serve.send_signal(signal.SIGKILL)
        cli.finish(promotion, status=1)
    [half_made] = environments()
    processes.block_until(lambda: not processes.alive())

    stall.released.set()
    with cli.serving():
        assert "Installing" in cli.run("promote", "demo.py").stderr
        assert cli.call("demo.version") == "1.0"
        [whole] = set(environments()) - {half_made}
        assert cli.ask("gc", dry_run=False).get("environments", []) == []
    assert environments() == [whole]
    assert files_with(Path(cli.here().state), PASSWORD) == []


async def test_the_gate_tests_a_version_in_the_environment_that_will_serve_it(index):
    Path("contract.py").write_text(CONTRACT)
    async with opened() as runtime:
        await runtime.set_contract("demo", "contract.py")
        digest = await runtime.stage(folder("demo", "greeting"))
        index.add("greeting", "2.0")  # which would fail the contract, were it resolved again
        await runtime.promote("demo", digest)
        assert await runtime.call("demo.version") == "1.0"
    assert len(environments()) == 1
    assert index.requests.count("/files/greeting-1.0-py3-none-any.whl") == 1


def test_the_pytest_plugin_installs_a_packages_dependencies(index, monkeypatch):
    monkeypatch.delenv("UV_DEFAULT_INDEX")
    Path("uv.toml").write_text(f'index-url = "{index.url_with_login}"')
    script("demo", "greeting")
    Path("test_demo.py").write_text(CONTRACT)
    plugins = ["-p", "pytest_trio.plugin", "-p", "supervisor.testing._plugin"]
    done = subprocess.run(
        [sys.executable, "-m", "pytest", *plugins, "test_demo.py"],
        env=os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        capture_output=True,
        text=True,
    )
    assert "1 passed" in done.stdout, done.stdout + done.stderr
