"""`repo_context.read` and `repo_context.describe`."""

import codecs
import gzip
import hashlib
import os

import pytest

from starters.bench import (
    GIB,
    NOT_UTF8,
    ODD_NAMES,
    column,
    complete,
    error_of,
    refusal,
    states,
    write,
    write_huge,
)

READ = "repo_context.read"
DESCRIBE = "repo_context.describe"


@pytest.fixture
def read(call, workspace):
    def read(content, **arguments):
        write(workspace, {"file": content})
        result = call(READ, path="file", **arguments)
        content = result["content"]
        return content["state"], content["value"], result["end_line"], result["next_line"]

    return read


def test_lines_are_chosen_by_number(read):
    text = "one\ntwo\f\u2028\r2\nthree"
    assert read(text) == ("complete", text, 3, None)
    assert read(text, start_line=2, end_line=2) == ("complete", "two\f\u2028\r2\n", 2, 3)
    assert read(text, start_line=3, end_line=99) == ("complete", "three", 3, None)
    assert read(text, start_line=4) == read("") == ("complete", "", None, None)
    assert read("one\n", end_line=1) == ("complete", "one\n", 1, None)


def test_exactly_the_limit_is_complete_and_one_more_is_clipped(read):
    for text in ("ab\ncd\n", "ab\r\ncd\r\n"):
        assert read(text, max_bytes=6) == ("complete", "ab\ncd\n", 2, None)
        assert read(text, max_bytes=5) == ("clipped", "ab\n", 1, 2)
        assert read(text, max_bytes=3, end_line=1) == ("complete", "ab\n", 1, 2)
    assert read("€€€\nnext", max_bytes=7) == ("clipped", "€€", 1, 2)
    assert read("€€€", max_bytes=3) == ("clipped", "€", 1, None)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_following_next_line_gives_the_whole_of_a_long_file(call, workspace, encoding):
    text = "".join(f"{number} {'😀' * 99}\n" for number in range(6000))
    write(workspace, {"file": text.replace("\n", "\r\n").encode(encoding)})
    pages, line = [], 1
    while line:
        result = call(READ, path="file", start_line=line, max_bytes=500_000)
        pages.append(result["content"]["value"])
        line = result["next_line"]
    assert (len(pages), "".join(pages)) == (5, text)


def test_line_ends_and_marks_read_as_a_person_expects(call, workspace):
    text = "é\r\n😀"
    for encoding, data in [
        ("utf-8", text.encode()),
        ("utf-8-sig", text.encode("utf-8-sig")),
        ("utf-16", codecs.BOM_UTF16_LE + text.encode("utf-16-le")),
        ("utf-16", codecs.BOM_UTF16_BE + text.encode("utf-16-be")),
        ("utf-32", text.encode("utf-32")),
    ]:
        write(workspace, {"file": data})
        result = call(READ, path="file")
        assert complete(result["content"]) == "é\n😀"
        assert (result["encoding"], result["crlf"], result["size"]) == (encoding, True, len(data))


def test_what_is_not_text_is_lossy_and_never_empty(read):
    assert read(b"caf\xe9\nok\n")[:2] == ("lossy", "caf\ufffd\nok\n")
    assert read(b"caf\xe9\nok\n", start_line=2)[:2] == ("complete", "ok\n")
    assert read("ab".encode("utf-16") + b"c")[:2] == ("lossy", "ab\ufffd")
    assert read("ab".encode("utf-16-le"))[:2] == ("lossy", "a\ufffdb\ufffd")


def test_a_binary_file_fails_and_text_with_a_nul_does_not(read):
    for data in (gzip.compress(b"text"), bytes(range(256)) * 400, bytes(9000), b"\0", b"ab\0cd"):
        assert read(data) == read(data, start_line=2) == ("failed", None, None, None)
    text = "café au lait\n" * 20
    for encoding in ("latin-1", "utf-16-le", "utf-16-be"):
        assert read(text.encode(encoding))[0] == "lossy"
    assert read(f"{text}\0")[:2] == ("lossy", f"{text}\ufffd")
    assert read("\x1b[1mbold\x1b[m\a\b\n")[0] == "complete"


def test_lines_are_numbered_on_request_and_the_numbers_count_as_bytes(read):
    text = "one\r\n\r\nthree\r3\nfour"
    assert read(text, line_numbers=True)[1] == "1\tone\n2\t\n3\tthree\r3\n4\tfour"
    assert read(text, line_numbers=True, start_line=2, end_line=2) == ("complete", "2\t\n", 2, 3)
    assert read(text, line_numbers=True, max_bytes=9) == ("clipped", "1\tone\n2\t\n", 2, 3)
    assert read(text, line_numbers=True, max_bytes=8) == ("clipped", "1\tone\n", 1, 2)
    assert read("", line_numbers=True) == ("complete", "", None, None)


def test_the_digest_is_of_the_whole_file_as_it_is_stored(call, workspace):
    for data in (b"", "a\r\nb\r\n".encode("utf-16"), b"line\n" * 500_000, b"\0\0"):
        write(workspace, {"file": data})
        assert call(READ, path="file", end_line=1)["sha256"] == hashlib.sha256(data).hexdigest()


def test_bad_arguments_are_refused(call, workspace):
    write(workspace, {"file": "a\n"})
    for wrong in ({"start_line": 0}, {"start_line": 2, "end_line": 1}, {"max_bytes": GIB}):
        assert refusal(call, READ, path="file", **wrong) == "INVALID_ARGUMENT"
    assert refusal(call, READ, path=".") == "INVALID_ARGUMENT"
    assert refusal(call, READ, path="missing") == "NOT_FOUND"


