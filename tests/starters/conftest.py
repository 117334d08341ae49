import contextlib
import os
import shutil

import pytest

from starters.bench import Repo, Shims, threaded_runtime


@pytest.fixture(scope="package")
def served(tmp_path_factory):
    """One runtime for this whole folder, since a worker's start costs more than most tests."""
    workspace = tmp_path_factory.mktemp("above").resolve() / "workspace"
    workspace.mkdir()
    state, drafts = tmp_path_factory.mktemp("state"), tmp_path_factory.mktemp("drafts")
    # Its processes start here, before any test could take them for its own leftovers.
    with threaded_runtime(workspace, state, drafts) as runtime:
        yield runtime


@pytest.fixture
def workspace(served):
    yield served.workspace
    for path in (*served.workspace.iterdir(), *served.workspace.parent.iterdir()):
        if path.is_symlink() or not path.is_dir():
            path.unlink()
        elif path != served.workspace:
            shutil.rmtree(path)


@pytest.fixture
def call(served, workspace):
    """Calls a tool of src/packages/, with the test's environment."""
    return served.call


@pytest.fixture(autouse=True)
def home(monkeypatch, tmp_path):
    """Keeps the user's own git configuration out of every test."""
    for name in [name for name in os.environ if name.startswith(("GIT_", "RIPGREP_"))]:
        monkeypatch.delenv(name)
    home = tmp_path / "home"
    home.mkdir()
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(home / ".config"))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    return home


@pytest.fixture
def repo(workspace):
    return Repo.create(workspace)


@pytest.fixture
def shims(monkeypatch, tmp_path):
    """From here on, PATH holds git and what the test adds, and nothing else."""
    shims = Shims(tmp_path / "bin")
    shims.add("git")
    monkeypatch.setenv("PATH", str(shims.folder))
    return shims


@pytest.fixture(params=["ripgrep", "git grep"])
def engine(request, shims):
    if request.param == "ripgrep":
        with contextlib.suppress(FileNotFoundError):
            shims.add("rg")
            return request.param
        pytest.skip("ripgrep is not installed")
    return request.param
