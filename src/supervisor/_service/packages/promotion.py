"""Makes a version active, or fails with the active version untouched.

`Promotion.run` has the steps in order. The old version serves until the swap, and the swap is a
plain assignment, so no call is lost and none goes to a version that has not come up.

Two records make it safe against a crash. `promoting` is written before the swap, and no reader
heeds it: it proves that the store can be written while nothing has changed yet. `promoted` is
written after the swap, and only that decides what a restart serves. If it cannot be written, the
swap is undone.
"""

import contextlib
from typing import Any

from supervisor._api.packages import Switched
from supervisor._common import codes
from supervisor._service.environments import Asker
from supervisor._service.packages.gate import Gate
from supervisor._service.packages.package import Package
from supervisor._service.packages.warnings import warnings_about_tools
from supervisor._service.storage import ChangeTerms
from supervisor._service.workers import Failure, Generation, StartPriority
from supervisor._store import AUTOMATIC, PackageState, Settings, lock_index
from supervisor.errors import SupervisorError


class Promotion:
    """One attempt to change a package's version. A subclass says which version."""

    kind = "promoted"  # of the event that records it

    def __init__(self, package: Package, gate: Gate, terms: ChangeTerms) -> None:
        self.package = package
        self.terms = terms
        self.store = package.host.store
        self.gate = gate

    async def choose_version(self) -> str | None:
        """Check the terms, and name the version, if any. It is asked again after every wait."""
        raise NotImplementedError

    def settings(self) -> Settings:
        """Those with which the candidate starts."""
        return self.package.state.settings

    def state_after(self, candidate: Generation) -> PackageState:
        return PackageState(
            candidate.digest,
            stopped=self.package.state.stopped,
            chosen_by_operator=self.terms.actor != AUTOMATIC,
            settings=candidate.settings,
        )

    def details(self) -> dict[str, Any]:
        """For the event that records it."""
        return {}

    async def run(self, asker: Asker) -> Switched:
        package, gate, store = self.package, self.gate, self.store
        built, passed, has_gate_lock = None, None, False
        async with contextlib.AsyncExitStack() as until_the_end:
            while True:
                async with package.changing():
                    # 1. Choose the version, and keep `gc` from deleting it.
                    previous, digest = package.state.digest, await self.choose_version()
                    if digest is None or digest == previous:
                        return Switched(package.name, previous or "", previous, False, [])
                    until_the_end.enter_context(gate.keeping(package.name, digest))
                    must_build = digest != built and await self._has_dependencies(digest)
                    if not must_build and (
                        digest == passed or not await gate.applies(package.name, self.kind, digest)
                    ):
                        # 4. Start it beside the active version.
                        candidate = await self.start_candidate(digest)
                        # 5. Swap the two, and record that.
                        jobs = await self.commit(candidate)
                        if jobs is None:
                            raise await self._reject(candidate)
                        warnings = warnings_about_tools(list(candidate.tools.values()))
                        return Switched(package.name, digest, previous, True, jobs, warnings)
                # The slow steps run outside the change lock, and after each we choose again.
                if must_build:
                    # 2. Install its dependencies.
                    version = await store.run(store.blocking.load, package.name, digest)
                    await package.host.build_environment(version, asker)
                    built = digest
                elif has_gate_lock:
                    # 3. Run its contract. The gate lock is kept to the end, so that the contract
                    # that it passed stays in force.
                    await gate.require_pass(package.name, digest, self.terms.actor, asker)
                    passed = digest
                else:
                    await until_the_end.enter_async_context(package.gate_lock)
                    has_gate_lock = True

    async def _has_dependencies(self, digest: str) -> bool:
        database = self.store.blocking.database
        return await self.store.run(lock_index.has_lock, database, self.package.name, digest)

    async def start_candidate(self, digest: str) -> Generation:
        """The generation that it returns is either ready or disposed."""
        priority = StartPriority.CHANGE
        while True:
            self._refuse_if_forced()
            candidate = self.package.start_generation(digest, self.settings(), priority)
            await candidate.wait_started()
            if candidate.state == "ready":
                return candidate
            await _discard(candidate)
            if not await candidate.wait_for_another_try():
                return candidate
            priority = priority.of_next_try()

    async def commit(self, candidate: Generation) -> list[str] | None:
        """Returns the jobs that end with the swap, or `None` if the candidate has failed."""
        name, store, previous = self.package.name, self.store, self.package.state.digest
        swapped = False
        try:
            if candidate.state == "ready":
                digest = candidate.digest
                await store.record_change("promoting", name, digest, self.terms, previous=previous)
                await candidate.ping()  # it may have died or frozen during that write
                # No hold can change between this check and the record. So a version that a hold
                # refuses has served no call.
                async with store.exclusive():
                    await store.check_holds(name, self.terms)
                    if candidate.state == "ready" and not self.package.host.lifecycle.forced:
                        swapped = True
                        retired = await self._swap_and_record(candidate)
        finally:
            if not swapped:
                await _discard(candidate)
        if not swapped:
            self._refuse_if_forced()
            return None
        for generation in retired:
            if generation.job_names() and generation.state != "draining":
                await generation.wait_disposed()  # so that their ports are free when we answer
        return sorted(job for generation in retired for job in generation.job_names())

    async def _swap_and_record(self, candidate: Generation) -> list[Generation]:
        """Returns the generations that it retired. If the record fails, it swaps back."""
        package, terms = self.package, self.terms
        before, incumbent = package.state, package.current
        candidate.swap_in()
        after = self.state_after(candidate)
        package.install(after, None if after.stopped else candidate)
        if incumbent and incumbent.state != "active":
            incumbent.retire()  # it is starting or dying, so we cannot swap back to it
        try:
            facts: dict[str, Any] = {
                "previous": before.digest,
                "actor": terms.actor,
                "reason": terms.reason,
                "details": self.details(),
            }
            if after.settings != before.settings:
                facts["also"] = after.settings.statements(package.name)
            await self.store.record(self.kind, package.name, candidate.digest, None, **facts)
        except SupervisorError:
            package.install(
                before, incumbent if incumbent and incumbent.state == "active" else None
            )
            candidate.retire()
            raise
        retired = list(filter(None, (incumbent, candidate if after.stopped else None)))
        for generation in retired:
            generation.retire()
        return retired

    def _refuse_if_forced(self) -> None:
        if self.package.host.lifecycle.forced:
            message = (
                f"The change to {self.package.name} was abandoned: the runtime must end at once."
            )
            raise SupervisorError(codes.SHUTTING_DOWN, message)

    async def _reject(self, candidate: Generation) -> SupervisorError:
        name, digest, failure = self.package.name, candidate.digest, candidate.failure
        assert failure
        version = f"{name}@{digest[:12]}"
        if not await is_own_fault(self.package, digest, failure):
            message = f"{version} could not be tried, and nothing was changed: {failure.cause}"
            return SupervisorError(failure.code, message)
        note = await self.record_rejection(digest, failure)
        return SupervisorError(
            codes.CANDIDATE_REJECTED,
            f"{version} was rejected, and nothing was changed: {failure.cause}{note}",
            package=name,
            digest=digest,
        )

    async def record_rejection(self, digest: str, failure: Failure, kind: str = "rejected") -> str:
        """Returns a line that says why it could not, if it could not."""
        try:
            await self.store.record(
                kind, self.package.name, digest, actor=self.terms.actor, reason=failure.cause
            )
        except SupervisorError as error:
            return f"\nThe rejection is not in the history: {error.message}"
        return ""


async def is_own_fault(package: Package, digest: str, failure: Failure) -> bool:
    """If a version has served, then a library or a setting that it lacks was taken from it."""
    if failure.kind in ("library", "settings"):
        store = package.host.store
        return not await store.run(store.history.has_served, package.name, digest)
    return failure.kind in ("start", "crash")


async def _discard(candidate: Generation) -> None:
    candidate.dispose()
    await candidate.wait_disposed()
