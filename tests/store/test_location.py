"""Where the state folder is, and who holds it."""

import os
import stat
import subprocess
from pathlib import Path

from supervisor._common import locks
from supervisor._common.location import Location, find_workspace
from supervisor._store.store import Store
from support import hosts
from support.packages import events
from support.versions import refusal


def test_each_real_workspace_has_one_folder_outside_it():
    for folder in ("a/project", "b/project"):
        os.makedirs(folder)
    os.symlink("a/project", "link")
    state = Location("a/project").state
    assert Location("link").state == state != Location("b/project").state
    assert Path(state).parent == Path(os.environ["XDG_STATE_HOME"], "supervisor")


def test_the_argument_wins_over_the_variable_and_that_over_the_default(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_STATE_HOME", "relative, so ignored")
    assert Path(Location(".").state).parent == tmp_path / ".local/state/supervisor"
    monkeypatch.setenv("SUPERVISOR_STATE", "variable")
    assert Location(".").state == str(tmp_path / "variable")
    assert Location(".", "argument").state == str(tmp_path / "argument")


def test_the_workspace_is_the_git_root(monkeypatch, tmp_path):
    for folder in ("repo/.git", "repo/a/b"):
        os.makedirs(folder)
    monkeypatch.chdir("repo/a/b")
    assert find_workspace() == str(tmp_path / "repo")


def test_the_folder_is_private_and_its_path_may_hold_any_character():
    location = Location(".", os.fsdecode(b"new/st?ate #%41\xff"))
    Store(location).close()
    assert stat.S_IMODE(os.stat(location.state).st_mode) == 0o700
    assert sorted(os.listdir(location.state)) == ["hashes", "lock", "presence", "state.db"]


HOLDER = """
import signal, sys
from supervisor._common.location import Location
from supervisor._store.store import Store

signal.alarm(55)
store = Store(Location("."), listens=True)
print("holding", flush=True)
sys.stdin.read()
"""


def test_the_lock_names_its_holder_and_dies_with_it(location):
    with hosts.started(HOLDER, stdin=subprocess.PIPE) as host:
        assert host.stdout.readline() == "holding\n"
        error = refusal("STATE_LOCKED", Store, location)
        assert error.details == {"pid": host.pid}
        assert "supervisor shutdown" in error.message
    assert locks.holder(location.lock) is None
    Store(location).close()


def test_a_state_folder_that_is_removed_while_being_opened_reads_as_empty(location, monkeypatch):
    os.makedirs(location.hashes)
    listdir = os.listdir
    with monkeypatch.context() as patch:
        patch.setattr(os, "listdir", lambda path: os.rmdir(path) or listdir(path))
        assert events(".") == []
