"""What git and ripgrep print, whole, cut short and garbled."""

import dataclasses
import os
import re

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from fuzz.inputs import EDITS, edited, examples
from fuzz.programs import Programs
from starters.bench import NOT_UTF8, Repo, column, complete, write
from supervisor.errors import SupervisorError

NAMES = st.text('aR1 \t\n\r"\\-:*?[é>', min_size=1, max_size=4)
LINES = st.lists(st.text("ab.é\t -\\E\x0b\u2028", max_size=5), max_size=4)


@examples(3)
@given(st.lists(NAMES, min_size=4, max_size=4, unique=True), st.text("a%\t\"é'", min_size=1))
def test_any_names_come_back_from_git(tmp_path_factory, names, subject):
    repo = Repo.create(tmp_path_factory.mktemp("repo"))
    old, new, changed, untracked = names
    base = repo.commit({old: "to be moved\n", changed: "1\n"}, f"<{subject}>")
    (repo.path / old).rename(repo.path / new)
    repo.write({changed: "1\n2\n"})
    repo.git("add", "--all")
    repo.write({untracked: ""})
    programs = Programs(repo.path)
    state = programs.call("git_worktree.snapshot")
    assert all(map(complete, state.values()))
    assert set(column(state["changes"], "status", "path", "original_path")) == {
        ("R ", new, old),
        ("M ", changed, None),
        ("??", untracked, None),
    }
    counts = column(state["diff_stat"], "path", "original_path", "added")
    assert set(counts) == {(new, old, 0), (changed, None, 1)}
    assert column(state["commits"], "subject") == [f"<{subject}>"]
    repo.git("commit", "--quiet", "--message", "second")
    files = programs.call("git_worktree.compare", base=base, head="HEAD")["files"]
    assert set(column(files, "path", "original_path")) == {(new, old), (changed, None)}


@examples(6)
@given(
    st.dictionaries(NAMES | st.just("--\na"), LINES, min_size=1, max_size=3),
    st.text("ab.é -\\E", min_size=1, max_size=2),
    st.sampled_from(["\n", "\r\n"]),
    st.booleans(),
)
@example({"--\na": ["a", "", "", "", "a"], "-": ["a"], "a": ["b", "éa"]}, "a", "\n", False)
@example({"\n": ["a"], "--\n\n": ["a", "b"]}, "a", "\n", False)
def test_a_search_finds_what_python_finds(tmp_path_factory, engine, files, query, end, regex):
    workspace = tmp_path_factory.mktemp("workspace")
    write(workspace, {name: "".join(line + end for line in lines) for name, lines in files.items()})
    expected = [
        (name, n + 1, line, at, at + len(query.encode()), lines[n - 1 : n], lines[n + 1 : n + 2])
        for name, lines in sorted(files.items())
        for n, line in enumerate(lines)
        if (at := line.encode().find(query.encode())) >= 0
    ]
    pattern = re.sub(r"[.\\]", r"\\\g<0>", query) if regex else query
    found = Programs(workspace).call(
        "repo_context.search", query=pattern, regex=regex, context_lines=1
    )
    assert found["engine"] == engine
    complete(found["matches"])
    fields = ("path", "line", "text", "start", "end", "before", "after")
    assert column(found["matches"], *fields) == expected


@examples(40)
@given(
    LINES,
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"]),
    st.sampled_from(["\n", "\r\n"]),
    st.integers(12, 30),
)
def test_reading_on_gives_the_whole_file(tmp_path, lines, encoding, end, max_bytes):
    (tmp_path / "file").write_bytes(end.join(lines).encode(encoding))
    text, line = "", 1
    while line:
        asked = {"path": "file", "start_line": line, "max_bytes": max_bytes + 4}
        excerpt = Programs(tmp_path).call("repo_context.read", **asked)
        text, line = text + excerpt["content"]["value"], excerpt["next_line"]
        assert excerpt["content"]["state"] == ("clipped" if line else "complete")
    assert text == "\n".join(lines)


