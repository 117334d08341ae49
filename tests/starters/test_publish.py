"""scripts/publish.py, and the versions that it has published."""

import dataclasses
import hashlib
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from starters.bench import ROOT, Repo, states, write
from supervisor._common.bundle import decode
from supervisor._common.manifest import manifest_of
from supervisor._service.packages.warnings import warnings_about_source
from supervisor._store import files
from supervisor._store.starters import shipped
from supervisor.runtime import open_runtime
from support.running import failure
from support.versions import opened, operate

PUBLISHED = json.loads((ROOT / "hashes/index.json").read_bytes())["packages"]
# Every version of a starter must go on answering these.
CALLS = {
    "git_worktree": {"snapshot": {}, "compare": {"base": "HEAD~", "head": "HEAD"}},
    "repo_context": {"describe": {}, "search": {"query": "two"}, "read": {"path": "a"}},
    "files": {"write": {"path": "empty", "content": ""}},
    "shell": {"run": {"command": "cat a"}},
}
ONE, TWO = "version = 1\n", "version = 2\n"


def publish(root, *options):
    """What it complains of; empty if it succeeded."""
    argv = [sys.executable, "-I", ROOT / "scripts/publish.py", "--root", root, *options]
    done = subprocess.run(argv, capture_output=True, text=True, timeout=50)
    assert bool(done.returncode) == bool(done.stderr), done
    assert "Traceback" not in done.stderr
    return done.stderr


def digest(source):
    return hashlib.sha256(source.encode()).hexdigest()


def index(*versions, current=None):
    entry = {"current": digest(current or versions[-1]), "versions": list(map(digest, versions))}
    return {"format": 1, "packages": {"demo": entry}}


@pytest.fixture
def project(tmp_path):
    """A checkout in which two versions were published, each in its own commit."""
    repo = Repo.create(tmp_path / "project")
    for versions in ([ONE], [ONE, TWO]):
        source = versions[-1]
        written = {"src/packages/demo.py": source, f"hashes/{digest(source)}.py": source}
        repo.commit(written | {"hashes/index.json": json.dumps(index(*versions))})
    return repo


def test_publishing_adds_only_what_changed(tmp_path):
    write(tmp_path, {"hashes/index.json": '{"format": 1, "packages": {}}'})
    for source, expected in [
        (ONE, index(ONE)),
        (ONE, index(ONE)),
        (TWO, index(ONE, TWO)),
        (ONE, index(ONE, TWO, current=ONE)),
    ]:
        write(tmp_path, {"src/packages/demo.py": source})
        assert publish(tmp_path) == ""
        assert json.loads((tmp_path / "hashes/index.json").read_bytes()) == expected
        assert (tmp_path / f"hashes/{digest(source)}.py").read_text() == source


def test_what_could_not_be_served_as_it_is_is_not_published(project):
    for source, said in (("x = 1\r\n", "CR"), ("\ufeffx = 1\n", "BOM"), ("def", "compile")):
        project.write({"src/packages/demo.py": source})
        assert said in publish(project.path)
    assert project.git("status", "--porcelain", "hashes") == ""


def test_an_unpublished_edit_fails_the_check_which_writes_nothing(project):
    assert publish(project.path, "--check") == ""
    project.write({"src/packages/demo.py": "version = 3\n"})
    assert "differs from its current version" in publish(project.path, "--check")
    assert project.git("status", "--porcelain", "hashes") == ""


def test_a_changed_or_a_stray_file_fails_the_check(project):
    project.commit({f"hashes/{digest(ONE)}.py": "changed", f"hashes/{digest('x')}.py": "x"})
    said = publish(project.path, "--check")
    assert f"{digest(ONE)}.py is not named by its content's digest" in said
    assert f"{digest('x')}.py is not listed" in said


def test_a_removal_fails_the_check_though_the_index_hides_it(project):
    (project.path / f"hashes/{digest(ONE)}.py").unlink()
    project.commit({"hashes/index.json": json.dumps(index(TWO))})
    project.commit({"later": ""})
    assert f"{digest(ONE)}.py was published, and is gone" in publish(project.path, "--check")
    project.commit(
        {f"hashes/{digest(ONE)}.py": ONE, "hashes/index.json": json.dumps(index(ONE, TWO))}
    )
    assert publish(project.path, "--check") == ""


def test_a_version_that_a_merge_dropped_fails_the_check(project):
    project.git("checkout", "-b", "side")
    project.commit({f"hashes/{digest('x')}.py": "x"})
    project.git("checkout", "main")
    assert publish(project.path, "--check") == ""
    project.git("merge", "--no-ff", "--strategy=ours", "--message=merge", "side")
    assert "is gone" in publish(project.path, "--check")


def test_without_history_the_index_is_the_record(project):
    shutil.rmtree(project.path / ".git")
    assert publish(project.path, "--check") == ""
    (project.path / f"hashes/{digest(ONE)}.py").unlink()
    assert "is gone" in publish(project.path, "--check")


def bundle(shared):
    """The published form of the folder in `folder_project`."""
    entries = {"__init__.py": "", "common.py": shared}
    listed = (f'%file {len(text)} "{name}"\n{text}\n' for name, text in entries.items())
    return "%supervisor bundle 1\n" + "".join(listed)


@pytest.fixture
def folder_project(project):
    """The starter has become a folder, with a link to a shared file, and is not yet published."""
    (project.path / "src/packages/demo.py").unlink()
    project.write({"src/packages/demo/__init__.py": "", "src/packages/_shared/common.py": ONE})
    (project.path / "src/packages/demo/common.py").symlink_to("../_shared/common.py")
    return project


