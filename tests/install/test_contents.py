import platform
import subprocess
import sys
import tarfile
import zipfile

import pytest

pytestmark = pytest.mark.install

PROGRAM = "supervisor/_keeper/exec-warden"


def test_the_sdist_holds_the_project_and_no_litter(sdist, project_files):
    with tarfile.open(sdist) as archive:
        names = {name.partition("/")[2] for name in archive.getnames()}
    assert names == project_files | {"PKG-INFO"}
    assert {"hashes/index.json", "src/packages/shell/__init__.py", "requirements.lock"} <= names


def test_the_starters_in_the_sdist_are_whole_with_the_files_that_they_share(sdist, tmp_path):
    subprocess.run(["tar", "-xf", sdist, "--strip-components=1"], cwd=tmp_path, check=True)
    subprocess.run([sys.executable, "scripts/publish.py", "--check"], cwd=tmp_path, check=True)


def test_the_wheel_holds_the_library_and_every_published_version(wheel, checkout, project_files):
    places = {"src/supervisor/": "supervisor/", "hashes/": "supervisor/_hashes/"}
    expected = {
        inside + name.removeprefix(source): (checkout / name).read_bytes()
        for name in project_files
        for source, inside in places.items()
        if name.startswith(source) and "/_keeper/c/" not in name
    }
    with zipfile.ZipFile(wheel) as archive:
        held = {
            name: archive.read(name) for name in archive.namelist() if ".dist-info/" not in name
        }
    assert held.keys() == expected.keys() | {PROGRAM}
    assert [name for name in expected if held[name] != expected[name]] == []
    assert {"supervisor/py.typed", "supervisor/_hashes/index.json"} <= held.keys()


def test_the_wheel_is_for_this_kind_of_machine_and_any_python(wheel):
    tag = f"py3-none-linux_{platform.machine()}"
    assert wheel.name.endswith(f"-{tag}.whl")
    with zipfile.ZipFile(wheel) as archive:
        [name] = (name for name in archive.namelist() if name.endswith("/WHEEL"))
        assert {f"Tag: {tag}", "Root-Is-Purelib: false"} <= {
            *archive.read(name).decode().split("\n")
        }


def test_a_stale_program_stays_out_of_a_release_even_with_no_gitignore(later_wheel, clone, run):
    with zipfile.ZipFile(later_wheel) as archive:
        assert archive.namelist().count(PROGRAM) == 1
        assert archive.read(PROGRAM).startswith(b"\x7fELF")  # the stale one is empty

    (clone / ".gitignore").unlink()
    run(sys.executable, "-m", "hatchling", "build", "-t", "sdist", cwd=clone)
    with tarfile.open(*clone.glob("dist/*.tar.gz")) as archive:
        assert [name for name in archive.getnames() if name.endswith(PROGRAM)] == []
