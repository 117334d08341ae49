"""Damage gives a clear error, `verify` finds it, and nothing is destroyed."""

import contextlib
import os
import random
import sqlite3
from pathlib import Path

import pytest

from supervisor._common import locks
from supervisor._store import files, starters
from supervisor._store.starters import Starter
from supervisor._store.store import Store
from supervisor._store.verification import verify
from supervisor.errors import SupervisorError
from support.versions import contents, digest, given, play, refusal, source


def alter(path, sql):
    with contextlib.closing(sqlite3.connect(path)) as connection:
        connection.executescript(sql)


def test_verify_creates_no_state(location):
    report = verify(location)
    assert (report["ok"], report["events"], report["versions"]) == (True, 0, 0)
    assert not os.path.exists(location.state)


def test_every_damaged_version_is_reported_and_staging_again_mends_it(store, location):
    play(store, "promoted a, promoted b, promoted c")
    changed, missing = (Path(files.path_of(location.hashes, digest(each))) for each in "ab")
    changed.chmod(0o644)
    changed.write_bytes(source("a") + b"\n")
    missing.unlink()
    before = contents(location.state)
    problems = refusal("STATE_CORRUPT", verify, location).details["problems"]
    for label, words in (("a", "no longer matches"), ("b", "is missing")):
        error = refusal("STATE_CORRUPT", store.load, "demo", digest(label))
        assert words in error.message
        assert error.message in problems
    assert (len(problems), contents(location.state)) == (2, before)
    assert store.load("demo", digest("c")) == source("c")

    play(store, "staged a, staged b")
    assert verify(location)["versions"] == 3


def test_verify_checks_the_shipped_versions(location, monkeypatch):
    os.mkdir("shipped")
    current = files.write("shipped", source("a"))
    starter = Starter("demo", current, (current,), "shipped")
    monkeypatch.setattr(starters, "folder", lambda: "shipped")
    monkeypatch.setattr(starters, "shipped", lambda: {"demo": starter})
    assert verify(location)["shipped"] == 1
    os.unlink(files.path_of("shipped", current))
    assert current in refusal("STATE_CORRUPT", verify, location).message


@pytest.mark.parametrize(
    "sql",
    [
        "DELETE FROM versions",
        "UPDATE versions SET digest = 'no digest'",
        "DROP TRIGGER events_stay; UPDATE events SET digest = 'no digest'",
        "DROP TRIGGER events_stay; UPDATE events SET package = CAST(package AS BLOB)",
    ],
)
def test_values_that_make_no_sense_are_damage(location, sql):
    given("a")
    alter(location.database, sql)
    refusal("STATE_CORRUPT", verify, location)
    refusal("STATE_CORRUPT", start_up, location)


def replace_by_another_programs(path):
    path.unlink()
    alter(path, "CREATE TABLE notes (text); PRAGMA user_version = 1")


DAMAGE = {
    "empty": (lambda path: path.write_bytes(b""), "is damaged"),
    "overwritten": (lambda path: path.write_bytes(b"no database" * 999), "is damaged"),
    "cut short": (lambda path: os.truncate(path, 5000), "is damaged"),
    "missing": (Path.unlink, "it is missing"),
    "another program's": (replace_by_another_programs, "not a state database"),
    "newer": (lambda path: alter(path, "PRAGMA user_version = 999"), "format 999, from a newer"),
    "garbled schema": (
        lambda path: path.write_bytes(path.read_bytes().replace(b"TABLE facts", b"TAB\xff  facts")),
        "is damaged",
    ),
}


@pytest.mark.parametrize("name", DAMAGE)
def test_a_database_that_cannot_be_used_is_left_as_it_is(location, name):
    damage, words = DAMAGE[name]
    given("a")
    damage(Path(location.database))
    before = contents(location.state)
    for use in (Store, verify):
        assert words in refusal("STATE_CORRUPT", use, location).message
    assert contents(location.state) == before
    assert locks.holder(location.lock) is None


def test_no_flipped_byte_gives_an_error_that_is_not_ours(location):
    given("a", "b")
    path = Path(location.database)
    whole = path.read_bytes()
    used = [offset for offset, byte in enumerate(whole) if byte]
    chance, codes = random.Random(0), set()
    for offset in chance.sample(used, min(len(used), int(os.environ.get("FLIPS", 150)))):
        flipped = whole[offset] ^ 1 << chance.randrange(8)
        path.write_bytes(whole[:offset] + bytes([flipped]) + whole[offset + 1 :])
        for use in (verify, start_up):
            try:
                use(location)
            except SupervisorError as error:
                codes.add(error.code)
    assert codes == {"STATE_CORRUPT"}


def start_up(location):
    with contextlib.closing(Store(location)) as store:
        for package in store.history.packages():
            if active := store.history.state_of(package).digest:
                store.load(package, active)
