"""`repo_context.search`. Each test runs on both engines, and expects the same of them."""

import codecs
import os

import pytest

from starters.bench import (
    NOT_UTF8,
    ODD_NAMES,
    Repo,
    column,
    complete,
    from_home,
    refusal,
    write,
    write_crowd,
    write_huge,
)

SEARCH = "repo_context.search"


@pytest.fixture
def search(call, engine):
    def search(query, **arguments):
        result = call(SEARCH, query=query, **arguments)
        assert result["engine"] == engine
        return result["matches"]

    return search


def paths(matches):
    return [match["path"] for match in complete(matches)]


def test_matches_come_in_order_with_byte_offsets(search, workspace):
    write(workspace, {"b": "no\né a.c a.c\nabc\nA.C É", "a/deep": "a.c\n"})
    assert column(search("a.c"), "path", "line", "text", "start", "end") == [
        ("a/deep", 1, "a.c", 0, 3),
        ("b", 2, "é a.c a.c", 3, 6),
    ]
    assert column(search(r"^a\wc|\s\S{3}\s", regex=True), "line", "start", "end") == [
        (2, 2, 7),
        (3, 0, 3),
    ]
    assert column(search("a.c é", case_sensitive=False), "line", "start", "end") == [(4, 0, 6)]
    assert complete(search("absent")) == []


def test_context_belongs_to_each_match(search, workspace):
    write(workspace, {"a": "1\nhit\nhit\n--\n5\n6\n7\nhit", "b": "hit\n\n"})
    assert column(search("hit", context_lines=1), "path", "line", "before", "after") == [
        ("a", 2, ["1"], ["hit"]),
        ("a", 3, ["hit"], ["--"]),
        ("a", 8, ["7"], []),
        ("b", 1, [], [""]),
    ]
    assert column(search("hit", context_lines=2, max_matches=1), "after") == [["hit", "--"]]


def test_exactly_the_limit_is_complete_and_one_more_is_clipped(search, workspace):
    names = [f"{number:03}" for number in range(401)]  # more than one command is given
    write(workspace, dict.fromkeys(names, "hit\n"))
    assert paths(search("hit", max_matches=401)) == names
    for limit in (400, 0):
        matches = search("hit", max_matches=limit)
        assert (matches["state"], column(matches, "path")) == ("clipped", names[:limit])


def test_a_bad_pattern_is_an_error_even_with_no_file(call, search):
    assert refusal(call, SEARCH, query="(", regex=True) == "INVALID_ARGUMENT"
    for query in ("", "two\nlines"):
        assert refusal(call, SEARCH, query=query) == "INVALID_ARGUMENT"
    assert complete(search("(")) == complete(search("(a)", regex=True)) == []


def test_odd_names_survive_and_a_query_is_never_an_option(search, workspace):
    names = [*ODD_NAMES, "--\nx"]
    write(workspace, dict.fromkeys(names, "a\n--version \x01\x1b[m\nb\n"))
    matches = search("--version", context_lines=1)
    assert paths(matches) == sorted(names)
    assert set(column(matches, "text")) == {"--version \x01\x1b[m"}
    assert paths(search("--v", regex=True, paths=names)) == sorted(names)


def test_what_is_not_utf8_is_lossy_on_its_record_and_its_part(search, workspace):
    write(workspace, {NOT_UTF8: "hit\n", "latin": b"\xe9 hit\n", "plain": "hit\n"})
    for options in ({}, {"regex": True, "case_sensitive": False}):
        matches = search("hit", **options)
        assert matches["state"] == "lossy"
        assert column(matches, "path", "text", "start", "lossy") == [
            ("caf\ufffd", "hit", 0, True),
            ("latin", "\ufffd hit", 2, True),
            ("plain", "hit", 0, False),
        ]


def test_line_ends_and_marks_read_as_a_person_expects(search, workspace):
    files = {
        "be": codecs.BOM_UTF16_BE + "hé\r\n".encode("utf-16-be"),
        "bom": "hé\n".encode("utf-8-sig"),
        "crlf": "hé\r\n",
        "deep/le": "hé\n".encode("utf-16"),
        "unended": "hé",
    }
    write(workspace, files)
    matches = search("^hé$", regex=True)
    assert paths(matches) == list(files)
    assert set(column(matches, "line", "text", "start", "end")) == {(1, "hé", 0, 3)}


