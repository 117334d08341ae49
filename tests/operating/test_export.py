"""What `export` writes, and that it arrives whole in another workspace."""

import contextlib
import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from gate.fixtures import scratch, without_hypothesis
from supervisor._common.location import Location
from supervisor._store import Store, descriptions, files
from support import cli, versions
from support.descriptions import given
from support.index import Index
from support.running import failure
from support.versions import digest, opened, refusal

__all__ = ["scratch", "without_hypothesis"]

FORMAT_1 = Path(__file__).parents[1] / "fixtures" / "description-1"


def tree(folder):
    found = versions.contents(folder)
    return {str(path.relative_to(folder)): data for path, data in found.items()}


def export(folder="deploy"):
    return descriptions.export(Location("."), folder)[0]


def git(*arguments):
    options = ["user.name=Tester", "user.email=tester@example.com", "core.autocrlf=true"]
    argv = ["git", *(word for option in options for word in ("-c", option)), *map(str, arguments)]
    alone = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    subprocess.run(argv, env=os.environ | alone, check=True, capture_output=True)


def move_to(folder, monkeypatch):
    (folder / ".git").mkdir(parents=True)
    monkeypatch.chdir(folder)


async def test_a_description_of_format_1_applies_and_survives_a_clone_with_autocrlf(tmp_path):
    """The fixture must never change. It has a contract with a control, and a folder with a CRLF."""
    async with opened() as runtime:
        await runtime.apply(FORMAT_1)
        assert await runtime.call("greet.hello") == "hello you"
        assert await runtime.call("table.size") == len("a,b\r\n1,2\r\n")
        await runtime.export("deploy")
        assert versions.kinds("greet") == ["gate_passed", "contract_set", "promoted"]
        assert tree("deploy") == tree(FORMAT_1)

        git("init")
        git("add", "deploy")
        git("commit", "-m", "Describe it")
        git("clone", ".", tmp_path / "clone")
        assert b"\r\n" in (tmp_path / "clone/deploy/supervisor.lock").read_bytes()
        assert (await runtime.apply(tmp_path / "clone/deploy")).changes == []


def test_the_same_versions_give_the_same_bytes_whatever_the_place_and_the_history(
    tmp_path, monkeypatch
):
    given("a1", "b2", "b1")
    export(str(tmp_path / "first"))
    move_to(tmp_path / "elsewhere", monkeypatch)
    given("b1", "a1")
    before = versions.contents(cli.here().state)
    reply = cli.document("export", "../second")

    packages = {"a": digest("a1"), "b": digest("b1")}
    assert reply == {"path": str(tmp_path / "second"), "packages": packages}
    assert tree(tmp_path / "first") == tree(tmp_path / "second")
    assert versions.contents(cli.here().state) == before  # so no runtime has run


async def test_a_description_holds_active_versions_and_nothing_of_the_machine():
    given("a1", "b1")
    async with opened(starters=None) as runtime:
        await runtime.config("a", {"region": "north"}, secrets={"password": "correct-horse"})
        await runtime.promote("a", await stage(runtime, "a2"), canary=10)
        await runtime.remove("b")
        await runtime.start("repo_context")  # so it has its shipped version
        await runtime.export("deploy")
    found = tree("deploy")
    lock = {"format": 1, "packages": {"a": {"digest": digest("a1"), "contract": None}}}
    assert json.loads(found.pop("supervisor.lock")) == lock
    assert found == {f"hashes/{digest('a1')}.py": versions.source("a1")}


async def stage(runtime, label):
    Path(f"{label[0]}.py").write_bytes(versions.source(label))
    return await runtime.stage(f"{label[0]}.py")


def test_exporting_again_deletes_only_the_files_that_the_last_export_wrote():
    given("a1", "b1")
    export()
    others = {"README.md", "hashes/notes.txt", f"hashes/{digest('c1')}.py"}
    for name in others:
        Path("deploy", name).touch()
    Path(f"deploy/hashes/{digest('b1')}.py").write_text("reformatted")
    given("a2")
    export()
    ours = {f"hashes/{digest(label)}.py": versions.source(label) for label in ("a2", "b1")}
    assert tree("deploy").keys() == {"supervisor.lock", *ours, *others}
    assert ours.items() <= tree("deploy").items()


def test_an_export_that_fails_leaves_the_earlier_description_whole():
    given("a1", "b1")
    export()
    given("a2", "b2")
    os.unlink(files.path_of(cli.here().hashes, digest("b2")))
    refusal("STATE_CORRUPT", export)
    assert [each.digest for each in descriptions.read("deploy").values()] == [
        digest("a1"),
        digest("b1"),
    ]
    refusal("INVALID_ARGUMENT", export, cli.here().state)
    refusal("STATE_WRITE_FAILED", export, "deploy/supervisor.lock")


def test_an_export_keeps_no_writer_waiting_and_follows_a_change_that_overtakes_it(monkeypatch):
    given("a1")

    def read_after_a_change(*arguments, read=files.read):
        monkeypatch.setattr(files, "read", read)
        given("a2")
        with contextlib.closing(Store(cli.here())) as store:
            store.delete_file(files.path_of(store.location.hashes, digest("a1")))  # as `gc` would
        return read(*arguments)

    monkeypatch.setattr(files, "read", read_after_a_change)
    assert export()["a"].digest == digest("a2")


@pytest.fixture
def index(tmp_path, monkeypatch, no_process_outlives_the_test):
    """It has a worker's real libraries, and is the only index that this process knows."""
    with Index() as index:
        index.use_in_this_process(monkeypatch, tmp_path / "uv")
        yield index


async def test_locked_dependencies_are_installed_elsewhere_as_they_were_locked(
    index, tmp_path, monkeypatch
):
    index.add("greeting", "1.0")
    code = "from supervisor.sdk import tool\n@tool\ndef version() -> str:\n"
    code += "    import greeting\n    return greeting.VERSION\n"
    async with opened() as runtime:
        # The runtime satisfies the second, so that version has a dependency and yet no lock.
        for name, needs in ("pinned", "greeting"), ("bare", "exec-supervisor"):
            header = f"# /// script\n# dependencies = [{needs!r}]\n# [tool.supervisor]\n# ///\n"
            Path(f"{name}.py").write_text(header + code)
        staged = {name: await runtime.stage(f"{name}.py") for name in ("pinned", "bare")}
    with contextlib.closing(Store(cli.here())) as store:
        for name, version in staged.items():
            store.record("promoted", name, version, actor="tester")
    export(str(tmp_path / "deploy"))

    index.add("greeting", "2.0")
    move_to(tmp_path / "elsewhere", monkeypatch)
    shutil.rmtree(tmp_path / "uv/cache")
    async with opened() as runtime:
        index.is_down = True
        error = await failure("UNAVAILABLE", runtime.apply("../deploy"))
        assert error.message.startswith("pinned cannot be installed")
        assert versions.kinds("bare") == []

        index.is_down = False
        applied = await runtime.apply("../deploy")
        assert {change.package: change.digest for change in applied.changes} == staged
        assert await runtime.call("pinned.version") == "1.0"


def test_a_package_that_it_drops_is_named_and_an_empty_workspace_drops_none():
    given("a1", "b1")
    cli.run("export", "deploy")
    before = tree("deploy")
    refused = cli.run("export", "deploy", "--state", "new", status=1)
    assert ("run `apply`" in refused.stderr, tree("deploy")) == (True, before)
    cli.run("remove", "b")
    assert "warning: The description had b," in cli.run("export", "deploy").stderr
