"""Storing versions, and changing which of them serves."""

import os

from supervisor._api.base import Request, Requester, method
from supervisor._api.records import Record, optional
from supervisor._common.source import name_for


class Staged(Record):
    package: str
    digest: str
    warnings: list[str] = optional(default=[])


class StageRequest(Request[Staged], op="stage"):
    package: str
    source: bytes  # of a file, or the bundle of a folder
    token: str | None = None
    upgrade: bool = optional(default=False)


class Switched(Record):
    package: str
    digest: str
    previous: str | None
    changed: bool
    ending_jobs: list[str]
    warnings: list[str] = optional(default=[])
    canary: float | None = optional(
        default=None
    )  # `digest` is not active, but gets this percentage
    withdrawn: str | None = optional(default=None)  # the canary that this change has ended


class PromoteRequest(Request[Switched], op="promote"):
    """Stages and promotes `source` if that is given, and else promotes the staged `digest`."""

    package: str
    digest: str = ""
    source: bytes | None = None
    expect: str | None = None
    reason: str | None = None
    token: str | None = None
    upgrade: bool = optional(default=False)
    canary: float | None = optional(default=None)
    canary_calls: int | None = optional(default=None)


class RollbackRequest(Request[Switched], op="rollback"):
    package: str
    to: str | None = None
    expect: str | None = None
    reason: str | None = None
    token: str | None = None


class Started(Record):
    """A package that serves again, and its active version."""

    package: str
    digest: str


class StartRequest(Request[Started], op="start"):
    package: str
    reason: str | None = None
    token: str | None = None


class Halted(Record):
    """A package that was stopped or removed, its last version, and the jobs that end with it."""

    package: str
    digest: str | None
    ending_jobs: list[str]


class StopRequest(Request[Halted], op="stop"):
    package: str
    reason: str | None = None
    token: str | None = None


class RemoveRequest(Request[Halted], op="remove"):
    package: str
    expect: str | None = None
    reason: str | None = None
    token: str | None = None


class CollectedVersion(Record):
    """A version that `gc` has deleted."""

    package: str
    digest: str


class Collected(Record):
    """What `gc` has deleted, or would. `values` counts those of old keyed calls."""

    dry_run: bool
    removed: list[CollectedVersion]
    files: list[str]
    values: int
    environments: list[str] = optional(default=[])


class GcRequest(Request[Collected], op="gc"):
    dry_run: bool = False


class PackageMethods(Requester):
    @method
    async def stage(
        self, path: str | os.PathLike[str], name: str | None = None, *, upgrade: bool = False
    ) -> str:
        """Store a package's file or folder as a version, and return its digest.

        The file's stem, or the folder's name, names the package, unless `name` does. None of its
        own code runs. Its dependencies are locked, and with `upgrade` they are resolved afresh.
        """
        from supervisor._common.version_source import read_version  # on use, for a quick import

        package = name_for(path, name)
        source, _ = await self._read_files(lambda: read_version(path))
        return (await self._request(StageRequest(package, source, upgrade=upgrade))).digest

    @method
    async def promote(
        self,
        package: str,
        digest: str,
        expect: str | None = None,
        *,
        reason: str | None = None,
        token: str | None = None,
        canary: float | None = None,
        canary_calls: int | None = None,
    ) -> str:
        """Start a staged version and, if it comes up, make it active. Returns its full digest.

        Otherwise it raises `CANDIDATE_REJECTED`, and the active version serves on. It raises
        `CONFLICT` if `expect` is given and is not the active version. Under a contract the version
        must first pass the gate, and under a hold the change needs that hold's `token`.

        With `canary`, the version gets that percentage of the calls beside the active one. The
        runtime promotes it after `canary_calls` good ones, 100 by default, or else withdraws it.
        """
        request = PromoteRequest(
            package, digest, None, expect, reason, token, canary=canary, canary_calls=canary_calls
        )
        return (await self._request(request)).digest

    @method
    async def rollback(
        self,
        package: str,
        to: str | None = None,
        expect: str | None = None,
        *,
        reason: str | None = None,
        token: str | None = None,
    ) -> str:
        """Return to the previous working version, or to the digest `to`, as `promote` would.

        If the package has a canary and `to` is left out, this only withdraws the canary.
        """
        return (await self._request(RollbackRequest(package, to, expect, reason, token))).digest

    @method
    async def stop(
        self, package: str, *, reason: str | None = None, token: str | None = None
    ) -> Halted:
        """Refuse the package's calls until `start`. The calls that are under way finish."""
        return await self._request(StopRequest(package, reason, token))

    @method
    async def start(
        self, package: str, *, reason: str | None = None, token: str | None = None
    ) -> Started:
        """Let a stopped or unavailable package serve again. Returns once its worker is up."""
        return await self._request(StartRequest(package, reason, token))

    @method
    async def remove(
        self,
        package: str,
        expect: str | None = None,
        *,
        reason: str | None = None,
        token: str | None = None,
    ) -> Halted:
        """Take a package out of service. Its history stays."""
        return await self._request(RemoveRequest(package, expect, reason, token))

    @method
    async def gc(self, dry_run: bool = False) -> Collected:
        """Delete the stored versions that nothing can need. With `dry_run`, only list them."""
        return await self._request(GcRequest(dry_run))
