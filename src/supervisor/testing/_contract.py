"""The process in which the gate runs a contract.

`_gate.runner` starts it, and it runs pytest on the contract with fixed settings. No configuration
file, `conftest.py` or installed plugin is loaded, so nothing but the contract decides the verdict.

pytest's exit status is not enough for that verdict: it is 0 after a skip or an expected failure,
and a contract can exit with any status it likes. So a plugin, `_Recorder`, writes a line to a
report file for each thing that happens, and `_gate.records` judges those lines. Each is flushed at
once, so that the report also shows how far a run had come when it crashed or timed out.

The recorder tells an assertion in the test's own body ("failed") from any other exception
("error"). Only the first proves that a test catches a known-bad version.
"""

import inspect
import json
import os
import sys
import traceback
import unittest
from collections.abc import Generator, Iterator
from types import FrameType
from typing import Any, TextIO

import pytest

from supervisor._gate import MACHINE_FAULT
from supervisor.errors import SupervisorError
from supervisor.testing._package import MachineFault, Provisions

Frames = tuple[tuple[FrameType, int], ...]

_MESSAGE_CHARACTERS = 2000
_FAULT_CHARACTERS = 400  # the whole line must fit in the end of the output that the gate keeps
_OPTIONS = [
    *("--config-file", os.devnull, "--rootdir", ".", "--noconftest", "--import-mode=importlib"),
    *("-p", "pytest_trio.plugin", "-o", "trio_mode=true", "-p", "supervisor.testing._plugin"),
    *("-p", "no:cacheprovider", "--quiet", "--tb=line", "--show-capture=no", "--color=no"),
    # `assert package.call(...)`, with no `await`, would otherwise pass whatever the version does.
    *("-W", "error:coroutine:RuntimeWarning"),
    *("-W", "error::pytest.PytestUnraisableExceptionWarning"),
]


class _Recorder:
    """Writes what `supervisor._gate.records` reads."""

    def __init__(self, file: TextIO, provisions: Provisions) -> None:
        self.machine_fault: str | None = None
        self._file = file
        self._provisions = provisions

    def write(self, **record: object) -> None:
        # Any message may quote a value that only the version under test declares secret.
        if keys := self._provisions.declared_secret:
            record["secret_keys"] = sorted(keys)
        try:
            print(json.dumps(record), file=self._file, flush=True)
        except OSError as error:
            self.machine_fault = f"Cannot write the report: {error}"

    def pytest_sessionstart(self) -> None:
        self.write(started=True)

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        """pytest also calls this for `pytest.exit`, which may exit with the status 0."""
        self.write(problem=f"the contract ended pytest early: {_message(excinfo.value)}")

    def pytest_pycollect_makeitem(self, name: str, obj: object) -> None:
        """Report a test class with a constructor, which pytest would skip with only a warning."""
        if not (isinstance(obj, type) and name.startswith("Test")):
            return
        if issubclass(obj, unittest.TestCase) or not getattr(obj, "__test__", True):
            return
        has_tests = any(n[:4] == "test" and callable(getattr(obj, n, None)) for n in dir(obj))
        makers = ("__init__", "__new__")
        if has_tests and any(getattr(obj, n) is not getattr(object, n) for n in makers):
            self.write(problem=f"pytest cannot run the tests of {name}, which has a constructor")

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        self.write(collected=_name(item))

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.skipped:
            self.write(problem="the contract skips itself")
        elif report.failed:
            why = report.longreprtext[-_MESSAGE_CHARACTERS:]
            self.write(problem=f"the contract cannot be loaded:\n{why}")

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        error = call.excinfo.value if call.excinfo else None
        for leaf, _ in _leaves(error) if error else ():
            if isinstance(leaf, MachineFault):
                self.machine_fault = item.session.shouldfail = leaf.message.partition("\n")[0]
        outcome: str = report.outcome
        if hasattr(report, "wasxfail"):
            outcome = "xfailed"
        elif report.failed and not (error and _is_own_assertion(error, item)):
            outcome = "error"
        # Record a pass only at teardown, since each subtest has its own "call" report.
        if outcome != "passed" or call.when == "teardown":
            self.write(test=_name(item), outcome=outcome, message=_message(error))
        return report


def _name(item: pytest.Item) -> str:
    return item.nodeid.partition("::")[2]


def _leaves(error: BaseException, outer: Frames = ()) -> Iterator[tuple[BaseException, Frames]]:
    """Yield each exception that is not a group, with all the frames that it passed through."""
    frames = (*outer, *traceback.walk_tb(error.__traceback__))
    if isinstance(error, BaseExceptionGroup):
        for each in error.exceptions:
            yield from _leaves(each, frames)
    else:
        yield error, frames


def _is_own_assertion(error: BaseException, item: Any) -> bool:
    """Whether the test's body raised it. Async fixtures run in the same phase, and do not count."""
    function = inspect.unwrap(getattr(item.parent.obj, item.originalname))
    return all(
        isinstance(leaf, AssertionError | pytest.fail.Exception)
        and any(frame.f_code is getattr(function, "__code__", None) for frame, _ in frames)
        for leaf, frames in _leaves(error)
    )


def _message(error: BaseException | None) -> str:
    """Describe an error with its line in the contract. A traceback could reveal secrets."""
    if error is None:
        return ""
    leaf, frames = next(_leaves(error))
    lines = [
        n for frame, n in frames if os.path.basename(frame.f_code.co_filename) == "contract.py"
    ]
    where = f"line {lines[-1]}: " if lines else ""
    text = str(leaf)
    if isinstance(leaf, pytest.PytestUnraisableExceptionWarning):  # its text is a traceback
        text = str(leaf.__cause__ or text.partition("\n")[0])
    elif not (text and isinstance(leaf, AssertionError | SupervisorError)):
        text = f"{type(leaf).__name__}: {text}".removesuffix(": ")
    return (where + text)[:_MESSAGE_CHARACTERS].encode(errors="backslashreplace").decode()


def main() -> None:
    report, version, selected = sys.argv[1:]
    # To explain `assert os.environ.get("A")`, pytest would quote other variables' values too.
    type(os.environ).__repr__ = lambda _: "os.environ"  # type: ignore[method-assign]
    provisions = Provisions(**json.load(sys.stdin))
    with open(report, "w") as file:
        recorder = _Recorder(file, provisions)
        arguments = [*_OPTIONS, f"--supervisor-package={version}", selected]
        status = pytest.main(arguments, [recorder, provisions])
        recorder.write(finished=True)
        if recorder.machine_fault:
            print(f"\n{MACHINE_FAULT}{recorder.machine_fault[:_FAULT_CHARACTERS]}", flush=True)
            status = os.EX_TEMPFAIL
        os._exit(status)  # a thread that the contract left must not hold the verdict up
