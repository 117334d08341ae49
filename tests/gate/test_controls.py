"""Known-bad versions, which test the contract."""

from pathlib import Path

import pytest

from support.running import failure
from support.versions import digest, kinds

CONTROL = [("known", "test_label")]


async def test_a_contract_that_stops_catching_its_control_promotes_nothing(operator, simulated):
    Path("known.bad").touch()
    await operator.set(simulated, CONTROL)
    Path("known.bad").unlink()
    error = await failure("GATE_UNTRUSTED", operator.promote("v1"))
    miss = {"digest": digest("known"), "test": "test_label", "why": "the test passed"}
    assert error.details["controls"] == [miss]
    Path("known.bad").touch()
    await operator.promote("v1")
    assert kinds() == ["contract_set", "gate_untrusted", "gate_passed", "promoted"]
    await failure("NOT_FOUND", operator.runtime.promote("demo", digest("known")))


async def test_an_untrusted_first_contract_stands_and_a_replacement_does_not(operator):
    first = "async def test_a(package): assert await package.call('no_such_tool')"
    error = await failure("GATE_UNTRUSTED", operator.set(first, [("known", "test_a")]))
    assert "It is set" in error.message
    assert "NOT_FOUND" in error.details["controls"][0]["why"]
    second, misnamed = "def test_b(): assert False", [("known", "test_c")]
    error = await failure("APPROVAL_REQUIRED", operator.set(second, misnamed))
    assert "added: test_b\n  dropped: test_a" in error.message
    error = await failure("GATE_UNTRUSTED", operator.set(second, misnamed, approve=True))
    assert "has no test test_c" in error.message
    assert kinds() == ["contract_set", "gate_untrusted", "gate_untrusted"]


@pytest.mark.parametrize(
    ("code", "terms"),
    [
        ("TOO_LARGE", {"controls": [(f"v{n}", "test_a") for n in range(33)]}),
        ("INVALID_ARGUMENT", {"controls": [("known", " ")]}),
        ("INVALID_ARGUMENT", {"timeout": 0}),
        ("INVALID_ARGUMENT", {"timeout": 3601}),
    ],
)
async def test_terms_out_of_bounds_set_nothing(operator, code, terms):
    await failure(code, operator.set("def test_a(): pass", **terms))
    assert kinds() == []
