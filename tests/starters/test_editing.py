"""What `files.write` and `files.edit` do to a file's text, and the diff that they return."""

import codecs
import hashlib
import random
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from starters.bench import ODD_NAMES, complete, error_of, import_starter, refusal, write_huge

MIB = 1024 * 1024


def digest(data):
    return hashlib.sha256(data).hexdigest()


@pytest.fixture
def file(workspace):
    return workspace / "a"


@pytest.fixture
def edit(call, file):
    """Edits a file that has these bytes."""

    def edit(data, old, new, **options):
        file.write_bytes(data)
        result = call("files.edit", path="a", old=old, new=new, **options)
        assert result["sha256"] == digest(file.read_bytes())
        return result

    return edit


@pytest.fixture
def refused(call, file):
    """The error for an edit of a file that has these bytes, which it must still have."""

    def refused(data, old, new="x", **options):
        file.write_bytes(data)
        error = error_of(call, "files.edit", path="a", old=old, new=new, **options)
        assert file.read_bytes() == data
        return error

    return refused


def test_an_edit_replaces_its_one_match_and_returns_the_diff(edit, file):
    result = edit(b"one\ntwo\nthree\n", "two", "2")
    assert file.read_bytes() == b"one\n2\nthree\n"
    assert complete(result.pop("diff")) == (
        "--- a/a\n+++ b/a\n@@ -1,3 +1,3 @@\n one\n-two\n+2\n three\n"
    )
    del result["sha256"]
    assert result == {"path": "a", "created": False, "replacements": 1, "notes": []}


def test_several_matches_are_refused_with_their_lines_unless_all_are_wanted(edit, refused, file):
    assert "2 times, at lines 1, 3." in refused(b"x\r\ny\r\nx\r\n", "x", "z").message
    assert "more than 20 times" in refused(b"x\n" * 30, "x", "z").message
    assert edit(b"x\ny\nx\n", "x", "xx", replace_all=True)["replacements"] == 2
    assert file.read_bytes() == b"xx\ny\nxx\n"


def test_matches_that_overlap_are_ambiguous_and_replace_all_takes_the_left_one(edit, refused, file):
    assert "2 times" in refused(b"}\n}\n}\n", "}\n}\n").message
    edit(b"aaa", "aa", "b", replace_all=True)
    assert file.read_bytes() == b"ba"


