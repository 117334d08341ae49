"""These tests share one Ray cluster, and run on its head: see `make test-fleet`."""

import tempfile
from pathlib import Path

import pytest

from support import cluster


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.is_relative_to(Path(__file__).parent):
            item.add_marker(pytest.mark.fleet)
            # A mark and not a fixture, so that no fixture of a wider scope can start Ray first.
            if not cluster.is_inside():
                item.add_marker(pytest.mark.skip("needs the cluster of `make test-fleet`"))


@pytest.fixture(autouse=True)
def the_cluster_is_repaired_after_the_test():
    yield
    cluster.restore()


@pytest.fixture
def workspace(monkeypatch):
    """The current folder. It is the head's alone, until `make_workspace_on` gives a node one."""
    folder = tempfile.mkdtemp(dir=cluster.local())
    monkeypatch.chdir(folder)
    return Path(folder)
