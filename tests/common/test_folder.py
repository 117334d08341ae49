"""What reading a folder takes into a version, and what it leaves out or refuses."""

import os
import random
import shutil
import subprocess
from pathlib import Path

import pytest

from supervisor._common import bundle
from supervisor._common.folder import unpack
from supervisor._common.limits import FOLDER_BYTES, FOLDER_ENTRIES
from supervisor._common.version_source import read_version
from support.packages import write_folder
from support.versions import refusal


@pytest.fixture
def folder(tmp_path):
    return write_folder(tmp_path / "demo", {"__init__.py": b"x = 1\n", "data/a.txt": b"a\r\n"})


def paths(folder):
    return sorted(bundle.decode(read_version(folder)[0]).files)


def test_the_same_files_give_the_same_version_however_they_were_saved(folder, tmp_path):
    write_folder(folder, {"pyproject.toml": b"[project]\n", ".gitignore": b"*.log\n"})
    other = write_folder(
        tmp_path / "elsewhere",
        {
            ".gitignore": b"\xef\xbb\xbf*.log\r\n",
            "pyproject.toml": b"\xef\xbb\xbf[project]\r\n",
            "data/a.txt": b"a\r\n",
            "__init__.py": b"\xef\xbb\xbfx = 1\r\n",
            "run.log": b"",
        },
    )
    (other / "empty").mkdir()
    (other / "data/a.txt").chmod(0o600)
    os.utime(other / "__init__.py", (0, 0))
    assert read_version(other)[0] == read_version(folder)[0]


@pytest.mark.parametrize(
    "change",
    [
        lambda file: file.write_bytes(b"a\n"),
        lambda file: file.chmod(0o755),
        lambda file: file.rename(file.with_name("b.txt")),
        lambda file: file.with_name(".hidden").touch(),
        Path.unlink,
    ],
)
def test_any_change_to_a_data_file_gives_another_version(folder, change):
    before = read_version(folder)[0]
    change(folder / "data/a.txt")
    assert read_version(folder)[0] != before


def test_caches_environments_and_ignored_files_are_left_out_and_named(folder, tmp_path):
    (tmp_path / ".gitignore").write_text("*.txt\n")  # not the folder's own
    clutter = ["__pycache__/a.pyc", "env/pyvenv.cfg", ".git/HEAD", "target/CACHEDIR.TAG", ".env"]
    clutter += ["state/state.db", "state/presence", "data/.DS_Store", "data/b.log"]
    write_folder(folder, dict.fromkeys(clutter, b""))
    write_folder(folder, {".gitignore": ".env\n*.log\n", "data/.gitignore": "!kept.log"})
    write_folder(folder, {"data/kept.log": b""})
    (folder / "env/python").symlink_to("/bin/sh")
    (folder / ".#__init__.py").symlink_to("an editor's lock")
    os.mkfifo(folder / "pipe")
    assert read_version(folder)[1] == [
        *(".#__init__.py", ".env", ".git/", "__pycache__/", "data/.DS_Store", "data/b.log"),
        *("env/", "pipe", "state/", "target/"),
    ]
    kept = [".gitignore", "__init__.py", "data/.gitignore", "data/a.txt", "data/kept.log"]
    assert paths(folder) == kept


_PATTERNS = [
    *("a", "/a", "a/", "a/*", "a/**", "**/b", "a/b", "a/**/c.x", "*.x", "/*.x", "b/*.x", "*/"),
    *("*", "[ab]", "?.y", "**/a/b/", "b/c.x ", "a\\", "[", "#a", "a/**/", "/*", "/*/", "**"),
    *("[!a]", "[^b].x", "[[:alpha:]].y", "\\c.x", "a**", "{a,b}", "/", "a//b", "./a"),
]


