"""The rules of holds, on the store alone."""

import contextlib
import sqlite3

import pytest

from supervisor._common.location import Location
from supervisor._store import holds
from supervisor._store.clock import timestamp
from supervisor._store.store import Store
from supervisor._store.verification import verify
from support.versions import Disk, contents, refusal

AN_INSTANT = 1e-9  # less than the clock's step, so it is over as it begins
DAY = 24 * 60 * 60


@pytest.fixture
def disk():
    return Disk()


@pytest.fixture
def store(in_a_workspace_of_its_own, no_process_outlives_the_test, disk):
    with contextlib.closing(Store(Location("."), open_database=disk.open)) as store:
        yield store


def offer(store, holder, *packages, ttl=3600):
    token = holds.new_token()
    holds.offer(store, token, packages, holder, ttl, "tester", "a rollout")
    return token


def take(store, holder, *packages, ttl=3600):
    token = offer(store, holder, *packages, ttl=ttl)
    holds.confirm(store, token)
    return token


def admits(store, package, token=None):
    holds.check_fence(store.database, package, token)


def shown(store):
    return [(hold.holder, hold.as_json()["state"]) for hold in holds.shown(store.database)]


def story(store):
    return [(event.kind, event.package) for event in store.history.events()]


def set_expiry(store, holder, seconds_ago):
    """As if the clock had moved."""
    sql = "UPDATE holds SET expires_at = ? WHERE holder = ?"
    store.commit([(sql, (timestamp(seconds_ago), holder))])


def test_a_hold_admits_only_its_token_and_binds_only_its_packages(store):
    token = take(store, "ada", "b", "a", "b")
    for package in "ab":
        admits(store, package, token)
        error = refusal("HELD", admits, store, package)
        assert error.details["holder"] == "ada" and "ada" in error.message
    admits(store, "c")
    assert "leaves out c" in refusal("FENCED", admits, store, "c", token).message
    refusal("FENCED", admits, store, "a", take(store, "bob", "c"))
    assert story(store) == [("held", "a"), ("held", "b"), ("held", "c")]


@pytest.mark.parametrize("token", ["", "0" * 32, "\udcff"])
def test_a_token_that_was_never_given_is_fenced(store, token):
    refusal("FENCED", admits, store, "a", token)
    refusal("FENCED", holds.renew, store, token, None, "tester")
    refusal("NOT_FOUND", holds.release, store, token, "tester", None)


def test_a_hold_takes_all_of_its_packages_or_none(store):
    first = take(store, "ada", "b")
    assert "b is held by ada" in refusal("HELD", take, store, "bob", "a", "b", "c").message
    admits(store, "a")
    admits(store, "c")
    assert story(store) == [("held", "b")]
    holds.release(store, first, "tester", None)
    take(store, "bob", "a", "b", "c")
    assert [refusal("HELD", admits, store, name).details["holder"] for name in "abc"] == ["bob"] * 3


def test_a_holder_has_one_hold_at_a_time(store):
    take(store, "bob", "c", ttl=60)
    first = take(store, "ada", "a")
    for package in "abc":
        error = refusal("CONFLICT", take, store, "ada", package)
        assert error.details["hold"]["packages"] == ["a"] and "ada's hold on a" in error.message
    holds.release(store, first, "tester", None)
    take(store, "ada", "b")


def expire(store, token):
    holds.renew(store, token, AN_INSTANT, "tester")


def release(store, token):
    holds.release(store, token, "tester", None)


def break_it(store, token):
    holds.break_hold(store, "b", "tester", None)


def take_over(store, token):
    expire(store, token)
    release(store, take(store, "bob", "b"))


def hold_anew(store, token):
    expire(store, token)
    release(store, take(store, "ada", "a"))


@pytest.mark.parametrize(
    ("end", "told", "status"),
    [
        (expire, "expired", [("ada", "expired")]),
        (release, "was released", []),
        (break_it, "was broken", [("ada", "broken")]),
        (take_over, "taken over", [("ada", "taken_over")]),
        (hold_anew, "has taken another", []),
    ],
)
def test_an_ended_token_is_fenced_whether_or_not_anyone_holds_the_package(store, end, told, status):
    token = take(store, "ada", "a", "b")
    end(store, token)
    assert shown(store) == status
    holds.confirm(store, token)
    for package in "ab":
        admits(store, package)
        assert told in refusal("FENCED", admits, store, package, token).message
    refusal("FENCED", holds.renew, store, token, 60, "tester")

    successor = take(store, "cy", "a")
    refusal("FENCED", admits, store, "a", token)
    before = story(store)
    for _ in range(2):
        release(store, token)
    assert (shown(store), story(store)) == ([("cy", "held")], before)
    admits(store, "a", successor)
    refusal("HELD", admits, store, "a")


def test_renewal_counts_from_now_and_remembers_its_length(store):
    token = take(store, "ada", "a", ttl=60)
    assert holds.renew(store, token, DAY, "tester").expires_at > timestamp(-DAY / 2)
    set_expiry(store, "ada", -60)
    assert timestamp(-DAY / 2) < holds.renew(store, token, None, "tester").expires_at
    assert holds.shown(store.database)[0].expires_at <= timestamp(-DAY)
    assert story(store) == [("held", "a"), ("renewed", "a"), ("renewed", "a")]


