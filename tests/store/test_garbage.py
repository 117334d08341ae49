"""What `gc` deletes, and what it keeps."""

import contextlib
import os
from pathlib import Path

import pytest

from supervisor._store import files, garbage
from supervisor._store.contracts import Contract
from supervisor._store.store import Store
from supervisor._store.verification import verify
from support.versions import Disk, contents, digest, play, refusal, source


@pytest.fixture
def a_day_later(monkeypatch):
    monkeypatch.setattr(garbage, "STAGED_LATELY_SECONDS", -60)


def collect(store, in_use=(), dry_run=False):
    report = garbage.collect(store, in_use, "tester", dry_run=dry_run)
    return {each["digest"] for each in report["removed"]}


def stored(store):
    return {name.removesuffix(".py") for name in os.listdir(store.location.hashes)}


def digests(labels):
    return set(map(digest, labels))


@pytest.mark.parametrize(
    ("story", "taken"),
    [
        ("staged a", ""),
        ("promoted a, rejected b", "b"),
        ("promoted a, rejected b, staged b", ""),
        ("promoted a, promoted b, rolled_back a", ""),
        ("promoted a, promoted b, rejected a", ""),
    ],
)
def test_gc_deletes_a_lately_staged_version_only_if_it_was_rejected_and_never_served(
    store, story, taken
):
    play(store, story)
    before = stored(store)
    assert collect(store) == digests(taken)
    assert stored(store) == before - digests(taken)


@pytest.mark.usefixtures("a_day_later")
def test_gc_keeps_what_is_active_draining_or_a_rollback_target(store, location):
    play(store, "promoted a, promoted b, promoted c, rolled_back b, promoted d, rolled_back b")
    play(store, "staged e, stopped")
    draining = {("demo", digest("d"))}
    before = contents(location.state)
    assert collect(store, draining, dry_run=True) == digests("ce")
    assert contents(location.state) == before

    assert collect(store, draining) == digests("ce")
    assert stored(store) == digests("abd")
    assert [event.kind for event in store.history.events()[-2:]] == ["collected"] * 2
    assert verify(location)["versions"] == 3
    refusal("NOT_FOUND", store.load, "demo", digest("c"))
    assert store.load("demo", store.stage("demo", source("c"), "tester")) == source("c")


@pytest.mark.usefixtures("a_day_later")
@pytest.mark.parametrize(
    ("needs_acceptance", "story", "is_kept"),
    [
        (True, "gate_passed a", True),
        (True, "gate_passed a, accepted a", True),
        (False, "gate_passed a, accepted a", True),
        (False, "gate_passed a", False),
        (True, "gate_passed a, accepted a, gate_failed a", False),
        (True, "gate_passed a, accepted a, rejected a", False),
        (True, "gate_passed a, accepted a, contract_removed", False),
        (True, "promoted b, gate_passed a, accepted a, promoted a, rolled_back b", False),
    ],
)
def test_gc_keeps_a_version_that_awaits_acceptance_or_was_accepted(
    store, needs_acceptance, story, is_kept
):
    terms = Contract("c" * 64, (), needs_acceptance, 1).as_json()
    store.record("contract_set", "demo", None, actor="tester", details=terms)
    play(store, story)
    assert collect(store) == digests("" if is_kept else "a")


def test_a_file_stays_while_another_package_has_it(store):
    play(store, "rejected a")
    store.stage("other", source("a"), "tester")
    assert collect(store) == digests("a")
    assert store.load("other", digest("a")) == source("a")


def test_gc_deletes_what_a_crash_left_and_no_file_that_is_not_ours(store, location):
    for name in (".incoming-x", "notes.txt"):
        Path(location.hashes, name).touch()
    for label in "ab":
        files.write(location.hashes, source(label))
    for name in (f"{digest('a')}.py", "notes.txt"):
        os.utime(Path(location.hashes, name), (0, 0))
    assert collect(store) == set()
    assert stored(store) == {"notes.txt", digest("b")}


def test_gc_deletes_temporary_files_beside_contracts_and_the_database(store, location):
    contract = files.path_of(location.contracts, store.keep_contract_file(b""))
    os.utime(contract, (0, 0))
    before = contents(location.state)
    for folder in (location.state, location.contracts):
        Path(folder, ".incoming-x").touch()
    collect(store)
    assert contents(location.state) == before


def test_gc_deletes_no_file_before_its_record(location):
    disk = Disk()
    with contextlib.closing(Store(location, open_database=disk.open)) as store:
        play(store, "rejected a")
        disk.fail("collected")
        refusal("STATE_WRITE_FAILED", collect, store)
        assert store.load("demo", digest("a")) == source("a")
