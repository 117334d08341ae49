"""The two ways in which a tool can settle an unknown outcome: a lookup, and running again."""

from pathlib import Path

from support.payments import (
    FAIL,
    FIVE,
    NOTHING,
    RECEIPT,
    after_acting,
    given,
    leave_unknown,
    listed,
    lookup_gives,
    outlasting_term,
    promote,
    refused,
    runs,
    story,
    unknown,
)
from support.running import appears, failure, pid_in
from support.versions import opened

# What a lookup may give that is neither a confirmation nor "no receipt", and what is said of it.
INCONCLUSIVE = {
    "Receipt({'amount': 6}, 1)": "other arguments",
    "Receipt({'amount': 5, 'to': 'bob'}, 1)": "other arguments",
    "Receipt({'amount': 5, 'tip': 1}, 1)": "other arguments",
    "Receipt({}, 1)": "other arguments",
    "Receipt({'amount': object()}, 1)": "not JSON",
    "Receipt({'amount': 5}, object())": "not JSON",
    "{'arguments': {'amount': 5}, 'value': 1}": "gave a dict",
    "False": "gave a bool",
    FAIL: "RuntimeError",
    NOTHING: "Declined",
    "throw(SupervisorError('OUTCOME_UNKNOWN', 'Down.', no_receipt=True))": "Down",
}


async def test_only_a_receipt_for_the_same_arguments_confirms(runtime):
    lookup_gives(RECEIPT)
    assert await runtime.call("pay.checked", FIVE, key="answered") == "v1 run 1"
    await leave_unknown(runtime, "pay.checked", "a")
    await failure("CONFLICT", runtime.call("pay.checked", {"amount": 6}, key="a"))
    assert not Path("asked").exists()

    for given_back, said in (INCONCLUSIVE | {"None": "no receipt"}).items():
        lookup_gives(given_back)
        assert said in (await unknown(runtime.call("pay.checked", FIVE, key="a"))).message
    lookup_gives("trio.sleep_forever()")
    await unknown(runtime.call("pay.checked", FIVE, key="a", timeout=0.5))
    assert listed() == {"a": "unknown"}

    lookup_gives(RECEIPT)
    assert await runtime.call("pay.checked", FIVE, key="a") == "from the bank"
    assert Path("asked").read_text() == "a"
    lookup_gives(FAIL)
    assert await runtime.call("pay.checked", FIVE, key="a") == "from the bank"
    assert story("a") == ["call_started", "call_unknown", "call_reconciled"]
    assert len(runs("a")) == 1


async def test_an_idempotent_tool_with_a_lookup_runs_again_only_if_there_is_no_receipt(runtime):
    for key in ("found", "missing"):
        await leave_unknown(runtime, "pay.both", key)
    for given_back in INCONCLUSIVE:
        lookup_gives(given_back)
        await unknown(runtime.call("pay.both", FIVE, key="missing"))
    lookup_gives("Receipt({'amount': 5.0, 'to': 'ann'}, None)")
    assert await runtime.call("pay.both", FIVE, key="found") is None
    lookup_gives("None")
    assert await runtime.call("pay.both", FIVE, key="missing") == "v1 run 3"


async def test_a_second_run_waits_for_the_first_ones_processes(runtime, begin, gate):
    after_acting(outlasting_term(gate))
    first = await begin(runtime.call("pay.again", FIVE, key="a"))
    pid = await pid_in("waiting")
    after_acting(f"Path('/proc/{pid}').exists() and {FAIL}")
    first.scope.cancel()
    await appears("termed")
    repeats = [await begin(runtime.call("pay.again", FIVE, key="a")) for _ in range(3)]
    await failure("BUSY", runtime.resolve("a", done=False))
    assert listed() == {"a": "running"}
    gate.open()
    assert {await repeat.result() for repeat in repeats} == {"v1 run 2"}
    assert story("a") == ["call_started", "call_unknown", "call_started", "call_done"]


async def test_nothing_done_on_a_second_run_says_nothing_of_the_first(runtime):
    await leave_unknown(runtime, "pay.again", "a")
    after_acting(NOTHING)
    error = await unknown(runtime.call("pay.again", FIVE, key="a"))
    assert "ended with TOOL_FAILED" in error.message
    assert listed() == {"a": "unknown"}
    await failure("CONFLICT", runtime.call("pay.again", {"amount": 6}, key="a"))
    after_acting("os._exit(1)")
    await refused("WORKER_LOST", "unknown", runtime.call("pay.again", FIVE, key="a"))
    after_acting("None")
    assert await runtime.call("pay.again", FIVE, key="a") == "v1 run 4"


async def test_a_rerun_needs_both_versions_idempotent_and_keeps_the_first_defaults(runtime):
    await leave_unknown(runtime, "pay.again", "declared")
    await promote(runtime, "v2", idempotent=False)
    await unknown(runtime.call("pay.again", FIVE, key="declared"))
    await leave_unknown(runtime, "pay.again", "undeclared")
    await promote(runtime, "v3", more="to: str = 'bob', express: bool = False")
    await unknown(runtime.call("pay.again", FIVE, key="undeclared"))
    assert await runtime.call("pay.again", FIVE, key="declared") == "v3 run 3"
    assert runs("declared") == [{"amount": 5, "to": "ann"}] * 2


_CONVERTING = """
import dataclasses

@dataclasses.dataclass
class Price:
    amount: int

    def __post_init__(self):
        self.amount *= 100

@tool(idempotent=True)
async def cents(ctx: Context, price: Price) -> str:
    return await act(ctx, amount=price.amount)
"""


async def test_arguments_that_change_each_time_they_are_read_are_not_run_again():
    given(extra=_CONVERTING)
    async with opened() as runtime:
        await leave_unknown(runtime, "pay.cents", "a", {"price": FIVE})
        await unknown(runtime.call("pay.cents", {"price": FIVE}, key="a"))
        await failure("CONFLICT", runtime.call("pay.cents", {"price": {"amount": 500}}, key="a"))
    assert runs("a") == [{"amount": 500}]
