"""The changes that an operator can ask of a package."""

import dataclasses

import trio

from supervisor._api import packages as api
from supervisor._common import codes
from supervisor._common.names import check_name
from supervisor._service.handlers import RequestContext, RunsAs, implements
from supervisor._service.packages import canaries
from supervisor._service.packages.catalog import Catalog
from supervisor._service.packages.package import Package
from supervisor._service.packages.promotion import Promotion
from supervisor._service.packages.routing import Router
from supervisor._service.packages.staging import stage
from supervisor._service.packages.switch import removal
from supervisor._service.storage import ChangeTerms
from supervisor._service.workers import asker_of
from supervisor._store import garbage
from supervisor.errors import SupervisorError


class PackageOperations:
    def __init__(self, catalog: Catalog, router: Router) -> None:
        self._catalog = catalog
        self._router = router
        self._store = catalog.host.store

    @implements(api.StageRequest, RunsAs.CHANGE)
    async def stage(self, request: api.StageRequest, context: RequestContext) -> api.Staged:
        """It changes nothing that is served, so it needs no token. A stale one is refused."""
        name, actor = check_name("package", request.package), context.caller.actor
        if request.token is not None:
            await self._store.check_holds(name, ChangeTerms(actor, token=request.token))
        return await stage(self._catalog, name, request.source, context, upgrade=request.upgrade)

    @implements(api.PromoteRequest, RunsAs.CHANGE)
    async def promote(self, request: api.PromoteRequest, context: RequestContext) -> api.Switched:
        catalog, name = self._catalog, check_name("package", request.package)
        staged = api.Staged(name, request.digest)
        terms = ChangeTerms(context.caller.actor, request.reason, request.token, request.expect)
        if share := canaries.Share.checked(request.canary, request.canary_calls):
            if name not in catalog.active_names():
                raise canaries.no_incumbent(name)
            with self._router.admit_start(name):
                await self._router.generation_of(name)  # a starter has no version until it is used
        if request.source is not None:
            await self._store.check_holds(name, terms)  # a change that is refused stages nothing
            staged = await stage(catalog, name, request.source, context, upgrade=request.upgrade)
        package = catalog.packages.get(name) or catalog.get_active(name)
        promotion = _RequestedPromotion(catalog, package, terms, staged.digest, share)
        try:
            switched = await promotion.run(asker_of(context))
        except SupervisorError as error:
            if staged.warnings:  # one of them may be why it failed
                error.details["warnings"] = staged.warnings
            raise
        return dataclasses.replace(switched, warnings=[*staged.warnings, *switched.warnings])

    @implements(api.RollbackRequest, RunsAs.REMEDY)
    async def rollback(self, request: api.RollbackRequest, context: RequestContext) -> api.Switched:
        terms = ChangeTerms(context.caller.actor, request.reason, request.token, request.expect)
        package = self._catalog.get_active(request.package)
        rollback = _RequestedRollback(self._catalog, package, terms, request.to)
        return await rollback.run(asker_of(context))

    @implements(api.StartRequest)
    async def start(self, request: api.StartRequest, context: RequestContext) -> api.Started:
        name, lifecycle = request.package, self._catalog.host.lifecycle
        terms = ChangeTerms(context.caller.actor, request.reason, request.token)
        # The change and the wait are accepted as one, or shutdown could refuse the second half.
        with self._router.admit_start(name):
            await trio.lowlevel.checkpoint_if_cancelled()
            with trio.CancelScope(shield=True):  # the change goes on, so its answer is worth having
                await lifecycle.run_change(self._let_serve, name, terms)
            return api.Started(name, (await self._router.generation_of(name)).digest)

    async def _let_serve(self, name: str, terms: ChangeTerms) -> None:
        store, starter = self._store, self._catalog.starters.get(name)
        async with self._catalog.get_active(name).changing():
            await store.check_holds(name, terms)
            is_first_start = starter is not None and await store.run(
                starter.awaits_start, store.history
            )
            package = self._catalog.get_active(name)  # it may have been removed while we waited
            if package.state.stopped or package.state.unavailable or is_first_start:
                await store.record_change("started", name, package.state.digest, terms)
                state = dataclasses.replace(package.state, stopped=False, unavailable=None)
                package.install(state, package.current)

    @implements(api.StopRequest, RunsAs.CHANGE)
    async def stop(self, request: api.StopRequest, context: RequestContext) -> api.Halted:
        name, terms = (
            request.package,
            ChangeTerms(context.caller.actor, request.reason, request.token),
        )
        async with self._catalog.get_active(name).changing():
            package, jobs = self._catalog.get_active(name), []
            await self._store.check_holds(name, terms)
            if not package.state.stopped:
                stopped = dataclasses.replace(package.state, stopped=True)
                await self._store.record_change("stopped", name, package.state.digest, terms)
                jobs = await package.retire_current(stopped)
            return api.Halted(name, package.state.digest, jobs)

    @implements(api.RemoveRequest, RunsAs.CHANGE)
    async def remove(self, request: api.RemoveRequest, context: RequestContext) -> api.Halted:
        name = request.package
        terms = ChangeTerms(context.caller.actor, request.reason, request.token, request.expect)
        async with self._catalog.get_active(name).changing():
            package = self._catalog.get_active(name)
            await _check_terms(self._catalog, package, terms)
            digest = package.state.digest
            step = removal(package, terms)
            await self._store.record_changes(step.events, terms)
            assert step.after
            return api.Halted(name, digest, await package.retire_current(step.after))

    @implements(api.GcRequest, RunsAs.CHANGE)
    async def collect_garbage(
        self, request: api.GcRequest, context: RequestContext
    ) -> api.Collected:
        return await self._store.run(self._collect, context.caller.actor, request.dry_run)

    def _collect(self, actor: str, dry_run: bool) -> api.Collected:
        """In the store's thread. A generation that starts later also loads its bytes later."""
        catalog = self._catalog
        in_use = {(each.package, each.digest) for each in catalog.generations}
        in_use.update(list(catalog.gate.candidates))
        # A swap comes before its record, and its worker may be gone by then.
        for package in list(catalog.packages.values()):
            in_use.update((package.name, digest) for digest in package.state.serving)
        report = garbage.collect(self._store.blocking, in_use, actor, dry_run=dry_run)
        removed = {(each["package"], each["digest"]) for each in report["removed"]}
        locks = garbage.locks_in_use(self._store.blocking, removed) | set(catalog.gate.locks)
        environments = catalog.generations.collect_environments(locks, dry_run=dry_run)
        return api.Collected.from_json(report | {"environments": environments})


