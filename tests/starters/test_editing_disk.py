"""How `files` replaces a file: what it keeps, and what happens under faults and races."""

import concurrent.futures
import contextlib
import errno
import os
import resource
import stat
import struct
from pathlib import Path

import pytest
import trio

from starters.bench import import_starter, write
from supervisor.errors import SupervisorError

NOBODY = 65534
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="it needs root")


def change(workspace, path, meanwhile=lambda: None, content="new"):
    """The step after the path was checked, here in this process. It reads before `meanwhile`."""

    def rewrite(text):
        meanwhile()
        return content, 0

    changes = import_starter("files").changes
    request = changes.Request(Path(path), rewrite, None, 1000, may_create=True)
    return trio.run(trio.to_thread.run_sync, changes.change_file, workspace, request)


def code_of(*arguments):
    with pytest.raises(SupervisorError) as caught:
        change(*arguments)
    return caught.value.code


def contents(folder):
    return {
        str(path.relative_to(folder)): path.read_text() if path.is_file() else None
        for path in folder.rglob("*")
    }


@pytest.fixture
def outside(tmp_path):
    write(tmp_path, {"outside/a": "theirs"})
    return tmp_path / "outside"


def test_the_mode_and_attributes_are_kept_and_a_reader_never_sees_a_mixture(call, workspace):
    file = workspace / "a"
    file.write_text("old")
    file.chmod(0o751)
    os.setxattr(file, "user.colour", b"blue")
    with file.open() as reader:
        assert call("files.edit", path="a", old="old", new="new")["notes"] == []
        assert reader.read() == "old"
    assert (stat.S_IMODE(file.stat().st_mode), os.getxattr(file, "user.colour")) == (0o751, b"blue")
    assert contents(workspace) == {"a": "new"}


def test_a_folders_default_acl_reaches_a_new_file_but_not_an_old_one(workspace):
    entries = [(1, 7, -1), (2, 7, os.geteuid()), (4, 5, -1), (16, 7, -1), (32, 0, -1)]
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    write(workspace, {"sub/old": ""})
    os.setxattr(workspace / "sub", "system.posix_acl_default", acl)
    for name, has_acl in (("sub/old", False), ("sub/new", True)):
        change(workspace, name)
        assert ("system.posix_acl_access" in os.listxattr(workspace / name)) == has_acl


@needs_root
def test_the_owner_is_kept_and_a_set_id_bit_is_dropped_with_a_note(call, workspace):
    file = workspace / "a"
    file.write_text("old")
    os.chown(file, NOBODY, NOBODY)
    file.chmod(0o4755)
    notes = call("files.edit", path="a", old="old", new="new")["notes"]
    assert notes == ["The mode was -rwsr-xr-x, and is -rwxr-xr-x."]
    assert (file.stat().st_uid, file.stat().st_gid) == (NOBODY, NOBODY)


def test_a_new_file_and_its_folders_follow_the_umask(workspace):
    umask = os.umask(0o027)
    try:
        change(workspace, "sub/a")
    finally:
        os.umask(umask)
    assert [(workspace / name).stat().st_mode & 0o777 for name in ("sub", "sub/a")] == [
        0o750,
        0o640,
    ]


def test_a_hard_link_does_not_carry_a_change_out_of_the_workspace(call, workspace, outside):
    os.link(outside / "a", workspace / "a")
    (note,) = call("files.edit", path="a", old="theirs", new="mine")["notes"]
    assert "hard links" in note
    assert (contents(outside), contents(workspace)) == ({"a": "theirs"}, {"a": "mine"})


def test_a_symlink_that_appears_after_the_check_of_the_path_is_not_followed(workspace, outside):
    (workspace / "sub").symlink_to(outside)
    (workspace / "a").symlink_to(outside / "a")
    for path in ("sub/a", "sub/new/b", "a"):
        assert code_of(workspace, path) == "INVALID_ARGUMENT"
    assert contents(outside) == {"a": "theirs"}


def test_a_folder_that_is_moved_out_during_the_call_is_not_written(workspace, outside):
    def swap():
        (workspace / "sub").rename(outside / "moved")
        (workspace / "sub").symlink_to(outside / "moved")

    write(workspace, {"sub/a": "old"})
    assert code_of(workspace, "sub/a", swap) == "CONFLICT"
    assert contents(outside) == {"a": "theirs", "moved": None, "moved/a": "old"}


@pytest.mark.parametrize(
    ("before", "meanwhile", "after"),
    [
        ({"a": "old"}, lambda file: file.write_text("job"), {"a": "job"}),
        ({"a": "old"}, lambda file: file.chmod(0o700), {"a": "old"}),
        ({"a": "old"}, Path.unlink, {}),
        ({}, lambda file: file.write_text("job"), {"a": "job"}),
    ],
    ids=["written", "chmod", "deleted", "created"],
)
def test_a_change_between_the_read_and_the_rename_is_not_lost(workspace, before, meanwhile, after):
    write(workspace, before)
    assert code_of(workspace, "a", lambda: meanwhile(workspace / "a")) == "CONFLICT"
    assert contents(workspace) == after
    change(workspace, "a", (workspace / "other").touch)


@contextlib.contextmanager
def room_for(size):
    """A write then stops part of the way, as on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize("path", ["a", "new/folders/a"])
def test_a_write_that_runs_out_of_room_leaves_everything_as_it_was(workspace, path):
    write(workspace, {"a": "old"})
    with pytest.raises(OSError, match=os.strerror(errno.EFBIG)), room_for(1_000_000):
        change(workspace, path, content="x" * 1_000_001)
    assert contents(workspace) == {"a": "old"}


def test_edits_of_one_file_at_the_same_time_all_arrive(call, workspace):
    def edit(number):
        call("files.edit", path="a", old=f"<{number}>", new=f"[{number}]")

    write(workspace, {"a": "".join(f"<{number}>" for number in range(16))})
    with concurrent.futures.ThreadPoolExecutor(16) as pool:
        list(pool.map(edit, range(16)))
    assert contents(workspace) == {"a": "".join(f"[{number}]" for number in range(16))}
