"""Contracts at work: setting them, gating versions on them, and accepting the evidence."""

import contextlib
from collections.abc import Iterator, Sequence

import trio

from supervisor._common import checks
from supervisor._common.documents import Document
from supervisor._common.names import check_label
from supervisor._gate import Run, changes, evidence, runner
from supervisor._service.catalog import Catalog
from supervisor._service.package import Package
from supervisor._service.request import Request
from supervisor._service.services import Services
from supervisor._store import Contract, Control, contracts, files
from supervisor.errors import ExecError, SupervisorError

TIMEOUT_SECONDS = 120
_LONGEST_TIMEOUT_SECONDS = 3600
_MOST_CONTROLS = 32


class Gating:
    """A contract is run, or changed, only in its package's `gate_turn`."""

    def __init__(self, services: Services, catalog: Catalog) -> None:
        self._services = services
        self._catalog = catalog
        self._history = services.store.history
        self._running: set[trio.CancelScope] = set()
        self.candidates: list[tuple[str, str]] = []  # package and digest, which `gc` must keep

    @contextlib.contextmanager
    def keeping(self, name: str, digest: str) -> Iterator[None]:
        """For a version on its way through the gate, which no worker of ours runs meanwhile."""
        self.candidates.append((name, digest))
        try:
            yield
        finally:
            self.candidates.remove((name, digest))

    def abandon(self) -> None:
        for scope in self._running:
            scope.cancel()

    async def _contract_of(self, name: str) -> Contract | None:
        return await self._services.in_store(contracts.current, self._history, name)

    async def _has_served(self, name: str, digest: str) -> bool:
        return await self._services.in_store(self._history.has_served, name, digest)

    async def applies(self, name: str, kind: str, digest: str) -> bool:
        # First, so that not even a damaged contract can stand in the way of a rollback.
        if kind == "rolled_back" and await self._has_served(name, digest):
            return False
        return await self._contract_of(name) is not None

    async def awaits_acceptance(self, name: str, digest: str) -> bool:
        services = self._services
        return await services.in_store(contracts.awaits_acceptance, self._history, name, digest)

    async def clear_for_promotion(self, name: str, digest: str, actor: str) -> None:
        """Raises unless the version passes now, and is accepted if it must be."""
        try:
            report = await self.check(name, digest, actor)
        except SupervisorError as error:
            # A rejection would cost a version that has served its place as a rollback target.
            if error.code == "GATE_FAILED" and not await self._has_served(name, digest):
                reason = f"it failed the gate; evidence {error.details['evidence'][:12]}"
                await self._services.record("rejected", name, digest, actor=actor, reason=reason)
            raise
        if report["awaits_acceptance"]:
            raise SupervisorError(
                "APPROVAL_REQUIRED",
                f"{name}@{digest[:12]} passed its contract, and is not promoted until a person "
                f"accepts that. First run: supervisor accept {report['evidence'][:12]}",
                **report,
            )

    async def check(self, name: str, digest: str, actor: str) -> Document:
        """Run the controls and then the version, and record the evidence. Returns a pass."""
        services = self._services
        contract = await services.in_store(contracts.required, self._history, name)
        runner.require_extra()
        version = await services.in_store(services.store.load, name, digest)
        if misses := await self._missed_controls(name, contract):
            await self._record_distrust(name, contract, misses, actor)
            raise evidence.distrust(name, misses, "Nothing is promoted until that is mended.")
        run = await self._run(name, contract, version)
        report = evidence.report(name, digest, contract, run)
        kind = "gate_passed" if run.passed else "gate_failed"
        reason = evidence.summary(run)
        await services.record(kind, name, digest, actor=actor, reason=reason, details=report)
        if not run.passed:
            raise evidence.failure(report, run)
        return report | {"awaits_acceptance": await self.awaits_acceptance(name, digest)}

    async def _missed_controls(self, name: str, contract: Contract) -> list[dict[str, str]]:
        misses = []
        for control in contract.controls:
            run = await self._run(name, contract, await self._read(control.digest), control.test)
            if why := run.why_not_caught():
                misses.append({"digest": control.digest, "test": control.test, "why": why})
        return misses

    async def _record_distrust(
        self, name: str, contract: Contract, misses: list[dict[str, str]], actor: str
    ) -> None:
        reason = "; ".join(f"{miss['test']}: {miss['why']}" for miss in misses)
        details = {"contract": contract.digest, "controls": misses}
        await self._services.record(
            "gate_untrusted", name, None, actor=actor, reason=reason, details=details
        )

    async def _read(self, digest: str) -> bytes:
        services = self._services
        return await services.in_store(contracts.read_file, services.location, digest)

    async def _run(
        self, name: str, contract: Contract, version: bytes, only: str | None = None
    ) -> Run:
        services = self._services
        trial = runner.Trial(
            name, version, await self._read(contract.digest), contract.timeout, only
        )
        with trio.CancelScope() as scope:
            self._running.add(scope)
            try:
                if not services.hurried:
                    return await runner.run(services.driver, services.location, trial)
            except ExecError as error:  # something of it may be alive, which shutdown must repeat
                services.unclean.append(error)
                raise
            finally:
                self._running.remove(scope)
        message = f"The gate of {name} was abandoned: the runtime must end at once."
        raise SupervisorError("SHUTTING_DOWN", message)

    async def accept(self, prefix: str, request: Request) -> Document:
        services = self._services
        found = await services.in_store(contracts.find_evidence, self._history, prefix)
        name, digest = found.package, found.digest
        details = {key: found.details[key] for key in ("evidence", "contract")}

        def guard() -> None:
            if request.token is not None:  # a reviewer needs none, but a stale one is told
                request.fence(services.store, name)()
            if why := contracts.why_outdated(self._history, found):
                message = f"The evidence {prefix} cannot be accepted: {why}. Run `check` again."
                raise SupervisorError("CONFLICT", message)

        await services.record("accepted", name, digest, guard, **request.facts, details=details)
        return {"package": name, "digest": digest, **details}

    async def set_contract(
        self,
        name: str,
        source: bytes,
        controls: Sequence[tuple[bytes, str]],
        request: Request,
        *,
        needs_acceptance: bool = False,
        timeout: float = TIMEOUT_SECONDS,
        approve: bool = False,
    ) -> Document:
        """`controls` pairs each known-bad source with the name of the test that must catch it."""
        services, package = self._services, self._catalog.named(name)
        new = _contract(source, controls, needs_acceptance, timeout)
        tests = await services.in_store(changes.test_names, source)
        if controls:
            runner.require_extra()
        async with package.gate_turn:
            await services.in_store(request.fence(services.store, name))
            old = await self._contract_of(name)
            differences = None
            if old and old != new:
                differences = await self._approved_changes(name, old, new, source, approve)
            for each in (source, *(bad for bad, _ in controls)):
                await services.in_store(services.store.keep_contract_file, each)
            misses = await self._missed_controls(name, new)
            # A first contract stands even so: whoever set it wants no promotion without one.
            if old != new and not (misses and old):
                details = new.as_json() | {"changes": differences}
                await self._record_change(package, "contract_set", request, details)
            if misses:
                await self._record_distrust(name, new, misses, request.actor)
                raise evidence.distrust(name, misses, _KEPT_OUT if old and old != new else _STANDS)
        facts = {"changed": old != new, "changes": differences, "tests": tests}
        return {"package": name, **new.as_json(), **facts}

    async def remove_contract(self, name: str, request: Request, *, approve: bool) -> Document:
        services, package = self._services, self._catalog.named(name)
        async with package.gate_turn:
            await services.in_store(request.fence(services.store, name))
            old = await services.in_store(contracts.required, self._history, name)
            differences = await self._approved_changes(name, old, None, b"", approve)
            details = {"contract": old.digest, "changes": differences}
            await self._record_change(package, "contract_removed", request, details)
        return {"package": name, **details}

    async def _approved_changes(
        self, name: str, old: Contract, new: Contract | None, source: bytes, approve: bool
    ) -> Document:
        try:
            old_source = await self._read(old.digest)
        except SupervisorError as error:
            if error.code != "STATE_CORRUPT":
                raise
            old_source = None
        differences = await self._services.in_store(changes.between, old, old_source, new, source)
        if not checks.flag("approve", approve):
            raise SupervisorError(
                "APPROVAL_REQUIRED",
                f"This would {'replace' if new else 'remove'} the contract of {name}:\n"
                f"{changes.describe(differences)}\n"
                "Nothing was changed. If you mean it, repeat it with --approve.",
                changes=differences,
            )
        return differences

    async def _record_change(
        self, package: Package, kind: str, request: Request, details: Document
    ) -> None:
        services = self._services
        fence = request.fence(services.store, package.name)
        async with package.turn():  # or a promotion that found no contract could land after this
            await services.record(kind, package.name, None, fence, **request.facts, details=details)


_STANDS = "It is set, and nothing is promoted until you replace it, with --approve."
_KEPT_OUT = "It was not set, and the earlier contract stays."


def _contract(
    source: bytes, controls: Sequence[tuple[bytes, str]], needs_acceptance: bool, timeout: float
) -> Contract:
    if not 0 < checks.seconds("timeout", timeout) <= _LONGEST_TIMEOUT_SECONDS:
        raise checks.invalid(
            f"A contract's timeout is over 0 s and at most 1 h, not {timeout:g} s."
        )
    if len(controls) > _MOST_CONTROLS:
        message = f"A contract may have {_MOST_CONTROLS} controls, since each runs at every gate."
        raise SupervisorError("TOO_LARGE", message)
    named = {
        Control(check_label("test's name", test), files.digest_of(bad)) for bad, test in controls
    }
    accepting = checks.flag("needs_acceptance", needs_acceptance)
    return Contract(files.digest_of(source), tuple(sorted(named)), accepting, float(timeout))
