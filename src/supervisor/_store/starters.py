"""The starters, which are the packages that ship with the project, as published in hashes/.

A starter can be called before the history knows of it. So the questions "which packages are there"
and "which version does this name mean" are answered here, from the history and the starters both.
"""

import dataclasses
import functools
import json
from pathlib import Path

from supervisor._common import checks, codes
from supervisor._common.location import Location
from supervisor._store import files
from supervisor._store.history import SWITCHES, History, PackageState
from supervisor.errors import SupervisorError


@dataclasses.dataclass(frozen=True)
class Starter:
    name: str
    current: str
    versions: tuple[str, ...]  # oldest first
    folder: str
    opt_in: bool = False  # stopped until the operator starts it

    def source(self) -> bytes:
        return files.read(self.folder, self.current)

    def awaits_start(self, history: History) -> bool:
        return self.opt_in and not history.last(self.name, "started", *SWITCHES)

    def is_due(self, history: History) -> bool:
        """Whether the current version should be promoted at first use."""
        state = history.state_of(self.name)
        if state.removed or state.chosen_by_operator or state.canary:
            return False
        if state.digest is None:
            return True  # even after a rejection: there is nothing else to serve
        # A digest that is not listed came from a later release, and is not to be undone.
        is_older = state.digest in self.versions
        return is_older and not history.has(self.name, self.current, "rejected", *SWITCHES)


def folder() -> str:
    """The folder of published versions: inside the installed package, or else in the checkout."""
    package = Path(__file__).parents[1]
    installed = package / "_hashes"
    return str(installed if installed.is_dir() else package.parents[1] / "hashes")


@functools.cache
def shipped() -> dict[str, Starter]:
    index = json.loads(Path(folder(), "index.json").read_bytes())
    return {
        name: Starter(
            name, entry["current"], tuple(entry["versions"]), folder(), entry.get("opt_in", False)
        )
        for name, entry in index["packages"].items()
    }


def active_version(state: PackageState, starter: Starter | None) -> str | None:
    """For a starter that has not been used yet, this is the version that it will get."""
    if state.digest is None and starter and not state.removed:
        return starter.current
    return state.digest


def package_states(history: History) -> dict[str, PackageState]:
    """Every package that can be called, starters not yet used included."""
    found = {}
    for name in sorted({*history.packages(), *shipped()}):
        state, starter = history.state_of(name), shipped().get(name)
        if digest := active_version(state, starter):
            stopped = state.stopped or bool(starter and starter.awaits_start(history))
            found[name] = dataclasses.replace(state, digest=digest, stopped=stopped)
    return found


def check_known(history: History, package: str) -> None:
    names = {*history.packages(), *shipped()}
    if package not in names:
        hint = checks.suggest(package, names, "packages")
        raise SupervisorError(codes.NOT_FOUND, f"There is no package {package!r}. {hint}")


def stored_version(location: Location, history: History, name: str) -> tuple[str, str, bytes]:
    """The package, digest and checked bytes of NAME@DIGEST, or of NAME's active version."""
    package, at, prefix = name.partition("@")
    check_known(history, package)
    if not at:
        state = package_states(history).get(package)
        if not state or not state.digest:
            message = f"{package} has no active version. Name one, as {package}@DIGEST."
            raise SupervisorError(codes.NOT_FOUND, message)
        prefix = state.digest
    starter = shipped().get(package)
    if starter and not history.matching(package, prefix) and starter.current.startswith(prefix):
        return package, starter.current, starter.source()
    digest = history.resolve(package, prefix)
    return package, digest, files.read(location.hashes, digest)
