"""The packages that a runtime knows by name."""

from collections.abc import Mapping

from supervisor._common import checks, codes
from supervisor._common.masking import Mask
from supervisor._common.names import check_name
from supervisor._service.packages import canaries
from supervisor._service.packages.gate import Gate
from supervisor._service.packages.package import Package
from supervisor._service.packages.recovery import Recovery
from supervisor._service.workers import Generation, GenerationRegistry, RuntimeHost
from supervisor._store import PackageState, Starter, active_version
from supervisor.errors import SupervisorError


class Catalog:
    def __init__(
        self,
        generations: GenerationRegistry[RuntimeHost],
        gate: Gate,
        states: Mapping[str, PackageState],
        starters: Mapping[str, Starter],
    ) -> None:
        self.generations = generations
        self.host = generations.host
        self.gate = gate
        self.starters = starters
        self.packages: dict[str, Package] = {}
        for name in {*states, *starters}:
            self._add(name, states.get(name, PackageState()))

    def _add(self, name: str, state: PackageState) -> None:
        self.packages[name] = Package(self.generations, name, state, self._recover, self.judge)

    def _recover(self, package: Package, lost: Generation) -> None:
        self.host.recorder.count_restart(package.name)
        Recovery(self.gate, package, lost)

    def judge(self, package: Package) -> None:
        """Begin to promote or withdraw the package's canary, if it is time to."""
        canaries.judge(self.gate, package)

    def get_or_add(self, name: str) -> Package:
        """The package of this name, which need have no version yet."""
        if check_name("package", name) not in self.packages:
            self._add(name, PackageState())
        return self.packages[name]

    def masks(self) -> list[Mask]:
        settings = (package.state.settings for package in self.packages.values())
        return [each.mask() for each in settings if each.secret_keys]

    def active_digest(self, package: Package) -> str | None:
        """For a starter that has not yet been used, the version that it will get."""
        return active_version(package.state, self.starters.get(package.name))

    def active_names(self) -> list[str]:
        return sorted(name for name, each in self.packages.items() if self.active_digest(each))

    def get_active(self, name: str) -> Package:
        """A package that has an active version, or else raises `NOT_FOUND`."""
        package = self.packages.get(name)
        if package and self.active_digest(package):
            return package
        if package:
            raise SupervisorError(codes.NOT_FOUND, f"{name} has no active version. Promote one.")
        hint = checks.suggest(name, self.active_names(), "packages")
        raise SupervisorError(codes.NOT_FOUND, f"There is no package {name!r}. {hint}")
