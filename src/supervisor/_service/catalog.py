"""The packages that a runtime knows by name, and all of their generations."""

from collections.abc import Callable, Mapping

from supervisor._common import checks
from supervisor._common.names import check_name
from supervisor._service.forerunners import Forerunners
from supervisor._service.generation import Generation
from supervisor._service.package import Package
from supervisor._service.services import Services
from supervisor._service.start_queue import StartPriority
from supervisor._store import PackageState, Starter, active_version
from supervisor.errors import SupervisorError


class Catalog:
    def __init__(
        self,
        services: Services,
        package_states: Mapping[str, PackageState],
        starters: Mapping[str, Starter],
    ) -> None:
        self.starters = starters
        self.packages = {
            name: Package(
                services, name, package_states.get(name, PackageState()), self._new_generation
            )
            for name in {*package_states, *starters}
        }
        # Every generation stays here until it is disposed, draining and dying ones too.
        self.generations: set[Generation] = set()
        self._services = services

    def _new_generation(
        self,
        package: str,
        digest: str,
        on_change: Callable[[Generation], None],
        priority: StartPriority,
    ) -> Generation:
        def changed(generation: Generation) -> None:
            if generation.state == "disposed":
                self.generations.remove(generation)
            on_change(generation)

        def twin_remains() -> bool:  # asked only before this one is listed, and after it has gone
            return any((g.package, g.digest) == (package, digest) for g in self.generations)

        forerunners = Forerunners(self._services, twin_remains)
        generation = Generation(self._services, package, digest, changed, forerunners, priority)
        self.generations.add(generation)
        return generation

    def named(self, name: str) -> Package:
        """Any good name has a package, if only an empty one."""
        if check_name("package", name) not in self.packages:
            self.packages[name] = Package(
                self._services, name, PackageState(), self._new_generation
            )
        return self.packages[name]

    def active(self, package: Package) -> str | None:
        return active_version(package.standing, self.starters.get(package.name))

    def names(self) -> list[str]:
        """The packages that have an active version, or will have at first use."""
        return sorted(name for name, package in self.packages.items() if self.active(package))

    def known(self, name: str) -> Package:
        """One of those, or `NOT_FOUND`."""
        package = self.packages.get(name) if isinstance(name, str) else None
        if package and self.active(package):
            return package
        if package:
            raise SupervisorError("NOT_FOUND", f"{name} has no active version. Promote one.")
        hint = checks.suggest(str(name), self.names(), "packages")
        raise SupervisorError("NOT_FOUND", f"There is no package {name!r}. {hint}")
