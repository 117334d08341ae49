"""The report of one run of the gate, which the history keeps, and the errors made from it."""

import dataclasses
import json
from typing import Any

from supervisor._common import codes
from supervisor._gate.records import ContractRun, describe
from supervisor._store import Contract, digest_of, timestamp
from supervisor.errors import SupervisorError

_FAILURES_IN_FULL = 20


def report(package: str, digest: str, contract: Contract, run: ContractRun) -> dict[str, Any]:
    """The report's id, under the key `evidence`, is the SHA-256 of the rest of it."""
    tests = [dataclasses.asdict(test) for test in run.tests]
    for test in [test for test in tests if test["outcome"] != "passed"][_FAILURES_IN_FULL:]:
        test["message"] = ""
    facts = {
        "package": package,
        "digest": digest,
        "contract": contract.digest,
        "controls": len(contract.controls),
        "at": timestamp(),
        "passed": run.passed,
        "problem": run.problem,
        "tests": tests,
    }
    return {"evidence": digest_of(json.dumps(facts).encode()), **facts}


def summary(run: ContractRun) -> str:
    if run.passed:
        return f"{len(run.tests)} test(s) passed"
    names = ", ".join(test.name for test in run.not_passed[:_FAILURES_IN_FULL])
    if len(run.not_passed) > _FAILURES_IN_FULL:
        names += ", and more"
    return run.problem or f"{len(run.not_passed)} of {len(run.tests)} did not pass: {names}"


def failure(evidence: dict[str, Any], run: ContractRun) -> SupervisorError:
    lines = [
        f"{evidence['package']}@{evidence['digest'][:12]} failed its contract, and nothing was "
        f"changed: {summary(run)}"
    ]
    for test in run.not_passed[:_FAILURES_IN_FULL]:
        lines.append(f"  {test.name} {describe(test)}".replace("\n", "\n    "))
    failed = [test.name for test in run.not_passed]
    return SupervisorError(codes.GATE_FAILED, "\n".join(lines), failed=failed, **evidence)


def distrust(package: str, misses: list[dict[str, str]], consequence: str) -> SupervisorError:
    """The error for a contract that has failed to catch some of its controls."""
    lines = [f"The contract of {package} does not catch its controls. {consequence}"]
    lines += [
        f"  {m['digest'][:12]}::{m['test']}: {m['why']}".replace("\n", "\n    ") for m in misses
    ]
    return SupervisorError(codes.GATE_UNTRUSTED, "\n".join(lines), package=package, controls=misses)
