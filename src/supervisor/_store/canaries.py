"""A canary as the history has it, and the rule by which it is judged. No I/O."""

import dataclasses
import math
from typing import Any, Literal

# The chance below which a difference in failures is not put down to luck. It is far below the usual
# 5%, because the test is repeated at every failure.
_SIGNIFICANCE = 0.001
# From this many calls on, that chance shrinks, so that a long trial is no likelier to end by luck.
_LONG_TRIAL_CALLS = 100
# An incumbent with fewer calls is taken to have had the missing ones too.
_LEAST_INCUMBENT_CALLS = 50


@dataclasses.dataclass(frozen=True)
class Counts:
    """The calls that count, of the canary and of the incumbent. Failures are among the calls."""

    calls: int = 0
    failures: int = 0
    incumbent_calls: int = 0
    incumbent_failures: int = 0

    def values(self) -> tuple[int, int, int, int]:
        return self.calls, self.failures, self.incumbent_calls, self.incumbent_failures

    def __add__(self, other: "Counts") -> "Counts":
        return Counts(*map(int.__add__, self.values(), other.values()))


@dataclasses.dataclass(frozen=True)
class Canary:
    """A version that gets `percent` of its package's calls, until `good_calls` have succeeded."""

    id: int  # of the event that began its trial
    since: int  # the id of the event that last set its terms
    digest: str
    percent: float
    good_calls: int
    before: Counts  # what counted already when it was started

    @classmethod
    def of(cls, event_id: int, digest: str, details: dict[str, Any]) -> "Canary":
        counts = Counts(*(int(details[field.name]) for field in dataclasses.fields(Counts)))
        terms = details["percent"], int(details["canary_calls"])
        return cls(details.get("continues", event_id), event_id, digest, *terms, counts)


def decide(counts: Counts, good_calls: int) -> Literal["withdraw", "promote"] | None:
    """Withdraw if the canary fails clearly more, by a one-sided Fisher exact test."""
    missing = max(_LEAST_INCUMBENT_CALLS - counts.incumbent_calls, 0)
    # It begins at one in ten, so that neither a few good calls nor a few bad ones weigh too much.
    rate = (counts.incumbent_failures + 1) / (counts.incumbent_calls + 10)
    padded = counts + Counts(0, 0, missing, round(missing * rate))
    significance = _SIGNIFICANCE * math.sqrt(
        _LONG_TRIAL_CALLS / max(counts.calls, _LONG_TRIAL_CALLS)
    )
    if _chance_of_luck(*padded.values()) < significance:
        return "withdraw"
    return "promote" if counts.calls - counts.failures >= good_calls else None


def _chance_of_luck(calls: int, failures: int, other_calls: int, other_failures: int) -> float:
    """If all failures had fallen on the calls at random: the chance of so many on the canary's."""
    if failures * other_calls <= other_failures * calls:
        return 1  # it does no worse, and the exact figure does not matter
    all_failures, chance = failures + other_failures, 0.0
    for ours in range(failures, min(calls, all_failures) + 1):
        ways = _log_choose(calls, ours) + _log_choose(other_calls, all_failures - ours)
        term = math.exp(ways - _log_choose(calls + other_calls, all_failures))
        chance += term
        if term <= chance * 1e-6:  # the terms only shrink from here
            break
    return chance


def _log_choose(count: int, chosen: int) -> float:
    return math.lgamma(count + 1) - math.lgamma(chosen + 1) - math.lgamma(count - chosen + 1)
