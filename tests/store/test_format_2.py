"""A state folder written in format 2 stays usable. The fixture is never regenerated."""

import contextlib
import shutil
from pathlib import Path

import pytest

from gate.fixtures import without_hypothesis
from supervisor._common.location import Location
from supervisor._store.database import FORMAT, Database
from supervisor._store.store import Store, reading
from supervisor._store.verification import verify
from supervisor.runtime import open_runtime
from support import in_process
from support.running import failure
from support.versions import contents, dump

__all__ = ["without_hypothesis"]

ACCEPTED, TOKEN = "275a83f3e9a3", "0" * 32


@pytest.fixture(autouse=True)
def copy_of_the_fixture(in_a_workspace_of_its_own, monkeypatch):
    shutil.copytree(Path(__file__).parents[1] / "fixtures" / "format-2", "state")
    monkeypatch.setenv("SUPERVISOR_STATE", "state")


async def test_the_keys_hold_contract_and_acceptance_of_format_2_all_still_count():
    assert verify(Location("."))["versions"] == 2
    async with open_runtime(".") as runtime:
        assert await runtime.call("till.pay", {"cents": 5}, key="done") == "one"
        await failure("OUTCOME_UNKNOWN", runtime.call("till.pay", {"cents": -5}, key="unknown"))
        assert not Path("paid").exists()
        await failure("HELD", runtime.promote("till", ACCEPTED))
        await runtime.promote("till", ACCEPTED, token=TOKEN)
        assert await runtime.call("till.pay", {"cents": 7}) == "two"


def test_the_schema_changes_only_with_the_format():
    sql = "SELECT sql FROM sqlite_master ORDER BY name"
    with reading(Location(".")) as kept, contextlib.closing(Database(None)) as new:
        assert (kept.query(sql) == new.query(sql)) == (FORMAT == 2)


def test_no_command_that_only_reads_changes_a_format_2_folder():
    before = contents("state")
    assert in_process.document("config", "till")["settings"] == {}
    assert "till" in in_process.document("status")["packages"]
    assert in_process.document("diff", "till", f"till@{ACCEPTED}")["diff"]
    assert contents("state") == before


async def test_the_upgrade_of_format_2_keeps_every_row_and_makes_room_for_settings():
    old = dump()
    Store(Location(".")).close()
    Store(Location(".", "fresh")).close()
    upgraded, fresh = dump(), dump("fresh/state.db")
    assert old["format"][0] == (2,)
    assert (upgraded["format"], upgraded["schema"]) == (fresh["format"], fresh["schema"])
    for table in ("events", "versions", "holds", "operations"):
        assert upgraded[table] == old[table] != []
    Path("state/state.db").chmod(0o644)
    async with open_runtime(".") as runtime:
        await runtime.config("other", secrets={"token": "hidden"})
    assert Path("state/state.db").stat().st_mode & 0o777 == 0o600
