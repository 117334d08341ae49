"""Fixtures for the tests that run packages, here and in tests/service/workers."""

from functools import partial

import pytest

from support.calls import start_call
from support.packages import install, tuned_runtime
from support.running import LONG


@pytest.fixture(autouse=True)
def workspace(monkeypatch, tmp_path):
    """Also the current folder, so tests and tools name a file alike."""
    folder = tmp_path.resolve() / "workspace"
    folder.mkdir()
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def clock(mock_clock):
    """The runtime's clock. It runs as usual, and a test can jump it to a deadline."""
    mock_clock.rate = 1
    return mock_clock


@pytest.fixture
async def runtime(request, workspace):
    """With the `patient` fixture, no worker is ended for being slow."""
    timings = (
        {"yield_after_cancel": LONG, "dispose": LONG} if "patient" in request.fixturenames else {}
    )
    async with tuned_runtime(workspace, **timings) as runtime:
        yield runtime


@pytest.fixture
def patient():
    pass


@pytest.fixture
def serve(runtime, tmp_path):
    """`await serve(name, body)` promotes a package, whose file is outside the workspace."""
    return partial(install, runtime, tmp_path)


@pytest.fixture
def start(runtime, nursery):
    return partial(start_call, nursery, runtime)
