"""`apply`: gives every package the version and the contract that a description names, or none.

It takes the steps of a promotion, but each step for all packages before the next. It holds the gate
locks throughout, so the contracts stay as they are, and the change locks only at the end, so that a
rollback need not wait for its tests. It takes both kinds in the order of the packages' names.
"""

import contextlib
from dataclasses import dataclass
from typing import Any

import trio

from supervisor._api import descriptions as api
from supervisor._api.contracts import ContractChanges
from supervisor._common import codes
from supervisor._common.documents import Document
from supervisor._gate import evidence, runner
from supervisor._service.environments import Asker
from supervisor._service.handlers import RequestContext, RunsAs, implements
from supervisor._service.packages.catalog import Catalog
from supervisor._service.packages.contracts import differences_between
from supervisor._service.packages.promotion import Promotion
from supervisor._service.packages.switch import Step, discard, removal, switch
from supervisor._service.packages.warnings import warnings_about_tools
from supervisor._service.storage import ChangeTerms
from supervisor._service.workers import asker_of
from supervisor._store import Contract, NewEvent, contracts, descriptions
from supervisor.errors import SupervisorError


class ApplyOperations:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog

    @implements(api.ApplyRequest, RunsAs.CHANGE)
    async def apply(self, request: api.ApplyRequest, context: RequestContext) -> api.Applied:
        terms = ChangeTerms(context.caller.actor, request.reason, request.token)
        return await _Application(self._catalog, request, terms, asker_of(context)).run()


@dataclass
class _Goal:
    """What one package is to become. With no digest it is removed, and keeps its contract."""

    name: str
    digest: str | None
    entry: descriptions.Described | None = None  # with none, a digest is that of a starter
    old_contract: Contract | None = None
    differences: Document | None = None  # between the contracts, if one is replaced or removed
    has_checked_controls: bool = False
    is_prepared: bool = False  # its version is staged and built, and has passed the gate

    @property
    def contract(self) -> Contract | None:
        if self.digest is None:
            return self.old_contract
        return self.entry.contract if self.entry else None

    @property
    def contract_change(self) -> str | None:
        if self.contract == self.old_contract:
            return None
        if self.contract is None:
            return "removed"
        return "replaced" if self.old_contract else "set"


