"""The changes that an operator can ask for. Each runs as one admitted mutation."""

import dataclasses
from collections.abc import Collection, Mapping
from typing import Any

from supervisor import _checks
from supervisor._names import check_name
from supervisor.errors import SupervisorError
from supervisor.runtime._generation import Generation
from supervisor.runtime._package import NewGeneration, Package, stopped_error
from supervisor.runtime._services import Services
from supervisor.store import garbage
from supervisor.store.history import AUTOMATIC, Standing
from supervisor.store.starters import Starter


@dataclasses.dataclass(frozen=True)
class Request:
    """Who asks for a change and why, and the version that they take to be active."""

    actor: str
    reason: str | None = None
    expect: str | None = None

    def __post_init__(self) -> None:
        for name, value in (("reason", self.reason), ("expect", self.expect)):
            if not isinstance(value, str | None):
                raise _checks.invalid(f"{name} must be a string, not {value!r}.")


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
        self._services = services
        self._history = services.store.history
        self._packages = packages
        self._new_generation = new_generation
        self._generations = generations
        self._starters = starters
        self._unchecked_starters = set(starters)
        for name in starters:
            self._package(name)

    def _package(self, name: str) -> Package:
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
        if package.standing.stopped or (package.standing.digest and package.is_changing):
            return  # the incumbent serves meanwhile, and a later use asks again
        starter = self._starters[name]
        try:
            async with package.turn():
                if name not in self._unchecked_starters:
                    return  # another first use was ahead of this one
                if await services.in_store(starter.awaits_start, self._history):
                    raise stopped_error(name)
                if await services.in_store(starter.is_due, self._history):
                    source = await services.in_store(starter.source)
                    await services.in_store(services.store.stage, name, source, AUTOMATIC)
                    await package.switch("promoted", starter.current, AUTOMATIC, "shipped")
        except SupervisorError as error:
            if package.standing.digest is None:
                raise
            services.log("upgrade_failed", package=name, reason=error.message)
        self._unchecked_starters.discard(name)

    async def stage(self, name: str, source: bytes, actor: str) -> str:
        services = self._services
        digest = await services.in_store(
            services.store.stage, check_name("package", name), source, actor
        )
        self._package(name)
        services.log("staged", package=name, digest=digest, actor=actor)
        return digest

    async def promote(self, name: str, prefix: str, request: Request) -> Switched:
        if check_name("package", name) not in self._packages:
            self.known(name)
        package = self._packages[name]
        async with package.turn():
            await self._check_expectation(package, request.expect)
            return await self._switch(package, "promoted", prefix, request)

    async def rollback(self, name: str, to: str | None, request: Request) -> Switched:
        package = self.known(name)
        async with package.turn():
            await self._check_expectation(self.known(name), request.expect)
            if to is None:
                targets = await self._services.in_store(self._history.rollback_targets, name)
                if not targets:
                    raise SupervisorError(
                        "NOT_FOUND",
                        f"{name} has no earlier working version. Name one with --to, or promote "
                        f"one; `supervisor history {name}` lists them.",
                    )
                to = targets[0]
            return await self._switch(package, "rolled_back", to, request)

    async def _switch(self, package: Package, kind: str, prefix: str, request: Request) -> Switched:
        digest = await self._services.in_store(self._history.resolve, package.name, prefix)
        previous = package.standing.digest
        changed = digest != previous
        jobs = await package.switch(kind, digest, request.actor, request.reason) if changed else []
        return Switched(package.name, digest, previous, changed, jobs)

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
            starter, first_time = self._starters.get(name), False
            if starter:
                first_time = await self._services.in_store(starter.awaits_start, self._history)
            await self.known(name).resume(request.actor, request.reason, first_time=first_time)

    async def stop(self, name: str, request: Request) -> dict[str, Any]:
        async with self.known(name).turn():
            package, jobs = self.known(name), []
            if not package.standing.stopped:
                stopped = dataclasses.replace(package.standing, stopped=True)
                jobs = await package.halt("stopped", stopped, request.actor, request.reason)
            return {"package": name, "digest": package.standing.digest, "ending_jobs": jobs}

    async def remove(self, name: str, request: Request) -> dict[str, Any]:
        async with self.known(name).turn():
            package = self.known(name)
            await self._check_expectation(package, request.expect)
            digest, removed = package.standing.digest, Standing(removed=True)
            jobs = await package.halt("removed", removed, request.actor, request.reason)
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
