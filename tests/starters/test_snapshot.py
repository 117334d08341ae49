"""`git_worktree.snapshot` on repositories of every shape."""

import os

import pytest

from starters.bench import NOT_UTF8, ODD_NAMES, Repo, column, complete, refusal, states, write_huge

SNAPSHOT = "git_worktree.snapshot"
FIELDS = ("branch", "changes", "commits", "diff_stat")
ALL_COMPLETE = dict.fromkeys(FIELDS, "complete")
TEXT = "".join(f"line {number}\n" for number in range(20))


def test_an_ordinary_tree(call, repo):
    first = repo.commit({"edited": "a\n", "old": TEXT, "gone": "x\n", "blob": b"\0a"}, "first")
    second = repo.commit({".gitignore": "*.log\n"}, "second")
    repo.git("mv", "old", "new")
    repo.write({"edited": "b\nc\n", "blob": b"\0b", "deep/untracked": "", "a.log": ""})
    (repo.path / "gone").unlink()
    result = call(SNAPSHOT)
    assert states(result) == ALL_COMPLETE
    assert result["branch"]["value"].items() >= {"name": "main", "head": second}.items()
    assert column(result["changes"], "status", "path", "original_path") == [
        (" M", "blob", None),
        (" M", "edited", None),
        (" D", "gone", None),
        ("R ", "new", "old"),
        ("??", "deep/untracked", None),
    ]
    assert column(result["commits"], "hash", "subject", "author") == [
        (second, "second", "Ada"),
        (first, "first", "Ada"),
    ]
    assert column(result["diff_stat"], "path", "original_path", "added", "deleted") == [
        ("blob", None, None, None),
        ("edited", None, 2, 1),
        ("gone", None, 0, 1),
        ("new", "old", 0, 0),
    ]
    assert call(SNAPSHOT, repo="deep") == result


def test_exactly_the_limit_is_complete_and_one_more_is_clipped(call, repo):
    repo.commit({"a": "1", "b": "1"})
    repo.commit({})
    repo.write({"a": "22", "b": "22"})
    assert states(call(SNAPSHOT, log_limit=2, max_changes=2)) == ALL_COMPLETE
    for limit in (1, 0):
        result = call(SNAPSHOT, log_limit=limit, max_changes=limit)
        for name in ("changes", "commits", "diff_stat"):
            assert (result[name]["state"], len(result[name]["value"])) == ("clipped", limit)
    assert refusal(call, SNAPSHOT, log_limit=-1) == "INVALID_ARGUMENT"


def test_odd_names_and_subjects_survive(call, repo):
    subject = "--all\tof \x01\x1e\x1f\x1b[m é"
    repo.commit({name: TEXT + name for name in ODD_NAMES}, subject + "\nand more\n\nbody")
    for name in ODD_NAMES:
        os.rename(repo.path / name, repo.path / f"{name}\n2")
    repo.git("add", "--all")
    result = call(SNAPSHOT)
    assert states(result) == ALL_COMPLETE
    for name in ("changes", "diff_stat"):
        moves = column(result[name], "original_path", "path")
        assert sorted(moves) == sorted((name, f"{name}\n2") for name in ODD_NAMES)
    assert column(result["commits"], "subject") == [subject + " and more"]


def test_what_is_not_utf8_is_lossy_on_its_record_and_its_part(call, repo):
    parent = repo.commit({NOT_UTF8: "1\n", "plain": "1\n"}, "plain")
    header = f"tree {repo.git('write-tree')}\nparent {parent}\n"
    header += "author A <a@b> 1 +0000\ncommitter A <a@b> 1 +0000\n\n"
    raw = header.encode() + b"caf\xe9\n"
    commit = repo.git("hash-object", "-wt", "commit", "--stdin", input=raw)
    repo.git("checkout", "-b", NOT_UTF8, commit)
    repo.write({NOT_UTF8: "22\n", "plain": "22\n"})
    result = call(SNAPSHOT)
    assert states(result) == dict.fromkeys(FIELDS, "lossy")
    for name, key in (("changes", "path"), ("diff_stat", "path"), ("commits", "subject")):
        assert column(result[name], key, "lossy") == [("caf\ufffd", True), ("plain", False)]
    assert result["branch"]["value"].items() >= {"name": "caf\ufffd", "lossy": True}.items()


