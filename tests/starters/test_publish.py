"""scripts/publish.py, and the versions that it has published."""

import hashlib
import json
import shutil
import subprocess
import sys

import pytest

from starters.bench import ROOT, Repo, states, write
from supervisor.runtime import open_runtime
from support.running import failure
from support.versions import operate

PUBLISHED = json.loads((ROOT / "hashes/index.json").read_bytes())["packages"]
# Every version of a starter must go on answering these.
CALLS = {
    "git_worktree": {"snapshot": {}, "compare": {"base": "HEAD~", "head": "HEAD"}},
    "repo_context": {"describe": {}, "search": {"query": "two"}, "read": {"path": "a"}},
    "shell": {"run": {"command": "cat a"}},
}
ONE, TWO = "version = 1\n", "version = 2\n"


def publish(root, *options):
    """What it complains of; empty if it succeeded."""
    argv = [sys.executable, "-IS", ROOT / "scripts/publish.py", "--root", root, *options]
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
        files = {"src/packages/demo.py": source, f"hashes/{digest(source)}.py": source}
        repo.commit(files | {"hashes/index.json": json.dumps(index(*versions))})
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


def test_this_checkout_verifies():
    assert publish(ROOT, "--check") == ""


def test_a_clone_that_converts_line_ends_verifies(tmp_path):
    origin = Repo.create(tmp_path / "origin")
    for folder in ("hashes", "src/packages"):
        shutil.copytree(ROOT / folder, origin.path / folder)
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
            staged = await runtime.stage(ROOT / f"hashes/{version}.py", name)
            assert await runtime.promote(name, staged) == version
            await answers(runtime)
