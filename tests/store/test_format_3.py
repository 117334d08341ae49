"""A state folder written in format 3 stays usable. The fixture is never regenerated."""

import contextlib
import shutil
from pathlib import Path

import pytest

from supervisor._common.location import Location
from supervisor._common.masking import MASKED
from supervisor._store.database import FORMAT, Database
from supervisor._store.store import reading
from supervisor._store.verification import verify
from supervisor.runtime import open_runtime

LOCKED = "cc965188ded0084daf3274baad03f4a353bb0df58a1f63613e6f0df29d11ad29"


@pytest.fixture(autouse=True)
def copy_of_the_fixture(in_a_workspace_of_its_own, monkeypatch):
    shutil.copytree(Path(__file__).parents[1] / "fixtures" / "format-3", "state")
    monkeypatch.setenv("SUPERVISOR_STATE", "state")


async def test_the_folders_settings_and_lock_of_format_3_all_still_count(monkeypatch):
    monkeypatch.setenv("UV_OFFLINE", "1")
    assert verify(Location("."))["versions"] == 3
    async with open_runtime(".") as runtime:
        assert (await runtime.config("shop")).settings == {"port": "8080", "token": MASKED}
        await runtime.rollback("shop")
        assert await runtime.call("shop.facts") == ["one", "00ff", 8080, "not-a-real-token"]
        Path("locked.py").write_text((await runtime.show("locked", LOCKED)).source)
        assert await runtime.stage("locked.py") == LOCKED


def test_the_schema_changes_only_with_the_format():
    sql = "SELECT sql FROM sqlite_master ORDER BY name"
    with reading(Location(".")) as kept, contextlib.closing(Database(None)) as new:
        assert (kept.query(sql) == new.query(sql)) == (FORMAT == 3)
