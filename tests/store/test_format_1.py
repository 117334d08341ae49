"""A state folder written in format 1 stays usable. The fixture is never regenerated."""

import contextlib
import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from supervisor._common.location import Location
from supervisor._store import holds, schema
from supervisor._store.database import FORMAT, Database
from supervisor._store.store import Store, reading
from supervisor._store.verification import verify
from supervisor.cli._app import _run
from supervisor.runtime import open_runtime
from support import cli
from support.packages import events
from support.running import failure
from support.versions import contents, dump, refusal


@pytest.fixture(autouse=True)
def copy_of_the_fixture(in_a_workspace_of_its_own, monkeypatch):
    shutil.copytree(Path(__file__).parents[1] / "fixtures" / "format-1", "state")
    monkeypatch.setenv("SUPERVISOR_STATE", "state")


def test_a_format_1_folder_verifies_and_its_history_can_be_read():
    report = verify(Location("."))
    assert (report["events"], report["versions"]) == (14, 5)
    story = [(e.package, e.kind) for e in events(".") if e.kind != "staged"]
    assert story == [
        ("greet", "promoted"),
        ("greet", "promoted"),
        ("greet", "rejected"),
        ("greet", "promoted"),
        ("greet", "rolled_back"),
        ("sums", "promoted"),
        ("paused", "promoted"),
        ("paused", "stopped"),
    ]
    rollback = events(".", "greet")[-1]
    assert (rollback.actor, rollback.reason) == ("operator via python", "too rude")


async def test_a_format_1_folder_serves_and_rolls_back():
    async with open_runtime(".") as runtime:
        assert await runtime.call("greet.hello", {"name": "Ada"}) == "Good day Ada"
        assert await runtime.call("sums.add", {"a": 1, "b": 2}) == 3
        await failure("UNAVAILABLE", runtime.call("paused.add", {"a": 1, "b": 2}))
        await runtime.rollback("greet")
        assert await runtime.call("greet.hello", {"name": "Ada"}) == "Hello Ada"
    assert verify(Location("."))["events"] == 15


def test_the_schema_changes_only_with_the_format():
    sql = "SELECT sql FROM sqlite_master ORDER BY name"
    with reading(Location(".")) as kept, contextlib.closing(Database(None)) as new:
        assert (kept.query(sql) == new.query(sql)) == (FORMAT == 1)


def test_no_command_that_only_reads_changes_a_format_1_folder(capsys):
    def run(*arguments, status=0):
        assert _run([*arguments, "--json"], as_json=True) == status
        return json.loads(capsys.readouterr().out)

    before = contents("state")
    status = run("status")
    assert (status["holds"], status["packages"]["paused"]["state"]) == ([], "stopped")
    assert run("history", "greet")["events"][-1]["details"] == {}
    assert "Good day" in run("show", "greet")["source"]
    assert "Good day" in run("diff", "greet")["diff"]
    for command in ("verify", "operations", "ps"):
        run(command)
    run("logs", "greet")
    assert run("contract", "show", "greet", status=1)["error"]["code"] == "NOT_FOUND"
    cli.run("doctor")
    assert contents("state") == before


def test_the_upgrade_keeps_every_row_and_ends_with_the_schema_of_a_new_database():
    old, history = dump(), events(".")
    Store(Location(".")).close()
    Store(Location(".", "fresh")).close()
    upgraded, fresh = dump(), dump("fresh/state.db")
    assert old["format"][0] == (1,)
    assert (upgraded["format"], upgraded["schema"]) == (fresh["format"], fresh["schema"])
    assert upgraded["events"] == [(*row, None) for row in old["events"]]
    assert upgraded["versions"] == old["versions"]
    assert events(".") == history
    with contextlib.closing(Store(Location("."))) as store:
        assert dump() == upgraded
        holds.offer(store, holds.new_token(), ["greet"], "ada", 60, "tester", None)
    assert events(".")[-1].details["holder"] == "ada"


@pytest.mark.parametrize("done", range(len(schema.upgrade_from(1)) + 1))
def test_an_upgrade_that_fails_at_any_step_changes_nothing(done):
    class Failing(Database):
        def commit(self, statements):
            super().commit([*statements[:done], ("SELECT no_such_function()", ())])

    before = dump()
    refusal("STATE_WRITE_FAILED", Store, Location("."), open_database=Failing)
    assert dump() == before
    Store(Location(".")).close()
    assert dump()["format"][0] == (FORMAT,)


# The ballast outgrows SQLite's cache, so that the file itself is half written.
_KILLED_BEFORE_THE_COMMIT = """
import os
from supervisor._store.database import Database
from supervisor._common.location import Location
from supervisor._store.store import Store

class Killed(Database):
    def commit(self, statements):
        self._connection.create_function("die", 0, lambda: os.kill(os.getpid(), 9))
        self.query("PRAGMA cache_size = 1")
        ballast = "INSERT INTO facts VALUES ('ballast', randomblob(200000))"
        super().commit([*statements, (ballast, ()), ("SELECT die()", ())])

Store(Location("."), open_database=Killed)
"""


@pytest.mark.parametrize("first", ["reader", "writer"])
def test_a_crash_in_the_upgrade_leaves_format_1(first):
    before, history, file = dump(), events("."), Path("state/state.db").read_bytes()
    killed = subprocess.run([sys.executable, "-c", _KILLED_BEFORE_THE_COMMIT], timeout=50)
    assert killed.returncode == -signal.SIGKILL
    assert Path("state/state.db").read_bytes() != file
    if first == "reader":
        assert events(".") == history
        assert dump() == before
    Store(Location(".")).close()
    assert dump()["format"][0] == (FORMAT,)
    assert events(".") == history and verify(Location("."))["ok"]


def test_a_reader_from_before_the_upgrade_sees_what_is_written_after_it():
    with contextlib.closing(Database("state/state.db")) as reader:
        with reader.snapshot():
            assert holds.shown(reader) == []
        with contextlib.closing(Store(Location("."))) as store:
            holds.offer(store, holds.new_token(), ["greet"], "ada", 60, "tester", None)
        with reader.snapshot():
            assert [hold.holder for hold in holds.shown(reader)] == ["ada"]