def test_a_folder_is_published_with_its_own_copy_of_what_it_shares(folder_project):
    root = folder_project.path
    for shared in (ONE, TWO):
        folder_project.write({"src/packages/_shared/common.py": shared})
        assert "src/packages/demo differs from its current version" in publish(root, "--check")
        assert publish(root) == ""
    expected = index(ONE, TWO, bundle(ONE), bundle(TWO))
    assert json.loads((root / "hashes/index.json").read_bytes()) == expected
    for version in (bundle(ONE), bundle(TWO)):
        assert (root / f"hashes/{digest(version)}.bundle").read_text() == version


def test_a_folder_that_could_not_be_served_as_it_is_is_not_published(folder_project):
    root = folder_project.path
    for name, content, said in [
        ("demo/helper.py", "\ufeffx = 1\n", "helper.py has a CR or a BOM"),
        ("demo/data.csv", "a\r\n", "data.csv has a CR or a BOM"),
        ("demo/helper.py", "def", "helper.py does not compile"),
        ("demo.py", ONE, "both demo/ and demo.py"),
    ]:
        write(root / "src/packages", {name: content})
        assert said in publish(root)
        (root / "src/packages" / name).unlink()
    (root / "src/packages/demo/far").symlink_to("../../../hashes/index.json")
    assert "leads outside" in publish(root)
    assert folder_project.git("status", "--porcelain", "hashes") == ""


def test_a_changed_a_stray_or_a_removed_bundle_fails_the_check(folder_project):
    root, first, second = folder_project.path, digest(bundle(ONE)), digest(bundle(TWO))
    folder_project.commit({f"hashes/{first}.bundle": "changed", f"hashes/{second}.bundle": ""})
    (root / f"hashes/{second}.bundle").rename(root / f"hashes/{digest('')}.bundle")
    said = publish(root, "--check")
    assert f"{first}.bundle is not named by its content's digest" in said
    assert f"{first}.bundle is not listed" in said
    assert f"{second}.bundle was published, and is gone" in said
    assert f"{digest('')}.bundle is not named" in said  # it has no bundle's first line


def test_a_draft_is_the_next_version_and_publishes_nothing(folder_project):
    root = folder_project.path
    assert "Choose from: demo." in publish(root, "--draft", "_shared")
    argv = [sys.executable, ROOT / "scripts/publish.py", "--root", root, "--draft", "demo"]
    printed = subprocess.check_output(argv, text=True, timeout=50)
    assert Path(printed.strip()).read_text() == bundle(ONE)
    assert folder_project.git("status", "--porcelain", "hashes") == ""


def test_this_checkout_verifies():
    assert publish(ROOT, "--check") == ""


@pytest.mark.parametrize("name", PUBLISHED)
def test_a_starter_has_no_dependencies_and_stages_with_no_warning(name):
    contents = decode(shipped()[name].source())
    manifest = manifest_of(contents)
    assert not manifest.dependencies
    assert warnings_about_source(name, contents, manifest) == []


def test_a_clone_that_converts_line_ends_verifies(tmp_path):
    origin = Repo.create(tmp_path / "origin")
    for folder in ("hashes", "src/packages"):
        shutil.copytree(ROOT / folder, origin.path / folder, symlinks=True)
    for name, attributes in (("bare", ""), ("ours", (ROOT / ".gitattributes").read_text())):
        origin.commit({".gitattributes": attributes})
        origin.git("clone", "--config", "core.autocrlf=true", ".", str(tmp_path / name))
    assert "is not named by its content's digest" in publish(tmp_path / "bare", "--check")
    assert publish(tmp_path / "ours", "--check") == ""


@pytest.mark.parametrize("name", sorted({*PUBLISHED, *CALLS}))
async def test_a_starter_arrives_at_first_use_and_every_version_answers(tmp_path, name):
    async def answers(runtime):
        for tool, arguments in CALLS[name].items():
            result = await runtime.call(f"{name}.{tool}", arguments)
            if name == "shell":  # its results have no parts
                assert (result["ok"], result["output"]) == (True, "two\n")
            else:
                assert set(states(result).values()) == {"complete"}

    repo = Repo.create(tmp_path / "workspace")
    repo.commit({"a": "one\n"})
    repo.commit({"a": "two\n"})
    async with open_runtime(repo.path) as runtime:
        if PUBLISHED[name].get("opt_in"):
            await failure("UNAVAILABLE", answers(runtime))
            await operate(runtime, "start", name)
        await answers(runtime)
        for version in PUBLISHED[name]["versions"]:
            staged = await runtime.stage(files.path_of(ROOT / "hashes", version), name)
            assert await runtime.promote(name, staged) == version
            await answers(runtime)


async def test_a_one_file_starter_is_upgraded_to_its_folder_at_first_use_and_can_roll_back(
    tmp_path, monkeypatch
):
    async def serving(runtime):
        read = await runtime.call("repo_context.read", {"path": "a"})
        assert read["content"]["value"] == "one\n"
        return (await runtime.status()).packages["repo_context"].digest

    monkeypatch.chdir(tmp_path)
    write(tmp_path, {"a": "one\n"})
    starter = shipped()["repo_context"]
    paths = {version: files.path_of(starter.folder, version) for version in starter.versions}
    one_file = tuple(version for version, path in paths.items() if path.endswith(".py"))
    assert paths[starter.current].endswith(".bundle")
    earlier = dataclasses.replace(starter, current=one_file[-1], versions=one_file)
    async with opened(starters={"repo_context": earlier}) as runtime:
        assert await serving(runtime) == earlier.current
    async with open_runtime(tmp_path) as runtime:
        assert await serving(runtime) == starter.current
        await runtime.rollback("repo_context")
        assert await serving(runtime) == earlier.current
