"""A hold that changes, or does not, while the gate runs."""

from pathlib import Path

import pytest

from support.running import appears, failure
from support.versions import digest, kinds, recorded


@pytest.fixture
def gating(operator, simulated, gate, begin):
    """Begins a promotion of v2 with a hold's token, and returns both while its gate waits."""

    async def gating():
        Path("held").write_text(f"touch gating; {gate.wait}")
        await operator.set(simulated)
        token = (await operator.runtime.hold(["demo"], "ada", 3600)).token
        promotion = await begin(operator.promote("v2", token=token))
        await appears("gating")
        return promotion, token

    return gating


async def test_a_hold_that_expires_during_the_gate_stops_the_promotion(operator, gating, gate):
    promotion, token = await gating()
    await operator.runtime.renew(token, 1e-9)
    gate.open()
    assert "expired" in (await failure("FENCED", promotion.result())).message
    assert (recorded().digest, kinds()[-1]) == (None, "gate_passed")
    assert not Path("v2.pid").exists()


async def test_a_hold_that_is_renewed_during_the_gate_lets_the_promotion_through(
    operator, gating, gate
):
    promotion, token = await gating()
    await operator.runtime.renew(token)
    gate.open()
    assert await promotion.result() == digest("v2")
    assert await operator.runtime.call("demo.which") == "v2"
    assert kinds()[-3:] == ["renewed", "gate_passed", "promoted"]
