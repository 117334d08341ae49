import contextlib
import tempfile
import textwrap
from functools import partial

import pytest
from supervisor._service.request import Request

from support.cli_fixtures import gate, workspace
from support.versions import begin_in, digest, opened, source

__all__ = ["gate", "workspace"]

# It reads the version's label from its file, which costs no worker. A test steers it by files in
# the workspace: `LABEL.bad` fails that version, and `held` is shell code to run first.
_BY_LABEL = """
import os, re, subprocess
from pathlib import Path

def test_label(request):
    source = Path(request.config.getoption("supervisor_package")).read_text()
    label = re.search("LABEL = '(.*)'", source)[1]
    os.chdir({workspace!r})
    if os.path.exists("held"):
        subprocess.run(["sh", "held"], check=True)
    assert not os.path.exists(f"{{label}}.bad")
"""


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


@pytest.fixture
async def begin(nursery):
    return partial(begin_in, nursery)


@pytest.fixture
def by_label(workspace):
    return _BY_LABEL.format(workspace=str(workspace))


class Operator:
    """What the command line asks of a runtime about `demo`. Versions go by their labels."""

    def __init__(self, runtime):
        self.runtime = runtime
        self._change = runtime._core.change
        self._request = Request("tester")

    async def set(self, contract, controls=(), timeout=50, **rules):
        data = textwrap.dedent(contract).encode()
        bad = [(source(label), test) for label, test in controls]
        return await self._change(
            lambda c: c.gating.set_contract(
                "demo", data, bad, self._request, timeout=timeout, **rules
            )
        )

    async def unset(self, approve):
        return await self._change(
            lambda c: c.gating.remove_contract("demo", self._request, approve=approve)
        )

    async def check(self, label):
        return await self._change(lambda c: c.check("demo", source(label), self._request))

    async def accept(self, evidence):
        return await self._change(lambda c: c.gating.accept(evidence, self._request))

    async def promote(self, label, **terms):
        await self._change(lambda c: c.stage("demo", source(label), self._request))
        return await self.runtime.promote("demo", digest(label), **terms)


@pytest.fixture
def operating(workspace, scratch, no_process_outlives_the_test):
    @contextlib.asynccontextmanager
    async def operating(**options):
        async with opened(**options) as runtime:
            yield Operator(runtime)

    return operating


@pytest.fixture
async def operator(operating):
    async with operating() as operator:
        yield operator
