"""The fixtures that the tests of the engine and of the keeper share."""

from functools import partial

import pytest

from supervisor.exec import open_supervisor
from support.running import Gate, start_in


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
async def runner():
    async with open_supervisor() as runner:
        yield runner


@pytest.fixture
async def start(runner, nursery):
    return partial(start_in, nursery, runner)


@pytest.fixture
def gate(tmp_path):
    gate = Gate(tmp_path / "gate")
    yield gate
    gate.close()