class _Requested(Promotion):
    """What an operator asks for, as opposed to what the runtime does by itself."""

    def __init__(self, catalog: Catalog, package: Package, terms: ChangeTerms) -> None:
        super().__init__(package, catalog.gate, terms)
        self._catalog = catalog

    async def keep_active(self) -> api.Switched:
        """Whoever asks for the active version does not want a canary to replace it."""
        if self.package.trial:
            return await canaries.withdraw(self.package, self.terms)
        return await super().keep_active()


class _RequestedPromotion(_Requested):
    def __init__(
        self,
        catalog: Catalog,
        package: Package,
        terms: ChangeTerms,
        prefix: str,
        share: canaries.Share | None,
    ) -> None:
        super().__init__(catalog, package, terms)
        self._prefix = prefix
        self._share = share

    async def choose_version(self) -> str:
        await _check_terms(self._catalog, self.package, self.terms)
        return await self.store.run(self.store.history.resolve, self.package.name, self._prefix)

    async def finish(self, digest: str) -> api.Switched | None:
        if self._share:
            return await canaries.start(self, digest, self._share)
        warnings = await canaries.warnings_about_last_trial(self.store, self.package.name, digest)
        switched = await super().finish(digest)
        return switched and dataclasses.replace(switched, warnings=warnings + switched.warnings)


class _RequestedRollback(_Requested):
    kind = "rolled_back"

    def __init__(
        self, catalog: Catalog, package: Package, terms: ChangeTerms, to: str | None
    ) -> None:
        super().__init__(catalog, package, terms)
        self._to = to
        self._seen = package.state  # when it was asked for

    async def choose_version(self) -> str | None:
        name, history = self.package.name, self.store.history
        await _check_terms(self._catalog, self._catalog.get_active(name), self.terms)
        if self._to is not None:
            return await self.store.run(history.resolve, name, self._to)
        now, seen = self.package.state, self._seen
        if now.canary or seen.canary:
            # It is meant for the canary. If that has ended while we waited, we go no further back.
            was_promoted = not now.canary and seen.canary and seen.canary.digest == now.digest
            return seen.digest if was_promoted else now.digest
        if targets := await self.store.run(history.rollback_targets, name):
            return await self.store.run(history.resolve, name, targets[0])
        raise SupervisorError(
            codes.NOT_FOUND,
            f"{name} has no earlier working version. Name one with --to, or promote one; "
            f"`supervisor history {name}` lists them.",
        )


async def _check_terms(catalog: Catalog, package: Package, terms: ChangeTerms) -> None:
    """Raises unless the holds allow the change, and the expected version is the active one."""
    store, expect = catalog.host.store, terms.expect
    await store.check_holds(package.name, terms)
    if expect is None:
        return
    active = catalog.active_digest(package)
    # This refuses what is no digest, or fits several.
    await store.run(store.history.matching, package.name, expect)
    if not (active and active.startswith(expect.lower())):
        found = f"{active[:12]} is" if active else "no version is"
        raise SupervisorError(
            codes.CONFLICT,
            f"Expected {expect[:12]} to be the active version of {package.name}, but {found}. "
            f"Nothing was changed; see `supervisor history {package.name}`.",
            active=active,
        )
