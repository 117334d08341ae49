"""Builds with ziglang: on a machine with no compiler, and for other machines."""

import os
import platform
import re
import shutil
import sys
from pathlib import Path

import pytest

pytestmark = [pytest.mark.install, pytest.mark.platforms]

PROGRAM = "src/supervisor/_keeper/exec-warden"
HERE = platform.machine()
ELF_MACHINES = {"x86_64": 62, "aarch64": 183}
LIBRARIES = ["gnu.2.17", "musl"]


@pytest.fixture
def no_compiler(monkeypatch, tmp_path):
    """A PATH with every program but the compilers."""
    folder = tmp_path / "bin"
    folder.mkdir()
    for entry in os.get_exec_path():
        for path in Path(entry).glob("*"):
            link = folder / path.name
            if not re.search(r"(^|-)(cc|gcc|clang|c89|c99)\b", path.name) and not link.is_symlink():
                link.symlink_to(path.absolute())
    monkeypatch.setenv("PATH", str(folder))
    monkeypatch.delenv("CC", raising=False)
    assert shutil.which("cc") is None


@pytest.mark.parametrize("installer", ["install", "install_with_uv"])
def test_it_installs_on_a_machine_with_no_compiler(no_compiler, venv, clone, installer):
    getattr(venv, installer)(clone)
    venv.assert_main_job_runs()
    assert venv.location_of("ziglang") is None
    assert (b"GLIBC_" in venv.program.read_bytes()) == (platform.libc_ver()[0] == "glibc")


def test_it_installs_where_cc_has_no_headers(venv, sdist, monkeypatch):
    monkeypatch.setenv("CC", "cc -nostdinc")
    venv.install(sdist)
    venv.assert_main_job_runs()


def test_make_needs_no_set_up_in_a_fresh_clone_with_no_compiler(
    no_compiler, checkout, run, tmp_path
):
    run("git", "clone", checkout, fresh := tmp_path / "fresh", cwd=tmp_path)
    assert "Copy the project" in run("make", "run", f"PYTHON={sys.executable}", cwd=fresh)
    run(".venv/bin/pytest", "-q", "tests/keeper/test_tree.py", cwd=fresh)  # it compiles too


@pytest.fixture(scope="module")
def zig(new_venv):
    venv = new_venv()
    venv.install_with_uv("ziglang")
    return venv


def cross_build(zig, clone, machine, library):
    target = f"{machine}-linux-{library}"
    zig.run("python", clone / "scripts/build_keeper.py", "--strict", "--target", target)
    return (clone / PROGRAM).read_bytes()


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("machine", ELF_MACHINES)
def test_it_cross_builds_with_no_warning(zig, clone, machine, library):
    elf = cross_build(zig, clone, machine, library)
    assert int.from_bytes(elf[18:20], "little") == ELF_MACHINES[machine]
    assert (b"GLIBC_" in elf) == (library != "musl")


@pytest.mark.parametrize("library", LIBRARIES)
def test_the_engine_passes_its_tests_with_another_c_library(zig, clone, run, library):
    cross_build(zig, clone, HERE, library)
    sources = {"PYTHONPATH": str(clone / "src")}
    where = "from supervisor._keeper import program; print(program.PATH, end='')"
    assert run(sys.executable, "-c", where, cwd=clone, **sources) == str(clone / PROGRAM)
    tests = ("-q", "-n", "2", "tests/keeper", "tests/engine", "tests/direct")
    run(sys.executable, "-m", "pytest", *tests, cwd=clone, **sources)
