"""The plugin, as an author's own pytest loads it."""

import os
import re
import subprocess
import sys
from pathlib import Path

from support.versions import source

USES_IT = """
async def test_it(package):
    assert await package.call("which") == "v1"
    assert await package.call("demo.which", timeout=30) == "v1"
"""


def outcomes(files, *arguments):
    for name, text in files.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)
    # Plugins load by their entry points, as for a user; those of our other tools are slow.
    others = (f"-pno:{name}" for name in ("hypothesispytest", "xdist", "anyio", "cacheprovider"))
    env = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    argv = [sys.executable, "-m", "pytest", "-rA", *others, *arguments]
    shown = subprocess.run(argv, env=env, capture_output=True, text=True, timeout=55).stdout
    found = re.findall(r"^(PASSED|FAILED|ERROR) (\S+)", shown, re.MULTILINE)
    return {name: outcome for outcome, name in found}, shown


def test_a_test_file_finds_its_package_by_name_or_says_why_not():
    found, shown = outcomes(
        {
            "demo.py": source("v1").decode(),
            "broken.py": "raise ValueError('will not load')",
            "tests/test_demo.py": USES_IT + "def test_sync(package): pass",
            "tests/test_broken.py": USES_IT,
            # A folder of tests that has the package's name is not taken for the package.
            "tests/demo/__init__.py": "",
            "tests/test_absent.py": USES_IT,
        }
    )
    assert found == {
        "tests/test_demo.py::test_it": "PASSED",
        "tests/test_demo.py::test_sync": "ERROR",
        "tests/test_broken.py::test_it": "FAILED",
        "tests/test_absent.py::test_it": "ERROR",
    }
    for cause in ("must be an `async def`", "will not load", "There is no absent.py"):
        assert cause in shown
    assert os.listdir(os.environ["XDG_STATE_HOME"]) == []


ENDS_EARLY = """
import pytest

async def test_fails(package):
    assert await package.call("which") == "v2"

async def test_errs(package):
    await package.call("absent")

async def test_skips(package):
    pytest.skip("not today")
"""


def test_a_failure_and_a_skip_read_as_in_any_other_test():
    found, shown = outcomes({"demo.py": source("v1").decode(), "test_demo.py": ENDS_EARLY})
    assert found == {"test_demo.py::test_fails": "FAILED", "test_demo.py::test_errs": "FAILED"}
    assert "2 failed, 1 skipped" in shown
    assert '>       assert await package.call("which") == "v2"' in shown
    assert "ExceptionGroup" not in shown
    assert "There is no tool 'demo.absent'" in shown
    assert "supervisor/runtime/" not in shown


UNRELATED = """
import sys, pytest

@pytest.mark.parametrize("package", ["a"])
def test_parameter(package, request):
    assert package == "a" and not request.node.get_closest_marker("trio")

class TestOwn:
    @pytest.fixture
    def package(self):
        return "own"

    def test_fixture(self, package):
        assert package == "own"

def test_light():
    assert "supervisor.testing._plugin" in sys.modules
    assert not {"trio", "msgspec", "supervisor.runtime", "supervisor.exec"} & set(sys.modules)

async def test_needs_the_extra(package): pass
"""


def test_the_plugin_leaves_other_projects_alone_even_without_the_extra():
    found, shown = outcomes({"test_other.py": UNRELATED}, "-pno:trio", "--strict-markers")
    assert sorted(found.values()) == ["ERROR", "PASSED", "PASSED", "PASSED"], shown
    assert "needs exec-supervisor[gate]" in shown


_WITH_SETTINGS = """
from dataclasses import dataclass
from supervisor.sdk import settings, tool

@settings
@dataclass
class Config:
    label: str

@tool
async def which(ctx):
    return ctx.settings.label
"""


def test_a_test_beside_or_inside_a_folder_package_finds_it_and_gives_it_settings():
    gives = "import pytest\n@pytest.fixture\ndef package_settings(): return {'label': 'v1'}\n"
    found, _ = outcomes(
        {
            "demo/__init__.py": _WITH_SETTINGS,
            "demo/checks/demo_test.py": gives + USES_IT,
            "tests/test_demo.py": gives + USES_IT,
        }
    )
    assert found == {
        "demo/checks/demo_test.py::test_it": "PASSED",
        "tests/test_demo.py::test_it": "PASSED",
    }
