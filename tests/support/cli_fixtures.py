"""Fixtures that several folders of tests share."""

import contextlib

import pytest

from support import cli
from support.running import Gate


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    folder = tmp_path / "workspace"
    (folder / ".git").mkdir(parents=True)
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def gate(tmp_path):
    with contextlib.closing(Gate(tmp_path / "gate")) as gate:
        yield gate


@pytest.fixture
def serve(workspace, no_process_outlives_the_test):
    with cli.serving("--drain", "0") as serve:
        yield serve
