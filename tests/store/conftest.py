import contextlib

import pytest

from supervisor._common.location import Location
from supervisor._store.store import Store


@pytest.fixture(autouse=True)
def in_a_workspace_of_its_own(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def location(tmp_path):
    return Location(tmp_path)


@pytest.fixture
def store(location):
    with contextlib.closing(Store(location)) as store:
        yield store