def test_a_break_and_a_takeover_are_on_the_record(store):
    take(store, "ada", "a", "b")
    holds.break_hold(store, "a", "operator", "ada is away")
    refusal("NOT_FOUND", holds.break_hold, store, "a", "operator", None)
    assert [(e.kind, e.package, e.actor, e.reason) for e in store.history.events()[2:]] == [
        ("hold_broken", package, "operator", "ada is away") for package in "ab"
    ]
    assert holds.shown(store.database)[0].expires_at <= timestamp()
    take(store, "bob", "a", ttl=AN_INSTANT)
    take(store, "cy", "a")
    assert [e.details.get("taken_from") for e in store.history.events()[-2:]] == [None, ["bob"]]


def test_a_lost_hold_is_shown_for_a_day_and_fenced_for_good(store):
    token = take(store, "ada", "a")
    set_expiry(store, "ada", DAY - 600)
    assert shown(store) == [("ada", "expired")]
    set_expiry(store, "ada", DAY + 600)
    assert shown(store) == []
    refusal("FENCED", admits, store, "a", token)


def test_a_clock_set_back_gives_no_package_two_holders(store):
    first = take(store, "ada", "a")
    set_expiry(store, "ada", 2 * DAY)
    second = take(store, "bob", "a")
    set_expiry(store, "ada", -60)
    refusal("FENCED", admits, store, "a", first)
    admits(store, "a", second)


def test_only_unconfirmed_holds_are_withdrawn(store):
    lost, pending = offer(store, "ada", "a"), offer(store, "bob", "b")
    kept = take(store, "cy", "c")
    take(store, "di", "d", ttl=AN_INSTANT)  # delivered, though too late to be of use
    refusal("HELD", admits, store, "a")
    holds.withdraw_offers(store, lost)
    holds.withdraw_offers(store, kept)
    admits(store, "a")
    admits(store, "b", pending)
    holds.withdraw_offers(store)
    assert shown(store) == [("di", "expired"), ("cy", "held")]
    assert [(e.kind, e.package, e.actor) for e in store.history.events()[4:]] == [
        ("released", package, "automatic") for package in "ab"
    ]


@pytest.mark.parametrize(
    ("holder", "packages", "ttl"),
    [
        ("ada", [], 1),
        ("ada", ["a", "Not-A-Name"], 1),
        (" ", ["a"], 1),
        ("a\nb", ["a"], 1),
        *[("ada", ["a"], ttl) for ttl in (0, -1, float("nan"), "1", True, 30 * DAY + 1)],
    ],
)
def test_a_hold_with_bad_arguments_is_refused(store, holder, packages, ttl):
    refusal("INVALID_ARGUMENT", take, store, holder, *packages, ttl=ttl)
    assert story(store) == []
    take(store, "ada", "a", ttl=30 * DAY)


@pytest.mark.parametrize("landed", [False, True])
@pytest.mark.parametrize(
    ("kind", "change"),
    [
        ("held", lambda store, _: take(store, "bob", "c", "d")),
        ("renewed", expire),
        ("released", release),
        ("hold_broken", break_it),
    ],
)
def test_after_a_failed_write_the_answer_the_hold_and_the_history_agree(
    store, disk, kind, change, landed
):
    token = take(store, "ada", "a", "b")
    disk.fail(kind, landed=landed)
    if landed:
        change(store, token)
    else:
        refusal("STATE_WRITE_FAILED", change, store, token)
    assert (shown(store) != [("ada", "held")]) == landed
    assert [each for each, _ in story(store)[2:]] == ([kind] * 2 if landed else [])


def test_an_offer_whose_outcome_is_unknown_can_be_withdrawn(store, disk):
    disk.fail("held", landed=True, unreadable=True)
    token = holds.new_token()
    error = refusal("STATE_WRITE_FAILED", holds.offer, store, token, ["a"], "ada", 60, "me", None)
    assert error.details == {"outcome": "unknown"}
    disk.unreadable = False
    refusal("HELD", admits, store, "a")
    holds.withdraw_offers(store, token)
    admits(store, "a")


def test_a_holds_token_is_stored_nowhere(store):
    token = take(store, "ada", "a")
    holds.renew(store, token, None, "tester")
    release(store, token)
    stored = b"".join(contents(store.location.state).values())
    assert b"ada" in stored and token.encode() not in stored


@pytest.mark.parametrize(
    "damage", ["packages = '{'", "packages = '5'", "packages = '[]'", "ttl = 'x'", "state = 'x'"]
)
def test_a_garbled_hold_is_reported_as_damage(store, damage):
    token = take(store, "ada", "a")
    assert verify(store.location)["ok"]
    with contextlib.closing(sqlite3.connect(store.location.database)) as connection, connection:
        connection.execute(f"UPDATE holds SET {damage}")
    refusal("STATE_CORRUPT", verify, store.location)
    refusal("STATE_CORRUPT", admits, store, "a", token)
