"""What the build asks for, and what it says, when it has no compiler that works."""

import json
import os
import subprocess
import sys
import zipfile

import pytest

pytestmark = pytest.mark.install

REQUIREMENTS = """
import json
from hatchling import build
print(json.dumps(build.get_requires_for_build_wheel()))
"""

# The modules that look at the platform as they load are loaded first.
ON_A_MAC = """
import subprocess, sys, sysconfig, hatchling.build, hatchling.builders.wheel, packaging.tags
sysconfig.get_config_vars()
sys.platform = "darwin"
packaging.tags.platform_tags = lambda: iter(["macosx_14_0_arm64"])
"""

USELESS = {"missing": "no-such-compiler", "no headers": "cc -nostdinc", "failing": "false"}


def test_the_build_does_not_ask_for_ziglang_where_cc_works(run, checkout):
    assert json.loads(run(sys.executable, "-c", REQUIREMENTS, cwd=checkout, CC="")) == []


@pytest.mark.parametrize("fault", USELESS)
def test_the_build_asks_for_ziglang_where_the_compiler_is_of_no_use(run, checkout, fault):
    printed = run(sys.executable, "-c", REQUIREMENTS, cwd=checkout, CC=USELESS[fault])
    [requirement] = json.loads(printed)
    assert requirement.startswith("ziglang")


def failed_build(clone, **settings):
    argv = [sys.executable, "-S", "scripts/build_keeper.py"]  # -S hides ziglang
    done = subprocess.run(
        argv, cwd=clone, env=os.environ | settings, capture_output=True, text=True
    )
    assert (done.returncode, "Traceback" in done.stderr) == (1, False)
    return done.stderr


def test_a_build_with_no_headers_and_no_ziglang_says_what_to_install(clone):
    printed = failed_build(clone, CC=USELESS["no headers"])
    for part in ("cannot build a C program", ".h", "the C library's headers", "pip install"):
        assert part in printed


def test_a_compiler_that_fails_is_quoted_and_leaves_the_old_program(clone):
    folder = clone / "src/supervisor/_keeper"
    (folder / "exec-warden").write_text("the old one")
    (folder / "c/broken.c").write_text("#error a reason\n")
    printed = failed_build(clone, CC="")
    assert "a reason" in printed and "Cannot compile exec-warden with `cc " in printed
    assert [path.read_text() for path in folder.glob("exec-warden*")] == ["the old one"]


def test_on_another_system_it_builds_with_no_compiler_and_not_for_linux(run, clone):
    builds = 'hatchling.build.build_wheel("out"); hatchling.build.build_editable("editable")'
    printed = run(sys.executable, "-c", ON_A_MAC + REQUIREMENTS + builds, cwd=clone, CC="false")
    assert json.loads(printed) == []
    [wheel] = clone.glob("out/*-py3-none-macosx_14_0_arm64.whl")
    with zipfile.ZipFile(wheel) as archive:
        assert "supervisor/_keeper/program.py" in archive.namelist()
        assert "supervisor/_keeper/exec-warden" not in archive.namelist()
