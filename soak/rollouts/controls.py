"""Plants a fault for each check of the phase `rollouts`. `soak/controls.py` runs them."""

from functools import partial
from random import Random

from soak.rollouts.clients import PythonClient
from soak.rollouts.phase import Rollouts
from soak.verdict import eventually, require
from supervisor._api.packages import PromoteRequest


def planted(rig):
    """Yields the words of each complaint that is due, and the check that must make it."""
    rollouts = Rollouts(rig, Random(0), [PythonClient])
    yield from _in_the_record(rollouts)
    yield from _in_the_packages(rollouts)
    yield "made a flawed version active", partial(rig.changes.audit, 0)
    rollouts.close()


def _in_the_record(rollouts):
    record, traffic = rollouts.record, rollouts.traffic
    traffic.call(traffic.clients[0], "alpha")
    (call,) = traffic.calls
    true = {"id": call.id, "tool": "alpha.answer", "digest": call.digest, "error": None}
    true |= {"caller": "via python", "commands": []}

    def audit(calls, *forged):
        record.entries[:] = [true | each for each in forged]
        record.audit(calls, had_kills=False)

    eventually(lambda: record.read_on() or require(record.entries, "a call was not recorded"))
    yield "the record lacks 1", partial(audit, [call])
    yield "in the record twice", partial(audit, [call], {}, {})
    yield "misreports", partial(audit, [call], {"digest": "0" * 64})
    yield "a success that nobody got", partial(audit, [call._replace(error="TOOL_FAILED")], {})
    yield "a failure of a sound version", partial(audit, [], {"error": "WORKER_LOST"})
    bad = {"error": "TOOL_FAILED", "digest": rollouts.versions.new("always fails")}
    yield "failures that nobody got", partial(audit, [], bad)


def _in_the_packages(rollouts):
    """We change them behind the operator's back."""
    operator, versions, traffic = rollouts.operator, rollouts.versions, rollouts.traffic
    before, call = operator.state, partial(traffic.call, traffic.clients[0], "alpha")

    def promote(flaw=None):
        digest = versions.new(flaw)
        operator.ask(PromoteRequest("alpha", source=versions.sources[digest]))
        return digest

    wrong = promote("fails its contract")
    yield "which must not serve", call
    after = before | {"alpha": wrong, "beta": versions.new()}
    yield "and not as one of", partial(operator.require_state, before, after)
    operator.allow(before | {"canary": wrong})
    yield "reached the canary", partial(call, is_keyed=True)
    yield (
        "a canary ended",
        partial(rollouts.steps.require_verdict, wrong, "canary_withdrawn", before),
    )
    yield "HELD was due", partial(operator.be_refused, PromoteRequest("alpha", wrong), "HELD", None)
    promote("always fails")
    yield "TOOL_FAILED", call
