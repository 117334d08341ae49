"""The operations on contracts: setting and removing one, checking a version, accepting a pass."""

from supervisor._api import contracts as api
from supervisor._common import checks, codes, limits
from supervisor._common.documents import Document
from supervisor._common.names import check_label, check_name
from supervisor._common.source import normalise
from supervisor._gate import changes, evidence, runner
from supervisor._service.handlers import RequestContext, RunsAs, implements
from supervisor._service.packages.catalog import Catalog
from supervisor._service.packages.package import Package
from supervisor._service.packages.staging import locked, stage
from supervisor._service.storage import AsyncStore, ChangeTerms
from supervisor._service.workers import asker_of
from supervisor._store import Contract, Control, contracts, digest_of
from supervisor.errors import SupervisorError

_SET_ANYWAY = "It is set, and nothing is promoted until you replace it, with --approve."
_NOT_SET = "It was not set, and the earlier contract stays."


class ContractOperations:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._gate = catalog.gate
        self._store = catalog.host.store
        self._history = self._store.history

    @implements(api.CheckRequest, RunsAs.CHANGE)
    async def check(self, request: api.CheckRequest, context: RequestContext) -> api.Evidence:
        store, name, prefix = self._store, check_name("package", request.package), request.digest
        actor = context.caller.actor
        await store.run(contracts.required, self._history, name)
        if request.token is not None:  # it needs none, but the owner of a stale one is told
            await store.check_holds(name, ChangeTerms(actor, token=request.token))
        if request.source is not None:
            staged = await stage(
                self._catalog, name, request.source, context, upgrade=request.upgrade
            )
            prefix = staged.digest
        digest = await store.run(self._history.resolve, name, prefix)
        with self._gate.keeping(name, digest):
            async with self._catalog.get_or_add(name).gate_lock:
                return await self._gate.check(name, digest, actor, asker_of(context))

    @implements(api.AcceptRequest, RunsAs.CHANGE)
    async def accept(self, request: api.AcceptRequest, context: RequestContext) -> api.Accepted:
        store, actor = self._store, context.caller.actor
        found = await store.run(contracts.find_evidence, self._history, request.evidence)
        name, digest = found.package, found.digest
        details = {key: found.details[key] for key in ("evidence", "contract")}
        assert digest

        def guard() -> None:
            if request.token is not None:  # a reviewer needs none, but a stale one is refused
                store.check_holds_blocking(name, ChangeTerms(actor, token=request.token))
            if why := contracts.why_outdated(self._history, found):
                message = f"The evidence {request.evidence} cannot be accepted: {why}."
                raise SupervisorError(codes.CONFLICT, f"{message} Run `check` again.")

        await store.record(
            "accepted", name, digest, guard, actor=actor, reason=request.reason, details=details
        )
        return api.Accepted(name, digest, **details)

    @implements(api.SetContractRequest, RunsAs.CHANGE)
    async def set_contract(
        self, request: api.SetContractRequest, context: RequestContext
    ) -> api.ContractSet:
        store, name, source = self._store, request.package, normalise(request.source)
        terms = ChangeTerms(context.caller.actor, request.reason, request.token)
        package = self._catalog.get_or_add(name)
        _check_limits(request)
        controls = []
        for bad, test in request.controls:
            contents, _ = await locked(self._catalog.host, name, bad, context)
            controls.append((contents.encode(), test))
        new = _contract(source, controls, request.rules)
        tests = await store.run(changes.test_names, source)
        if controls:
            runner.require_extra()
        async with package.gate_lock:
            await store.check_holds(name, terms)
            old = await store.run(contracts.current, self._history, name)
            differences = None
            if old and old != new:
                differences = await self._compare(name, old, new, source, request.rules.approve)
            for each in (source, *(bad for bad, _ in controls)):
                await store.run(store.blocking.keep_contract_file, each)
            misses = await self._gate.missed_controls(name, new, asker_of(context))
            # A first contract stands even if it misses: its author wants no promotion without one.
            if old != new and not (misses and old):
                details = new.as_json() | {"changes": differences}
                await self._record("contract_set", package, terms, details)
            if misses:
                await self._gate.record_misses(name, new, misses, terms.actor)
                raise evidence.distrust(
                    name, misses, _NOT_SET if old and old != new else _SET_ANYWAY
                )
        facts = {"changed": old != new, "changes": differences, "tests": tests}
        return api.ContractSet.from_json({"package": name, **new.as_json(), **facts})

    @implements(api.RemoveContractRequest, RunsAs.CHANGE)
    async def remove_contract(
        self, request: api.RemoveContractRequest, context: RequestContext
    ) -> api.ContractRemoved:
        name, package = request.package, self._catalog.get_or_add(request.package)
        terms = ChangeTerms(context.caller.actor, request.reason, request.token)
        async with package.gate_lock:
            await self._store.check_holds(name, terms)
            old = await self._store.run(contracts.required, self._history, name)
            differences = await self._compare(name, old, None, b"", request.approve)
            details = {"contract": old.digest, "changes": differences}
            await self._record("contract_removed", package, terms, details)
        return api.ContractRemoved.from_json({"package": name, **details})

    async def _compare(
        self, name: str, old: Contract, new: Contract | None, source: bytes, approve: bool
    ) -> Document:
        """How the contracts differ. Without `approve`, it raises an error that lists that."""
        differences = await differences_between(self._store, old, new, source)
        if not approve:
            raise SupervisorError(
                codes.APPROVAL_REQUIRED,
                f"This would {'replace' if new else 'remove'} the contract of {name}:\n"
                f"{api.ContractChanges.from_json(differences)}\n"
                "Nothing was changed. If you mean it, repeat it with --approve.",
                changes=differences,
            )
        return differences

    async def _record(
        self, kind: str, package: Package, terms: ChangeTerms, details: Document
    ) -> None:
        # Without the lock, a promotion that found no contract could land after this.
        async with package.changing():
            await self._store.record_change(kind, package.name, None, terms, details=details)


async def differences_between(
    store: AsyncStore, old: Contract, new: Contract | None, new_source: bytes
) -> Document:
    try:
        old_source = await store.run(contracts.read_file, store.location, old.digest)
    except SupervisorError as error:
        if error.code != codes.STATE_CORRUPT:
            raise
        old_source = None
    return await store.run(changes.between, old, old_source, new, new_source)


def _check_limits(request: api.SetContractRequest) -> None:
    rules, controls = request.rules, request.controls
    if not 0 < checks.seconds("timeout", rules.timeout) <= limits.CONTRACT_SECONDS:
        message = f"A contract's timeout is over 0 s and at most 1 h, not {rules.timeout:g} s."
        raise checks.invalid(message)
    if len(controls) > limits.CONTROLS:
        message = f"A contract may have {limits.CONTROLS} controls, since each runs at every gate."
        raise SupervisorError(codes.TOO_LARGE, message)


def _contract(
    source: bytes, controls: list[tuple[bytes, str]], rules: api.ContractRules
) -> Contract:
    named = {Control(check_label("test's name", test), digest_of(bad)) for bad, test in controls}
    digest, timeout = digest_of(source), float(rules.timeout)
    return Contract(digest, tuple(sorted(named)), rules.needs_acceptance, timeout)
