"""Descriptions: folders that say which version and contract each package has."""

import os

from supervisor._api.base import Request, Requester, method
from supervisor._api.contracts import ContractChanges
from supervisor._api.records import Record, optional
from supervisor._common.paths import absolute_folder


class Exported(Record):
    """Where a description is, and the digest of each package in it."""

    path: str
    packages: dict[str, str]
    warnings: list[str] = optional(default=[])


class ExportRequest(Request[Exported], op="export"):
    path: str


class Change(Record):
    """What `apply` does to one package. `digest` is `None` if it removes the package.

    `contract` is "set", "replaced" or "removed" if that changes too, or alone.
    """

    package: str
    digest: str | None
    previous: str | None
    contract: str | None = optional(default=None)
    contract_changes: ContractChanges | None = optional(default=None)
    needs_approval: bool = optional(default=False)


class Applied(Record):
    """The changes that were made or, with `dry_run`, would be."""

    changes: list[Change]
    dry_run: bool
    ending_jobs: list[str] = optional(default=[])
    warnings: list[str] = optional(default=[])


class ApplyRequest(Request[Applied], op="apply"):
    path: str
    dry_run: bool = False
    prune: bool = False
    approve: bool = False
    reason: str | None = None
    token: str | None = None


class DescriptionMethods(Requester):
    @method
    async def export(self, path: str | os.PathLike[str]) -> Exported:
        """Write each package's active version and contract to a folder, with no setting."""
        return await self._request(ExportRequest(absolute_folder(path)))

    @method
    async def apply(
        self,
        path: str | os.PathLike[str],
        *,
        dry_run: bool = False,
        prune: bool = False,
        approve: bool = False,
        reason: str | None = None,
        token: str | None = None,
    ) -> Applied:
        """Give every package the version and contract that `export` wrote, or change none.

        `prune` removes the packages that the description lacks. To replace or remove a contract you
        must `approve`, or get `APPROVAL_REQUIRED`. `dry_run` only returns the plan.
        """
        request = ApplyRequest(absolute_folder(path), dry_run, prune, approve, reason, token)
        return await self._request(request)
