"""Finds a package or a version by the name that a person gives."""

from supervisor._common import checks, codes
from supervisor._common.location import Location
from supervisor._store import files, starters
from supervisor._store.history import History
from supervisor.errors import SupervisorError


def check_known(history: History, package: str) -> None:
    names = {*history.packages(), *starters.shipped()}
    if package not in names:
        hint = checks.suggest(package, names, "packages")
        raise SupervisorError(codes.NOT_FOUND, f"There is no package {package!r}. {hint}")


def stored_version(location: Location, history: History, name: str) -> tuple[str, str, bytes]:
    """The package, digest and checked bytes of NAME@DIGEST, or of NAME's active version."""
    package, at, prefix = name.partition("@")
    check_known(history, package)
    if not at:
        standing = starters.package_states(history).get(package)
        if not standing or not standing.digest:
            message = f"{package} has no active version. Name one, as {package}@DIGEST."
            raise SupervisorError(codes.NOT_FOUND, message)
        prefix = standing.digest
    starter = starters.shipped().get(package)
    if starter and not history.matching(package, prefix) and starter.current.startswith(prefix):
        return package, starter.current, starter.source()
    digest = history.resolve(package, prefix)
    return package, digest, files.read(location.hashes, digest)
