"""`git_worktree.compare`."""

import pytest

from starters.bench import NOT_UTF8, ODD_NAMES, column, complete, from_home, refusal, states

COMPARE = "git_worktree.compare"
LAST = {"base": "HEAD~", "head": "HEAD"}
TEXT = "".join(f"line {number}\n" for number in range(20))


@pytest.fixture
def history(repo):
    base = repo.commit({"edited": TEXT, "gone": "x\n", "old": "moved\n"}, "the base")
    repo.git("rm", "gone")
    repo.git("mv", "old", "new")
    return base, repo.commit({"edited": TEXT.replace("line 9", "nine"), "deep/added": "y"})


def test_two_commits(call, repo, history):
    repo.git("tag", "-am", "a tag", "v1")
    repo.write({"edited": "not committed"})
    result = call(COMPARE, base=":/the base", head="v1")
    assert (result["base"], result["head"]) == history
    assert column(result["files"], "status", "path", "original_path") == [
        ("A", "deep/added", None),
        ("M", "edited", None),
        ("D", "gone", None),
        ("R", "new", "old"),
    ]
    assert complete(result["diff"]) == repo.git("diff", *history) + "\n"
    same = call(COMPARE, base="HEAD", head="main")
    assert (complete(same["files"]), complete(same["diff"])) == ([], "")
    repo.git("clone", "--bare", ".", "bare.git")
    assert call(COMPARE, **LAST, repo="bare.git") == result


def test_paths_and_context(call, history):
    result = call(COMPARE, **LAST, paths=["edited", "deep/"], context_lines=1)
    assert column(result["files"], "path") == ["deep/added", "edited"]
    assert complete(result["diff"]).endswith("\n line 8\n-line 9\n+nine\n line 10\n")
    assert call(COMPARE, **LAST, paths=["*"])["files"]["value"] == []
    assert refusal(call, COMPARE, **LAST, paths=["../x"]) == "OUTSIDE_WORKSPACE"


def test_exactly_the_limit_is_complete_and_one_more_is_clipped(call, history):
    whole = call(COMPARE, **LAST)
    diff = whole["diff"]["value"]
    assert call(COMPARE, **LAST, max_bytes=len(diff), max_files=4) == whole
    result = call(COMPARE, **LAST, max_bytes=len(diff) - 1, max_files=3)
    assert states(result) == {"files": "clipped", "diff": "clipped"}
    assert result["files"]["value"] == whole["files"]["value"][:3]
    assert result["diff"]["value"] == "".join(diff.splitlines(keepends=True)[:-1])


def test_a_diff_beyond_the_hosts_limit(call, repo):
    repo.commit({})
    repo.commit({"big": ("x" * 999 + "\n") * 9000})
    result = call(COMPARE, **LAST)
    assert states(result) == {"files": "complete", "diff": "host_limited"}
    assert result["diff"]["value"].endswith("+" + "x" * 999 + "\n")


def test_the_fields_fail_independently(call, history, shims):
    shims.intercept("git", "--patch", 'real "$@" | head -c 60; kill -KILL $$')
    result = call(COMPARE, **LAST)
    assert states(result) == {"files": "complete", "diff": "signaled"}
    assert result["diff"]["value"] == "diff --git a/deep/added b/deep/added\nnew file mode 100644\n"
    shims.intercept("git", "--name-status", "exit 1")
    assert states(call(COMPARE, **LAST)) == {"files": "failed", "diff": "complete"}


def test_odd_names_survive_and_other_bytes_are_lossy(call, repo):
    repo.commit({})
    repo.commit(dict.fromkeys(ODD_NAMES, "a\r\n") | {NOT_UTF8: b"caf\xe9\n"})
    result = call(COMPARE, **LAST, paths=ODD_NAMES)
    assert sorted(column(result["files"], "path")) == sorted(ODD_NAMES)
    assert complete(result["diff"]).count("\n+a\r\n") == len(ODD_NAMES)
    result = call(COMPARE, **LAST)
    assert states(result) == {"files": "lossy", "diff": "lossy"}
    assert [f["path"] for f in result["files"]["value"] if f["lossy"]] == ["caf\ufffd"]
    assert "\n+caf\ufffd\n" in result["diff"]["value"]


def test_a_revision_is_one_commit_and_never_an_option(call, repo, history):
    for revision in ("--output=written", "--all", "-h", "", "missing", "^HEAD", "HEAD~..HEAD"):
        assert refusal(call, COMPARE, base=revision, head="HEAD") == "NOT_FOUND", revision
    assert refusal(call, COMPARE, base="HEAD", head="--output=written") == "NOT_FOUND"
    assert not (repo.path / "written").exists()
    assert states(call(COMPARE, base="HEAD:edited", head="HEAD"))["diff"] == "failed"
    repo.git("update-ref", "refs/heads/--all", history[0])
    assert call(COMPARE, base="--all", head="HEAD") == call(COMPARE, **LAST)


def test_outside_a_repository_both_fields_fail(call):
    assert states(call(COMPARE, **LAST)) == {"files": "failed", "diff": "failed"}


def test_a_path_in_neither_commit_is_not_shown_as_unchanged(call, repo):
    repo.commit({"same/deep/a": "", "gone": "", "cafe\u0301/b": ""})
    repo.git("rm", "gone")
    repo.commit({})
    known = ["same", "same/deep/", "same/deep/a", "gone"]
    assert len(complete(call(COMPARE, **LAST, paths=known)["files"])) == 1
    for path, advice in {"*": "literal", "same/a": "literal", "Café/b": r"cafe\u0301/b"}.items():
        result = call(COMPARE, **LAST, paths=["gone", path])
        assert states(result) == {"files": "clipped", "diff": "clipped"}
        assert column(result["files"], "path") == ["gone"]
        assert advice in result["diff"]["detail"]


def test_a_compared_path_may_go_through_a_symlink_to_the_workspace(call, repo, history):
    link = repo.path.parent / "link"
    link.symlink_to(repo.path)
    (repo.path / "gone").symlink_to("edited")  # only history counts
    for start in (repo.path, link, from_home(link), "../link"):
        files = call(COMPARE, **LAST, paths=[f"{start}/gone"])["files"]
        assert [file["path"] for file in complete(files)] == ["gone"]
