"""Fixtures for the tests that open a runtime in their own process."""

import itertools
from functools import partial

import pytest

from support.running import Gate
from support.versions import Disk, begin_in


@pytest.fixture(autouse=True)
def in_a_workspace_of_its_own(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
async def begin(nursery):
    return partial(begin_in, nursery)


@pytest.fixture
def new_gate(tmp_path):
    gates, numbers = [], itertools.count()

    def new_gate():
        gates.append(Gate(tmp_path / f"gate-{next(numbers)}"))
        return gates[-1]

    yield new_gate
    for gate in gates:
        gate.close()


@pytest.fixture
def gate(new_gate):
    return new_gate()


@pytest.fixture
def disk():
    return Disk()
