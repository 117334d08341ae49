"""The changes that an operator can ask for. Each runs as one admitted mutation."""

import contextlib
import dataclasses
from collections.abc import Awaitable, Callable, Collection, Mapping
from functools import partial
from typing import Any

from supervisor import _checks
from supervisor._names import check_name
from supervisor.errors import SupervisorError
from supervisor.runtime._gating import Gating
from supervisor.runtime._generation import Generation
from supervisor.runtime._package import NewGeneration, Package, stopped_error
from supervisor.runtime._request import Request
from supervisor.runtime._services import Guard, Services, unguarded
from supervisor.store import contracts, garbage
from supervisor.store.history import AUTOMATIC, Standing
from supervisor.store.starters import Starter

Choose = Callable[[], Awaitable[str | None]]


@dataclasses.dataclass(frozen=True)
class Switched:
    package: str
    digest: str
    previous: str | None
    changed: bool
    ending_jobs: list[str]


class Changer:
    def __init__(
        self,
        services: Services,
        packages: dict[str, Package],
        starters: Mapping[str, Starter],
        new_generation: NewGeneration,
        generations: Collection[Generation],
    ) -> None:
        self.gating = Gating(services)
        self._services = services
        self._history = services.store.history
        self._packages = packages
        self._new_generation = new_generation
        self._generations = generations
        self._starters = starters
        self._unchecked_starters = set(starters)
        for name in starters:
            self.package(name)

    def package(self, name: str) -> Package:
        if check_name("package", name) not in self._packages:
            self._packages[name] = Package(self._services, name, Standing(), self._new_generation)
        return self._packages[name]

    def _active(self, package: Package) -> str | None:
        """As `status` shows it: a starter not yet used has the version that it will get."""
        standing, starter = package.standing, self._starters.get(package.name)
        if standing.digest is None and starter and not standing.removed:
            return starter.current
        return standing.digest

    def names(self) -> list[str]:
        """The packages that have an active version, or will have at first use."""
        return sorted(name for name, package in self._packages.items() if self._active(package))

    def known(self, name: str) -> Package:
        package = self._packages.get(name) if isinstance(name, str) else None
        if package and self._active(package):
            return package
        if package:
            raise SupervisorError("NOT_FOUND", f"{name} has no active version. Promote one.")
        hint = _checks.suggest(str(name), self.names(), "packages")
        raise SupervisorError("NOT_FOUND", f"There is no package {name!r}. {hint}")

    def starter_is_unchecked(self, name: str) -> bool:
        return name in self._unchecked_starters

    async def adopt_starter(self, name: str) -> None:
        """At first use, a shipped version arrives as an ordinary promotion."""
        services, package = self._services, self._packages[name]
        is_busy = package.is_changing or package.gate_turn.locked()
        if package.standing.stopped or (package.standing.digest and is_busy):
            return  # the incumbent serves meanwhile, and a later use asks again
        starter, request = self._starters[name], Request(AUTOMATIC, "shipped")
        # A hold puts an upgrade off. It does not keep a starter from having a version at all.
        fence = self._fence(name, request) if package.standing.digest else unguarded

        async def choose() -> str | None:
            if name not in self._unchecked_starters:
                return None  # another first use was ahead of this one
            if await services.in_store(starter.awaits_start, self._history):
                raise stopped_error(name)
            if not await services.in_store(starter.is_due, self._history):
                return None
            if package.standing.digest and await self.gating.awaits_acceptance(
                name, starter.current
            ):
                return None  # its evidence is in the history, and more would add nothing
            await services.in_store(fence)
            source = await services.in_store(starter.source)
            return await services.in_store(services.store.stage, name, source, AUTOMATIC)

        try:
            await self._switch(package, "promoted", choose, request, fence)
        except SupervisorError as error:
            if package.standing.digest is None:
                raise
            services.log("upgrade_failed", package=name, reason=error.message)
        self._unchecked_starters.discard(name)

    def _fence(self, name: str, request: Request) -> Guard:
        return partial(request.check_fence, self._services.store, name)

    async def check_fence(self, name: str, request: Request) -> None:
        await self._services.in_store(self._fence(check_name("package", name), request))

    async def stage(self, name: str, source: bytes, request: Request) -> str:
        """A hold does not stand in its way, since it changes nothing that is served."""
        services, actor = self._services, request.actor
        if request.token is not None:
            await self.check_fence(name, request)
        digest = await services.in_store(
            services.store.stage, check_name("package", name), source, actor
        )
        self.package(name)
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
        async with self.package(name).gate_turn:
            digest = await services.in_store(self._history.resolve, name, version)
            return await self.gating.check(name, digest, request.actor)

    async def promote(self, name: str, prefix: str, request: Request) -> Switched:
        if check_name("package", name) not in self._packages:
            self.known(name)
        package = self._packages[name]

        async def choose() -> str:
            await self._check_terms(package, request)
            return await self._services.in_store(self._history.resolve, name, prefix)

        return await self._switch(package, "promoted", choose, request, self._fence(name, request))

    async def rollback(self, name: str, to: str | None, request: Request) -> Switched:
        package = self.known(name)

        async def choose() -> str:
            await self._check_terms(self.known(name), request)
            prefix = to if to is not None else await self._previous(name)
            return await self._services.in_store(self._history.resolve, name, prefix)

        fence = self._fence(name, request)
        return await self._switch(package, "rolled_back", choose, request, fence)

    async def _previous(self, name: str) -> str:
        if targets := await self._services.in_store(self._history.rollback_targets, name):
            return targets[0]
        raise SupervisorError(
            "NOT_FOUND",
            f"{name} has no earlier working version. Name one with --to, or promote one; "
            f"`supervisor history {name}` lists them.",
        )

    async def _switch(
        self, package: Package, kind: str, choose: Choose, request: Request, fence: Guard
    ) -> Switched:
        """`choose` checks the terms and names the version. It is asked anew after each wait."""
        cleared = None
        async with contextlib.AsyncExitStack() as stack:
            has_gate_turn = False
            while True:
                async with package.turn():
                    previous = package.standing.digest
                    digest = await choose() or previous
                    if digest is None or digest == previous:
                        return Switched(package.name, previous or "", previous, False, [])
                    if digest == cleared or not await self._is_gated(package.name, kind, digest):
                        jobs = await package.switch(
                            kind, digest, request.actor, request.reason, fence
                        )
                        return Switched(package.name, digest, previous, True, jobs)
                if has_gate_turn:
                    await self.gating.clear_for_promotion(package.name, digest, request.actor)
                    cleared = digest
                else:  # kept to the end, so that the contract that was passed stays in force
                    await stack.enter_async_context(package.gate_turn)
                    has_gate_turn = True

    async def _is_gated(self, name: str, kind: str, digest: str) -> bool:
        # First, so that not even a damaged contract can stand in the way of a rollback.
        if kind == "rolled_back" and await self.gating.has_served(name, digest):
            return False
        return await self.gating.contract_of(name) is not None

    async def _check_terms(self, package: Package, request: Request) -> None:
        await self.check_fence(package.name, request)
        await self._check_expectation(package, request.expect)

    async def _check_expectation(self, package: Package, expect: str | None) -> None:
        if expect is None:
            return
        active = self._active(package)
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
        async with self.known(name).turn():
            await self.check_fence(name, request)
            starter, first_time = self._starters.get(name), False
            if starter:
                first_time = await self._services.in_store(starter.awaits_start, self._history)
            await self.known(name).resume(
                request.actor, request.reason, self._fence(name, request), first_time=first_time
            )

    async def stop(self, name: str, request: Request) -> dict[str, Any]:
        async with self.known(name).turn():
            package, jobs = self.known(name), []
            await self.check_fence(name, request)
            if not package.standing.stopped:
                stopped = dataclasses.replace(package.standing, stopped=True)
                jobs = await package.halt(
                    "stopped", stopped, request.actor, request.reason, self._fence(name, request)
                )
            return {"package": name, "digest": package.standing.digest, "ending_jobs": jobs}

    async def remove(self, name: str, request: Request) -> dict[str, Any]:
        async with self.known(name).turn():
            package = self.known(name)
            await self._check_terms(package, request)
            digest, removed = package.standing.digest, Standing(removed=True)
            jobs = await package.halt(
                "removed", removed, request.actor, request.reason, self._fence(name, request)
            )
            return {"package": name, "digest": digest, "ending_jobs": jobs}

    async def collect_garbage(self, actor: str, *, dry_run: bool) -> dict[str, Any]:
        def collect() -> dict[str, Any]:
            # Read in the store's turn. A generation that starts later loads its bytes later too.
            in_use = {(g.package, g.digest) for g in list(self._generations)}
            # A swap comes before its record, and its worker may be gone by then.
            in_use |= {
                (package.name, digest)
                for package in list(self._packages.values())
                if (digest := package.standing.digest)
            }
            return garbage.collect(self._services.store, in_use, actor, dry_run=dry_run)

        return await self._services.in_store(collect)