def test_an_empty_repository(call, repo):
    repo.write({"staged": "1\n"})
    repo.git("add", "staged")
    result = call(SNAPSHOT)
    assert complete(result["branch"]).items() >= {"name": "main", "head": None}.items()
    assert complete(result["commits"]) == []
    assert column(result["changes"], "status") == ["A "]
    assert column(result["diff_stat"], "path", "added") == [("staged", 1)]


def test_a_detached_head_in_a_linked_worktree(call, repo):
    head = repo.commit({"a": "1\n"})
    repo.git("worktree", "add", "--detach", "linked")
    repo.write({"linked/a": "22\n"})
    result = call(SNAPSHOT, repo="linked")
    assert states(result) == ALL_COMPLETE
    expected = {"name": None, "head": head, "detached": True}
    assert result["branch"]["value"].items() >= expected.items()
    assert column(result["changes"], "status", "path") == [(" M", "a")]


def test_the_distance_from_the_upstream(call, repo):
    repo.commit({})
    repo.git("branch", "--track", "topic")
    repo.commit({}, "on main")
    repo.git("checkout", "topic")
    repo.commit({}, "one")
    repo.commit({}, "two")
    branch = complete(call(SNAPSHOT)["branch"])
    assert (branch["upstream"], branch["ahead"], branch["behind"]) == ("main", 2, 1)
    repo.git("branch", "-D", "main")
    branch = complete(call(SNAPSHOT)["branch"])
    assert (branch["upstream"], branch["ahead"], branch["behind"]) == ("main", None, None)


def test_a_conflict(call, repo):
    repo.commit({"a": "base\n"})
    repo.git("branch", "other")
    repo.commit({"a": "ours\n"})
    repo.git("checkout", "other")
    repo.commit({"a": "theirs\n"})
    repo.git("merge", "main", check=False)
    result = call(SNAPSHOT)
    assert states(result) == ALL_COMPLETE
    assert column(result["changes"], "status", "path") == [("UU", "a")]
    assert column(result["diff_stat"], "path", "added") == [("a", 4)]


def test_a_submodule(call, repo):
    inner = Repo.create(repo.path / "inner")
    inner.commit({"a": "1\n"}, "inside")
    repo.git("submodule", "add", "./inner")
    repo.commit({})
    assert complete(call(SNAPSHOT)["changes"]) == []
    inner.write({"a": "22\n"})
    result = call(SNAPSHOT)
    assert states(result) == ALL_COMPLETE
    assert column(result["changes"], "status", "path") == [(" M", "inner")]
    assert column(call(SNAPSHOT, repo="inner")["commits"], "subject") == ["inside"]
    (inner.path / ".git/HEAD").unlink()
    assert call(SNAPSHOT)["changes"]["state"] == "failed"


def test_a_workspace_within_a_repository_sees_only_itself(call, workspace):
    above = Repo.create(workspace.parent)
    base = above.commit({"outside": "1\n", "workspace/inside": "1\n"})
    above.commit({"outside": "22\n", "workspace/inside": "22\n"})
    above.write({"outside": "333\n", "workspace/inside": "333\n"})
    result = call(SNAPSHOT)
    assert column(result["changes"], "path") == column(result["diff_stat"], "path") == ["inside"]
    result = call("git_worktree.compare", base=base, head="HEAD")
    assert column(result["files"], "path") == ["inside"]
    assert "outside" not in complete(result["diff"])