def test_a_literal_query_may_hold_any_escape(search, workspace):
    write(workspace, {"a": "use App\\Error[$.*];\nuse Apprror[$.*];\n"})
    assert column(search(r"App\Error[$.*]"), "line", "start", "end") == [(1, 4, 18)]
    assert column(search(r"app\E", case_sensitive=False), "line") == [1]


def test_a_pattern_sees_letters_and_one_line_without_its_end(call, search, engine, workspace):
    write(workspace, {"a": "café\nfoo\n", "b": "x\r\ny \r\n"})
    assert column(search(r"caf\w\b", regex=True), "start", "end") == [(0, 5)]
    assert column(search(r"\s+$", regex=True), "path", "line", "end") == [("b", 2, 2)]
    assert refusal(call, SEARCH, query="a)(b", regex=True) == "INVALID_ARGUMENT"
    assert complete(call(SEARCH, query=r"(?i)(none)[)]\)|(such)", regex=True)["matches"]) == []
    if engine == "git grep":
        assert column(search(r"foo(?!\s)|x\r", regex=True), "line") == [2, 1]
        assert column(search(r"foo(?!\s)", regex=True), "line") == [2]


def test_a_line_of_context_is_never_taken_for_a_match(search, workspace):
    write(workspace, {"a": "x\n" * 5000 + "12\0z\nhit\n"})
    assert column(search("hit", context_lines=1), "line", "before") == [(5002, ["12\0z"])]


def test_an_empty_line_can_be_found(search, workspace):
    write(workspace, {"a": "x\n\ny\n", "b": "x\r\n\r\ny\r\n"})
    assert column(search("^$", regex=True), "path", "line") == [("a", 2), ("b", 2)]


@pytest.mark.parametrize("in_repository", [True, False])
def test_ignore_files_hold_unless_a_path_is_named(search, workspace, in_repository):
    if in_repository:
        Repo.create(workspace).commit({}, "hit")
    write(workspace, {".gitignore": "*.log\nbuild/\n", "src/.gitignore": "made\n"})
    files = [".hidden", "a.log", "build/out", "src/b.log", "src/kept", "src/made"]
    write(workspace, dict.fromkeys(files, "hit\n"))
    assert paths(search("hit")) == paths(search("hit", globs=["*"])) == [".hidden", "src/kept"]
    assert paths(search("hit", paths=["src"])) == ["src/kept"]
    assert paths(search("hit", paths=["build", "a.log", "build/out"])) == ["a.log", "build/out"]


@pytest.mark.parametrize("in_repository", [True, False])
def test_a_named_folder_is_searched_however_it_is_ignored(search, workspace, in_repository):
    if in_repository:
        Repo.create(workspace)
    rules = "modules/\ndist/\nout/*\nsrc/*\n!src/kept\n"
    write(workspace, {".gitignore": rules, "venv/.gitignore": "*\n"})
    files = ["modules/a/dist/b", "modules/a/index", "out/a", "src/kept", "venv/lib/a"]
    write(workspace, dict.fromkeys([*files, "src/made"], "hit\n"))
    assert paths(search("hit", paths=["modules/a", "out", "src", "venv"])) == files


def test_a_workspace_that_the_repository_above_ignores_is_searched(search, workspace):
    Repo.create(workspace.parent).write({".gitignore": "*\n"})
    write(workspace, {".gitignore": "made\n", "kept": "hit\n", "made": "hit\n"})
    assert paths(search("hit")) == ["kept"]


def test_submodules_are_searched_and_ignore_files_above_the_repository_do_not_count(search, repo):
    write(repo.path.parent, {".gitignore": "*\n"})
    Repo.create(repo.path / "inner").commit({"a": "hit\n", ".gitignore": "b\n", "b": "hit\n"})
    repo.commit({"lock": "hit\n", ".gitattributes": "lock -diff\n"})
    assert paths(search("hit")) == ["inner/a", "lock"]


def test_a_repository_that_git_will_not_open_is_searched_all_the_same(search, workspace):
    inner = Repo.create(workspace / "inner")
    inner.write({"deep/a": "hit\n", "deep/b": "hit\n", "deep/.gitignore": "b\n"})
    inner.git("config", "core.repositoryFormatVersion", "99")
    assert paths(search("hit")) == paths(search("hit", paths=["inner/deep"])) == ["inner/deep/a"]


