"""Shows that the guarantees' tests can fail: breaks one mechanism at a time in a scratch copy."""

import argparse
import os
import re
import shutil
import site
import subprocess
import sys
import sysconfig
import tempfile
import time
import tomllib
import venv
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

import trio

from supervisor.errors import ExecError
from supervisor.exec import Supervisor, open_supervisor

ROOT = Path(__file__).resolve().parents[1]
TABLE = ROOT / "scripts" / "sabotage.toml"
COPIED = ("src", "hashes", "scripts", "tests")
AT_ONCE = 4
# These come of a sabotage that is itself broken, or of a hang, and show nothing about the test.
ACCIDENT = re.compile(
    r"\b(Import|ModuleNotFound|Syntax|Name|UnboundLocal|Attribute|Type)Error: .*|Failed: Timeout.*"
)
# A test's own exception, also inside the group that a nursery makes of it.
RAISED = re.compile(r"^[ |E]*([\w.]+(?:Error|Failed): .*)", re.MULTILINE)


@dataclass(frozen=True)
class Sabotage:
    name: str
    file: str
    old: str
    new: str
    test: str
    slow: bool = False

    def applied(self, root: Path) -> str:
        """The broken source. Raises `ValueError` if the table no longer fits the code."""
        source = (root / self.file).read_text()
        if (count := source.count(self.old)) != 1:
            raise ValueError(f"its text is in {self.file} {count} times, and must be once")
        broken = source.replace(self.old, self.new)
        if not self.file.endswith(".py"):  # for C, the compiler will refuse what cannot run
            return broken
        # A guard that dies of a misspelt name would turn any test red, and not say why.
        ruff = [Path(sys.executable).with_name("ruff"), "check", "--select=F821", "-"]
        if (lint := subprocess.run(ruff, input=broken, text=True, capture_output=True)).returncode:
            raise ValueError(
                f"what it makes of {self.file} cannot run:\n{lint.stdout}{lint.stderr}"
            )
        return broken


@dataclass(frozen=True)
class Verdict:
    outcome: str  # "green", "red", or "error" for a run that shows neither
    summary: str = ""
    output: str = ""


def copy_project(original: Path, root: Path) -> Path:
    """Returns the Python of a new environment, whose every interpreter imports the copy."""
    for name in COPIED:
        ignored = shutil.ignore_patterns("node_modules")
        shutil.copytree(original / name, root / name, symlinks=True, ignore=ignored)
    shutil.copy(original / "pyproject.toml", root)
    venv.create(root / ".venv", symlinks=True)
    # As plain paths, whose own .pth files are not read: one of those leads to the checkout.
    paths = [str(root / "src"), *site.getsitepackages()]
    libraries = sysconfig.get_path("purelib", "venv", {"base": root / ".venv"})
    Path(libraries, "copy.pth").write_text("\n".join(paths))
    return root / ".venv" / "bin" / "python"


class Copy:
    """A copy of the project, which can be broken and tested."""

    def __init__(self, runner: Supervisor, original: Path, root: Path) -> None:
        self.root = root
        self._runner = runner
        self._python = copy_project(original, root)

    async def _run(self, *arguments: str | Path, check: bool = False) -> str:
        """Under the checkout's own keepers, which end whatever a broken copy leaks."""
        result = await self._runner.exec(
            [self._python, *arguments],
            cwd=self.root,
            env=dict.fromkeys(["PYTHONPATH", "PYTHONDONTWRITEBYTECODE", "PYTEST_ADDOPTS"]),
            timeout=600,
            grace=0,
            merge_stderr=True,
            errors="replace",
            tail_bytes=1000,
            check=check,
        )
        return result.stdout

    async def imports_itself(self) -> bool:
        """Workers, guards and starters are all found from the host's `supervisor`."""
        where = await self._run("-c", "import supervisor; print(supervisor.__file__)", check=True)
        return Path(where.strip()).is_relative_to(self.root)

    async def apply(self, sabotage: Sabotage) -> None:
        (self.root / sabotage.file).write_text(sabotage.applied(self.root))
        if sabotage.file.startswith("src/packages/"):  # a runtime takes starters from hashes/
            await self._run("scripts/publish.py", check=True)
        if sabotage.file.endswith(".c"):
            await self._run("scripts/build_keeper.py", check=True)

    async def test(self, tests: list[str], *options: str) -> Verdict:
        report = self.root / "report.xml"
        options += ("-q", "--tb=short", f"--junitxml={report}", f"--basetemp={self.root}/tmp")
        try:
            output = await self._run("-m", "pytest", *options, *tests)
        except ExecError as error:
            return Verdict("error", error.message)
        return Verdict(*judge(report.read_text() if report.exists() else "<none/>"), output)


