"""What the workers on one machine share: the engine, environments, and what may have survived.

The machine is either the runtime's own (`RuntimeHost`), or a node of a fleet, which has no store.
"""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, TypeVar

import trio

from supervisor._common import bundle
from supervisor._common.documents import Document
from supervisor._common.location import Location
from supervisor._common.locks import LivenessLocks
from supervisor._common.manifest import manifest_of
from supervisor._common.masking import Mask
from supervisor._engine import Command, Driver, Outcome, cleanup_error
from supervisor._service.environments import Asker, Environments
from supervisor._service.lifecycle import Lifecycle, Timings
from supervisor._service.workers.start_queue import StartQueue
from supervisor.errors import ExecError

T = TypeVar("T")


class WorkerHost(ABC):
    def __init__(
        self,
        location: Location,
        liveness: LivenessLocks,
        driver: Driver,
        timings: Timings,
        environments_folder: str,
        project: str,
    ) -> None:
        self.location = location
        self.liveness = liveness
        self.driver = driver
        self.lifecycle = Lifecycle()
        self.timings = timings
        self.starts = StartQueue()
        self.listeners: list[Callable[[Document], None]] = []  # see `ListenRequest`
        self.on_demand = False  # the runtime ends with its last client
        # One write at a time, since a new record deletes old ones and takes the next number.
        self.job_record_turn = trio.CapacityLimiter(1)
        self.cleanup_errors: list[ExecError] = []  # each tells of processes that may be alive
        self.environments = Environments(
            environments_folder, project, driver, self.cleanup_errors.append
        )
        driver.engine.kept_open.append(liveness.fd)

    @abstractmethod
    async def run(self, work: Callable[..., T], *arguments: Any) -> T:
        """Run blocking work on the state folder."""

    @abstractmethod
    def load(self, package: str, digest: str) -> bytes:
        """A version's bytes, checked against its digest. It blocks."""

    @abstractmethod
    async def has_served(self, package: str, digest: str) -> bool: ...

    @abstractmethod
    def log(self, event: str, **fields: object) -> None: ...

    @abstractmethod
    def write_output(self, package: str, chunk: bytes) -> None:
        """Add what a worker has printed to its package's log. It never waits."""

    @abstractmethod
    def note_stopped_jobs(self, package: str, digest: str, names: list[str]) -> None: ...

    def announce(self, package: str, message: Document) -> None:
        for listener in self.listeners:
            listener({"package": package, **message})

    async def build_environment(self, version: bytes, asker: Asker) -> None:
        """Make sure that the version's dependencies are installed, if it has any."""
        contents = await self.run(bundle.decode, version)
        if contents.lock:
            await self.environments.interpreter(contents.lock, manifest_of(contents), asker)

    def note_ended(self, command: Command, mask: Mask) -> bool:
        """Returns whether all of the command is known to be gone."""
        if isinstance(command.end, Outcome) and (error := cleanup_error(command.spec, command.end)):
            mask.apply_to(error)  # shutdown will raise it, and it quotes the command line
            self.cleanup_errors.append(error)
            return False
        return True

    def raise_unless_all_gone(self) -> None:
        for error in self.cleanup_errors:
            pids = error.details["pids"]
            if not pids or any(os.path.exists(f"/proc/{pid}") for pid in pids):
                raise error
