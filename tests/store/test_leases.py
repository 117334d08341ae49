"""After a fleet's head is killed, its started calls count as running until its leases are over."""

import os
import time
from pathlib import Path

import pytest

from supervisor._common.location import Location
from supervisor._store import Operation, back_up, clock, fleet, garbage
from supervisor.errors import SupervisorError

STARTED = Operation("k", "p.t", "0" * 64, "started", "", None, 1, True, "", "", b"{}")
WAIT = 12


@pytest.fixture
def machine(monkeypatch):
    class Machine:
        uptime, boot_id = 5000.0, "first"

        def reboot(self, uptime):
            self.uptime, self.boot_id = uptime, self.boot_id and "second"

    machine = Machine()
    monkeypatch.setattr(time, "monotonic", lambda: machine.uptime)
    monkeypatch.setattr(clock, "boot_id", lambda: machine.boot_id)
    return machine


def runs_for_just(seconds, machine, location):
    machine.uptime += seconds - 0.5
    ran_before = STARTED.is_running(location)
    machine.uptime += 1
    return ran_before and not STARTED.is_running(location)


def test_without_a_fleet_nothing_is_written_and_nothing_waits(store, location):
    before = os.stat(location.state).st_mtime_ns
    fleet.take_over_leases(location, None)
    assert os.stat(location.state).st_mtime_ns == before
    assert not STARTED.is_running(location)


@pytest.mark.parametrize("next_wait", [None, 1, 100])
def test_a_killed_heads_calls_run_until_its_wait_is_over(store, location, machine, next_wait):
    fleet.take_over_leases(location, WAIT)
    machine.uptime += 1000  # the head may have lived for all this time
    fleet.take_over_leases(location, next_wait)
    assert not STARTED.unknown("it failed").is_running(location)
    assert runs_for_just(WAIT, machine, location)


def test_a_head_that_lives_or_shuts_down_cleanly_makes_nobody_wait(store, location):
    fleet.take_over_leases(location, WAIT)
    assert not STARTED.is_running(location)
    fleet.release_leases(location)
    fleet.take_over_leases(location, None)
    assert not STARTED.is_running(location)
    assert not os.path.exists(location.leases)


def test_short_lived_runtimes_neither_drop_nor_extend_the_wait(store, location, machine):
    fleet.take_over_leases(location, WAIT)
    fleet.take_over_leases(location, None)
    for wait in (None, 100, None):
        machine.uptime += 3
        fleet.take_over_leases(location, wait)
        fleet.release_leases(location)
    assert runs_for_just(WAIT - 9, machine, location)
    fleet.take_over_leases(location, None)
    assert not os.path.exists(location.leases)


@pytest.mark.parametrize(("second_wait", "left"), [(1, WAIT - 2), (100, 100)])
def test_of_two_killed_heads_the_later_deadline_stands(store, location, machine, second_wait, left):
    fleet.take_over_leases(location, WAIT)
    fleet.take_over_leases(location, second_wait)
    machine.uptime += 2
    fleet.take_over_leases(location, None)
    assert runs_for_just(left, machine, location)


@pytest.mark.parametrize(("boot_id", "uptime"), [("first", 5000), ("first", 1), (None, 5000)])
def test_after_a_reboot_the_wait_counts_from_the_boot(store, location, machine, boot_id, uptime):
    machine.boot_id, machine.uptime = boot_id, uptime
    fleet.take_over_leases(location, WAIT)
    fleet.take_over_leases(location, None)
    machine.reboot(uptime=4)
    fleet.take_over_leases(location, None)
    assert runs_for_just(WAIT - 4, machine, location)


@pytest.mark.parametrize("change", [-7200, 7200])
def test_setting_the_clock_does_not_move_the_wait(store, location, machine, monkeypatch, change):
    fleet.take_over_leases(location, WAIT)
    fleet.take_over_leases(location, None)
    wall = time.time
    monkeypatch.setattr(time, "time", lambda: wall() + change)
    assert runs_for_just(WAIT, machine, location)


def test_a_killed_heads_calls_count_as_running_before_any_runtime_opens(location):
    os.makedirs(location.state)
    fleet.take_over_leases(location, WAIT)  # and nobody has the state lock
    assert STARTED.is_running(location)


def test_a_killed_heads_view_is_not_taken_for_that_of_a_successor_with_its_pid(store, location):
    fleet.take_over_leases(location, WAIT)
    fleet.write_view(location, {"nodes": []})
    assert fleet.read_view(location, os.getpid()) == {"nodes": []}
    fleet.take_over_leases(location, None)
    assert fleet.read_view(location, os.getpid()) is None


@pytest.mark.parametrize(
    "text",
    [
        "",
        "[]",
        "{}",
        '{"head": {"pid": 1, "wait": NaN}, "deadline": null}',
        '{"head": {"pid": 1, "wait": -1}, "deadline": null}',
        '{"head": null, "deadline": {"boot_id": null, "start": "1", "wait": 1}}',
    ],
)
def test_garbled_leases_are_refused_and_left_as_they_are(store, location, text):
    Path(location.leases).write_text(text)
    for use in (lambda where: fleet.take_over_leases(where, None), STARTED.is_running):
        with pytest.raises(SupervisorError, match="delete the file") as caught:
            use(location)
        assert caught.value.code == "STATE_CORRUPT"
    assert Path(location.leases).read_text() == text


def test_a_view_or_a_lease_that_cannot_be_written_is_a_write_error(location):
    for write in (fleet.take_over_leases, lambda where, _: fleet.write_view(where, {})):
        with pytest.raises(SupervisorError) as caught:
            write(location, WAIT)  # there is no state folder
        assert caught.value.code == "STATE_WRITE_FAILED"


def test_gc_keeps_a_fleets_files_and_a_backup_has_its_leases(store, location, machine, tmp_path):
    fleet.take_over_leases(location, WAIT)
    fleet.write_view(location, {})
    assert garbage.collect(store, (), "tester", dry_run=False)["files"] == []
    restored = Location(tmp_path, back_up(location, str(tmp_path / "backup"))["path"])
    assert not os.path.exists(restored.fleet)
    fleet.take_over_leases(restored, None)
    assert runs_for_just(WAIT, machine, restored)
