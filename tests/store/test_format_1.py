"""A state folder written in format 1 stays usable. The fixture is never regenerated."""

import contextlib
import shutil
from pathlib import Path

import pytest

from supervisor.runtime import open_runtime
from supervisor.store.database import FORMAT, Database
from supervisor.store.location import Location
from supervisor.store.store import reading
from supervisor.store.verify import verify
from support.packages import events
from support.running import failure


@pytest.fixture(autouse=True)
def copy_of_the_fixture(in_a_workspace_of_its_own, monkeypatch):
    shutil.copytree(Path(__file__).parents[1] / "fixtures" / "format-1", "state")
    monkeypatch.setenv("SUPERVISOR_STATE", "state")


def test_it_verifies_and_its_history_reads():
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


async def test_it_serves_and_rolls_back():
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
