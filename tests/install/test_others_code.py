"""`supervisor.subprocess` under code that others wrote: CPython's tests, nox and pre-commit."""

import importlib.util
import json
import os
import re
import signal
import sys
from pathlib import Path

import pytest

from support import processes
from support.manual import ROOT
from support.running import SLEEP, UNTIL_ASLEEP

pytestmark = [pytest.mark.install, pytest.mark.others]

# While the tests are imported, their `subprocess` is ours. Afterwards the name is the standard
# module's again, so that what they patch by that name reaches the code that we inherit.
RUN_CPYTHONS_TESTS = """
import json, subprocess, sys, unittest, unittest.mock
if sys.argv[1] == "ours":
    from supervisor import subprocess as ours
    sys.modules["subprocess"] = ours
from test import test_subprocess
sys.modules["subprocess"] = subprocess
assert (test_subprocess.subprocess is subprocess) == (sys.argv[1] != "ours")

class Result(unittest.TestResult):
    passed = set()
    def addSuccess(self, test):
        self.passed.add(test.id())

unittest.defaultTestLoader.loadTestsFromModule(test_subprocess).run(Result())
with open("passed.json", "w") as file:
    json.dump(sorted(Result.passed), file)
"""

LEAK = f"setsid {SLEEP} >/dev/null 2>&1 & {UNTIL_ASLEEP}"

NOXFILE = f"""
import nox

@nox.session
def work(session):
    session.install("iniconfig")
    found = session.run("python", "-c", "import iniconfig; print('found')", silent=True)
    session.log(f"It was {{found.strip()}}.")
    session.run("sh", "-c", {LEAK + "; exit 3"!r}, external=True, success_codes=[3])

@nox.session(python=False)
def fails(session):
    session.run("sh", "-c", "echo the reason; exit 4", silent=True)
"""

HOOKS = [
    {"id": "shouts", "entry": "sed -i s/two/TWO/", "files": "notes"},
    {"id": "leaks", "entry": "sh leak.sh", "always_run": True},
    {"id": "colours", "entry": "sh -c 'test -t 1'", "always_run": True},
]


def test_cpythons_own_tests_pass_but_for_those_that_the_manual_explains(run, tmp_path):
    if not (importlib.util.find_spec("test") and importlib.util.find_spec("test.test_subprocess")):
        pytest.skip("needs a Python with its tests: on Debian, libpython3-testsuite")
    passed = {}
    for module in ("standard", "ours"):
        run(sys.executable, "-c", RUN_CPYTHONS_TESTS, module, cwd=tmp_path)
        passed[module] = set(json.loads((tmp_path / "passed.json").read_text()))
    failed = passed["standard"] - passed["ours"]
    print(f"{len(failed)} of {len(passed['standard'])} failed: {sorted(failed)}")
    explained = re.findall(r"`(test_\w+)`", (ROOT / "docs/reference/subprocess.md").read_text())
    assert len(passed["standard"]) > 150
    assert len(failed) <= 8
    assert {name.rpartition(".")[2] for name in failed} <= set(explained)
    processes.block_until(lambda: processes.alive() == [])  # some tests start processes and go on


def change_the_import(venv, package):
    """This is the only edit that is made to the program."""
    edits = 0
    for path in venv.location_of(package).parent.rglob("*.py"):
        ours = "from supervisor import subprocess"
        source, count = re.subn(r"(?m)^import subprocess$", ours, path.read_text())
        path.write_text(source)
        edits += count
    assert edits


def before_and_after(venv, package, work):
    """What `work` gives with the program as it is, and changed. Only the first may leak."""
    before = work()
    (leaked,) = processes.alive()
    os.kill(leaked.pid, signal.SIGKILL)
    processes.block_until(lambda: processes.alive() == [])
    change_the_import(venv, package)
    after = work()
    assert processes.alive() == []
    return before, after


def test_nox_does_the_same_work_and_leaves_nothing(venv, wheel, run):
    venv.install(wheel, "nox")
    (venv.workspace / "noxfile.py").write_text(NOXFILE)

    def work():
        printed = run("sh", "-c", '"$0" 2>&1', venv.bin / "nox", cwd=venv.workspace, status=1)
        return re.sub(r" in [\w ]+ (second|minute)s?|, took .*", "", printed)

    before, after = before_and_after(venv, "nox", work)
    assert after == before
    for part in ("It was found.", "work: success", "exit code 4", "the reason"):
        assert part in after


def test_pre_commit_does_the_same_work_and_leaves_nothing(venv, wheel, run, tmp_path):
    venv.install(wheel, "pre-commit")
    hooks = [hook | {"name": hook["id"], "language": "system"} for hook in HOOKS]
    config = {"repos": [{"repo": "local", "hooks": hooks}]}
    (venv.workspace / ".pre-commit-config.yaml").write_text(json.dumps(config))
    (venv.workspace / "leak.sh").write_text(LEAK)
    notes = Path(venv.workspace, "notes.txt")

    def work():
        notes.write_text("two\n")
        argv = (venv.bin / "pre-commit", "run", "--all-files", "--color=always")
        printed = run(*argv, cwd=venv.workspace, status=1, PRE_COMMIT_HOME=str(tmp_path / "home"))
        return re.findall("Passed|Failed|files were modified", printed), notes.read_text()

    before, after = before_and_after(venv, "pre_commit", work)
    assert after == before == (["Failed", "files were modified", "Passed", "Passed"], "TWO\n")
