"""`apply`: gives every package the version and the contract that a description names, or none.

It takes the steps of a promotion, but starts no candidate until all have passed their gates, and
swaps none until all have started. It holds the gate locks of the packages that change, so their
contracts stay as they are. It holds their change locks only to plan and to switch, so that a
rollback need not wait for its tests.

Only `apply` holds the locks of several packages, and only one runs at a time. So it cannot
deadlock, and `--prune` sees all that an earlier one has added.
"""

import contextlib
import dataclasses
from typing import Any

import trio

from supervisor._api import descriptions as api
from supervisor._common import bundle, codes
from supervisor._common.manifest import manifest_of
from supervisor._gate import evidence, runner
from supervisor._service.environments import Asker
from supervisor._service.handlers import RequestContext, RunsAs, implements
from supervisor._service.packages.canaries import warnings_about_last_trial
from supervisor._service.packages.catalog import Catalog
from supervisor._service.packages.goals import Goal, goals_of, refuse_unapproved
from supervisor._service.packages.package import Package
from supervisor._service.packages.promotion import Promotion
from supervisor._service.packages.switch import Step, discard, removal, switch
from supervisor._service.packages.warnings import warnings_about_tools
from supervisor._service.storage import ChangeTerms
from supervisor._service.workers import Generation, asker_of
from supervisor._store import Contract, Starter, descriptions
from supervisor.errors import SupervisorError


class ApplyOperations:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._one_at_a_time = trio.Lock()

    @implements(api.ApplyRequest, RunsAs.CHANGE)
    async def apply(self, request: api.ApplyRequest, context: RequestContext) -> api.Applied:
        catalog = self._catalog
        terms = ChangeTerms(context.caller.actor, request.reason, request.token)
        # 1. Read the description, and check every file against its digest.
        entries = await trio.to_thread.run_sync(descriptions.read, request.path)
        async with contextlib.nullcontext() if request.dry_run else self._one_at_a_time:
            goals = await goals_of(catalog, entries, prune=request.prune)
            application = _Application(catalog, goals, terms, asker_of(context))
            if request.dry_run:
                return await application.dry_run()
            return await application.run(approve=request.approve)


