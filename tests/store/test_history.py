"""The views that derive from the history."""

import contextlib
import sqlite3
from datetime import UTC, datetime

import pytest

from supervisor._store import starters
from supervisor._store.database import Database
from supervisor._store.history import History, PackageState
from supervisor._store.starters import Starter
from support.versions import digest, play, refusal

THREE = "promoted a, promoted b, promoted c"


@pytest.mark.parametrize(
    ("story", "targets"),
    [
        ("staged a, promoted b", ""),
        (THREE, "ba"),
        (f"{THREE}, rolled_back b", "a"),
        (f"{THREE}, rolled_back b, rolled_back a", ""),
        (f"{THREE}, rolled_back b*, promoted d", "ba"),
        (f"{THREE}, rolled_back b, promoted c, promoted d", "cba"),
        (f"{THREE}, rolled_back a", "b"),
        (f"{THREE}, promoted a", "cb"),
        (f"{THREE}, rejected b", "a"),
        (f"{THREE}, rejected d", "ba"),
        (f"{THREE}, promoting d, promoted e", "cba"),
        (f"{THREE}, collected a", "b"),
        (f"{THREE}, removed, promoted d", ""),
        ("promoted a, crashed a, promoted b", "a"),
        ("promoted a, unavailable a, promoted b", ""),
        ("promoted a, unavailable a, recovered a, promoted b", "a"),
        ("promoted a, stopped, promoted b, started", "a"),
    ],
)
def test_rollback_targets_follow_from_a_packages_events(store, story, targets):
    play(store, story)
    assert store.history.rollback_targets("demo") == list(map(digest, targets))


@pytest.mark.parametrize(
    ("story", "active", "flags"),
    [
        ("staged a", None, ""),
        ("promoted a, promoting b", "a", ""),
        ("promoted a, rejected b, crashed a", "a", ""),
        ("promoted a, promoted b, rolled_back a", "a", ""),
        ("promoted a, stopped, promoted b", "b", "stopped"),
        ("promoted a, stopped, started", "a", ""),
        ("promoted a, stopped, removed", None, "removed"),
        ("promoted a, stopped, removed, promoted b", "b", ""),
        ("promoted a, unavailable a", "a", "unavailable"),
        ("promoted a, unavailable a, recovered a", "a", ""),
        ("promoted a, unavailable a, started", "a", ""),
        ("promoted a, unavailable a, promoted b", "b", ""),
    ],
)
def test_a_packages_state_follows_from_its_events(store, story, active, flags):
    play(store, story)
    state = store.history.state_of("demo")
    assert state.digest == (active and digest(active))
    raised = [name for name in ("stopped", "removed", "unavailable") if getattr(state, name)]
    assert raised == flags.split()
    assert store.history.state_of("other") == PackageState()


@pytest.mark.parametrize(
    ("story", "count"),
    [
        ("promoted a, crashed a, crashed a", 2),
        ("promoted a, crashed a, promoted b, crashed a, crashed b", 1),
        ("promoted a, crashed a, promoted b, rolled_back a", 0),
        ("promoted a, crashed a, stopped, started", 0),
    ],
)
def test_crashes_count_since_the_last_fresh_start_and_within_the_window(store, story, count):
    play(store, story)
    assert store.history.recent_crashes("demo", 3600) == count
    assert store.history.recent_crashes("demo", -60) == 0


@pytest.mark.parametrize(
    ("story", "due"),
    [
        ("", True),
        ("staged own", True),
        ("rejected new*", True),
        ("promoted old*", True),
        ("promoted old*, rejected own", True),
        ("promoted old*, promoted own, rolled_back old*", True),
        ("promoted new*", False),
        ("promoted old", False),
        ("promoted old*, promoted own", False),
        ("promoted old*, promoted own, rolled_back old", False),
        ("promoted old*, rejected new*", False),
        ("promoted old*, promoted new*, rolled_back old*", False),
        ("promoted old*, promoted new*, rolled_back old", False),
        ("promoted of_a_later_release*", False),
        ("promoted old*, removed", False),
    ],
)
def test_when_a_shipped_version_is_due(store, story, due):
    play(store, story)
    starter = Starter("demo", digest("new"), (digest("old"), digest("new")), "unused")
    assert starter.is_due(store.history) == due


def test_package_states_include_an_unused_starter_and_omit_what_cannot_be_called(
    store, monkeypatch
):
    shipped = {name: Starter(name, digest("new"), (digest("new"),), "") for name in ("a", "b")}
    monkeypatch.setattr(starters, "shipped", lambda: shipped)
    play(store, "promoted own")
    store.record("removed", "b", None, actor="tester")
    store.stage("only_staged", b"", "tester")
    found = {name: each.digest for name, each in starters.package_states(store.history).items()}
    assert found == {"a": digest("new"), "demo": digest("own")}


def test_events_come_oldest_first_without_promoting(store):
    play(store, "promoting a, promoted a")
    store.record("rejected", "other", None, actor="tester", reason="bad \udcff byte")
    events = store.history.events()
    assert [event.kind for event in events] == ["staged", "promoted", "rejected"]
    assert store.history.events("demo") == events[:2]
    assert store.history.packages() == ["demo", "other"]
    assert events[2].reason == "bad \\udcff byte"
    assert datetime.fromisoformat(events[0].at).tzinfo == UTC


@pytest.mark.parametrize("sql", ["DELETE FROM events", "UPDATE events SET actor = 'nobody'"])
def test_the_history_is_append_only(store, location, sql):
    play(store, "promoted a")
    with (
        contextlib.closing(sqlite3.connect(location.database)) as connection,
        pytest.raises(sqlite3.IntegrityError, match="append-only"),
    ):
        connection.execute(sql)


def test_any_unique_prefix_names_a_digest(store):
    by_first_digit = {}
    for number in range(17):
        staged = store.stage("demo", b"%d" % number, "tester")
        by_first_digit.setdefault(staged[0], []).append(staged)
    shared = max(by_first_digit.values(), key=len)
    [alone] = min(by_first_digit.values(), key=len)
    resolve = store.history.resolve
    assert resolve("demo", alone[0]) == resolve("demo", alone.upper()) == alone
    assert resolve("demo", shared[0][:12]) == shared[0]
    assert shared[1][:12] in refusal("INVALID_ARGUMENT", resolve, "demo", shared[0][0]).message
    refusal("NOT_FOUND", resolve, "other", alone)
    refusal("NOT_FOUND", resolve, "demo", alone + "0")
    for wrong in ("", "%", "a%b", "latest", None):
        refusal("INVALID_ARGUMENT", resolve, "demo", wrong)


def test_the_work_of_starting_up_does_not_grow_with_the_history():
    active = digest("a")

    def steps_with(events):
        with contextlib.closing(Database(None)) as database:
            sql = "INSERT INTO events VALUES (NULL, ?, 'demo', ?, NULL, '', 'tester', NULL, NULL)"
            database.commit([(sql, [kind, active]) for kind in ["promoted", "crashed"] * events])
            steps = []
            database._connection.set_progress_handler(lambda: steps.append(1), 1)
            history = History(database)
            assert [history.state_of(name).digest for name in history.packages()] == [active]
        return len(steps)

    assert steps_with(1000) == steps_with(10)
