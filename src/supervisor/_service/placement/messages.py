"""What a runtime asks of a node. Each request begins a task, and its events follow it here.

A request names an earlier task by its number: `site` is a `Serve`, and `replica` a `StartReplica`.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from supervisor._service.lifecycle import Timings
from supervisor._service.observing import NotedCommands
from supervisor._service.workers import Failure, StartPriority
from supervisor._store import Settings
from supervisor._worker import protocol
from supervisor.errors import SupervisorError


class Serve(NamedTuple):
    """Lasts until it is cancelled, and then ends all that the node runs for this runtime."""

    workspace: str
    folder_name: str  # of the node's own state for this runtime
    timings: Timings


class Serving(NamedTuple):
    problem: str | None  # why it cannot, for now


class Output(NamedTuple):
    package: str
    chunk: bytes


class Logged(NamedTuple):
    event: str
    fields: dict[str, Any]


class ShutdownBegun(NamedTuple):
    """Told to `Serve`."""

    drain: float


class CollectEnvironments(NamedTuple):
    """Told to `Serve`."""

    keep: set[str]


class BuildEnvironment(NamedTuple):
    site: int
    version: bytes


class Describe(NamedTuple):
    site: int


@dataclass
class Version:
    package: str
    digest: str
    data: bytes = field(repr=False)
    has_served: bool


class StartReplica(NamedTuple):
    """Lasts as long as its worker, which cancelling it ends. Its value is a `ReplicaEnded`."""

    site: int
    version: Version
    settings: Settings
    priority: StartPriority


class Retired(NamedTuple):
    """Told to `StartReplica`: it only finishes its calls, so a successor may wait for its end."""


class ReplicaReady(NamedTuple):
    tools: dict[str, protocol.ToolInfo]
    declared_keys: list[str] | None
    secret_keys: frozenset[str]
    worker_pid: int | None


class ReplicaJobs(NamedTuple):
    names: tuple[str, ...] = ()  # as `Generation.job_names` has them
    are_running: bool = False
    last_start: float = 0  # on the node's clock, so it only shows that there has been another
    held_by_tools: frozenset[str] = frozenset()
    has_daemons_of_tools: bool = False


class ReplicaAnnouncement(NamedTuple):
    message: dict[str, Any]
    tools: list[protocol.ToolInfo] | None


class ReplicaSetAside(NamedTuple):
    """It takes no more calls, and ends by itself."""


class ReplicaEnded(NamedTuple):
    failure: Failure | None
    job_names: tuple[str, ...]


class Ping(NamedTuple):
    """Its value is whether the worker has answered. If it is silent, this raises."""

    replica: int
    is_canary: bool  # which a call may be keeping busy, so its silence does not end it


class RunTool(NamedTuple):
    """Its events are progress, and its value is an `Answer`."""

    replica: int
    tool: str
    step: protocol.Step
    arguments: bytes
    texts: list[tuple[str, str]]
    traceparent: bytes | None
    key: str | None
    lenient: bool
    wants_progress: bool
    call_id: str
    caller: str
    with_arguments: bool
    relay: bytes | None  # with one, it is told its client's answers to the server


class Answer(NamedTuple):
    """With neither a value nor an error, the call was cancelled."""

    value: bytes | None
    error: SupervisorError | None
    commands: NotedCommands | None = None
    is_stuck: bool = False  # the tool runs on, until its replica ends
    left_survivor: bool = False
