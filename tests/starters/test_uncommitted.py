"""`git_worktree.compare` without `head`."""

import os

import pytest

from starters.bench import ODD_NAMES, Repo, column, complete, refusal, states, write_huge
from starters.traces import backdate, fingerprint

COMPARE = "git_worktree.compare"
TEXT = "".join(f"line {number}\n" for number in range(20))


def changes(result):
    return [(file["status"], file["path"]) for file in complete(result["files"])]


def test_uncommitted_work_is_what_git_would_commit_after_adding_everything(call, repo):
    names = ["both", "gone", "reverted", "staged", "to_folder", "to_link", "touched", "unstaged"]
    files = {name: f"{name}\n" for name in [*names, "to_file/a", "mode", "uncached"]}
    base = repo.commit(files | {"moved": TEXT, "binary": b"\0a", ".gitignore": "*.log\n"})
    repo.write(dict.fromkeys(["both", "reverted", "staged", "added", "forced.log"], "new\n"))
    repo.git("add", "--force", ".")
    repo.git("rm", "--cached", "uncached")
    repo.git("rm", "to_file/a")
    for name in ("gone", "moved", "to_folder", "to_link"):
        (repo.path / name).unlink()
    repo.write({"both": "newer\n", "reverted": "reverted\n", "unstaged": "x", "binary": b"\0bc"})
    repo.write({"deep/renamed": TEXT + "more\n", "empty": "", "picture": b"\0", "a.log": "no"})
    repo.write({"to_folder/a": "1\n", "to_file": "2\n"} | dict.fromkeys(ODD_NAMES, "odd\n"))
    for name in ("to_link", "link"):
        (repo.path / name).symlink_to("/outside")
    for name in ("mode", "empty"):
        (repo.path / name).chmod(0o755)
    os.utime(repo.path / "touched", (1, 1))
    os.mkfifo(repo.path / "pipe")
    result = call(COMPARE)
    assert (result["base"], result["head"]) == (base, None)
    assert {("R", "deep/renamed"), ("A", "picture"), ("T", "to_link")} < set(changes(result))
    committed = call(COMPARE, base=base, head=repo.commit({}))
    assert result == committed | {"head": None} == call(COMPARE, base="HEAD~")
    clean = call(COMPARE)
    assert (changes(clean), complete(clean["diff"])) == ([], "")


@pytest.mark.parametrize("object_format", ["sha1", "sha256"])
def test_before_the_first_commit_every_file_is_new(call, workspace, object_format):
    repo = Repo(workspace)
    repo.git("init", f"--object-format={object_format}")
    assert changes(call(COMPARE)) == []
    repo.write({"a": "1\n", "b": "2\n"})
    result = call(COMPARE)
    assert (result["base"], changes(result)) == (None, [("A", "a"), ("A", "b")])
    repo.git("add", "a")
    assert call(COMPARE) == result
    assert refusal(call, COMPARE, base="main") == "NOT_FOUND"


@pytest.mark.parametrize(
    "setup",
    [
        "update-index --split-index",
        "sparse-checkout set --cone --sparse-index src",
        "update-index --index-version=4",
    ],
)
def test_each_kind_of_index_is_read_and_no_file_is_added_to_git(call, repo, setup):
    repo.commit({"src/a": "1\n", "other/b": "2\n"})
    repo.git(*setup.split())
    repo.write({"src/a": "11\n", "src/staged": "3\n"})
    repo.git("add", "src/staged")
    repo.write({"src/new": "4\n"})
    index, names = (repo.path / ".git/index").read_bytes(), set(repo.path.rglob("*"))
    assert changes(call(COMPARE)) == [("M", "src/a"), ("A", "src/new"), ("A", "src/staged")]
    assert len(complete(call("git_worktree.snapshot")["changes"])) == 3
    assert ((repo.path / ".git/index").read_bytes(), set(repo.path.rglob("*"))) == (index, names)


def test_a_linked_worktree_has_its_own_work(call, workspace, tmp_path):
    main = Repo.create(tmp_path / "main")
    main.commit({"a": "1\n"})
    main.git("worktree", "add", str(workspace))
    main.write({"in_main": "", ".git/info/exclude": "ignored\n"})
    Repo(workspace).commit({"b": "2\n"})
    Repo(workspace).write({"a": "11\n", "new": "", "ignored": ""})
    backdate(main.path)
    before = fingerprint(main.path)
    assert changes(call(COMPARE)) == [("M", "a"), ("A", "new")]
    assert complete(call("repo_context.describe")["git"])["branch"] == "workspace"
    assert fingerprint(main.path) == before


