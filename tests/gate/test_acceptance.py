"""A person's acceptance of a pass, and how long it stays valid."""

import contextlib
from pathlib import Path

import pytest

from supervisor._common.location import Location
from supervisor._store import contracts
from supervisor._store.store import Store
from support.running import failure
from support.versions import digest, kinds


async def test_passing_acceptance_and_promotion_are_three_steps(operator, simulated):
    await operator.set(simulated, needs_acceptance=True)
    evidence = (await failure("APPROVAL_REQUIRED", operator.promote("v1"))).details["evidence"]
    await failure("NOT_FOUND", operator.accept(digest("v1")))
    await failure("INVALID_ARGUMENT", operator.accept(""))
    await operator.accept(evidence[:12].upper())
    await operator.promote("v1")
    assert kinds() == ["contract_set", "gate_passed", "accepted", "gate_passed", "promoted"]

    Path("v1.bad").touch()
    failed = (await failure("GATE_FAILED", operator.check("v1"))).details["evidence"]
    for outdated in (evidence, failed):
        await failure("CONFLICT", operator.accept(outdated))


@pytest.mark.parametrize(
    ("story", "awaits"),
    [
        ("gate_passed v1", True),
        ("gate_passed v1, accepted v1, gate_passed v1", False),
        ("gate_passed v1, accepted v1, gate_failed v2, gate_passed v1", False),
        ("gate_passed v2, accepted v2, gate_passed v1", True),
        ("gate_passed v1, accepted v1, gate_failed v1, gate_passed v1", True),
        ("gate_passed v1, accepted v1, contract_set, gate_passed v1", True),
        ("gate_passed v1, contract_set", False),
    ],
)
def test_acceptance_holds_for_one_version_under_one_contract_until_it_fails(story, awaits):
    terms = contracts.Contract("c" * 64, (), True, 1).as_json()
    with contextlib.closing(Store(Location("."))) as store:
        for step in ("contract_set", *story.split(", ")):
            kind, _, label = step.partition(" ")
            store.record(kind, "demo", digest(label) if label else None, actor="t", details=terms)
        assert contracts.awaits_acceptance(store.history, "demo", digest("v1")) == awaits
