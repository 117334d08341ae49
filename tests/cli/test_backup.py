"""`supervisor backup`."""

import os
import subprocess
import sys
from pathlib import Path

from support import cli, in_process
from support.versions import contents

# It spills a part of a large change into the database, and is killed before the commit.
KILLED_IN_MID_COMMIT = """
import os, sqlite3, sys
database = sqlite3.connect(sys.argv[1])
database.execute("PRAGMA cache_size = 1")
database.execute("DELETE FROM versions")
database.executemany("INSERT INTO facts VALUES (?, zeroblob(4000))", [[n] for n in range(200)])
os.kill(os.getpid(), 9)
"""


def test_a_backup_of_a_serving_runtime_opens_and_serves(served_from_a_thread, tmp_path):
    digest = cli.promote()
    Path("test_probe.py").write_text("def test_it(): pass")
    in_process.run("contract", "set", "probe", "test_probe.py")
    first = in_process.document("call", "probe.pid", "--key", "k")
    report = cli.document("backup", tmp_path / "new" / "copy")
    assert (report["path"], report["versions"]) == (str(tmp_path / "new" / "copy"), 1)
    assert cli.call("probe.pid") == first["value"]

    copy = ("--state", report["path"])
    assert in_process.document("history", *copy) == in_process.document("history")
    repeat = in_process.document("call", "probe.pid", "--key", "k", *copy)
    assert repeat == first | {"replayed": True}
    assert in_process.document("call", "probe.pid", *copy)["digest"] == digest
    assert os.stat(report["path"]).st_mode & 0o777 == 0o700


def test_a_backup_after_a_kill_in_mid_commit_is_whole(tmp_path):
    cli.given_probe()
    subprocess.run([sys.executable, "-c", KILLED_IN_MID_COMMIT, cli.here().database])
    assert os.path.exists(f"{cli.here().database}-journal")
    in_process.run("backup", tmp_path / "copy")
    assert in_process.document("verify", "--state", tmp_path / "copy")["versions"] == 1


def test_a_backup_needs_a_state_folder_and_overwrites_nothing(tmp_path):
    in_process.refusal("NOT_FOUND", "backup", tmp_path / "copy")
    cli.given_probe()
    (tmp_path / "copy").mkdir()
    in_process.run("backup", tmp_path / "copy")
    before = contents(tmp_path / "copy")
    in_process.refusal("CONFLICT", "backup", tmp_path / "copy")
    assert contents(tmp_path / "copy") == before


def test_a_backup_of_a_damaged_folder_keeps_the_rest_and_says_what_it_lacks(tmp_path):
    cli.given_probe()
    [version] = Path(cli.here().hashes).iterdir()
    version.unlink()
    copy = tmp_path / "copy"
    assert version.name in in_process.refusal("STATE_CORRUPT", "backup", copy)["message"]
    assert in_process.document("history", "--state", copy) == in_process.document("history")