@pytest.fixture
def recorded(tmp_path):
    repo = Repo.create(tmp_path / "repo")
    repo.commit({"old": "a hit\nb\n", "gone": "x", "binary": b"\0"})
    (repo.path / "old").rename(repo.path / "new\nname")
    repo.commit({"gone": "b\nhit\nc\nd\ne\nhit, hit\n", NOT_UTF8: b"\xff hit\n"})
    repo.git("branch", "behind", "HEAD~")
    repo.git("branch", "--set-upstream-to", "behind")
    repo.git("mv", "gone", "moved")
    repo.write({"binary": b"\0\0", "new\nname": "hit\n", "untracked": "hit"})
    return Programs(repo.path, remember=True)


CALLS = {
    "git_worktree.snapshot": {},
    "git_worktree.compare": {"base": "HEAD~", "head": "HEAD"},
    "repo_context.describe": {},
    "repo_context.search": {"query": "hit", "context_lines": 1},
}
ENDINGS = [{"code": None, "signal": "SIGKILL"}, {"code": 128}, {"code": None, "lost_bytes": 1}]


def spoilt_call(programs, tool, index, spoil):
    """The call's true result, and that with one of its commands spoilt."""
    seen = []
    truth = programs.call(tool, lambda argv, printed: seen.append(argv) or printed, **CALLS[tool])
    victim = sorted(seen)[index % len(seen)]
    spoilt = programs.call(
        tool, lambda argv, printed: spoil(printed) if argv == victim else printed, **CALLS[tool]
    )
    return truth, spoilt


def identity(record):
    return [record.get(name) for name in ("path", "original_path", "line", "text", "hash", "added")]


@examples(25)
@given(
    st.sampled_from(list(CALLS)), st.integers(0, 99), st.integers(0, 999), st.sampled_from(ENDINGS)
)
def test_output_that_is_cut_short_gives_no_false_record(
    recorded, engine, tool, index, kept, ending
):
    def cut(printed):
        stdout = printed.stdout[: kept % (len(printed.stdout) + 1)]
        return dataclasses.replace(printed, stdout=stdout, **ending)

    truth, spoilt = spoilt_call(recorded, tool, index, cut)
    for name, part in spoilt.items():
        if isinstance(part, dict) and part != truth[name]:
            assert part["state"] in ("signaled", "failed", "host_limited"), name
            whole = truth[name]["value"]
            if isinstance(part["value"], list):
                assert all(identity(each) in map(identity, whole) for each in part["value"])
            elif isinstance(part["value"], str):
                assert whole.startswith(part["value"])
            elif part["value"]:
                assert all(part["value"][key] in (whole[key], None) for key in whole)


@examples(35)
@given(st.sampled_from(list(CALLS)), st.integers(0, 99), EDITS)
@example("repo_context.search", 1, [(0, 0, b"a wrapper's greeting\n")])
def test_garbled_output_gives_a_part_or_a_clear_error(recorded, engine, tool, index, edits):
    def garble(printed):
        return dataclasses.replace(printed, stdout=edited(printed.stdout, edits))

    try:
        spoilt_call(recorded, tool, index, garble)
    except SupervisorError as error:
        assert error.code != "TOOL_FAILED", error


@examples(30)
@given(st.lists(st.text("a*?/{},[]^!\\-.", max_size=8), max_size=2))
@example(["{a}" * 2000])
@example(["[z-a]", "**/" * 2000])
def test_any_glob_narrows_a_search_or_is_refused(tmp_path, engine, globs):
    write(tmp_path, {"workspace/a/a": ""})
    empty = Programs(tmp_path / "workspace")
    try:
        found = empty.call("repo_context.search", query=os.sep, paths=["a/a"], globs=globs)
    except SupervisorError as error:
        assert error.code == "INVALID_ARGUMENT"
    else:
        matches = found["matches"]
        assert matches["value"] == []
        assert matches["state"] == "complete" or re.match("The globs? ", matches["detail"])