def test_globs_narrow_the_paths(search, workspace):
    write(workspace, dict.fromkeys(["a.c", "a.py", "src/b.h", "src/x/c.c", "tests/d.py"], "hit"))
    assert paths(search("hit", globs=["*.py"])) == ["a.py", "tests/d.py"]
    assert paths(search("hit", globs=["*.py", "!tests"])) == ["a.py"]
    assert paths(search("hit", globs=["src/**/*.{c,h}"])) == ["src/b.h", "src/x/c.c"]
    assert paths(search("hit", globs=["*.c"], paths=["src"])) == ["src/x/c.c"]


def test_globs_are_spelled_as_in_an_ignore_file(search, workspace):
    write(workspace, dict.fromkeys(["[id]/a", "a.py", "b.py", "d/x", "e/d", "{{n}}/f"], "hit"))
    globs = [r"\[id\]/*", "[^a].{py}", "d/", "{{n}}"]
    assert paths(search("hit", globs=globs)) == ["[id]/a", "b.py", "d/x", "{{n}}/f"]


def test_the_search_stays_in_the_workspace(call, search, workspace, tmp_path):
    write(tmp_path, {"out/secret": "hit\n"})
    write(workspace, {"..config": "hit\n", ".git/HEAD": "hit\n"})
    (workspace / "folder").symlink_to(tmp_path / "out")
    (workspace / "file").symlink_to(tmp_path / "out/secret")
    assert paths(search("hit")) == ["..config"]
    for path in ("folder", "file", ".."):
        assert refusal(call, SEARCH, query="hit", paths=[path]) == "OUTSIDE_WORKSPACE"
    assert refusal(call, SEARCH, query="hit", paths=["missing"]) == "NOT_FOUND"
    assert refusal(call, SEARCH, query="hit", paths=[".git/HEAD"]) == "INVALID_ARGUMENT"


def test_pipes_and_binary_files_are_passed_over_and_a_huge_text_is_named(call, search, workspace):
    write(workspace, {"a": "hit\n", "blob": b"hit\n\0"})
    os.mkfifo(workspace / "pipe")
    write_huge(workspace / "image", b"hit\n")
    assert paths(search("hit")) == ["a"]
    assert refusal(call, SEARCH, query="hit", paths=["pipe"]) == "INVALID_ARGUMENT"
    write_huge(workspace / "huge", b"hit\n" * 5000)
    matches = search("hit")
    assert (matches["state"], column(matches, "path")) == ("clipped", ["a"])
    assert "'huge'" in matches["detail"]


def test_a_named_binary_file_is_not_passed_over_in_silence(search, workspace):
    write(workspace, {"blob": b"hit\n\0"})
    matches = search("hit", paths=["blob"])
    assert (matches["state"], matches["value"]) == ("clipped", [])
    assert "binary" in matches["detail"]


def test_a_long_line_is_clipped_around_its_match(search, workspace):
    write(workspace, {"a": "€" * 5000 + "hit" + "€" * 5000, "b": "hit" + "x" * 1997})
    matches = search("hit")
    long, short = matches["value"]
    assert (matches["state"], long["clipped"], short["clipped"]) == ("clipped", True, False)
    assert (long["start"], long["lossy"], len(short["text"])) == (15000, False, 2000)
    assert long["text"].encode()[long["start"] - long["text_start"] :].startswith(b"hit")


def test_much_text_is_clipped_and_a_flood_is_host_limited(search, workspace):
    write(workspace, {"a": ("hit" + "x" * 1000 + "\n") * 100})
    matches = search("hit", context_lines=100)
    assert (matches["state"], column(matches, "line")) == ("clipped", list(range(1, 21)))
    write(workspace, {"a": "hit\nhit" + "x" * 9_000_000})
    matches = search("hit")
    assert (matches["state"], column(matches, "line")) == ("host_limited", [1])
    assert "dropped" in matches["detail"]


def test_a_flood_after_all_that_is_shown_is_only_clipped(search, workspace):
    write(workspace, {"a": "hit\n2\nhit\n4\nhit\nhit" + "x" * 9_000_000})
    matches = search("hit", max_matches=2, context_lines=1)
    assert (matches["state"], column(matches, "after")) == ("clipped", [["2"], ["4"]])
    assert search("hit", max_matches=2, context_lines=3)["state"] == "host_limited"