@pytest.mark.parametrize(
    ("data", "old", "new", "cause"),
    [
        (b"one\n", "", "x", "old is empty"),
        (b"one\n", "one", "one", "the same"),
        (b"one\n", "one", "\0", "NUL"),
        (b"one\n", "1\tone", "x", "without line numbers"),
        (b"a\nif x:\n\tgo()\n", "if x:\n    go()", "x", r"line 3, where the file has '\tgo()\n'"),
        (b"a\n\tgo()\n", "    go()", "x", r"line 2, where the file has '\tgo()\n'"),
        (b"a \nb\n", "a\nb", "x", r"line 1, where the file has 'a \n'"),
        (b"", "one", "x", "The file is empty"),
        (b"the end", "the end\n", "x", r"has 'the end' and old has 'the end\n'"),
        ("cafe\u0301".encode(), "café", "x", "Line 1 has it with accents in Unicode's form NFD"),
        (b"a\ncaf\xe9\n", "caf\ufffd", "x", "Line 2 is not UTF-8"),
        (b"a\ncaf\xe9\n", "a\n", "é\n", "Line 2 of the file is not UTF-8"),
        ("one".encode("utf-16-le"), "o", "x", "UTF-16 without a byte order mark"),
        ("one".encode("utf-16")[:-1], "o", "x", "damaged"),
    ],
)
def test_an_edit_that_cannot_be_made_names_the_cause(refused, data, old, new, cause):
    error = refused(data, old, new)
    assert (error.code, cause in error.message) == ("INVALID_ARGUMENT", True), error


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("mark", "encoding"),
    [
        (b"", "utf-8"),
        (codecs.BOM_UTF8, "utf-8"),
        (codecs.BOM_UTF16_LE, "utf-16-le"),
        (codecs.BOM_UTF16_BE, "utf-16-be"),
        (codecs.BOM_UTF32_LE, "utf-32-le"),
    ],
)
def test_both_tools_keep_the_encoding_and_the_line_ends(call, edit, file, mark, encoding, end):
    def saved(text):
        return mark + text.replace("\n", end).encode(encoding)

    result = edit(saved("é\n🙂\nlast"), "é\n🙂", "ü\n\n🙂")
    assert file.read_bytes() == saved("ü\n\n🙂\nlast")
    assert result["diff"]["state"] == ("complete" if encoding == "utf-8" else "lossy")
    shown = complete(call("repo_context.read", path="a")["content"])
    call("files.write", path="a", content=f"{shown}\nmore\r\n", sha256=result["sha256"])
    assert file.read_bytes() == saved("ü\n\n🙂\nlast\nmore\n")


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        (b"a\r\nb\nc\r\n", "b", "b\nB", b"a\r\nb\nB\nc\r\n"),
        (b"a\r\nb\nc\r\n", "c", "c\nC", b"a\r\nb\nc\r\nC\r\n"),
        (b"a\r\nb\nc\r\nd\n", "a\nb\nc\nd", "A\nb\nc\nC\nd", b"A\r\nb\nc\r\nC\r\nd\n"),
        (b"a\nb\r\nc", "c", "c\nd", b"a\nb\r\nc\r\nd"),
        (b"a\r\nb\r\n", "\nb", "", b"a\r\n"),
        (b"a\r\nb\r\n", "a\r\nb", "A\r\nB", b"A\r\nB\r\n"),
        (b"50%\r100%\nb\n", "100%\n", "done\n", b"50%\rdone\nb\n"),
        (b"caf\xe9\r\nb\xff\r\n", "b", "B\nB", b"caf\xe9\r\nB\r\nB\xff\r\n"),
        (b"\xef\xbb\xbfa\n", "a", "\ufeffb", b"\xef\xbb\xbfb\n"),
    ],
)
def test_an_edit_leaves_the_other_bytes_of_an_untidy_file(edit, file, before, old, new, after):
    edit(before, old, new)
    assert file.read_bytes() == after


def test_a_write_keeps_the_end_of_each_line_that_stays(call, file):
    file.write_bytes(before := b"a\r\nb\nc\r\nd\n")
    call("files.write", path="a", content="b\nC\nd\ne\n", sha256=digest(before))
    assert file.read_bytes() == b"b\nC\r\nd\ne\n"


def test_a_new_file_has_exactly_the_content_and_the_same_text_again_changes_nothing(call, file):
    result = call("files.write", path="a", content="é\r\nb\n")
    assert (result["created"], file.read_bytes()) == (True, "é\r\nb\n".encode())
    inode = file.stat().st_ino
    again = call("files.write", path="a", content="é\nb\n", sha256=result["sha256"])
    assert (complete(again["diff"]), file.stat().st_ino) == ("", inode)
    assert "Nothing changed" in again["notes"][0]


def test_a_write_replaces_content_only_for_a_caller_who_has_its_digest(call, file):
    file.touch()
    first = call("files.write", path="a", content="one")
    error = error_of(call, "files.write", path="a", content="two")
    assert (error.code, file.read_text()) == ("CONFLICT", "one")
    assert first["sha256"] not in f"{error} {error.details}"
    call("files.write", path="a", content="two", sha256=first["sha256"].upper())
    assert file.read_text() == "two"


