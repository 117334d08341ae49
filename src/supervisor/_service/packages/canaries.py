"""Starts a canary, judges it by its calls, and promotes or withdraws it.

The history says that there is a canary, and the record of calls has its counts, so both outlast the
runtime. The rule is in `_store/canaries.py`.
"""

import dataclasses
import math
from collections.abc import Awaitable, Callable
from functools import partial

import trio

from supervisor._api.packages import Switched
from supervisor._common import checks, codes
from supervisor._engine import host_environment
from supervisor._service.environments import Asker
from supervisor._service.packages.gate import Gate
from supervisor._service.packages.package import Package
from supervisor._service.packages.promotion import Promotion
from supervisor._service.packages.switch import discard, jobs_that_end
from supervisor._service.packages.trial import Trial
from supervisor._service.packages.warnings import warnings_about_tools
from supervisor._service.storage import AsyncStore, ChangeTerms
from supervisor._service.workers import Generation
from supervisor._store import AUTOMATIC, Canary, canaries
from supervisor.errors import SupervisorError

_GOOD_CALLS = 100
_MOST_GOOD_CALLS = 10**9
_PAUSE_SECONDS = 1  # between attempts to record a decision
_REFUSALS_OF_THE_GATE = (codes.GATE_FAILED, codes.GATE_UNTRUSTED)


@dataclasses.dataclass(frozen=True)
class Share:
    percent: float
    good_calls: int

    @classmethod
    def checked(cls, percent: float | None, good_calls: int | None) -> "Share | None":
        if percent is None:
            if good_calls is not None:
                raise checks.invalid("--canary-calls goes with --canary PERCENT.")
            return None
        if type(percent) not in (int, float) or not 0 < percent <= 100:
            raise checks.invalid(f"A canary gets over 0 and at most 100 percent, not {percent!r}.")
        good_calls = _GOOD_CALLS if good_calls is None else good_calls
        if checks.count("canary_calls", good_calls, minimum=1) > _MOST_GOOD_CALLS:
            raise checks.invalid(f"canary_calls is at most {_MOST_GOOD_CALLS}.")
        return cls(percent, good_calls)


async def start(promotion: Promotion, digest: str, share: Share) -> Switched:
    """What a promotion does in place of its swap. The same digest again keeps its counts."""
    package, terms, store = promotion.package, promotion.terms, promotion.store
    name, active, earlier = package.name, package.state.digest, package.trial
    if active is None or package.state.stopped:
        raise no_incumbent(name)
    is_same = earlier is not None and earlier.canary.digest == digest
    if not is_same:
        _refuse_jobs(package.current, "The active version has jobs")
    candidate = await promotion.candidate_for(digest)
    if not candidate.can_swap_in:
        raise await promotion.rejection(candidate)
    try:
        if candidate.state == "ready":
            _refuse_jobs(candidate, "This version starts jobs as it is activated")
        events, counts = [], package.host.recorder.summary.baseline(name, active)
        details = {"percent": share.percent, "canary_calls": share.good_calls}
        if earlier and is_same:
            counts, details["continues"] = earlier.canary.before, earlier.canary.id
        elif earlier:
            events.append(earlier.withdrawal(terms, f"{digest[:12]} took its place"))
        details |= dataclasses.asdict(counts)
        events.append(terms.event("canary_started", name, digest, active, details))
        # The candidate may have declared more of the settings to be secret.
        settings = candidate.settings
        rows = settings.statements(name) if settings != package.state.settings else []
        *_, event = await store.record_changes(events, terms, rows)
    except BaseException:
        await discard([candidate])
        raise
    canary = Canary.of(event.id, digest, event.details)
    retired = package.set_canary(
        dataclasses.replace(package.state, canary=canary, settings=settings)
    )
    assert package.trial
    if candidate.state == "ready":
        retired += package.trial.release()  # one that a call has begun to start meanwhile
        package.trial.adopt(candidate)
    withdrawn = earlier.canary.digest if earlier and not is_same else None
    jobs, warnings = await jobs_that_end(retired), _warnings(package.current, candidate)
    return Switched(name, digest, active, True, jobs, warnings, share.percent, withdrawn)


def no_incumbent(name: str) -> SupervisorError:
    message = f"{name} has no version in service to compare a canary with. Leave out --canary."
    return SupervisorError(codes.CONFLICT, message)


def _refuse_jobs(generation: Generation | None, what: str) -> None:
    if generation and generation.has_running_jobs:
        raise SupervisorError(
            codes.CONFLICT,
            f"{what} ({', '.join(generation.job_names())}), and a call to the other version could "
            "not reach them. No canary was started. Do without the jobs, or leave out --canary.",
        )


