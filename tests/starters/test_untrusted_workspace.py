"""Whoever can write in the workspace cannot make the read-only starters run a program."""

import os
import shutil
import tempfile
from types import SimpleNamespace

import pytest

from starters.bench import Repo, column, complete, import_starter, states
from starters.traces import Canary, touch

SNAPSHOT = "git_worktree.snapshot"
COMPARE = "git_worktree.compare"
ATTRIBUTES = {".gitattributes": "* filter=own diff=own\n"}


@pytest.fixture
def canary(tmp_path):
    return Canary(tmp_path)


@pytest.fixture
def settings(canary):
    """The text of a configuration that names a program wherever it can."""
    return (
        f"[core]\nfsmonitor = {canary.program('fsmonitor')}\n"
        f'[filter "own"]\nclean = {canary.program("clean", "exec cat")}\n'
        f'[diff "own"]\ntextconv = {canary.program("textconv", "exit 0")}\n'
        f"command = {canary.program('external', 'exit 0')}\n"
    )


@pytest.fixture
def look(call, shims):
    def look(folder="."):
        call(COMPARE, repo=folder)
        call(COMPARE, repo=folder, head="HEAD")
        call("repo_context.describe", path=folder)
        call("repo_context.find", paths=[folder])
        call("repo_context.search", query="1", paths=[folder])
        return call(SNAPSHOT, repo=folder)

    return look


def configure(repo, text):
    with (repo.path / ".git/config").open("a") as file:
        file.write(text)


def nested(repo, name):
    """A submodule with a file that git can compare only by running the file's filter."""
    inner = Repo.create(repo.path / name)
    inner.commit(ATTRIBUTES | {"a": "1\n"})
    repo.commit({})
    touch(inner, "a")
    return inner


def test_a_nested_repository_runs_nothing_at_any_depth(look, repo, canary, settings):
    inner = nested(repo, "inner")
    deepest = nested(inner, "deepest")
    repo.commit({})
    configure(deepest, settings)
    for folder in (".", "inner", "inner/deepest"):
        assert complete(look(folder)["changes"]) == []
    deepest.write({"a": "22\n"})
    assert column(look()["changes"], "status", "path") == [(" M", "inner")]
    assert canary.ran() == set()
    touch(deepest, ".gitattributes")
    repo.git("status")
    assert canary.ran() == {"fsmonitor", "clean"}


def test_a_submodule_that_moves_its_working_tree_runs_nothing(look, repo, canary, settings):
    inner = nested(repo, "inner")
    configure(nested(inner, "deepest"), settings)
    (repo.path / "moved").mkdir()
    (inner.path / "deepest").rename(repo.path / "moved/deepest")
    inner.git("config", "core.worktree", str(repo.path / "moved"))
    look()
    assert canary.ran() == set()
    repo.git("status")
    assert "clean" in canary.ran()


@pytest.mark.parametrize("command", ["status", "diff-index", "update-index", "diff"])
def test_a_filter_that_is_added_during_a_call_does_not_run(
    call, repo, shims, canary, settings, tmp_path, command
):
    inner = nested(repo, "inner")
    config, late = inner.path / ".git/config", tmp_path / "late"
    late.write_text(config.read_text() + settings)
    shutil.copy(config, tmp_path / "early")
    shims.intercept("git", command, f'cp {late} {config}; real "$@"')
    for tool in (SNAPSHOT, COMPARE):
        for folder in (".", "inner"):
            shutil.copy(tmp_path / "early", config)
            call(tool, repo=folder)
    assert canary.ran() == set()
    shutil.copy(late, config)
    repo.git("status")
    assert "clean" in canary.ran()


def test_a_planted_commondir_is_refused(call, look, repo, canary, settings):
    repo.commit(ATTRIBUTES | {"a": "1\n"})
    shutil.copytree(repo.path / ".git", repo.path / "other/.git")
    configure(Repo(repo.path / "other"), settings)
    repo.write({".git/commondir": "../other/.git\n"})
    touch(repo, "a")
    parts = [*look().values(), call(COMPARE)["diff"], call(COMPARE, head="HEAD")["files"]]
    for part in (*parts, call("repo_context.describe")["git"]):
        assert (part["state"], part["value"]) == ("failed", None)
        assert "commondir' sends git to another" in part["detail"]
    assert canary.ran() == set()
    repo.git("status")
    assert "clean" in canary.ran()
    (repo.path / ".git/commondir").unlink()
    assert set(states(call(SNAPSHOT)).values()) == {"complete"}


def test_a_linked_worktree_may_point_only_to_its_own_repository(call, repo):
    repo.commit({"a": "1\n"})
    repo.git("worktree", "add", "linked")
    assert complete(call(SNAPSHOT, repo="linked")["changes"]) == []
    repo.git("clone", "--bare", ".", "other.git")
    repo.write({".git/worktrees/linked/commondir": "../../../other.git\n"})
    assert "commondir" in call(SNAPSHOT, repo="linked")["changes"]["detail"]


def test_a_program_in_the_workspace_is_not_taken_from_the_path(
    look, call, repo, shims, canary, monkeypatch, tmp_path
):
    repo.commit({"bin/a": "1\n"})
    for name in ("git", "rg"):
        (repo.path / "bin" / name).symlink_to(canary.program(name))
    (repo.path / "out").symlink_to(tmp_path)
    (tmp_path / "in").symlink_to(repo.path)
    folders = [repo.path / "bin", "bin", tmp_path / "in/bin", tmp_path / "in/out", shims.folder]
    monkeypatch.setenv("PATH", os.pathsep.join(map(str, folders)))
    assert set(states(look()).values()) == {"complete"}
    assert canary.ran() == set()
    monkeypatch.setenv("PATH", str(tmp_path))
    call(SNAPSHOT)
    assert canary.ran() == {"git"}


def test_temporary_files_are_kept_out_of_the_workspace(workspace, tmp_path, monkeypatch):
    scratch_folder = import_starter("repo_context").scratch_folder
    for place, is_used in ((workspace, False), (tmp_path.resolve(), True)):
        monkeypatch.setattr(tempfile, "tempdir", str(place))
        with scratch_folder(SimpleNamespace(workspace=workspace)) as folder:
            assert (folder.parent == place) == is_used


def test_dirty_submodules_are_shown_as_git_shows_them(call, repo):
    names = ["clean", "edited", "moved", "staged", "untracked"]
    inner = {name: nested(repo, name) for name in names}
    repo.commit({"a": "1\n", "f": "1\n", "z": "1\n"})
    for name in ("moved", "staged"):
        inner[name].commit({"b": ""})
    repo.git("add", "staged")
    for name in ("edited", "moved", "staged"):
        inner[name].write({"a": "22\n"})
    inner["untracked"].write({"new": ""})
    repo.write(dict.fromkeys(["a", "b", "f", "z"], "22\n"))
    result = call(SNAPSHOT)
    shown = [" ".join(row) for row in column(result["changes"], "status", "path")]
    assert "\n".join(shown).strip() == repo.git("status", "--porcelain")
    counts = [
        "{}\t{}\t{}".format(*row) for row in column(result["diff_stat"], "added", "deleted", "path")
    ]
    assert "\n".join(counts) == repo.git(
        "diff-index", "--numstat", "--ignore-submodules=none", "HEAD"
    )
