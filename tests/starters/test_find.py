"""`repo_context.find`. Each test runs on both engines, and expects the same of them."""

import os

import pytest

from starters.bench import NOT_UTF8, ODD_NAMES, Repo, column, complete, refusal, write

FIND = "repo_context.find"


@pytest.fixture
def find(call, engine):
    return lambda *globs, **arguments: call(FIND, globs=list(globs), **arguments)["files"]


def test_find_lists_the_files_that_search_looks_at(find, call, repo):
    names = [".hidden.py", "a.c", "build/out.py", "inner/i.py", "src/b.h", "src/deep/c.py"]
    repo.write(dict.fromkeys([*names, "x.log"], "hit\n") | {".gitignore": "#hit\nbuild\n*.log\n"})
    Repo.create(repo.path / "inner")
    (repo.path / "link.py").symlink_to("a.c")
    os.mkfifo(repo.path / "pipe.py")
    assert complete(find("*.py")) == [".hidden.py", "inner/i.py", "src/deep/c.py"]
    assert complete(find(paths=["build", "x.log"])) == ["build/out.py", "x.log"]
    for globs in ([], ["*.{c,h}"], ["src/*"], ["!deep", "*.py"], [f"{repo.path}/src/**/*.py"]):
        for paths in (None, ["src", "build", "a.c"]):
            matches = call("repo_context.search", query="hit", globs=globs, paths=paths)["matches"]
            assert complete(find(*globs, paths=paths)) == column(matches, "path")


def test_find_says_when_it_left_files_out(find, workspace):
    write(workspace, {"a": "", "b": b"\0", "c": ""})
    assert complete(find(max_files=3)) == ["a", "b", "c"]
    files = find(max_files=2)
    assert (files["state"], files["value"]) == ("clipped", ["a", "b"])
    assert "max_files=2" in files["detail"]
    assert complete(find("*.absent")) == []
    assert "outside the workspace" in find("../*")["detail"]


def test_find_keeps_odd_names_and_marks_other_bytes(find, workspace):
    write(workspace, dict.fromkeys(ODD_NAMES, ""))
    assert complete(find()) == sorted(ODD_NAMES)
    write(workspace, {NOT_UTF8: ""})
    assert (find("caf*")["state"], find("caf*")["value"]) == ("lossy", ["caf\ufffd"])


def test_find_fails_if_its_program_does(find, workspace, shims, engine):
    write(workspace, {"a": ""})
    shims.intercept(*(("rg", "--files") if engine == "ripgrep" else ("git", "ls-files")), "exit 9")
    assert (find()["state"], find()["value"]) == ("failed", None)


def test_find_refuses_bad_arguments(call, repo):
    for wrong in ({"max_files": -1}, {"globs": [""]}, {"paths": [".git"]}):
        assert refusal(call, FIND, **wrong) == "INVALID_ARGUMENT"
    assert refusal(call, FIND, paths=[".."]) == "OUTSIDE_WORKSPACE"
    assert refusal(call, FIND, paths=["missing"]) == "NOT_FOUND"