def test_a_file_that_has_changed_since_it_was_read_is_refused(call, edit, refused, file):
    stale = edit(b"one\n", "one", "two")["sha256"]
    assert refused(b"two\nmore\n", "two", sha256=stale).code == "CONFLICT"
    assert refusal(call, "files.write", path="a", content="", sha256=stale) == "CONFLICT"
    assert refused(b"two\n", "two", sha256=stale[:8]).code == "INVALID_ARGUMENT"
    edit(b"two\n", "two", "three", sha256=stale)
    file.unlink()
    assert refusal(call, "files.write", path="a", content="", sha256=stale) == "NOT_FOUND"


def test_what_is_too_large_is_refused(call, edit, refused, file):
    write_huge(file, b"one")
    assert refusal(call, "files.edit", path="a", old="one", new="two") == "TOO_LARGE"
    assert refusal(call, "files.write", path="b", content="x" * (8 * MIB + 1)) == "TOO_LARGE"
    assert refused(b"x" * 20_001, "x", "y", replace_all=True).code == "TOO_LARGE"
    assert refused(b"x" * 20_000, "x", "y" * MIB, replace_all=True).code == "TOO_LARGE"
    full = b"a" + b"x" * (8 * MIB - 1)
    assert refused(full, "a", "é").code == "TOO_LARGE"
    edit(full, "a", "b")


@pytest.mark.parametrize("name", ["sub/two words", "back\\slash", "é", *ODD_NAMES])
def test_git_applies_the_diffs_whatever_the_file_is_called(call, repo, name):
    text = "\ufeff" + "".join(f"{n}\f\r\n" for n in range(30)) + "1"
    created = call("files.write", path=name, content=text)
    edited = call("files.edit", path=name, old="1", new="one\n", replace_all=True)
    (repo.path / name).unlink()
    for result in (created, edited):
        repo.git("apply", input=complete(result["diff"]).encode())
        assert digest((repo.path / name).read_bytes()) == result["sha256"]


def test_a_diff_says_when_it_was_cut_or_has_bytes_that_are_not_text(edit, file):
    diff = edit(b"x\n" * 500, "x", "y", replace_all=True, max_diff_bytes=100)["diff"]
    assert (diff["state"], "max_diff_bytes" in diff["detail"]) == ("clipped", True)
    assert (len(diff["value"]) <= 100, file.read_bytes()) == (True, b"y\n" * 500)
    assert edit(b"caf\xe9\nx\n", "x", "y")["diff"]["state"] == "lossy"


def test_a_diff_that_is_too_hard_to_shorten_is_still_right(call, repo, file):
    draw = random.Random(0)
    before, after = ("".join(draw.choices(["a\n", "b\n"], k=40_000)) for _ in range(2))
    file.write_text(before)
    known = {"sha256": digest(before.encode()), "max_diff_bytes": MIB}
    diff = complete(call("files.write", path="a", content=after, **known)["diff"])
    repo.git("apply", "--reverse", input=diff.encode())
    assert file.read_text() == before


LINES = st.lists(st.sampled_from([b"a\n", b"b\n", b"c\n", b"d\n"]), max_size=25)


@given(LINES, LINES)
def test_the_differences_turn_the_old_lines_into_the_new(old, new):
    diffs = import_starter("files").diffs
    patched = list(old)
    for gone, added in reversed(list(diffs.differences(old, new))):
        patched[gone.start : gone.stop] = new[added.start : added.stop]
    assert patched == new
    part = diffs.unified_diff(Path("a"), b"".join(old), b"".join(new), "utf-8", MIB)
    assert bool(part.value) == (old != new)


TEXT = st.lists(st.sampled_from(["a", "b", "\n", "\r\n"]), max_size=15).map("".join)


@given(TEXT, TEXT, TEXT)
def test_an_edit_reads_back_as_asked_and_changes_nothing_around_the_match(head, old, new):
    text = import_starter("files").text.Text(f"{head}<{old}>\n{head}".encode())
    raw = text.replaced([(text.shown.index("<"), text.shown.index(">") + 1)], new)
    assert raw.startswith(head) and raw.endswith(f"\n{head}")
    assert text.with_lf(raw) == text.with_lf(f"{head}{new}\n{head}")
