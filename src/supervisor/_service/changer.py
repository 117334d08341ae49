"""The changes that an operator can ask for. Each runs as one admitted mutation."""

import dataclasses
from typing import Any

from supervisor._common.names import check_name
from supervisor._service.catalog import Catalog
from supervisor._service.gating import Gating
from supervisor._service.package import Package
from supervisor._service.request import Request
from supervisor._service.services import Services
from supervisor._service.switching import Switched, switch_through_gate
from supervisor._store import PackageState, contracts, garbage
from supervisor.errors import SupervisorError


class Changer:
    def __init__(self, services: Services, catalog: Catalog, gating: Gating) -> None:
        self.gating = gating
        self._services = services
        self._history = services.store.history
        self._catalog = catalog

    async def check_fence(self, name: str, request: Request) -> None:
        await self._services.in_store(
            request.fence(self._services.store, check_name("package", name))
        )

    async def stage(self, name: str, source: bytes, request: Request) -> str:
        """A hold does not stand in its way, since it changes nothing that is served."""
        services, actor = self._services, request.actor
        if request.token is not None:
            await self.check_fence(name, request)
        digest = await services.in_store(
            services.store.stage, check_name("package", name), source, actor
        )
        self._catalog.named(name)
        services.log("staged", package=name, digest=digest, actor=actor)
        return digest

    async def check(self, name: str, version: bytes | str, request: Request) -> dict[str, Any]:
        """Run the gate alone, on a source or on a staged digest."""
        services = self._services
        await services.in_store(contracts.required, self._history, check_name("package", name))
        if isinstance(version, bytes):
            version = await self.stage(name, version, request)
        elif request.token is not None:
            await self.check_fence(name, request)
        digest = await services.in_store(self._history.resolve, name, version)
        with self.gating.keeping(name, digest):
            async with self._catalog.named(name).gate_turn:
                return await self.gating.check(name, digest, request.actor)

    async def promote(self, name: str, prefix: str, request: Request) -> Switched:
        catalog = self._catalog
        package = catalog.packages.get(check_name("package", name)) or catalog.known(name)

        async def choose() -> str:
            await self._check_terms(package, request)
            return await self._services.in_store(self._history.resolve, name, prefix)

        return await switch_through_gate(self.gating, package, "promoted", choose, request)

    async def rollback(self, name: str, to: str | None, request: Request) -> Switched:
        package = self._catalog.known(name)

        async def choose() -> str:
            await self._check_terms(self._catalog.known(name), request)
            prefix = to if to is not None else await self._previous(name)
            return await self._services.in_store(self._history.resolve, name, prefix)

        return await switch_through_gate(self.gating, package, "rolled_back", choose, request)

    async def _previous(self, name: str) -> str:
        if targets := await self._services.in_store(self._history.rollback_targets, name):
            return targets[0]
        raise SupervisorError(
            "NOT_FOUND",
            f"{name} has no earlier working version. Name one with --to, or promote one; "
            f"`supervisor history {name}` lists them.",
        )

    async def _check_terms(self, package: Package, request: Request) -> None:
        await self.check_fence(package.name, request)
        await self._check_expectation(package, request.expect)

    async def _check_expectation(self, package: Package, expect: str | None) -> None:
        if expect is None:
            return
        active = self._catalog.active(package)
        # Refuses what is no digest, or fits several.
        await self._services.in_store(self._history.matching, package.name, expect)
        if not (active and active.startswith(expect.lower())):
            found = f"{active[:12]} is" if active else "no version is"
            raise SupervisorError(
                "CONFLICT",
                f"Expected {expect[:12]} to be the active version of {package.name}, but {found}. "
                f"Nothing was changed; see `supervisor history {package.name}`.",
                active=active,
            )

    async def start(self, name: str, request: Request) -> None:
        async with self._catalog.known(name).turn():
            await self.check_fence(name, request)
            starter, first_time = self._catalog.starters.get(name), False
            if starter:
                first_time = await self._services.in_store(starter.awaits_start, self._history)
            await self._catalog.known(name).resume(request, first_time=first_time)

    async def stop(self, name: str, request: Request) -> dict[str, Any]:
        async with self._catalog.known(name).turn():
            package, jobs = self._catalog.known(name), []
            await self.check_fence(name, request)
            if not package.standing.stopped:
                stopped = dataclasses.replace(package.standing, stopped=True)
                jobs = await package.halt("stopped", stopped, request)
            return {"package": name, "digest": package.standing.digest, "ending_jobs": jobs}

    async def remove(self, name: str, request: Request) -> dict[str, Any]:
        async with self._catalog.known(name).turn():
            package = self._catalog.known(name)
            await self._check_terms(package, request)
            digest = package.standing.digest
            jobs = await package.halt("removed", PackageState(removed=True), request)
            return {"package": name, "digest": digest, "ending_jobs": jobs}

    async def collect_garbage(self, actor: str, *, dry_run: bool) -> dict[str, Any]:
        def collect() -> dict[str, Any]:
            # Read in the store's turn. A generation that starts later loads its bytes later too.
            in_use = {(g.package, g.digest) for g in list(self._catalog.generations)}
            in_use.update(list(self.gating.candidates))
            # A swap comes before its record, and its worker may be gone by then.
            in_use |= {
                (package.name, digest)
                for package in list(self._catalog.packages.values())
                if (digest := package.standing.digest)
            }
            return garbage.collect(self._services.store, in_use, actor, dry_run=dry_run)

        return await self._services.in_store(collect)
