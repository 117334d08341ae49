"""The verdicts that real pytest gives, and what a contract is kept apart from."""

import os
import tempfile
from pathlib import Path

import pytest

from supervisor.errors import SupervisorError
from support import processes
from support.running import LONG, SLEEP, failure
from support.versions import kinds, stage

EVERY_OUTCOME = """
import os, unittest
import pytest, trio

pytest_plugins = [__name__]

def pytest_collection_modifyitems(items):
    items[:] = [item for item in items if item.name != "test_deselected__unfinished"]

@pytest.fixture
async def asserts_before():
    assert False

@pytest.fixture
def asserts_after():
    yield
    assert False

def knows(secret):
    raise KeyError("lost")

async def test_call__passed(package):
    assert await package.call("which") == "v1"
async def test_with_no_fixture__passed():
    print("noise" * 10**6)
async def test_forgotten_await__error(package):
    assert package.call("which")
async def test_assertion__failed():
    assert 1 + 1 == 3
async def test_in_a_nursery__failed():
    async with trio.open_nursery():
        assert False
def test_did_not_raise__failed():
    with pytest.raises(KeyError):
        pass
def test_exception__error():
    print(os.environ["SECRET"])
    knows(os.environ["SECRET"])
def test_exit__error():
    raise SystemExit(0)
async def test_fixture__error(asserts_before): pass
def test_teardown__error(asserts_after): pass
def test_no_such_fixture__error(nothing): pass
async def test_skip__skipped():
    pytest.skip()
@pytest.mark.parametrize("n", [])
def test_no_cases__skipped(n): pass
@pytest.mark.xfail
def test_xfail__xfailed():
    assert False
@pytest.mark.xfail
def test_xpass__xfailed(): pass
@pytest.mark.xfail(strict=True)
def test_strict_xpass__error(): pass
def test_deselected__unfinished(): pass
async def test_subtests__failed(subtests):
    for n in range(3):
        with subtests.test(n=n):
            assert n != 1

class TestClass:
    @pytest.mark.parametrize("n", [1, 2], ids=["one__passed", "two__failed"])
    async def test(self, n):
        assert n == 1

class TestData:
    def __init__(self): pass

class Unit(unittest.TestCase):
    def test__passed(self): pass
    def test__failed(self):
        self.assertEqual(1, 2)
    def test_subtest__failed(self):
        with self.subTest():
            self.fail()
    @unittest.expectedFailure
    def test__xfailed(self):
        self.fail()
    @unittest.skip("no")
    def test__skipped(self): pass
"""
PASSES = "def test_a(): pass\n"


async def test_each_test_has_the_outcome_in_its_name(operator, monkeypatch):
    monkeypatch.setenv("SECRET", "hunter2")
    monkeypatch.setenv("FORCE_COLOR", "1")
    await operator.set(EVERY_OUTCOME)
    error = await failure("GATE_FAILED", operator.check("v1"))
    outcomes = {test["name"]: test["outcome"] for test in error.details["tests"]}
    assert outcomes == {
        name: name.rpartition("__")[2].split("[")[0].strip("]") for name in outcomes
    }
    assert (len(outcomes), error.details["problem"]) == (25, None)
    assert error.details["failed"] == [name for name in outcomes if outcomes[name] != "passed"]
    assert "test_assertion__failed failed: line 29: assert (1 + 1) == 3" in error.message
    assert "'PackageUnderTest.call' was never awaited" in error.message
    for unwanted in ("hunter2", "Traceback", "\\x1b"):
        assert unwanted not in repr(error.details)


@pytest.mark.parametrize(
    ("contract", "problem"),
    [
        ("", "has no tests"),
        (PASSES + "import pytest; pytest.importorskip('no_such_module')", "skips itself"),
        (PASSES + "import no_such_module", "No module named 'no_such_module'"),
        (PASSES + "def test_b(): import os; os._exit(0)", "exited with 0 with no verdict"),
        (
            "def test_a(subtests):\n  with subtests.test(): pass\n"
            "  import pytest; pytest.exit('enough', returncode=0)",
            "ended pytest early",
        ),
        (PASSES + "class TestB:\n  def __init__(self): pass\n  def test_b(self): 1 / 0", "TestB"),
    ],
    ids=["empty", "skipped", "broken", "crash", "exit", "constructor"],
)
async def test_a_contract_that_does_not_run_to_its_end_fails_the_version(
    operator, contract, problem
):
    await operator.set(contract)
    error = await failure("GATE_FAILED", operator.check("v1"))
    assert problem in error.details["problem"]
    assert kinds() == ["contract_set", "gate_failed"]


async def test_a_timeout_fails_and_leaves_no_process(operator, workspace):
    script = f"setsid {SLEEP} & touch {workspace}/reached; {SLEEP}"
    for timeout in (2, 8, 30):  # a loaded machine may not get that far in time
        contract = f"import os\ndef test_hangs(): os.system({script!r})"
        await operator.set(contract, timeout=timeout, approve=True)
        with pytest.raises(SupervisorError, match=f"after {timeout} s") as caught:
            await operator.check("v1")
        assert processes.survivors() == []
        if Path("reached").exists():
            break
    error = caught.value
    assert error.code == "GATE_FAILED"
    assert f"had not finished after {timeout} s" in error.message
    assert error.details["failed"] == ["test_hangs"]


