"""A canary under a contract."""

from pathlib import Path

from support.canaries import until_decided
from support.running import failure
from support.versions import digest, given, kinds, recorded


async def test_a_canary_passes_the_gate_first_and_only_once(operator, simulated):
    await operator.set(simulated)
    await operator.promote("v1")
    Path("v2.bad").touch()
    await failure("GATE_FAILED", operator.promote("v2", canary=100))
    assert not Path("v2.pid").exists()
    await operator.promote("v3", canary=100, canary_calls=1)
    assert await operator.runtime.call("demo.which") == "v3"
    await until_decided(operator.runtime)
    assert kinds()[-3:] == ["gate_passed", "canary_started", "promoted"]


async def test_a_canary_that_fails_a_later_contract_is_withdrawn(operator, simulated):
    await operator.promote("v1")
    await operator.promote("v2", canary=100, canary_calls=1)
    await operator.set(simulated)
    Path("v2.bad").touch()
    await operator.runtime.call("demo.which")
    await until_decided(operator.runtime)
    assert kinds()[-3:] == ["gate_failed", "rejected", "canary_withdrawn"]
    assert recorded().serving == [digest("v1")]


async def test_a_later_contract_that_needs_acceptance_puts_its_promotion_off(operating, simulated):
    given("v1")
    async with operating() as operator:
        await operator.promote("v2", canary=100, canary_calls=1)
        await operator.set(simulated, needs_acceptance=True)
        await operator.runtime.call("demo.which")
        await until_decided(operator.runtime)
        assert recorded().serving == [digest("v1"), digest("v2")]
        [event] = (await operator.runtime.history(limit=1)).events
        await operator.accept(event.details["evidence"])
    async with operating() as operator:
        await operator.promote("v2")
    assert kinds()[-3:] == ["gate_passed", "accepted", "promoted"]