def _warnings(incumbent: Generation | None, candidate: Generation) -> list[str]:
    warnings = warnings_about_tools(list(candidate.tools.values()))
    offered = (
        {each.name for each in incumbent.tools.values() if each.is_listed} if incumbent else set()
    )
    if lacking := sorted(offered - candidate.tools.keys()):
        warnings.append(
            f"It lacks {', '.join(lacking)}. Those calls stay with the active version for now, and "
            "will fail once the canary is promoted."
        )
    return warnings


async def warnings_about_last_trial(store: AsyncStore, name: str, digest: str) -> list[str]:
    """Whoever makes a version active may not know that the runtime has withdrawn it."""
    kinds = ("canary_started", "canary_withdrawn", "promoted")
    last = await store.run(store.history.last, name, *kinds, digest=digest)
    if last and (last.kind, last.actor) == ("canary_withdrawn", AUTOMATIC):
        return [f"The runtime had withdrawn {name}@{digest[:12]} as a canary: {last.reason}"]
    return []


async def withdraw(package: Package, terms: ChangeTerms) -> Switched:
    """The caller holds the change lock."""
    store, trial, active = package.host.store, package.trial, package.state.digest
    assert trial
    assert active
    await store.record_changes([trial.withdrawal(terms)], terms)
    jobs = await jobs_that_end(package.set_canary(dataclasses.replace(package.state, canary=None)))
    return Switched(package.name, active, active, True, jobs, withdrawn=trial.canary.digest)


def judge(gate: Gate, package: Package) -> None:
    """Begin whatever the canary's counts call for. If that fails, a later call begins it again."""
    trial, lifecycle = package.trial, package.host.lifecycle
    if trial is None or lifecycle.disposing:
        return
    counts = trial.counts
    verdict = "withdraw" if trial.fault else canaries.decide(counts, trial.canary.good_calls)
    if verdict == "withdraw":
        trial.fault = trial.fault or "it fails clearly more than the incumbent"
        trial.release()
        action = partial(_withdraw_for_its_fault, package, trial)
    elif verdict == "promote" and trial.has_answered_earlier_calls():
        action = partial(_promote, gate, package, trial)
    else:
        if verdict and trial.running:
            trial.log_wait("calls that were under way when it had enough good ones have not ended")
        return
    if trio.current_time() >= trial.next_attempt[verdict]:
        trial.next_attempt[verdict] = math.inf
        # As a change, so that even a runtime that lives for one call gets it done.
        lifecycle.changes.start(_attempt, package, trial, verdict, action)


async def _attempt(
    package: Package, trial: Trial, verdict: str, action: Callable[[], Awaitable[None]]
) -> None:
    try:
        await action()
    except Exception as error:  # nobody reads this task's result
        trial.log_wait(f"the runtime cannot {verdict} it: {error}")
    trial.next_attempt[verdict] = trio.current_time() + _PAUSE_SECONDS


async def _withdraw_for_its_fault(package: Package, trial: Trial) -> None:
    async with package.changing():
        if package.trial is trial:
            await withdraw(package, ChangeTerms(AUTOMATIC, trial.fault, heeds_holds=False))


async def _promote(gate: Gate, package: Package, trial: Trial) -> None:
    try:
        await _EarnedPromotion(gate, package, trial).run(Asker(host_environment()))
    except SupervisorError as error:
        if error.code not in _REFUSALS_OF_THE_GATE:
            raise
        trial.fault = trial.fault or "it did not pass the contract that is now in force"
        judge(gate, package)


class _EarnedPromotion(Promotion):
    """It promotes only the generation that has earned that, and never starts another."""

    def __init__(self, gate: Gate, package: Package, trial: Trial) -> None:
        # Whoever held the package when the canary was started has asked for this promotion.
        terms = ChangeTerms(AUTOMATIC, "its canary passed", heeds_holds_after=trial.canary.since)
        super().__init__(package, gate, terms)
        self._trial = trial

    def _has_earned_it(self) -> bool:
        trial, incumbent = self._trial, self.package.current
        if incumbent and incumbent.has_running_jobs:
            trial.log_wait("its promotion would stop the incumbent's jobs")
            return False
        verdict = canaries.decide(trial.counts, trial.canary.good_calls)
        return self.package.trial is trial and trial.running is not None and verdict == "promote"

    async def choose_version(self) -> str | None:
        name, digest = self.package.name, self._trial.canary.digest
        if not self._has_earned_it():
            return None
        if await self.gate.awaits_acceptance(name, digest):
            self._trial.log_wait("a person must accept its pass under the new contract")
            return None
        await self.store.check_holds(name, self.terms)
        return digest

    async def finish(self, digest: str) -> Switched | None:
        return await super().finish(digest) if self._has_earned_it() else None
