"""The last step of a change to one package or to several: it takes effect for all, or for none.

The old versions serve until the swap, and the swap is a plain assignment, so no call is lost and
none goes to a version that has not come up.

Two writes make it safe against a crash. `promoting` is written before the swap, and no reader heeds
it: it proves that the store can be written while nothing has changed yet. The real events are
written after the swap, in one transaction, and only they decide what a restart serves. If they
cannot be written, the swap is undone.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from supervisor._common import codes
from supervisor._service.packages.package import Package
from supervisor._service.storage import ChangeTerms
from supervisor._service.workers import Generation
from supervisor._store import NewEvent, PackageState
from supervisor.errors import SupervisorError


@dataclass
class Step:
    """One package's part. With no `after`, only the events are recorded."""

    package: Package
    events: list[NewEvent]
    after: PackageState | None = None
    candidate: Generation | None = None  # which is to serve afterwards


def removal(package: Package, terms: ChangeTerms) -> Step:
    events = [package.trial.withdrawal(terms, "the package was removed")] if package.trial else []
    events.append(terms.event("removed", package.name, package.state.digest))
    return Step(package, events, PackageState(removed=True, settings=package.state.settings))


async def switch(steps: Sequence[Step], terms: ChangeTerms) -> list[str] | None:
    """Returns the jobs that end with it, or `None` if a candidate has failed.

    The caller holds the change lock of each package. Unless it takes effect, the candidates are
    discarded.
    """
    host = steps[0].package.host
    store, candidates = host.store, [step.candidate for step in steps if step.candidate]

    def check_holds() -> None:
        for step in steps:
            store.check_holds_blocking(step.package.name, terms)

    swapped = False
    try:
        if all(candidate.can_swap_in for candidate in candidates):
            if candidates:
                await store.record_all(_intents(steps, terms), guard=check_holds)
            for candidate in candidates:
                await candidate.ping()  # it may have died or frozen during that write
            # No hold can change between this check and the record. So a version that a hold
            # refuses has served no call.
            async with store.exclusive():
                await store.run(check_holds)
                is_abandoned = host.lifecycle.forced and candidates
                if all(candidate.can_swap_in for candidate in candidates) and not is_abandoned:
                    swapped = True
                    retired = await _swap_and_record(steps)
    finally:
        if not swapped:
            await discard(candidates)
    if not swapped:
        refuse_if_forced(steps[0].package)
        return None
    return await jobs_that_end(retired)


def _intents(steps: Sequence[Step], terms: ChangeTerms) -> list[NewEvent]:
    return [
        terms.event("promoting", step.package.name, candidate.digest, step.package.state.digest)
        for step in steps
        if (candidate := step.candidate)
    ]


async def _swap_and_record(steps: Sequence[Step]) -> list[Generation]:
    """Returns the generations that it retired. If the record fails, it swaps back."""
    swaps, statements = [], []
    for step in steps:
        package, after, candidate = step.package, step.after, step.candidate
        if after and candidate:
            before, incumbent = package.state, package.current
            swaps.append((package, before, incumbent, candidate))
            candidate.swap_in()
            package.install(after, None if after.stopped else candidate)
            if incumbent and incumbent.state != "active":
                incumbent.retire()  # it is starting or dying, so we cannot swap back to it
            if after.settings != before.settings:
                statements += after.settings.statements(package.name)
    try:
        events = [event for step in steps for event in step.events]
        await steps[0].package.host.store.record_all(events, statements)
    except SupervisorError:
        together = [step.package for step in steps]
        for package in together:
            package.in_doubt_with = together
        for package, before, incumbent, candidate in swaps:
            package.install(
                before, incumbent if incumbent and incumbent.state == "active" else None
            )
            candidate.retire()
        raise
    retired = []
    for package, _, incumbent, candidate in swaps:
        replaced = [incumbent, candidate if package.state.stopped else None]
        retired += [*filter(None, replaced), *package.update_trial()]
    for step in steps:
        if step.after and not step.candidate:  # only now, since its calls will fail
            retired += step.package.vacate(step.after)
    for generation in retired:
        generation.retire()
    return retired


async def jobs_that_end(retired: Sequence[Generation]) -> list[str]:
    for generation in retired:
        if generation.job_names() and generation.state != "draining":
            await generation.wait_disposed()  # so that their ports are free when we answer
    return sorted(job for generation in retired for job in generation.job_names())


async def discard(candidates: Iterable[Generation]) -> None:
    """A canary was running before the change, and goes on without it."""
    unwanted = [each for each in candidates if each.state not in ("canary", "draining")]
    for candidate in unwanted:
        candidate.dispose()
    for candidate in unwanted:
        await candidate.wait_disposed()


def refuse_if_forced(package: Package) -> None:
    if package.host.lifecycle.forced:
        message = f"The change to {package.name} was abandoned: the runtime must end at once."
        raise SupervisorError(codes.SHUTTING_DOWN, message)