APART = """
import importlib.util, os, subprocess
from pathlib import Path
import from_outside

async def test_apart(package):
    assert await package.call("pid") != os.getpid()
    assert importlib.util.find_spec("from_inside") is None
    assert list(package.workspace.glob("*.ini")) == []
    assert not package.workspace.is_relative_to(os.environ["LIVE"])
    await package.call("run", {"script": 'test -z "$SUPERVISOR_STATE$GIT_DIR"'})
    Path(os.environ["LIVE"], "used").write_text(str(package.workspace))
    (package.workspace / "locked" / "in").mkdir(parents=True)
    (package.workspace / "locked").chmod(0)
"""


async def test_nothing_of_the_workspace_reaches_a_contract(
    operating, workspace, tmp_path, monkeypatch
):
    for name in ("conftest", "sitecustomize", "pytest", "from_inside"):
        Path(f"{name}.py").write_text("raise SystemExit('reached')")
    Path("pytest.ini").write_text("[pytest]\naddopts = --collect-only")
    Path("tmp").mkdir()
    (tmp_path / "from_outside.py").touch()
    (tmp_path / "conftest.py").write_text("raise SystemExit('reached')")
    for name, value in {
        "LIVE": workspace,
        "TMPDIR": workspace / "tmp",
        "PYTHONPATH": f"{workspace}:.:{tmp_path}",
        "PYTEST_ADDOPTS": "--collect-only",
        "PYTEST_PLUGINS": "from_inside",
        "SUPERVISOR_STATE": tmp_path / "state",
        "GIT_DIR": workspace / ".git",
    }.items():
        monkeypatch.setenv(name, str(value))
    tempfile.tempdir = None
    async with operating() as operator:
        await operator.set(APART)
        assert (await operator.check("v1")).passed
    assert not os.path.exists(Path("used").read_text())
    assert not Path("v1.pid").exists()
    assert kinds() == ["contract_set", "gate_passed"]


async def test_a_pytest_that_cannot_start_is_no_fault_of_the_version(operator, tmp_path):
    (tmp_path / "pytest.py").write_text("raise ImportError('half installed')")
    assert os.environ["PYTHONPATH"] == str(tmp_path)
    await operator.set(PASSES)
    assert "half installed" in (await failure("UNAVAILABLE", operator.promote("v1"))).message
    assert kinds() == ["contract_set"]


async def test_a_pytest_that_has_not_started_by_the_timeout_is_no_fault_of_the_version(
    operator, tmp_path
):
    (tmp_path / "pytest.py").write_text(f"import time; time.sleep({LONG})")
    await operator.set(PASSES, timeout=0.1)
    error = await failure("UNAVAILABLE", operator.promote("v1"))
    assert "had not started after 0.1 s" in error.message
    assert kinds() == ["contract_set"]


NO_ROOM = """
import resource
resource.setrlimit(resource.RLIMIT_FSIZE, ({size}, {size}))
async def test_a(package): pass
"""


@pytest.mark.parametrize(
    ("contract", "cause"),
    [
        (NO_ROOM.format(size=2048), "Cannot serve demo.py"),
        (NO_ROOM.format(size=1).replace("package", ""), "Cannot write the report"),
    ],
    ids=["for the fixture", "for the report"],
)
async def test_a_lack_of_disk_space_is_no_fault_of_the_version(operator, contract, cause):
    await operator.set(contract)
    assert cause in (await failure("UNAVAILABLE", operator.promote("v1"))).message
    assert kinds() == ["contract_set"]


async def test_a_version_that_the_fixture_cannot_start_fails_the_gate(operator):
    await operator.set("async def test_a(package): pass")
    broken = await stage(operator.runtime, b"import no_such_module")
    error = await failure("GATE_FAILED", operator.runtime.promote("demo", broken))
    assert "no_such_module" in error.message
    assert kinds() == ["contract_set", "gate_failed", "rejected"]


@pytest.mark.parametrize("ending", ["os._exit(75)", "pytest.exit('no', returncode=75)"])
async def test_a_contract_that_exits_with_75_is_no_fault_of_the_machine(operator, ending):
    await operator.set(f"import os, pytest\ndef test_a(): {ending}")
    await failure("GATE_FAILED", operator.check("v1"))


async def test_a_pytest_that_is_killed_as_it_starts_is_not_said_to_be_missing(operator, tmp_path):
    (tmp_path / "pytest.py").write_text("import os; os.kill(os.getpid(), 9)")
    await operator.set(PASSES)
    message = (await failure("UNAVAILABLE", operator.promote("v1"))).message
    assert "killed by SIGKILL" in message
    assert "install" not in message.lower()
