import subprocess
import sys
import tarfile
import zipfile

import pytest

pytestmark = pytest.mark.install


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
        if name.startswith(source)
    }
    with zipfile.ZipFile(wheel) as archive:
        held = {
            name: archive.read(name) for name in archive.namelist() if ".dist-info/" not in name
        }
    assert held.keys() == expected.keys()
    assert [name for name in held if held[name] != expected[name]] == []
    assert {"supervisor/py.typed", "supervisor/_hashes/index.json"} <= held.keys()
