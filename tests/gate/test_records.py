"""How the lines that a contract's process writes become a verdict."""

import json

import pytest

from supervisor._gate import evidence, records
from supervisor._store.contracts import Contract

FINISHED = {"finished": True}


def told(name, *outcomes):
    return [{"collected": name}, *({"test": name, "outcome": o, "message": o} for o in outcomes)]


def read(*written):
    return records.read(json.dumps(each).encode() for each in written)


@pytest.mark.parametrize(
    ("written", "passed", "caught"),
    [
        ([*told("a", "passed"), FINISHED], True, False),
        ([*told("a", "failed", "passed"), FINISHED], False, True),
        ([*told("a[1]", "passed"), *told("a[2]", "failed"), FINISHED], False, True),
        ([*told("a[1]", "error"), *told("a[2]", "failed"), FINISHED], False, False),
        ([*told("a", "failed", "error"), FINISHED], False, False),
        ([*told("a", "error", "failed"), FINISHED], False, False),
        ([*told("a", "skipped", "passed"), FINISHED], False, False),
        ([*told("a", "xfailed", "passed"), FINISHED], False, False),
        ([*told("a", "passed"), *told("b"), FINISHED], False, False),
        ([*told("a", "passed"), {"problem": "spoilt"}, FINISHED], False, False),
        ([*told("a", "failed"), {"problem": "spoilt"}, FINISHED], False, False),
        (told("a", "passed"), False, False),
        (told("a", "failed"), False, False),
        ([FINISHED], False, False),
    ],
)
def test_only_a_complete_run_passes_a_version_or_catches_a_control(written, passed, caught):
    run = read(*written)
    assert (run.passed, run.why_not_caught() is None) == (passed, caught)


def test_a_torn_line_counts_for_nothing():
    run = records.read([b'{"collected": "a"}\n', b'{"test": "a", "outcome": "passed", "mess'])
    assert [test.outcome for test in run.tests] == ["unfinished"]


def test_a_long_report_names_every_failure_and_explains_the_first_twenty():
    run = read(*(line for n in range(21) for line in told(f"t{n}", "failed")), FINISHED)
    report = evidence.report("demo", "a" * 64, Contract("b" * 64, (), False, 1), run)
    assert [bool(test["message"]) for test in report["tests"]] == [True] * 20 + [False]
    error = evidence.failure(report, run)
    assert len(error.details["failed"]) == 21
    assert "t19, and more" in error.message
