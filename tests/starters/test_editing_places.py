"""Where `files` writes, and where it refuses to."""

import os

import pytest

from starters.bench import NOT_UTF8, Repo, error_of, refusal, write


@pytest.fixture
def create(call):
    return lambda path: call("files.write", path=str(path), content="new\n")


@pytest.fixture
def is_protected(call, workspace):
    def is_protected(path):
        before = sorted(workspace.rglob("*"))
        error = error_of(call, "files.write", path=str(path), content="new\n")
        assert sorted(workspace.rglob("*")) == before
        return error.code == "INVALID_ARGUMENT" and "never written" in error.message

    return is_protected


def test_a_path_that_leaves_the_workspace_is_refused(call, create, workspace, tmp_path):
    (workspace / "out").symlink_to(tmp_path)
    (workspace / "dangling").symlink_to(tmp_path / "a")
    for path in ("../a", str(tmp_path / "a"), "out/a", "dangling"):
        assert refusal(call, "files.write", path=path, content="") == "OUTSIDE_WORKSPACE"
    assert not (tmp_path / "a").exists()
    assert create(workspace / "deep/er/a")["path"] == "deep/er/a"


def test_a_symlink_in_the_workspace_stays_and_its_target_changes(call, create, workspace):
    (workspace / "link").symlink_to(NOT_UTF8)
    create("link")
    assert call("files.edit", path="link", old="new", new="newer")["path"] == "caf\ufffd"
    assert (workspace / "link").is_symlink()
    assert (workspace / NOT_UTF8).read_text() == "newer\n"


@pytest.mark.parametrize(
    "path", [".git", ".git/hooks/pre-commit", "a/b/.git", "a/.GiT/config", ".git./x", "GIT~1/x"]
)
def test_a_path_with_git_in_it_is_refused_but_not_a_name_that_is_like_it(
    create, is_protected, path
):
    assert is_protected(path)
    for name in (".gitignore", ".github/workflows/ci.yml", "a.git/config", "hooks/pre-commit"):
        create(name)


def test_git_is_protected_behind_a_symlink_and_as_a_worktrees_file(repo, create, is_protected):
    repo.commit({})
    repo.git("worktree", "add", "linked")
    (repo.path / "inside").symlink_to(".git")
    (repo.path / "pointer").symlink_to("linked/.git")
    (repo.path / "sub").mkdir()
    (repo.path / "sub/.git").symlink_to("../future")
    for path in ("inside/hooks/pre-commit", "linked/.git", "pointer", "sub/.git/config"):
        assert is_protected(path)
    create("linked/a")


def test_a_git_folder_is_protected_under_any_name(repo, create, is_protected):
    repo.git("init", "--bare", "--template=", "remote")
    repo.git("init", "--separate-git-dir=store", "--template=", "project")
    assert is_protected("remote/hooks/update")
    assert is_protected("store/config")
    create("project/config")


@pytest.mark.parametrize("root", ["..", ".", "nested"])
def test_the_folder_of_hooks_is_protected_where_git_is_told_to_look(
    workspace, create, is_protected, root
):
    repo = Repo.create((workspace / root).resolve())
    hooks = workspace / "nested/checks"
    repo.git("config", "core.hooksPath", os.path.relpath(hooks, repo.path))
    assert is_protected(hooks / "pre-commit")
    assert is_protected("nested/CHECKS/pre-commit")
    create("nested/checks.md")
    repo.git("config", "core.hooksPath", "")
    create(hooks / "pre-commit")


def test_a_linked_hook_and_an_included_configuration_are_protected(repo, create, is_protected):
    (repo.path / ".git/hooks").mkdir()
    (repo.path / ".git/hooks/pre-commit").symlink_to("../../scripts/lint")
    repo.git("config", "include.path", "../shared.conf")
    assert is_protected("scripts/lint")
    assert is_protected("shared.conf")
    create("scripts/other")


def test_a_damaged_repository_keeps_its_hooks(repo, create, is_protected):
    repo.git("config", "core.hooksPath", "checks")
    repo.write({".git/HEAD": "damaged"})
    assert is_protected("checks/pre-commit")
    create("other")


def test_nothing_is_written_while_git_fails_but_git_is_not_needed(call, create, repo, shims):
    repo.write({".git/config": "[broken"})
    error = error_of(call, "files.write", path="a", content="")
    assert (error.code, "bad config" in error.message) == ("UNAVAILABLE", True)
    (shims.folder / "git").unlink()
    create("a")


def test_a_git_that_lies_in_the_workspace_is_not_run(create, workspace, monkeypatch):
    write(workspace, {"bin/git": "#!/bin/sh\n: >ran\n"})
    (workspace / "bin/git").chmod(0o755)
    monkeypatch.setenv("PATH", str(workspace / "bin"), prepend=":")
    create("a")
    assert sorted(os.listdir(workspace)) == ["a", "bin"]


def test_a_state_folder_in_the_workspace_is_protected(served, workspace, create, is_protected):
    write(workspace / "state", dict.fromkeys(os.listdir(served.state), ""))
    assert is_protected("state/new/a.py")
    write(workspace, {"app/state.db": ""})
    create("app/a.py")


def test_what_is_not_a_writable_file_is_refused_with_the_cause(call, workspace):
    write(workspace, {"folder/a": "", "locked": ""})
    (workspace / "locked").chmod(0o444)
    (workspace / "loop").symlink_to("loop")
    os.mkfifo(workspace / "pipe")
    causes = {
        "": "folder",
        "folder": "folder",
        "new/": "folder",
        "pipe": "pipe",
        "pipe/a": "not a folder",
        "folder/a/b": "not a folder",
        "locked": "read-only",
        "loop": "symlink",
        "new/" + "x" * 300: "too long",
    }
    for path, cause in causes.items():
        assert cause in error_of(call, "files.write", path=path, content="x").message
    assert sorted(os.listdir(workspace)) == ["folder", "locked", "loop", "pipe"]


def test_an_edit_of_a_missing_file_creates_nothing_and_suggests_a_spelling(call, workspace):
    write(workspace, {"README": "a"})
    assert refusal(call, "files.edit", path="new/a", old="a", new="b") == "NOT_FOUND"
    assert "'README'" in error_of(call, "files.edit", path="readme", old="a", new="b").message
    assert os.listdir(workspace) == ["README"]