def test_work_outside_the_workspace_is_left_out(call, workspace):
    above = Repo.create(workspace.parent)
    above.commit({"outside": "1\n", "workspace/inside": "1\n"})
    above.write(dict.fromkeys(["outside", "other", "workspace/inside", "workspace/new"], "22\n"))
    assert changes(call(COMPARE)) == [("M", "inside"), ("A", "new")]
    assert changes(call(COMPARE, paths=["new"])) == [("A", "new")]


def test_an_edit_that_keeps_the_size_and_the_time_of_the_index_is_seen(call, repo):
    repo.git("config", "core.trustctime", "false")
    repo.write({"a": "1\n"})
    os.utime(repo.path / "a", (9, 9))
    repo.commit({})
    repo.write({"a": "2\n", "new": ""})
    for name in ("a", ".git/index"):
        os.utime(repo.path / name, (9, 9))
    assert changes(call(COMPARE)) == [("M", "a"), ("A", "new")]


def test_the_settings_for_line_ends_modes_and_ignoring_apply(call, repo, home):
    repo.commit({"a": "1\n"})
    repo.write({"a": "1\r\n", "mine": ""})
    (repo.path / "a").chmod(0o755)
    assert changes(call(COMPARE)) == [("M", "a"), ("A", "mine")]
    (home / "ignore").write_text("mine\n")
    (home / ".gitconfig").write_text("[core]\nautocrlf\nexcludesFile = ~/ignore\n")
    repo.git("config", "core.fileMode", "false")
    assert changes(call(COMPARE)) == []


def test_a_conflict_shows_its_markers(call, repo):
    repo.commit({"a": "base\n"})
    repo.git("branch", "other")
    repo.commit({"a": "ours\n"})
    repo.git("checkout", "other")
    repo.commit({"a": "theirs\n"})
    repo.git("merge", "main", check=False)
    result = call(COMPARE)
    assert changes(result) == [("M", "a")]
    assert "\n+<<<<<<< HEAD\n" in complete(result["diff"])


def test_a_path_that_is_ignored_or_missing_is_not_shown_as_unchanged(call, repo):
    repo.commit({".gitignore": "*.log\n", "same": "", "gone": "x\n"})
    repo.git("rm", "gone")
    repo.write({"new/deep/a": "1\n", "other": "", "a.log": ""})
    known = ["new", "new/deep", "same", "gone"]
    assert changes(call(COMPARE, paths=known)) == [("D", "gone"), ("A", "new/deep/a")]
    for path, advice in {"a.log": "is ignored", "*": "literal", "Other": "'other'"}.items():
        result = call(COMPARE, paths=[path, "other"])
        assert states(result) == {"files": "clipped", "diff": "clipped"}
        assert advice in result["diff"]["detail"]


def test_a_huge_file_is_listed_but_not_read(call, repo):
    repo.commit({"grown": "text"})
    repo.write({"h": "1\n"})
    for name in ("grown", "new"):
        write_huge(repo.path / name, b"text")
    result = call(COMPARE)
    assert changes(result) == [("M", "grown"), ("A", "h"), ("A", "new")]
    assert (result["diff"]["state"], result["diff"]["value"][-4:]) == ("clipped", "\n+1\n")
    assert "'new' is over 64 MiB" in result["diff"]["detail"]


def test_work_in_another_repository_is_named_but_not_shown(call, repo):
    inner = Repo.create(repo.path / "inner")
    inner.commit({"a": "1\n"})
    assert "'inner/' is another repository" in call(COMPARE)["files"]["detail"]
    repo.commit({"b": ""})
    assert changes(call(COMPARE)) == []
    inner.write({"a": "22\n"})
    assert "'inner' has uncommitted work" in call(COMPARE)["diff"]["detail"]
    assert changes(call(COMPARE, paths=["b"])) == []
    assert changes(call(COMPARE, repo="inner")) == [("M", "a")]
    inner.commit({})
    assert column(call(COMPARE)["files"], "status", "path") == [("M", "inner")]


def test_work_that_cannot_be_read_is_not_shown_as_none(call, repo):
    failed = {"files": "failed", "diff": "failed"}
    repo.commit({"a": "1\n"})
    repo.git("clone", "--bare", ".", "bare.git")
    assert states(call(COMPARE, repo="bare.git")) == failed
    repo.write({".git/index": "damaged"})
    assert states(call(COMPARE)) == failed
    (repo.path / ".git/index").unlink()
    os.mkfifo(repo.path / ".git/index")
    assert "not a regular file" in call(COMPARE)["diff"]["detail"]