def test_paths_stay_in_the_workspace(call, workspace, tmp_path):
    write(tmp_path, {"secret": "no"})
    write(workspace, dict.fromkeys(ODD_NAMES, "yes"))
    for name, target in {"in": "..config", "out": tmp_path, "device": "/dev/zero"}.items():
        (workspace / name).symlink_to(target)
    for path in (*ODD_NAMES, "in", str(workspace / "in")):
        assert complete(call(READ, path=path)["content"]) == "yes"
    for path in ("out/secret", "device", "../x", str(tmp_path / "secret")):
        for tool in (READ, DESCRIBE):
            assert refusal(call, tool, path=path) == "OUTSIDE_WORKSPACE"


def test_a_pipe_is_refused_and_a_huge_file_is_read_in_part(call, workspace):
    os.mkfifo(workspace / "pipe")
    assert refusal(call, READ, path="pipe") == "INVALID_ARGUMENT"
    write_huge(workspace / "huge", b"first\n" + b"x" * 8000)
    result = call(READ, path="huge", end_line=1)
    assert (complete(result["content"]), result["size"]) == ("first\n", 10 * GIB)
    assert result["sha256"] is None
    content = call(READ, path="huge", start_line=2, max_bytes=10)["content"]
    assert (content["state"], content["value"]) == ("clipped", "x" * 10)
    content = call(READ, path="huge", start_line=3)["content"]
    assert (content["state"], content["value"]) == ("clipped", None)


def test_a_folder_its_repository_and_its_instructions(call, repo):
    files = {"AGENTS.md": "top\r\n", "a/b/AGENTS.md": "near", "a/b/c/AGENTS.md": "below"}
    head = repo.commit(files | {"other/AGENTS.md": "beside"})
    (repo.path / "a/b/link").symlink_to("missing")
    os.mkfifo(repo.path / "a/b/pipe")
    result = call(DESCRIBE, path="a/b")
    assert set(states(result).values()) == {"complete"}
    assert column(result["entries"], "name", "kind", "size") == [
        ("AGENTS.md", "file", 4),
        ("c", "directory", None),
        ("link", "symlink", None),
        ("pipe", "other", None),
    ]
    assert result["git"]["value"] == {"root": ".", "branch": "main", "head": head, "lossy": False}
    assert column(result["instructions"], "path", "text") == [
        ("AGENTS.md", "top\n"),
        ("a/b/AGENTS.md", "near"),
    ]
    assert call(DESCRIBE, path="a/b/AGENTS.md") == result
    repo.git("checkout", "--detach")
    assert complete(call(DESCRIBE)["git"]).items() >= {"branch": None, "head": head}.items()


def test_entries_are_clipped_and_lossy(call, workspace):
    write(workspace, dict.fromkeys(ODD_NAMES, ""))
    entries = call(DESCRIBE, max_entries=len(ODD_NAMES))["entries"]
    assert [entry["name"] for entry in complete(entries)] == sorted(ODD_NAMES)
    write(workspace, {NOT_UTF8: ""})
    assert call(DESCRIBE, max_entries=len(ODD_NAMES))["entries"]["state"] == "clipped"
    entries = call(DESCRIBE)["entries"]
    assert entries["state"] == "lossy"
    assert [entry["name"] for entry in entries["value"] if entry["lossy"]] == ["caf\ufffd"]


def test_no_repository_is_an_answer_and_a_dead_git_is_not(call, shims):
    result = call(DESCRIBE)
    assert [complete(part) for part in result.values()] == [[], None, []]
    for state, script in (("signaled", "kill -KILL $$"), ("failed", "exit 128")):
        shims.intercept("git", "rev-parse", script)
        assert states(call(DESCRIBE)) == states(result) | {"git": state}


def test_instructions_say_what_they_lack(call, workspace, tmp_path):
    write(tmp_path, {"secret": "no"})
    write(workspace, {"AGENTS.md": b"caf\xe9", "a/AGENTS.md": "line\n" * 30_000, "a/b/c/d": ""})
    (workspace / "a/b/AGENTS.md").symlink_to(tmp_path / "secret")
    os.mkfifo(workspace / "a/b/c/AGENTS.md")
    assert call(DESCRIBE)["instructions"]["state"] == "lossy"
    assert call(DESCRIBE, path="a")["instructions"]["state"] == "clipped"
    part = call(DESCRIBE, path="a/b/c")["instructions"]
    assert part["state"] == "failed"
    assert column(part, "path", "clipped", "lossy") == [
        ("AGENTS.md", False, True),
        ("a/AGENTS.md", True, False),
    ]
    assert "outside the workspace" in part["detail"]
    assert "not a regular file" in part["detail"]


def test_a_name_that_differs_only_in_case_or_accent_form_is_offered(call, workspace, tmp_path):
    folder = "cafe\u0301/Thé"
    write(workspace, {f"{folder}/a": "yes", "café/other": ""})
    for tool, arguments, near in [
        (READ, {"path": "café/the\u0301/A"}, f"{folder}/a"),
        (DESCRIBE, {"path": str(workspace / "café/Thé")}, folder),
        ("repo_context.search", {"query": "yes", "paths": ["CAFÉ/thé"]}, folder),
        ("git_worktree.snapshot", {"repo": "café/Thé"}, folder),
    ]:
        error = error_of(call, tool, **arguments)
        assert error.code == "NOT_FOUND"
        assert f"Did you mean {near!r} ({near!a})?" in error.message
    assert complete(call(READ, path=f"{folder}/a")["content"]) == "yes"
    write(tmp_path, {"secret": ""})
    (workspace / "out").symlink_to(tmp_path)
    for path in ("cafe/Thé/a", "OUT/secret"):
        assert "Did you mean" not in error_of(call, READ, path=path).message
