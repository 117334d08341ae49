"""Setting the system's clock moves no decision."""

import datetime
import time

import pytest

from supervisor._store import holds
from support.versions import play, refusal

HOUR = 3600


@pytest.fixture
def clocks(monkeypatch):
    """`set_by` moves the wall clock alone, and `wait` lets time pass."""

    class Clocks:
        wall = uptime = 0

        def set_by(self, seconds):
            self.wall += seconds

        def wait(self, seconds):
            self.wall += seconds
            self.uptime += seconds

    clocks, wall, by_id = Clocks(), time.time, time.clock_gettime
    monkeypatch.setattr(time, "time", lambda: wall() + clocks.wall)
    monkeypatch.setattr(time, "clock_gettime", lambda which: by_id(which) + clocks.uptime)
    return clocks


@pytest.mark.parametrize("change", [-2 * HOUR, 2 * HOUR])
def test_a_crash_is_recent_for_as_long_as_the_window(store, clocks, change):
    play(store, "promoted a, crashed a")
    clocks.set_by(change)
    clocks.wait(38)
    play(store, "crashed a")
    assert store.history.recent_crashes("demo", 60) == 2
    clocks.wait(38)
    play(store, "crashed a")
    assert store.history.recent_crashes("demo", 60) == 2


@pytest.mark.parametrize("change", [-48 * HOUR, 48 * HOUR])
def test_a_hold_lasts_as_long_as_its_ttl_although_the_clock_is_set(store, clocks, change):
    holds.offer(store, "token", ["demo"], "ada", 600, "tester", None)
    clocks.set_by(change)
    clocks.wait(500)
    error = refusal("HELD", holds.check_fence, store.database, "demo", None)
    until = datetime.datetime.fromisoformat(error.details["expires_at"]).timestamp()
    assert 0 < until - time.time() <= 101
    clocks.wait(101)
    holds.check_fence(store.database, "demo", None)


def test_a_crash_from_the_future_that_nothing_explains_is_not_recent(store, clocks):
    """As one that an earlier release recorded, or that came before the machine's last boot."""
    play(store, "promoted a, crashed a")
    store.commit([("DELETE FROM facts WHERE name != 'workspace'", ())])
    assert store.history.recent_crashes("demo", 60) == 1
    clocks.set_by(-2 * HOUR)
    assert store.history.recent_crashes("demo", 60) == 0