class _Application:
    def __init__(
        self, catalog: Catalog, request: api.ApplyRequest, terms: ChangeTerms, asker: Asker
    ) -> None:
        self._catalog = catalog
        self._gate = catalog.gate
        self._store = catalog.host.store
        self._request = request
        self._terms = terms
        self._asker = asker
        self._goals: dict[str, _Goal] = {}

    async def run(self) -> api.Applied:
        # 1. Read the description, and check every file against its digest.
        goals = await self._read_goals()
        self._goals = {goal.name: goal for goal in goals}
        async with contextlib.AsyncExitStack() as until_the_end:
            if not self._request.dry_run:
                for goal in goals:
                    package = self._catalog.get_or_add(goal.name)
                    await until_the_end.enter_async_context(package.gate_lock)
                    until_the_end.enter_context(self._gate.keeping(goal.name, goal.digest or ""))
            for goal in goals:
                await self._compare_contracts(goal)
            if self._request.dry_run:
                return api.Applied(self._plan(), dry_run=True)
            while True:
                async with contextlib.AsyncExitStack() as change_locks:
                    for goal in goals:
                        await change_locks.enter_async_context(
                            self._catalog.packages[goal.name].changing()
                        )
                    # 2. See what must change, and whether that is allowed.
                    plan = self._plan()
                    await self._check_allowed(plan)
                    unprepared = [each for each in plan if not self._is_prepared(each)]
                    # 4. Start the candidates, and switch to them.
                    if not unprepared and (applied := await self._commit(plan)):
                        return applied
                # 3. Stage, build and test. Versions may change meanwhile, so we then plan again.
                for change in unprepared:
                    await self._prepare(change)

    async def _read_goals(self) -> list[_Goal]:
        store, folder = self._store, self._request.path
        entries = await trio.to_thread.run_sync(descriptions.read_lock, folder)
        goals = [_Goal(name, entry.digest, entry) for name, entry in entries.items()]
        for goal in goals:
            await self._read_files(goal)
        if self._request.prune:
            present = await store.run(descriptions.describe, store.history)
            goals += [await self._without_description(name) for name in present.keys() - entries]
        return sorted(goals, key=lambda goal: goal.name)

    async def _without_description(self, name: str) -> _Goal:
        """As on a new machine: a starter has its shipped version, unless it needs a `start`."""
        store, starter = self._store, self._catalog.starters.get(name)
        was_started = await store.run(store.history.last, name, "started")
        if starter and (was_started or not starter.opt_in):
            return _Goal(name, starter.current)
        return _Goal(name, None)

    async def _read_files(self, goal: _Goal) -> tuple[bytes, list[bytes]]:
        """They are read anew for each use, so that a large description is never all in memory."""
        if goal.entry is None:
            return await self._store.run(self._catalog.starters[goal.name].source), []
        arguments = (self._request.path, goal.name, goal.entry)
        return await trio.to_thread.run_sync(descriptions.read_files, *arguments)

    async def _compare_contracts(self, goal: _Goal) -> None:
        store = self._store
        old = goal.old_contract = await store.run(contracts.current, store.history, goal.name)
        if old and goal.contract_change:
            source = (await self._read_files(goal))[1][0] if goal.contract else b""
            goal.differences = await differences_between(store, old, goal.contract, source)

    def _plan(self) -> list[api.Change]:
        plan = []
        for name, goal in self._goals.items():
            package = self._catalog.packages.get(name)
            previous = package.state.digest if package else None
            if goal.digest == previous and not goal.contract_change:
                continue
            differences = goal.differences and ContractChanges.from_json(goal.differences)
            # Nobody can accept a pass under a contract that is not yet in force.
            stands_for_acceptance = bool(
                goal.contract_change
                and goal.digest != previous
                and (goal.contract and goal.contract.needs_acceptance)
            )
            needs_approval = goal.differences is not None or stands_for_acceptance
            facts = (goal.contract_change, differences or None, needs_approval)
            plan.append(api.Change(name, goal.digest, previous, *facts))
        return plan

    async def _check_allowed(self, plan: list[api.Change]) -> None:
        for change in plan:
            await self._store.check_holds(change.package, self._terms)
        reasons = [_why_approval(change) for change in plan if change.needs_approval]
        if reasons and not self._request.approve:
            raise SupervisorError(
                codes.APPROVAL_REQUIRED,
                "\n".join([*reasons, "Nothing was changed. If you mean it, add --approve."]),
                changes=[change.to_json() for change in plan],
            )

    def _is_prepared(self, change: api.Change) -> bool:
        goal = self._goals[change.package]
        if change.digest == change.previous:
            return goal.is_prepared or goal.has_checked_controls
        return goal.is_prepared or change.digest is None

    async def _prepare(self, change: api.Change) -> None:
        goal, store, gate = self._goals[change.package], self._store, self._gate
        name, digest, actor, asker = goal.name, goal.digest, self._terms.actor, self._asker
        assert digest
        version, contract_files = await self._read_files(goal)
        new_contract = goal.contract if goal.contract_change else None
        for each in contract_files if new_contract else ():
            await store.run(store.blocking.keep_contract_file, each)
        if digest == change.previous:  # as for `contract set`, the active version is not tested
            if new_contract and new_contract.controls:
                runner.require_extra()
                if misses := await gate.missed_controls(name, new_contract, asker):
                    raise evidence.distrust(name, misses, "Nothing was changed.")
            goal.has_checked_controls = True
            return
        await store.run(store.blocking.stage, name, version, actor)
        store.log("staged", package=name, digest=digest, actor=actor)
        await self._catalog.host.build_environment(version, asker)
        if goal.contract:
            await gate.require_pass(name, digest, actor, asker, new_contract)
        goal.is_prepared = True

    async def _commit(self, plan: list[api.Change]) -> api.Applied | None:
        """Returns `None` if it must be planned again."""
        steps: list[Step] = []
        promotions = []
        try:
            for change in plan:
                goal, package = self._goals[change.package], self._catalog.packages[change.package]
                if change.digest is None:
                    step = removal(package, self._terms)
                elif change.digest == change.previous:
                    step = Step(package, [])
                else:
                    promotion = _AppliedPromotion(package, self._gate, self._terms)
                    promotion.is_shipped = goal.entry is None
                    candidate = await promotion.candidate_for(change.digest)
                    if not candidate.can_swap_in:
                        raise await promotion.rejection(candidate)
                    promotions.append((promotion, candidate, candidate.state == "canary"))
                    step = promotion.step(candidate)
                step.events[:0] = self._contract_events(goal)
                steps.append(step)
        except BaseException:
            await discard(candidate for _, candidate, _ in promotions)
            raise
        jobs = await switch(steps, self._terms) if steps else []
        if jobs is None:
            for promotion, candidate, was_canary in promotions:
                if candidate.failure and not was_canary:
                    raise await promotion.rejection(candidate)
            return None
        tools = [tool for _, candidate, _ in promotions for tool in candidate.tools.values()]
        return api.Applied(plan, False, jobs, warnings_about_tools(tools))

    def _contract_events(self, goal: _Goal) -> list[NewEvent]:
        if not goal.contract_change:
            return []
        if goal.contract:
            kind, details = "contract_set", goal.contract.as_json()
        else:
            assert goal.old_contract
            kind, details = "contract_removed", {"contract": goal.old_contract.digest}
        details["changes"] = goal.differences
        return [self._terms.event(kind, goal.name, None, details=details)]


class _AppliedPromotion(Promotion):
    """`_Application` takes its steps."""

    is_shipped = False

    def details(self) -> dict[str, Any]:
        return {"shipped": True} if self.is_shipped else {}


def _why_approval(change: api.Change) -> str:
    if change.contract_changes is None:
        return f"The new contract of {change.package} wants a person to accept its version."
    verb = "remove" if change.contract == "removed" else "replace"
    return f"This would {verb} the contract of {change.package}:\n{change.contract_changes}"
