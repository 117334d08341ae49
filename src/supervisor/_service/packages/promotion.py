"""Makes a version active, or fails with the active version untouched.

`Promotion.run` has the steps in order. The last of them, the swap, is in `switch.py`.
"""

import contextlib
from typing import Any

from supervisor._api.packages import Switched
from supervisor._common import codes
from supervisor._service.environments import Asker
from supervisor._service.packages.gate import Gate
from supervisor._service.packages.package import Package
from supervisor._service.packages.switch import Step, discard, refuse_if_forced, switch
from supervisor._service.packages.warnings import warnings_about_tools
from supervisor._service.storage import ChangeTerms
from supervisor._service.workers import Failure, Generation, StartPriority
from supervisor._store import PackageState, Settings, is_chosen_by_operator, lock_index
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

    def state_after(self, candidate: Generation, details: dict[str, Any]) -> PackageState:
        return PackageState(
            candidate.digest,
            stopped=self.package.state.stopped,
            chosen_by_operator=is_chosen_by_operator(self.terms.actor, details),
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
                        return await self.keep_active()
                    until_the_end.enter_context(gate.keeping(package.name, digest))
                    must_build = digest != built and await self._has_dependencies(digest)
                    if not must_build and (digest == passed or not await self._needs_gate(digest)):
                        if switched := await self.finish(digest):
                            return switched
                        continue
                # The slow steps run outside the change lock, and after each we choose again.
                if must_build:
                    # 2. Install its dependencies.
                    version = await store.run(store.blocking.load, package.name, digest)
                    await package.generations.build_environment(version, asker)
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

    async def _needs_gate(self, digest: str) -> bool:
        name, canary = self.package.name, self.package.state.canary
        if canary and canary.digest == digest and await self.gate.has_passed(name, digest):
            return False  # it passed when its trial began
        return await self.gate.applies(name, self.kind, digest)

    async def keep_active(self) -> Switched:
        """What to do if the version that was chosen is the active one."""
        active = self.package.state.digest
        return Switched(self.package.name, active or "", active, False, [])

    async def finish(self, digest: str) -> Switched | None:
        """Returns `None` if the version must be chosen again."""
        name, before = self.package.name, self.package.state
        # 4. Start it beside the active version.
        candidate = await self.candidate_for(digest)
        was_canary = candidate.state == "canary"
        # 5. Swap the two, and record that.
        jobs = await self.commit(candidate)
        if jobs is None and was_canary:  # it has just been withdrawn, or has failed
            return None
        if jobs is None:
            raise await self.rejection(candidate)
        withdrawn = (
            before.canary.digest if before.canary and before.canary.digest != digest else None
        )
        warnings = warnings_about_tools(list(candidate.tools.values()))
        return Switched(name, digest, before.digest, True, jobs, warnings, withdrawn=withdrawn)

    async def candidate_for(self, digest: str) -> Generation:
        """A canary of this version is taken over as it runs, with its calls and its jobs."""
        running = self.package.trial.running if self.package.trial else None
        return (
            running if running and running.digest == digest else await self.start_candidate(digest)
        )

    async def start_candidate(self, digest: str) -> Generation:
        """The generation that it returns is either ready or disposed."""
        priority = StartPriority.CHANGE
        while True:
            refuse_if_forced(self.package)
            candidate = self.package.start_candidate(digest, self.settings(), priority)
            await candidate.wait_started()
            if candidate.state == "ready":
                return candidate
            await discard([candidate])
            if not await candidate.wait_for_another_try():
                return candidate
            priority = priority.of_next_try()

    def step(self, candidate: Generation) -> Step:
        package, trial, digest = self.package, self.package.trial, candidate.digest
        events, details = [], self.details()
        if trial and trial.canary.digest == digest:
            details |= trial.details()
        after = self.state_after(candidate, details)
        if trial and trial.canary.digest != digest and not after.canary:
            events.append(trial.withdrawal(self.terms, f"{digest[:12]} became the active version"))
        events.append(
            self.terms.event(self.kind, package.name, digest, package.state.digest, details)
        )
        return Step(package, events, after, candidate)

    async def commit(self, candidate: Generation) -> list[str] | None:
        """Returns the jobs that end with the swap, or `None` if the candidate has failed."""
        return await switch([self.step(candidate)], self.terms)

    async def rejection(self, candidate: Generation) -> SupervisorError:
        """Record why the candidate did not come up, and return the error for that."""
        refuse_if_forced(self.package)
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