def test_the_repository_must_be_a_folder_in_the_workspace(call, repo, tmp_path):
    elsewhere = Repo.create(tmp_path / "elsewhere")
    (repo.path / "link").symlink_to(elsewhere.path)
    Repo.create(repo.path / "..config")
    assert states(call(SNAPSHOT, repo="..config")) == ALL_COMPLETE
    for path in ("..", "link", str(elsewhere.path)):
        assert refusal(call, SNAPSHOT, repo=path) == "OUTSIDE_WORKSPACE"
    assert refusal(call, SNAPSHOT, repo="missing") == "NOT_FOUND"
    repo.git("config", "core.worktree", str(elsewhere.path))
    assert refusal(call, SNAPSHOT) == "OUTSIDE_WORKSPACE"


def test_no_repository_and_no_git_fail_every_field(call, shims):
    for said in ("not a git repository", "EXEC_SPAWN"):
        for part in call(SNAPSHOT).values():
            assert (part["state"], part["value"]) == ("failed", None)
            assert said in part["detail"]
        (shims.folder / "git").unlink(missing_ok=True)


def test_a_damaged_repository_fails_only_the_fields_that_it_touches(call, repo):
    repo.commit({"a": "1\n"})
    repo.write({".git/index": "damaged"})
    assert states(call(SNAPSHOT)) == ALL_COMPLETE | {"changes": "failed", "diff_stat": "failed"}
    repo.write({".git/refs/heads/main": "damaged"})
    assert states(call(SNAPSHOT)) == dict.fromkeys(FIELDS, "failed")


@pytest.mark.parametrize(
    ("field", "command"),
    [
        ("branch", "symbolic-ref"),
        ("changes", "status"),
        ("commits", "rev-list"),
        ("diff_stat", "diff-index"),
    ],
)
def test_each_field_ends_badly_by_itself(call, repo, shims, field, command):
    repo.commit({"a": "1\n"})
    repo.write({"a": "22\n"})
    for state, script in {
        "signaled": "kill -KILL $$",
        "failed": "echo trouble >&2; exit 1",
        "host_limited": "head -c 9000000 /dev/zero",
    }.items():
        shims.intercept("git", command, script)
        assert states(call(SNAPSHOT)) == ALL_COMPLETE | {field: state}


def test_a_rename_cut_before_its_old_name_is_dropped(call, repo, shims):
    repo.commit({"a": "1\n", "old": TEXT})
    repo.write({"a": "22\n"})
    repo.git("mv", "old", "new")
    shims.intercept("git", "status", 'real "$@" | head -c -4; kill -KILL $$')
    changes = call(SNAPSHOT)["changes"]
    assert (changes["state"], column(changes, "path")) == ("signaled", ["a"])
    assert "dropped" in changes["detail"]


def test_a_folder_that_git_could_not_list_is_a_failure(call, repo, shims):
    for warning, state in {
        "could not open directory d/: Permission denied": "failed",
        "unable to access .config/git/ignore: Permission denied": "complete",
    }.items():
        for field, command in (("changes", "status"), ("diff_stat", "diff-index")):
            shims.intercept("git", command, f'echo "warning: {warning}" >&2; real "$@"')
            assert states(call(SNAPSHOT)) == ALL_COMPLETE | {field: state}


def test_a_pipe_and_huge_files_are_not_read(call, repo):
    repo.commit({"a": "1\n", "grown": "text"})
    repo.write({"a": "22\n"})
    os.mkfifo(repo.path / "pipe")
    for name in ("grown", "new"):
        write_huge(repo.path / name, b"text")
    result = call(SNAPSHOT)
    assert states(result) == ALL_COMPLETE
    assert column(result["changes"], "path") == ["a", "grown", "new"]
    assert column(result["diff_stat"], "path", "added") == [("a", 1), ("grown", None)]


def test_a_file_that_cannot_be_looked_at_is_not_just_called_deleted(call, repo):
    repo.commit({"folder/a": "1\n"})
    repo.git("mv", "folder/a", "a")
    (repo.path / "folder").rmdir()
    assert call(SNAPSHOT)["diff_stat"]["state"] == "complete"
    (repo.path / "folder").symlink_to("folder")  # unlike a mode, a loop stops root too
    assert "'folder/a'" in call(SNAPSHOT)["diff_stat"]["detail"]
