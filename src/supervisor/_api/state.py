"""Reading the state folder. None of these changes it, so none needs a runtime."""

import os
from datetime import datetime

from supervisor._api.base import Request, Requester, method
from supervisor._api.holds import HoldInfo
from supervisor._api.records import Record, optional
from supervisor._common.documents import Document
from supervisor._common.paths import absolute_folder
from supervisor._common.times import epoch_seconds


class RecentCalls(Record):
    """A package's calls of the last hour, up to 1,000. The two durations are in seconds."""

    calls: int
    failures: int
    median: float | None
    p95: float | None


class CanaryStatus(Record):
    """A version on trial, and the calls that count. It needs `canary_calls` good ones."""

    digest: str
    percent: float
    calls: int
    failures: int
    canary_calls: int
    incumbent_calls: int
    incumbent_failures: int


class PackageStatus(Record):
    """`state` is "idle", "running", "stopped" or "unavailable". `contract` is a digest."""

    digest: str
    worker_pid: int | None
    state: str
    reason: str | None
    contract: str | None
    canary: CanaryStatus | None = None
    recent: RecentCalls | None = None


class NodeStatus(Record):
    """A node of the fleet. `state` is "starting", "ready", "unreachable", "lost" or "failed".

    An unreachable node is silent, but its lease may still run. A failed one cannot be used, and
    `reason` says why. `workers` has the pid, on that node, of each package's active worker.
    `problems` says, by package, why the node takes none of its calls.
    """

    name: str
    state: str
    reason: str | None
    workers: dict[str, int]
    problems: dict[str, str]


class FleetStatus(Record):
    """`lease` is in seconds. `problem` says that Ray is gone, or does not answer."""

    address: str
    lease: float
    problem: str | None


class Status(Record):
    """The runtime's `pid`, each package by name, the holds, and any fleet with its nodes.

    `http` is the URL at which `serve --http` listens.
    """

    workspace: str
    state_dir: str
    pid: int | None
    served: bool
    packages: dict[str, PackageStatus]
    holds: list[HoldInfo]
    fleet: FleetStatus | None = optional(default=None)
    nodes: list[NodeStatus] = optional(default=[])
    http: str | None = optional(default=None)


class StatusRequest(Request[Status], op="status"):
    pass


class HistoryEvent(Record):
    """One thing that happened to a package."""

    id: int
    kind: str
    package: str
    digest: str | None
    previous: str | None
    at: str
    actor: str
    reason: str | None
    details: Document


class HistoryEvents(Record):
    """Events, oldest first."""

    events: list[HistoryEvent]


class HistoryRequest(Request[HistoryEvents], op="history"):
    package: str | None = None
    since: float | None = optional(default=None)  # in seconds since the epoch
    limit: int | None = optional(default=None)


class StoredVersion(Record):
    """A version and its source, with its `lock` if it has dependencies.

    For a folder, `source` lists all its files, each under its name. `files` has them apart, with
    `None` for one that is not text.
    """

    package: str
    digest: str
    source: str
    files: dict[str, str | None] | None = optional(default=None)
    lock: str | None = optional(default=None)


class ShowRequest(Request[StoredVersion], op="show"):
    package: str  # or NAME@DIGEST
    digest: str | None = None


class BackedUp(Record):
    """Where a backup is, and how many events and versions it holds."""

    path: str
    events: int
    versions: int


class BackupRequest(Request[BackedUp], op="backup"):
    path: str


class StateMethods(Requester):
    @method
    async def status(self) -> Status:
        """Return each package's version and state, and the holds."""
        return await self._request(StatusRequest())

    @method
    async def history(
        self,
        package: str | None = None,
        *,
        since: datetime | float | None = None,
        limit: int | None = None,
    ) -> HistoryEvents:
        """Return what has happened to every package, or to one, oldest first.

        `since` is a time, or a number of seconds ago. `limit` keeps only the latest events.
        """
        return await self._request(HistoryRequest(package, epoch_seconds(since), limit))

    @method
    async def show(self, package: str, digest: str | None = None) -> StoredVersion:
        """Return a version's source. Without `digest` it is that of the active version."""
        return await self._request(ShowRequest(package, digest))

    @method
    async def backup(self, path: str | os.PathLike[str]) -> BackedUp:
        """Copy the state folder to a folder that is new or empty."""
        return await self._request(BackupRequest(absolute_folder(path)))
