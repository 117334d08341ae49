"""No damage to a contract's report turns a failure into a pass."""

import json

from hypothesis import example, given
from hypothesis import strategies as st

from fuzz.inputs import EDITS, JSON, LETTERS, edited, examples
from supervisor._gate import evidence, records
from supervisor._store.contracts import Contract

OUTCOMES = st.sampled_from(["passed", "passed", "failed", "error", "skipped", "xfailed"])
TESTS = st.dictionaries(st.text(LETTERS, max_size=4), OUTCOMES, min_size=1, max_size=3)


def written(tests):
    """As the recorder has it: a test that failed still passes its teardown."""
    lines = [{"started": True}, *({"collected": name} for name in tests)]
    for name, outcome in tests.items():
        lines += [{"test": name, "outcome": o, "message": ""} for o in {outcome: 0, "passed": 0}]
    return [json.dumps(line).encode() for line in [*lines, {"finished": True}]]


def explain(run):
    report = evidence.report("demo", "a" * 64, Contract("b" * 64, (), False, 1), run)
    return evidence.failure(report, run), run.why_not_caught()


@examples(40)
@given(TESTS, st.integers(1, 1000))
def test_a_whole_report_reads_back_and_no_part_of_one_passes(tests, lost):
    run = records.read(written(tests))
    assert {test.name: test.outcome for test in run.tests} == tests
    assert run.passed == (set(tests.values()) == {"passed"})
    torn = records.read(b"\n".join(written(tests))[:-lost].split(b"\n"))
    assert not torn.passed
    assert torn.why_not_caught()


@examples(80)
@given(TESTS, st.integers(0, 20), EDITS)
@example({"a": "failed"}, 2, [(0, 1, b"")])
def test_a_damaged_line_hides_no_failure(tests, index, edits):
    lines = written(tests)
    index %= len(lines)
    lines[index] = edited(lines[index], edits)
    run = records.read(b"\n".join(lines).split(b"\n"))
    assert not run.passed or set(tests.values()) == {"passed"}
    explain(run)


@examples(30)
@given(
    st.fixed_dictionaries({"test": st.just("a"), "outcome": JSON, "message": st.just("")}) | JSON
)
def test_a_line_of_another_shape_spoils_the_run(stray):
    for line in (json.dumps(stray).encode(), b"[" * 100_000):
        run = records.read([line, *written({"a": "passed"})])
        assert not run.passed
        explain(run)
