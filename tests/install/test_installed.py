import hashlib
import json
import shutil
import tomllib

import pytest

pytestmark = pytest.mark.install

LATER_STARTER = b'''\
"""Published after the install."""

from supervisor.sdk import Context, tool


@tool
async def answer(ctx: Context) -> int:
    """Answer."""
    return 42
'''


def assert_stands_alone(venv):
    venv.assert_main_job_runs()
    assert venv.location_of("supervisor").is_relative_to(venv.path)
    assert venv.location_of("packages") is None


def test_from_a_wheel_built_from_the_sdist(venv, wheel):
    venv.install(wheel)
    assert_stands_alone(venv)


def test_from_a_git_url(venv, checkout):
    venv.install(f"git+{checkout.as_uri()}")
    assert_stands_alone(venv)


def test_with_the_lowest_versions_that_it_asks_for(venv, wheel, checkout):
    project = tomllib.loads((checkout / "pyproject.toml").read_text())["project"]
    lowest = [requirement.replace(">=", "==") for requirement in project["dependencies"]]
    venv.pip("install", wheel, *lowest)
    venv.assert_main_job_runs()
    venv.run("supervisor", "new", "greeter")
    venv.run("supervisor", "promote", "greeter.py")
    assert venv.call("greeter.hello")["value"] == "Hello, world!"
    assert "greeter" in venv.run("supervisor", "status")


def test_an_editable_install_serves_hashes_from_the_checkout(venv, checkout, tmp_path):
    clone = shutil.copytree(checkout, tmp_path / "clone")
    venv.install("--editable", clone)
    venv.assert_main_job_runs()
    assert venv.location_of("supervisor") == clone / "src/supervisor/__init__.py"
    assert venv.location_of("packages") is None
    assert list(venv.path.rglob("_hashes")) == []

    digest = hashlib.sha256(LATER_STARTER).hexdigest()
    (clone / f"hashes/{digest}.py").write_bytes(LATER_STARTER)
    index = json.loads((clone / "hashes/index.json").read_text())
    index["packages"]["later"] = {"current": digest, "versions": [digest]}
    (clone / "hashes/index.json").write_text(json.dumps(index))
    answer = venv.call("later.answer")
    assert (answer["digest"], answer["value"]) == (digest, 42)
