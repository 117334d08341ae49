import contextlib
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from support import hosts
from support.confined import give_to_nobody, needs_landlock, opened_host
from support.engine_fixtures import gate, runner

__all__ = ["gate", "runner"]


@pytest.fixture
def place():
    """Where the site is. A test that depends on this is parametrized by it."""
    return "/var/tmp"


@pytest.fixture(autouse=True)
def site(place, monkeypatch, no_process_outlives_the_test):
    needs_landlock(6)
    with tempfile.TemporaryDirectory(prefix="sandbox-test-", dir=place) as name:
        site = Path(name).resolve()
        for folder in ("work", "outside", "home"):
            (site / folder).mkdir()
        monkeypatch.chdir(site / "work")
        monkeypatch.setenv("HOME", str(site / "home"))
        monkeypatch.setenv("XDG_STATE_HOME", str(site / "home/state"))
        for variable in ("XDG_CACHE_HOME", "XDG_RUNTIME_DIR", "SSH_AUTH_SOCK", "DOCKER_HOST"):
            monkeypatch.delenv(variable, raising=False)
        yield site


@pytest.fixture(params=["root", "user"])
def as_each_user(request, site):
    """A prefix for argv. Root needs no user namespace, so the two take different paths."""
    if request.param == "root":
        return () if os.geteuid() == 0 else pytest.skip("needs root")
    if os.geteuid() != 0:
        return ()
    give_to_nobody(site)
    return hosts.as_nobody()


@pytest.fixture
def open_host(site, as_each_user):
    with contextlib.ExitStack() as stack:
        yield lambda before="": stack.enter_context(opened_host(site, as_each_user, before))


@pytest.fixture
def host(open_host):
    return open_host()


@pytest.fixture(scope="session")
def built_probe():
    if not shutil.which("gcc"):
        pytest.skip("needs gcc")
    with tempfile.TemporaryDirectory(prefix="sandbox-probe-", dir="/var/tmp") as folder:
        source = Path(__file__).with_name("probe.c")
        subprocess.run(["gcc", "-o", f"{folder}/probe", source], check=True)
        for path in (folder, f"{folder}/probe"):
            os.chmod(path, 0o755)
        yield folder


@pytest.fixture
def probe(built_probe, monkeypatch):
    """Puts `probe` on the PATH. Ask for it before `host`."""
    monkeypatch.setenv("PATH", built_probe, prepend=os.pathsep)
