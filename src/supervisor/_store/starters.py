"""The packages that ship with the project, as published in hashes/."""

import dataclasses
import functools
import json
from pathlib import Path

from supervisor._store import files
from supervisor._store.history import SWITCHES, History, PackageState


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
        standing = history.state_of(self.name)
        if standing.removed or standing.chosen_by_operator:
            return False
        if standing.digest is None:
            return True  # even after a rejection: there is nothing else to serve
        # A digest that is not listed came from a later release, and is not to be undone.
        is_older = standing.digest in self.versions
        return is_older and not history.has(self.name, self.current, "rejected", *SWITCHES)


def folder() -> str:
    """Inside the package when installed from a wheel; else in the checkout."""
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


def active_version(standing: PackageState, starter: Starter | None) -> str | None:
    """A starter not yet used has the version that it will get."""
    if standing.digest is None and starter and not standing.removed:
        return starter.current
    return standing.digest


def package_states(history: History) -> dict[str, PackageState]:
    """Every package that can be called, starters not yet used included."""
    found = {}
    for name in sorted({*history.packages(), *shipped()}):
        standing, starter = history.state_of(name), shipped().get(name)
        if digest := active_version(standing, starter):
            stopped = standing.stopped or bool(starter and starter.awaits_start(history))
            found[name] = dataclasses.replace(standing, digest=digest, stopped=stopped)
    return found
