"""Writes are synced, and those that fail lose nothing."""

import contextlib
import errno
import os
import signal
import stat
from pathlib import Path

import pytest

from supervisor._store import files
from supervisor._store.store import Store, reading
from supervisor._store.verification import verify
from support import hosts
from support.packages import events
from support.versions import Disk, contents, digest, given, kinds, play, refusal, source


def test_a_version_is_synced_before_it_is_named_and_named_before_it_is_recorded(
    store, location, monkeypatch
):
    final = Path(files.path_of(location.hashes, digest("a")))
    syncs, fsync = [], os.fsync

    def watched(fd):
        is_folder = stat.S_ISDIR(os.fstat(fd).st_mode)
        what = "folder" if is_folder else Path(f"/proc/self/fd/{fd}").read_bytes()
        syncs.append((what, final.exists(), len(events("."))))
        fsync(fd)

    monkeypatch.setattr(os, "fsync", watched)
    store.stage("demo", source("a"), "tester")
    assert syncs == [(source("a"), False, 0), ("folder", True, 0)]
    assert store.database.query("PRAGMA synchronous") == [(3,)]  # EXTRA


@pytest.fixture
def disk():
    return Disk()


@pytest.fixture
def failing_store(location, disk):
    with contextlib.closing(Store(location, open_database=disk.open)) as store:
        yield store


def test_an_error_is_read_back_before_it_is_believed(failing_store, disk):
    disk.fail("promoted")
    error = refusal("STATE_WRITE_FAILED", play, failing_store, "promoted a")
    assert (error.details, kinds()) == ({}, [])
    disk.fail("promoted", landed=True)
    play(failing_store, "promoted a")
    assert kinds() == ["promoted"]


@pytest.mark.parametrize("landed", [False, True])
def test_an_error_that_cannot_be_read_back_is_unknown(failing_store, disk, landed):
    disk.fail("promoted", landed=landed, unreadable=True)
    error = refusal("STATE_WRITE_FAILED", play, failing_store, "promoted a")
    assert error.details == {"outcome": "unknown"}


def test_a_write_that_landed_but_cannot_be_synced_is_unknown(failing_store, disk, monkeypatch):
    def fail(_):
        raise OSError(errno.EIO, "Input/output error")

    play(failing_store, "staged a")
    disk.fail("promoted", landed=True)
    monkeypatch.setattr(os, "fsync", fail)
    error = refusal("STATE_WRITE_FAILED", play, failing_store, "promoted a")
    assert error.details == {"outcome": "unknown"}
    refusal("STATE_WRITE_FAILED", failing_store.sync)


def test_a_reader_sees_what_was_acknowledged_and_leaves_no_file(store, location):
    play(store, "promoted a")
    before = contents(location.state)
    with reading(location) as database:
        assert database.query("SELECT kind FROM events ORDER BY id") == [("staged",), ("promoted",)]
    assert contents(location.state) == before


PRELUDE = """
import contextlib, os, resource, signal
from pathlib import Path
import trio
from supervisor._common.location import Location
from supervisor._store.store import Store
from supervisor._store.verification import verify
from support.running import failure
from support.versions import *

signal.alarm(55)
location = Location(".")
"""

KILLED_IN_A_COMMIT = """
store = Store(location)
# The journal is written whole, and the kernel kills us when the database itself has to grow.
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (os.path.getsize(location.database),) * 2)
store.record("promoted", "demo", digest("b"), actor="tester", reason="x" * 100_000)
"""


def test_a_half_written_commit_is_rolled_back_by_whoever_comes_next(location):
    given("a", staged=["b"])
    whole = Path(location.database).read_bytes()
    with hosts.started(PRELUDE + KILLED_IN_A_COMMIT) as host:
        assert host.wait() == -signal.SIGXFSZ, host.stderr.read()
    assert Path(location.database).read_bytes() != whole
    assert verify(location)["ok"]
    assert Path(location.database).read_bytes() == whole


FULL_DISK = """
async def main():
    given("v1", staged=["v2"])
    with contextlib.suppress(OSError), open("disk/filler", "wb", buffering=0) as filler:
        while True:
            filler.write(bytes(4096))
    before = contents(location.state)
    async with opened() as runtime:
        for change in (stage(runtime, source("v3")), runtime.promote("demo", digest("v2"))):
            error = await failure("STATE_WRITE_FAILED", change)
            assert "No space" in error.message or "is full" in error.message, error
        assert await runtime.call("demo.which") == "v1"
        assert contents(location.state) == before
        os.unlink("disk/filler")
        await runtime.promote("demo", await stage(runtime, source("v3")))
    print(verify(location)["versions"], recorded().digest)

trio.run(main)
"""


def in_a_namespace(script):
    """A prefix for argv, which first runs the script among mounts of its own."""
    return (*hosts.unshared("--mount"), "sh", "-ec", f'{script}; exec "$@"', "sh")


def test_on_a_full_disk_changes_fail_and_the_incumbent_serves(monkeypatch):
    os.mkdir("disk")
    monkeypatch.setenv("SUPERVISOR_STATE", "disk/state")
    under = in_a_namespace("mount -t tmpfs -o size=256k tmpfs disk")
    assert hosts.run(PRELUDE + FULL_DISK, under).split() == ["3", digest("v3")]


READ_ONLY = """
print(refusal("STATE_WRITE_FAILED", Store, location).message)
print(verify(location)["ok"], recorded().digest)
"""


def test_a_read_only_folder_refuses_a_runtime_and_can_still_be_read(monkeypatch):
    monkeypatch.setenv("SUPERVISOR_STATE", "state")
    given("a")
    under = in_a_namespace("mount --bind state state; mount -o remount,bind,ro state")
    refused, read = hosts.run(PRELUDE + READ_ONLY, under).splitlines()
    assert "Read-only file system" in refused
    assert read == f"True {digest('a')}"


def test_a_write_that_a_reader_holds_up_does_not_blame_the_disk(store, location):
    store.database.query("PRAGMA busy_timeout = 0")
    with reading(location):
        error = refusal("STATE_WRITE_FAILED", play, store, "staged a")
    assert "has it locked" in error.message
    assert "space" not in error.message.replace(location.state, "")
    play(store, "promoted a")
    assert kinds() == ["promoted"]