def judge(report: str) -> tuple[str, str]:
    """The outcome of a JUnit report, and why. Only a failure in a test's own body is red."""
    results = ElementTree.fromstring(report)
    failures = list(results.iter("failure"))
    for failure in failures:
        if accident := ACCIDENT.search(failure.text or ""):
            return "error", accident[0]
    if failures:
        raised = RAISED.search(failures[0].text or "")
        return "red", raised[1] if raised else failures[0].get("message", "")
    for other in (*results.iter("error"), *results.iter("skipped")):
        return "error", f"{other.tag}: {other.get('message')}"
    return ("error", "no test ran") if results.find(".//testcase") is None else ("green", "")


def chosen(names: list[str]) -> list[Sabotage]:
    table = tomllib.loads(TABLE.read_text())
    if unknown := sorted(set(names) - table.keys()):
        sys.exit(f"There is no sabotage {', '.join(unknown)}. Choose from: {', '.join(table)}.")
    sabotages = [Sabotage(name, **table[name]) for name in names or table]
    misfits = []
    for sabotage in sabotages:
        try:
            sabotage.applied(ROOT)
        except (OSError, ValueError) as error:
            misfits.append(f"{sabotage.name}: {error}")
    if misfits:
        sys.exit("\n".join([*misfits, f"Mend {TABLE.relative_to(ROOT)}."]))
    return sabotages


async def run_all(sabotages: list[Sabotage], scratch: Path) -> str | None:
    """What went wrong, if anything did."""
    missed = []

    async def attempt(sabotage: Sabotage) -> None:
        began = time.monotonic()
        copy = Copy(runner, unbroken.root, scratch / sabotage.name)
        await copy.apply(sabotage)
        verdict = await copy.test([sabotage.test])
        seconds, summary = time.monotonic() - began, verdict.summary.partition("\n")[0]
        print(f"{verdict.outcome:5} {seconds:3.0f} s  {sabotage.name:22} {summary:.100}")
        if verdict.outcome != "red":
            missed.append(sabotage.name)
            print(sabotage.test, verdict.output, sep="\n")

    async def take_turns() -> None:
        for sabotage in waiting:
            await attempt(sabotage)

    async with open_supervisor() as runner:
        unbroken = Copy(runner, ROOT, scratch / "unbroken")
        if not await unbroken.imports_itself():
            return "The scratch copy imports `supervisor` from elsewhere, so nothing was tried."
        tests = sorted({sabotage.test for sabotage in sabotages})
        workers = min(len(tests) // AT_ONCE, os.cpu_count() or 1, AT_ONCE)
        verdict = await unbroken.test(tests, f"-n{workers}", "--dist=worksteal")
        if verdict.outcome != "green":
            return f"{verdict.output}\nThe tests are not green unbroken: {verdict.summary}"
        print(f"{len(tests)} test(s) are green in the unbroken copy.")
        waiting = (sabotage for sabotage in sabotages if not sabotage.slow)
        async with trio.open_nursery() as nursery:
            for sabotage in sabotages:
                if sabotage.slow:
                    nursery.start_soon(attempt, sabotage)
            for _ in range(AT_ONCE):
                nursery.start_soon(take_turns)
    print(f"{len(sabotages) - len(missed)} of {len(sabotages)} sabotage(s) were caught.")
    return f"Not caught: {', '.join(missed)}." if missed else None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"entries of {TABLE.name}; by default all")
    parser.add_argument("--check", action="store_true", help="only see that they fit the source")
    options = parser.parse_args()
    sabotages = chosen(options.names)
    if options.check:
        return
    with tempfile.TemporaryDirectory(prefix="sabotage-") as scratch:
        problem = trio.run(run_all, sabotages, Path(scratch).resolve())
    sys.exit(problem)


if __name__ == "__main__":
    main()
