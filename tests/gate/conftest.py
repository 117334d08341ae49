import contextlib
import tempfile
import textwrap
from functools import partial

import pytest

from supervisor._api.contracts import CheckRequest, ContractRules, SetContractRequest
from supervisor._api.packages import StageRequest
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
    """What an operator asks of a runtime about `demo`. Versions go by their labels."""

    def __init__(self, runtime):
        self.runtime = runtime

    async def set(self, contract, controls=(), timeout=50, **rules):
        data = textwrap.dedent(contract).encode()
        known_bad = [(source(label), test) for label, test in controls]
        rules = ContractRules(timeout=timeout, **rules)
        return await self.runtime.request(SetContractRequest("demo", data, known_bad, rules))

    async def unset(self, approve):
        return await self.runtime.remove_contract("demo", approve=approve)

    async def check(self, label):
        return await self.runtime.request(CheckRequest("demo", source=source(label)))

    async def accept(self, evidence):
        return await self.runtime.accept(evidence)

    async def promote(self, label, **terms):
        await self.runtime.request(StageRequest("demo", source(label)))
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
