"""Decides whether a version may be promoted, by running its package's contract.

The contract first runs against each *control*, a version that is known to be bad, to show that it
can fail. Then it runs against the version, and the report is recorded as *evidence*. The caller
holds the package's gate lock, so the contract cannot change meanwhile.
"""

import contextlib
from collections.abc import Iterator
from typing import TypeVar

import trio

from supervisor._api.contracts import Evidence
from supervisor._common import bundle, codes
from supervisor._gate import ContractRun, evidence, runner
from supervisor._service.environments import Asker
from supervisor._service.workers import RuntimeHost
from supervisor._store import Contract, contracts, digest_of
from supervisor.errors import ExecError, SupervisorError

T = TypeVar("T")
Misses = list[dict[str, str]]  # the controls that a contract did not catch, and why


class Gate:
    def __init__(self, host: RuntimeHost) -> None:
        # Each is a package and a digest that `gc` must keep.
        self.candidates: list[tuple[str, str]] = []
        self.locks: list[str] = []  # the digests of those whose environments it must keep
        self._host = host
        self._store = host.store
        self._history = host.store.history
        self._running: set[trio.CancelScope] = set()

    def keeping(self, name: str, digest: str) -> contextlib.AbstractContextManager[None]:
        """Keep a version from `gc` while it is on its way, and no generation runs it."""
        return _listed(self.candidates, (name, digest))

    def abandon(self) -> None:
        for scope in self._running:
            scope.cancel()

    async def applies(self, name: str, kind: str, digest: str) -> bool:
        # First, so that not even a damaged contract can stand in the way of a rollback.
        if kind == "rolled_back" and await self._has_served(name, digest):
            return False
        return await self._store.run(contracts.current, self._history, name) is not None

    async def _has_served(self, name: str, digest: str) -> bool:
        return await self._store.run(self._history.has_served, name, digest)

    async def awaits_acceptance(self, name: str, digest: str) -> bool:
        return await self._store.run(contracts.awaits_acceptance, self._history, name, digest)

    async def has_passed(self, name: str, digest: str) -> bool:
        return await self._store.run(contracts.has_passed, self._history, name, digest)

    async def require_pass(
        self, name: str, digest: str, actor: str, asker: Asker, coming: Contract | None = None
    ) -> None:
        """Raises unless the version passes now, and is accepted if it must be.

        `coming` is a contract that comes into force with the version, in place of the present one.
        """
        try:
            report = await self.check(name, digest, actor, asker, coming)
        except SupervisorError as error:
            # A rejection would cost a version that has served its place as a rollback target.
            if error.code == codes.GATE_FAILED and not await self._has_served(name, digest):
                reason = f"it failed the gate; evidence {error.details['evidence'][:12]}"
                await self._store.record("rejected", name, digest, actor=actor, reason=reason)
            raise
        if report.awaits_acceptance and not coming:
            raise SupervisorError(
                codes.APPROVAL_REQUIRED,
                f"{name}@{digest[:12]} passed its contract, and is not promoted until a person "
                f"accepts that. First run: supervisor accept {report.evidence[:12]}",
                **report.to_json(),
            )

    async def check(
        self, name: str, digest: str, actor: str, asker: Asker, coming: Contract | None = None
    ) -> Evidence:
        """Run the controls and then the version, and record the evidence. A failure raises."""
        store = self._store
        contract = coming or await store.run(contracts.required, self._history, name)
        runner.require_extra()
        version = await store.run(store.blocking.load, name, digest)
        if misses := await self.missed_controls(name, contract, asker):
            await self.record_misses(name, contract, misses, actor)
            raise evidence.distrust(name, misses, "Nothing is promoted until that is mended.")
        run = await self._run(name, contract, version, asker)
        report = evidence.report(name, digest, contract, run)
        kind = "gate_passed" if run.passed else "gate_failed"
        reason = evidence.summary(run)
        await store.record(kind, name, digest, actor=actor, reason=reason, details=report)
        if not run.passed:
            raise evidence.failure(report, run)
        awaits_acceptance = await self.awaits_acceptance(name, digest)
        return Evidence.from_json(report | {"awaits_acceptance": awaits_acceptance})

    async def missed_controls(self, name: str, contract: Contract, asker: Asker) -> Misses:
        misses = []
        for control in contract.controls:
            version = await self.read_file(control.digest)
            run = await self._run(name, contract, version, asker, control.test)
            if why := run.why_not_caught():
                misses.append({"digest": control.digest, "test": control.test, "why": why})
        return misses

    async def record_misses(
        self, name: str, contract: Contract, misses: Misses, actor: str
    ) -> None:
        reason = "; ".join(f"{miss['test']}: {miss['why']}" for miss in misses)
        details = {"contract": contract.digest, "controls": misses}
        await self._store.record(
            "gate_untrusted", name, None, actor=actor, reason=reason, details=details
        )

    async def read_file(self, digest: str) -> bytes:
        """The source of a contract or of a control."""
        return await self._store.run(contracts.read_file, self._store.location, digest)

    async def _run(
        self, name: str, contract: Contract, version: bytes, asker: Asker, only: str | None = None
    ) -> ContractRun:
        host, store = self._host, self._store
        # Its private runtime only uses our environments, so the contract's clock covers no build.
        lock = (await store.run(bundle.decode, version)).lock
        with _listed(self.locks, digest_of(lock or b"")):
            await host.build_environment(version, asker)
            settings = (await store.run(self._history.state_of, name)).settings
            source = await self.read_file(contract.digest)
            return await self._run_trial(
                runner.Trial(name, version, settings, source, contract.timeout, only)
            )

    async def _run_trial(self, trial: runner.Trial) -> ContractRun:
        host = self._host
        with trio.CancelScope() as scope:
            self._running.add(scope)
            try:
                if not host.lifecycle.forced:
                    return await runner.run(host.driver, self._store.location, trial)
            except ExecError as error:  # something of it may be alive, which shutdown must repeat
                host.cleanup_errors.append(error)
                raise
            finally:
                self._running.remove(scope)
        message = f"The gate of {trial.package} was abandoned: the runtime must end at once."
        raise SupervisorError(codes.SHUTTING_DOWN, message)


@contextlib.contextmanager
def _listed(items: list[T], item: T) -> Iterator[None]:
    items.append(item)
    try:
        yield
    finally:
        items.remove(item)
