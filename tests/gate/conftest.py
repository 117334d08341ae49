import contextlib
import re
import textwrap
from functools import partial
from pathlib import Path

import pytest
import trio

from gate.fixtures import scratch, without_hypothesis
from supervisor._api.contracts import CheckRequest, ContractRules, SetContractRequest
from supervisor._api.packages import StageRequest
from supervisor._gate import records, runner
from support.cli_fixtures import gate, workspace
from support.versions import begin_in, digest, opened, source

__all__ = ["gate", "scratch", "without_hypothesis", "workspace"]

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


@pytest.fixture
async def begin(nursery):
    return partial(begin_in, nursery)


@pytest.fixture
def by_label(workspace):
    return _BY_LABEL.format(workspace=str(workspace))


@pytest.fixture
def simulated(by_label, monkeypatch):
    """The contract `by_label`, judged by the same files but without starting pytest.

    It is for tests of what the runtime does with a verdict, rather than of how one is reached.
    """

    async def run(_driver, _location, trial):
        assert trial.contract == by_label.encode()
        label = re.search("LABEL = '(.*)'", trial.version.decode())[1]
        if Path("held").exists():
            await trio.run_process(["sh", "held"])
        outcome = "failed" if Path(f"{label}.bad").exists() else "passed"
        tests = [records.TestResult("test_label", outcome)]
        return records.ContractRun(tests, started=True, finished=True)

    monkeypatch.setattr(runner, "run", run)
    return by_label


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