def test_a_gitignore_leaves_out_what_git_does(tmp_path):
    folders = ["", "a/", "b/", "a/a/", "a/b/", "b/a/", "a/b/a/"]
    files = {f"{folder}{name}": b"" for folder in folders for name in ("c.x", "d.y")}
    folder, dice = write_folder(tmp_path / "demo", files | {"__init__.py": b""}), random.Random(1)
    git = ["git", "-c", "core.excludesFile=", "--git-dir", tmp_path / "git", "--work-tree", folder]
    subprocess.run([*git, "init", "--quiet"], check=True)
    for _ in range(int(os.environ.get("FUZZ", "1")) * 100):
        ignores = {
            where: [dice.choice(["", "", "!"]) + each for each in dice.sample(_PATTERNS, 3)]
            for where in (".gitignore", "a/.gitignore")
        }
        ignores[".gitignore"].append("!__init__.py")
        write_folder(folder, {where: "\n".join(lines) for where, lines in ignores.items()})
        listing = subprocess.check_output(
            [*git, "ls-files", "-o", "--exclude-standard"], cwd=folder
        )
        assert paths(folder) == sorted(listing.decode().split()), ignores


def test_a_link_inside_the_folder_is_stored_as_what_it_leads_to(folder, tmp_path):
    (folder / "same.txt").symlink_to("data/a.txt")
    (folder / "again").symlink_to(folder / "data")
    (tmp_path / "alias").symlink_to(folder)
    files = bundle.decode(read_version(tmp_path / "alias")[0]).files
    assert files["same.txt"] == files["again/a.txt"] == b"a\r\n"


@pytest.mark.parametrize(
    ("target", "why"),
    [
        ("../../demo-2/secret", "leads outside the folder"),
        ("../..", "leads outside the folder"),
        ("absent", "leads nowhere"),
        ("link", "leads nowhere"),
        ("..", "leads to a folder that holds it"),
    ],
)
def test_a_link_that_cannot_be_stored_is_refused_unless_it_is_ignored(folder, target, why):
    write_folder(folder.with_name("demo-2"), {"secret": b""})
    (folder / "data/link").symlink_to(target)
    assert f"data/link {why}" in refusal("INVALID_ARGUMENT", read_version, folder).message
    (folder / ".gitignore").write_text("link\n")
    assert "data/link" not in paths(folder)


def test_a_folder_over_a_limit_is_refused_without_being_read(folder):
    with open(folder / "huge", "wb") as huge:
        huge.truncate(2**40)
        assert "32 MiB" in refusal("TOO_LARGE", read_version, folder).message
        huge.truncate(FOLDER_BYTES - 100)
    assert "huge" in paths(folder)
    # A few links can stand for any number of files.
    for level in range(20):
        (folder / f"level{level}").mkdir()
        for side in "lr" if level else "":
            (folder / f"level{level}/{side}").symlink_to(f"../level{level - 1}")
    assert str(FOLDER_ENTRIES) in refusal("TOO_LARGE", read_version, folder).message


def test_a_folder_that_is_no_package_or_has_a_utf_16_module_is_refused(folder):
    assert (
        "has no __init__.py" in refusal("INVALID_ARGUMENT", read_version, folder / "data").message
    )
    write_folder(folder, {"helper.py": "x = 1".encode("utf-16")})
    assert "helper.py is UTF-16" in refusal("INVALID_ARGUMENT", read_version, folder).message
    write_folder(folder, {".gitignore": "*.py"})
    assert "names its __init__.py" in refusal("INVALID_ARGUMENT", read_version, folder).message


def test_an_unpacked_folder_reads_as_the_same_version(folder, tmp_path):
    write_folder(folder, {os.fsdecode(b"caf\xe9\n"): b"\0", "caf\u00e9": b""})
    shutil.copy("/bin/true", folder / "data")
    version, _ = read_version(folder)
    unpack(bundle.decode(version), str(tmp_path / "copy"))
    assert read_version(tmp_path / "copy") == (version, [])
    assert subprocess.run([tmp_path / "copy/data/true"]).returncode == 0
