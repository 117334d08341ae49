"""Turns the report of a contract's process into a verdict.

The report has one JSON object a line, each written as it happens. Anything in doubt counts against
the version: a test with no outcome, a skip, a damaged line, or a run that did not finish.
"""

import contextlib
import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, get_args

# If the machine caused the run to fail, its last line of output starts with this. The report cannot
# say so, since the disk may be full. Nor can the exit status, since a contract can choose any.
MACHINE_FAULT = "supervisor gate: the machine failed: "

# "failed" is an assertion of the test's own. Any other exception is an "error".
Outcome = Literal["passed", "failed", "error", "skipped", "xfailed", "unfinished"]


@dataclass(frozen=True)
class TestResult:
    name: str
    outcome: Outcome
    message: str = ""


@dataclass
class ContractRun:
    """One run of a contract. `problem` is whatever makes the whole run invalid, such as a crash."""

    tests: list[TestResult] = field(default_factory=list)
    problem: str | None = None
    started: bool = False  # until pytest has started, neither contract nor version is to blame
    finished: bool = False
    secret_keys: set[str] = field(default_factory=set)  # of settings, as the version declares

    @property
    def not_passed(self) -> list[TestResult]:
        return [test for test in self.tests if test.outcome != "passed"]

    @property
    def passed(self) -> bool:
        return bool(self.tests) and self.finished and not (self.problem or self.not_passed)

    def why_not_caught(self) -> str | None:
        """For a run against a control: `None` if the test caught it, and else the reason."""
        if self.problem or not self.finished:
            return self.problem or "pytest did not finish"
        for test in self.not_passed:
            if test.outcome != "failed":
                return f"no assertion of the test's caught it: {describe(test)}"
        return None if self.not_passed else "the test passed"


def describe(test: TestResult) -> str:
    outcome = "did not finish" if test.outcome == "unfinished" else test.outcome
    return ": ".join(filter(None, (outcome, test.message)))


def read(lines: Iterable[bytes]) -> ContractRun:
    """A test has passed only if a line says so, and no line gives it another outcome."""
    run, damaged = ContractRun(), False
    tests: dict[str, TestResult] = {}
    for line in lines:
        record = _parsed(line)
        match record:
            case {"secret_keys": [*keys]}:  # any line may have them
                run.secret_keys.update(map(str, keys))
        match record:
            case {"collected": str(name)}:
                tests.setdefault(name, TestResult(name, "unfinished"))
            case {"test": str(name), "outcome": outcome, "message": str(message)} if (
                outcome in get_args(Outcome)
            ):
                earlier = tests[name].outcome if name in tests else "unfinished"
                is_error_after_failure = earlier == "failed" and outcome == "error"
                if earlier in ("unfinished", "passed") or is_error_after_failure:
                    tests[name] = TestResult(name, outcome, message)
            case {"problem": str(problem)}:
                run.problem = run.problem or problem
            case {"started": True}:
                run.started = True
            case {"finished": True}:
                run.finished = True
            case _:
                damaged = True
    # The damaged line may have been a failure. If the run did not finish, the runner says why.
    if damaged and run.finished:
        run.problem = run.problem or "a line of the contract's report is damaged"
    run.tests = list(tests.values())
    return run


def _parsed(line: bytes) -> object:
    with contextlib.suppress(ValueError, RecursionError):
        return json.loads(line)
    return None