def test_an_engine_that_ends_badly_never_reads_as_no_match(search, engine, shims, workspace):
    write(workspace, {"a": "hit\n"})
    name, steps = ("rg", "--files --json") if engine == "ripgrep" else ("git", "ls-files grep")
    for step in steps.split():
        for state, script in (("signaled", "kill -KILL $$"), ("failed", "echo no >&2; exit 1")):
            shims.intercept(name, step, script)
            matches = search("hit")
            assert (matches["state"], matches["value"]) == (state, None)


def test_ripgreps_configuration_is_not_read(search, workspace, home, monkeypatch):
    write(workspace, {"a": "hit\nHIT\n"})
    write(home, {"rg": "--ignore-case\n--glob=!a\n"})
    monkeypatch.setenv("RIPGREP_CONFIG_PATH", str(home / "rg"))
    assert column(search("hit"), "line") == [1]


def test_a_glob_may_be_a_path_to_the_workspace(search, workspace):
    write(workspace, dict.fromkeys(["a.py", "src/b.py", "src/c.c", "src/[x]/d.py"], "hit"))
    link = workspace.parent / "link"
    link.symlink_to(workspace)
    (workspace / "alias").symlink_to("src")
    for start in (workspace, link, from_home(link), ".", "", "src/..", "../workspace"):
        assert paths(search("hit", globs=[f"{start}/src/*.py"])) == ["src/b.py"]
        assert paths(search("hit", globs=[f"!{start}/src/"])) == ["a.py"]
    assert paths(search("hit", globs=[rf"{{{link}/src/\[x\],{link}/a.py}}"])) == [
        "a.py",
        "src/[x]/d.py",
    ]
    assert paths(search("hit", globs=["alias/*.c"])) == ["src/c.c"]
    assert len(paths(search("hit", globs=[str(workspace), f"!{workspace}/alias"]))) == 4


def test_globs_that_admit_no_file_say_so(search, workspace, tmp_path):
    write(workspace, {".gitignore": "*.log\n", "a.log": "hit", "src/b.py": "hit"})
    for globs in (["*.rs"], ["*.log"], ["!*"], ["*.py", "!src"], ["b.py/"]):
        matches = search("hit", globs=globs)
        assert (matches["state"], matches["value"]) == ("clipped", [])
        assert "admit no file" in matches["detail"]
    assert complete(search("absent", globs=["*.{py,rs}", "/setup.cfg", f"!{tmp_path}"])) == []
    for outside in (f"{tmp_path}/*.py", "../*.py"):
        matches = search("hit", globs=["*.py", outside])
        assert (matches["state"], column(matches, "path")) == ("clipped", ["src/b.py"])
        assert "outside the workspace" in matches["detail"]


def test_a_file_that_is_not_utf8_is_never_said_to_lack_the_query(search, workspace):
    write(workspace, {"plain": "café\n", "wide": "café\n".encode("utf-16")})
    queries = [("café", {}), ("CAFÉ", {"case_sensitive": False})]
    queries += [(pattern, {"regex": True}) for pattern in ("caf.", r"caf\w", r"caf\xe9", "caf[^x]")]
    for query, options in queries:
        assert paths(search(query, **options)) == ["plain", "wide"]
    write(workspace, {"latin": "x\n" * 5000, "binary": b"\0\xe9"})
    with (workspace / "latin").open("ab") as file:
        file.write("café\n".encode("latin-1"))
    for query, options in queries:
        matches = search(query, **options)
        assert (matches["state"], column(matches, "path")) == ("lossy", ["plain", "wide"])
        assert "could not be compared with the query, in 'latin'." in matches["detail"]
    assert complete(search("tea.")) == complete(search(r"^tea\.[0-9]+", regex=True)) == []


def test_a_file_that_composes_an_accent_differently_is_named(search, workspace):
    composed, decomposed = "café", "cafe\u0301"
    for text, query in ((composed, decomposed), (decomposed, composed)):
        write(workspace, {"a": f"{text}\n"})
        assert paths(search(text)) == paths(search(text, regex=True)) == ["a"]
        for options in ({}, {"regex": True}, {"case_sensitive": False}):
            matches = search(query, **options)
            assert (matches["state"], matches["value"]) == ("lossy", [])
            assert f"in 'a'. Search also for {text!a}" in matches["detail"]
    assert complete(search("thé")) == []
    assert paths(search(f"{composed}|{decomposed}", regex=True)) == ["a"]


