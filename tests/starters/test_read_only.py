"""The starters' git writes nothing, runs nothing, and reads the same under any configuration."""

import pytest

from starters.bench import Repo, column, complete, states, write, write_crowd
from starters.traces import Canary, backdate, fingerprint, touch


@pytest.fixture
def everything(call, shims):
    return lambda: [
        call("git_worktree.snapshot"),
        call("git_worktree.compare", base="HEAD~", head="HEAD"),
        call("git_worktree.compare"),
        call("repo_context.describe")["git"],
        call("repo_context.find"),
        call("repo_context.search", query="e+", regex=True, context_lines=1, paths=["src"]),
    ]


@pytest.fixture
def busy(repo):
    """Has a rename, an edit, an untracked file, and files that were only touched."""
    repo.commit({"src/é": "one\n\ntwo\n", "src/old": "moved\n", "same": "s\n", "blob": b"\0"}, "é")
    repo.commit({"src/é": "one\n\nthree\n"})
    repo.git("mv", "src/old", "src/new")
    repo.write({"src/é": "one\n\nseven\n", "src/untracked": "here\n"})
    touch(repo, "same", "blob")
    return repo


def test_nothing_is_written_though_the_index_is_stale(everything, busy):
    backdate(busy.path)
    before = fingerprint(busy.path)
    snapshot = everything()[0]
    assert fingerprint(busy.path) == before
    assert column(snapshot["changes"], "path") == ["src/new", "src/é", "src/untracked"]
    assert column(snapshot["diff_stat"], "path") == ["src/new", "src/é"]
    busy.git("status")
    assert fingerprint(busy.path) != before


def test_a_held_lock_is_no_obstacle(everything, busy):
    expected = everything()
    busy.write({".git/index.lock": ""})
    assert everything() == expected
    assert (busy.path / ".git/index.lock").exists()


def test_no_configured_program_runs(everything, busy, tmp_path):
    signed = busy.git("cat-file", "commit", "HEAD").replace(
        "\n\n", "\ngpgsig -----BEGIN PGP SIGNATURE-----\n \n -----END PGP SIGNATURE-----\n\n"
    )
    commit = busy.git("hash-object", "-wt", "commit", "--stdin", input=signed.encode())
    busy.git("update-ref", "HEAD", commit)
    expected = everything()
    canary = Canary(tmp_path)
    busy.write({".git/info/attributes": "* filter=a=b.c diff=own\n"})
    canary.program("post-index-change")
    for key, value in {
        "core.hooksPath": str(tmp_path),
        "core.fsmonitor": canary.program("fsmonitor"),
        "diff.external": canary.program("external", "exit 0"),
        "diff.own.textconv": canary.program("textconv", "exit 0"),
        "filter.a=b.c.clean": canary.program("clean", "exec cat"),
        "filter.a=b.c.smudge": "cat",
        "filter.a=b.c.required": "true",
        "gpg.program": canary.program("gpg"),
        "log.showSignature": "true",
    }.items():
        busy.git("config", key, value)
    assert everything() == expected
    assert canary.ran() == set()
    for command in (["status"], ["diff"], ["log", "-p"]):
        busy.git(*command)
    assert canary.ran() == {
        "post-index-change",
        "fsmonitor",
        "external",
        "textconv",
        "clean",
        "gpg",
    }


def test_a_search_runs_no_hook_of_the_users(call, shims, workspace, home, tmp_path):
    canary = Canary(tmp_path)
    events = ("reference-transaction", "post-index-change")
    settings = f"[core]\nhooksPath = {tmp_path}\n"
    for event in events:  # the second form is for git 2.54 and later
        settings += f'[hook "my-{event}"]\nevent = {event}\n'
        settings += f"command = {canary.program(event, 'exit 0')}\n"
    write(home, {".gitconfig": settings})
    write(workspace, {"src/a": "hit\n"})
    write_crowd(workspace / "src")
    # A newer git runs the first hook in `init`, and this makes an older one do so too.
    shims.intercept("git", "init", f'{tmp_path / events[0]}; real "$@"')
    for paths in (None, ["src"]):
        assert len(complete(call("repo_context.search", query="hit", paths=paths)["matches"])) == 1
    assert canary.ran() == set()
    Repo.create(tmp_path / "other").commit({"a": ""})
    assert canary.ran() == set(events)


def test_a_submodule_runs_and_writes_nothing_either(call, repo, tmp_path):
    inner = Repo.create(repo.path / "inner")
    inner.commit({"a": "1\n"})
    repo.commit({})
    canary = Canary(tmp_path)
    inner.write({".git/info/attributes": "* filter=own\n"})
    inner.git("config", "filter.own.process", canary.program("process"))
    inner.git("config", "core.fsmonitor", canary.program("fsmonitor"))
    touch(inner, "a")
    backdate(repo.path)
    before = fingerprint(repo.path)
    assert complete(call("git_worktree.snapshot")["changes"]) == []
    assert (canary.ran(), fingerprint(repo.path)) == (set(), before)
    repo.git("status", check=False)
    assert canary.ran() == {"process", "fsmonitor"}


def test_a_partial_clone_fetches_nothing(call, workspace, tmp_path):
    origin = Repo.create(tmp_path / "origin")
    origin.commit({"a": "1\n"})
    origin.commit({"a": "2\n"})
    origin.git("config", "uploadpack.allowFilter", "true")
    origin.git("clone", "--filter=blob:none", origin.path.as_uri(), str(workspace))
    backdate(workspace)
    before = fingerprint(workspace)
    result = call("git_worktree.compare", base="HEAD~", head="HEAD")
    assert states(result) == {"files": "complete", "diff": "failed"}
    assert fingerprint(workspace) == before
    Repo(workspace).git("diff", "HEAD~", "HEAD")
    assert "-1\n+2\n" in complete(call("git_worktree.compare", base="HEAD~", head="HEAD")["diff"])


def test_variables_and_configuration_do_not_change_the_answer(
    everything, busy, home, monkeypatch, tmp_path
):
    expected = everything()
    other = Repo.create(tmp_path / "other")
    write(home, {".gitconfig": _CONFIGURATION})
    for name, value in {
        "GIT_DIR": other.path / ".git",
        "GIT_WORK_TREE": other.path,
        "GIT_INDEX_FILE": tmp_path / "index",
        "GIT_OBJECT_DIRECTORY": tmp_path,
        "GIT_DIFF_OPTS": "--unified=0",
        "GIT_EXTERNAL_DIFF": "false",
        "GIT_GLOB_PATHSPECS": "1",
        "GIT_TRACE": tmp_path / "trace",
        "GIT_CONFIG_PARAMETERS": "'core.bare'='true'",
        "GIT_CONFIG_COUNT": "7",
        "LC_ALL": "de_DE.ISO-8859-1",
        "LANGUAGE": "de",
    }.items():
        monkeypatch.setenv(name, str(value))
    assert everything() == expected
    assert not (tmp_path / "trace").exists()


_CONFIGURATION = """
[color]
ui = always
diff = always
grep = always
status = always
[core]
quotePath = true
abbrev = 12
pager = false
[status]
branch = true
short = true
showStash = true
showUntrackedFiles = no
renames = false
[diff]
noprefix = true
mnemonicPrefix = true
renames = false
context = 0
suppressBlankEmpty = true
algorithm = patience
orderFile = /missing
[log]
decorate = full
date = relative
[format]
pretty = oneline
[i18n]
logOutputEncoding = UTF-16
[grep]
column = true
fullName = true
patternType = fixed
[submodule]
recurse = true
"""
