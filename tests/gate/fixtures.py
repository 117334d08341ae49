"""Fixtures for the tests that start pytest, here and in tests/testing."""

import tempfile

import pytest


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    """Where gates make their folders. Every test must leave it empty."""
    folder = tmp_path / "scratch"
    folder.mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr(tempfile, "tempdir", None)
    yield folder
    assert list(folder.iterdir()) == []


@pytest.fixture(autouse=True)
def without_hypothesis(tmp_path, monkeypatch):
    """As for most users. pytest-trio imports it if it can, which is a third of a run's cost."""
    (tmp_path / "hypothesis.py").write_text("raise ImportError")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