def test_a_large_folder_gives_the_same_answers_as_a_small_one(search, repo):
    files = dict.fromkeys([*ODD_NAMES, NOT_UTF8, "a.py", "made.py", "d.py/e", "src/f."], "hit\n")
    files |= {f"{code}.py": "hit é\n".encode(code) for code in ("utf-8-sig", "utf-16", "utf-32")}
    files |= {"latin": b"x\ncaf\xe9\n", "split": "cafe\u0301\n", "crlf": "x\r\nhit\r\ny\r\n"}
    files |= {"late": "x\n" * 5000 + "\0\nhit\n", "binary": "\0hit\n", ".gitignore": "made.py\n"}
    repo.write(files)
    Repo.create(repo.path / "src/inner").write({"g.py": "hit (a|b)\n"})
    questions = [
        {"query": "hit"},
        {"query": "T (A|", "case_sensitive": False},
        {"query": "café"},
        {"query": "^hit", "regex": True},
        {"query": r"\bhit$|caf\w", "regex": True},
        {"query": "hit", "globs": ["*.py", "src/?.", "!a.py"]},
        {"query": "hit", "globs": ["src/**/*.py"], "paths": ["src"]},
        {"query": "absent", "globs": ["*.py"]},
        {"query": "hit", "globs": ["[x]rowd*"]},
    ]
    small = [search(**question) for question in questions]
    write_crowd(repo.path / "src")
    assert [search(**question) for question in questions] == small


def test_a_screen_that_fails_loses_nothing(search, engine, shims, workspace):
    write(workspace, {"a": "hit\n"})
    write_crowd(workspace)
    name = "rg" if engine == "ripgrep" else "git"
    for script in ("kill -KILL $$", "echo no >&2; exit 1", "exit 2"):
        shims.intercept(name, "--files-with-matches", script)
        assert paths(search("hit")) == ["a"]


def test_a_huge_text_in_a_large_folder_is_named(search, workspace):
    write(workspace, {"a": "hit\n", "huge": "hit\n" * 5000})
    os.truncate(workspace / "huge", 200 * 1024**2)
    write_crowd(workspace)
    matches = search("hit")
    assert (matches["state"], column(matches, "path")) == ("clipped", ["a"])
    assert "'huge'" in matches["detail"]


def test_a_line_that_is_not_utf8_matters_only_if_the_query_could_match_it(search, workspace):
    write(workspace, {"latin": "# © Müller\nimport os\n".encode("latin-1")})
    assert paths(search(r"^import \w+", regex=True)) == ["latin"]
    assert complete(search("café")) == []
    assert complete(search(r"TODO.*ller|\bdef [^(]+\((self)?", regex=True)) == []
    assert search("MU\u0308LLER", case_sensitive=False)["state"] == "lossy"
    patterns = [r"no|M\wller", "(no|M).l", "[Mno].l", "Mx?.lx{0,2}l", r"\x4d.l", "(?x)M.lx ?"]
    for pattern in (*patterns, "M[[:alpha:]no]l", "M[^]no]l"):
        assert search(pattern, regex=True)["state"] == "lossy", pattern
    write(workspace, {"latin": b"x" * (1024**2 - 1) + "Müller".encode("latin-1")})
    assert search("Müller")["state"] == "lossy"  # the word lies across two reads


def test_many_unreadable_folders_never_read_as_no_match(search, engine, shims, workspace):
    write(workspace, {"a": "hit\n"})
    # Root can read every folder, so these are the words of each engine for another user.
    name, step, complaint, code = {
        "ripgrep": ("rg", "--hidden", "./locked: Permission denied (os error 13)", 2),
        "git grep": ("git", "ls-files", "warning: could not open directory 'locked/'", 0),
    }[engine]
    shims.intercept(name, step, f'yes "{complaint}" | head -n 5000 >&2; real "$@"; exit {code}')
    matches = search("hit")
    assert (matches["state"], column(matches, "path")) == ("failed", ["a"])