class _Application:
    def __init__(
        self, catalog: Catalog, goals: list[Goal], terms: ChangeTerms, asker: Asker
    ) -> None:
        self._catalog = catalog
        self._gate = catalog.gate
        self._store = catalog.host.store
        self._goals = {goal.name: goal for goal in goals}
        self._terms = terms
        self._asker = asker
        self._prepared: list[api.Change] = []
        self._first_contracts: dict[str, Contract | None] = {}

    async def dry_run(self) -> api.Applied:
        plan = await self._plan()
        return api.Applied(plan, dry_run=True, warnings=await self._warnings(plan))

    async def run(self, *, approve: bool) -> api.Applied:
        packages = {name: self._catalog.get_or_add(name) for name in self._goals}
        for package in packages.values():
            async with package.changing():
                pass  # which brings it in line with the history
        claimed: list[Package] = []  # those that a plan has named, whose gate locks we hold
        async with contextlib.AsyncExitStack() as until_the_end:
            for goal in self._goals.values():
                if goal.digest:
                    until_the_end.enter_context(self._gate.keeping(goal.name, goal.digest))
            while True:
                async with contextlib.AsyncExitStack() as change_locks:
                    for package in claimed:
                        await change_locks.enter_async_context(package.changing())
                    # 2. See what must change, and whether that is allowed.
                    plan = await self._plan()
                    await self._check_allowed(plan, approve=approve)
                    unclaimed = [p for each in plan if (p := packages[each.package]) not in claimed]
                    unprepared = [each for each in plan if not self._is_prepared(each)]
                    # 4. Start the candidates, and switch to them.
                    if not (unclaimed or unprepared) and (applied := await self._commit(plan)):
                        return applied
                # Packages may change during what follows, so we then plan again.
                for package in unclaimed:
                    await until_the_end.enter_async_context(package.gate_lock)
                    claimed.append(package)
                # 3. Stage, build and test.
                for change in () if unclaimed else unprepared:
                    await self._prepare(change)
                    self._prepared.append(change)

    async def _check_allowed(self, plan: list[api.Change], *, approve: bool) -> None:
        for name, goal in self._goals.items():
            # The approval is for the contracts that were there when it was given.
            first = self._first_contracts.setdefault(name, goal.old_contract)
            if goal.differences and goal.old_contract != first:
                message = f"The contract of {name} was set during this apply. Nothing was changed."
                raise SupervisorError(codes.CONFLICT, message, package=name)
        for change in plan:
            await self._store.check_holds(change.package, self._terms)
        if not approve:
            refuse_unapproved(plan)

    async def _plan(self) -> list[api.Change]:
        for goal in self._goals.values():
            await goal.compare_contracts(self._store)
        active = {name: package.state.digest for name, package in self._catalog.packages.items()}
        changes = (goal.change_from(active.get(name)) for name, goal in self._goals.items())
        return [change for change in changes if change]

    async def _warnings(self, plan: list[api.Change]) -> list[str]:
        warnings = []
        for change in plan:
            if change.digest and change.digest != change.previous:
                warnings += await warnings_about_last_trial(
                    self._store, change.package, change.digest
                )
        return warnings

    def _is_prepared(self, change: api.Change) -> bool:
        """A version that was the active one when we prepared has not been through the gate."""
        return change.digest is None or any(
            done.package == change.package and (done.digest != done.previous or done == change)
            for done in self._prepared
        )

    async def _prepare(self, change: api.Change) -> None:
        goal, store, gate = self._goals[change.package], self._store, self._gate
        name, actor, asker = goal.name, self._terms.actor, self._asker
        version, contract_files = await goal.read_files()
        for each in contract_files:
            await store.run(store.blocking.keep_contract_file, each)
        new_contract = goal.contract if goal.contract_change else None
        if change.digest != change.previous:
            digest = await store.run(store.blocking.stage, name, version, actor)
            store.log("staged", package=name, digest=digest, actor=actor)
            await self._build(name, version)
            if goal.contract:
                await gate.require_pass(name, digest, actor, asker, new_contract)
        elif new_contract and new_contract.controls:
            # As for `contract set`, the active version is not tested.
            runner.require_extra()
            if misses := await gate.missed_controls(name, new_contract, asker):
                raise evidence.distrust(name, misses, "Nothing was changed.")

    async def _build(self, name: str, version: bytes) -> None:
        host = self._catalog.host
        manifest = await self._store.run(lambda: manifest_of(bundle.decode(version)))
        try:
            # It was locked elsewhere, so all that is left of locking is to check `requires-python`.
            nothing_to_resolve = dataclasses.replace(manifest, dependencies=[])
            await host.environments.lock(nothing_to_resolve, None, self._asker)
            await self._catalog.generations.build_environment(version, self._asker)
        except SupervisorError as error:
            message = f"{name} cannot be installed, and nothing was changed: {error.message}"
            raise SupervisorError(error.code, message, package=name) from error

    async def _commit(self, plan: list[api.Change]) -> api.Applied | None:
        """Returns `None` if it must be planned again."""
        warnings = await self._warnings(plan)
        steps: list[Step] = []
        started: list[tuple[Promotion, Generation]] = []  # without the canaries that it takes over
        try:
            for change in plan:
                goal, package = self._goals[change.package], self._catalog.packages[change.package]
                if change.digest is None:
                    step = removal(package, self._terms)
                elif change.digest == change.previous:
                    step = Step(package, [])
                else:
                    kind = _ReturnToShipped if isinstance(goal.source, Starter) else Promotion
                    promotion = kind(package, self._gate, self._terms)
                    candidate = await promotion.candidate_for(change.digest)
                    if not candidate.can_swap_in:
                        raise await promotion.rejection(candidate)
                    if candidate.state != "canary":
                        started.append((promotion, candidate))
                    step = promotion.step(candidate)
                step.events[:0] = goal.contract_events(self._terms)
                steps.append(step)
        except BaseException:
            await discard(candidate for _, candidate in started)
            raise
        jobs = await switch(steps, self._terms) if steps else []
        if jobs is None:
            for promotion, candidate in started:
                if candidate.failure:
                    raise await promotion.rejection(candidate)
            return None  # it was a canary that failed, and its version gets a start of its own
        tools = [tool for s in steps if s.candidate for tool in s.candidate.tools.values()]
        return api.Applied(plan, False, jobs, warnings + warnings_about_tools(tools))


class _ReturnToShipped(Promotion):
    """Afterwards the starter follows the releases again."""

    def details(self) -> dict[str, Any]:
        return {"shipped": True}
