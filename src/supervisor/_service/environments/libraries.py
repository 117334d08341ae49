"""The libraries that a worker imports, which every environment must therefore have."""

from collections.abc import Mapping
from importlib import metadata

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

# A test holds these to pyproject.toml, and to what the worker's modules import.
WORKER_LIBRARIES = ("msgspec>=0.22", "structlog>=24.1", "trio>=0.32")


def to_borrow(installed: Mapping[str, str]) -> dict[str, str]:
    """The runtime's own copies of the libraries that a worker would miss in an environment.

    A lock may be older than the runtime, and so lack a library or pin too old a release of it.
    `installed` has the environment's versions by their names. The result has the paths of the
    files and folders to link, by the names that they have in site-packages.
    """
    paths: dict[str, str] = {}
    borrowed = set()
    needed = [Requirement(text) for text in WORKER_LIBRARIES]
    while needed:
        requirement = needed.pop()
        name = canonicalize_name(requirement.name)
        if name in borrowed or (requirement.marker and not requirement.marker.evaluate()):
            continue
        if name in installed and requirement.specifier.contains(installed[name], prereleases=True):
            continue
        borrowed.add(name)
        ours = metadata.distribution(name)
        paths |= {entry: str(ours.locate_file(entry)) for entry in _top_level(ours, name)}
        needed += map(Requirement, ours.requires or [])
    return paths


def _top_level(distribution: metadata.Distribution, name: str) -> set[str]:
    # A system's package manager may leave out the list of files.
    entries = {file.parts[0] for file in distribution.files or []} or {name.replace("-", "_")}
    return entries - {"..", "__pycache__"}
