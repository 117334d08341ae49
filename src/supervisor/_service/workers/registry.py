"""Every generation that exists, from its start until it is disposed."""

import os
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Generic, TypeVar

from supervisor._api import runtime as api
from supervisor._common import checks
from supervisor._common.documents import Document
from supervisor._common.masking import Mask
from supervisor._engine import Command
from supervisor._service.environments import Asker
from supervisor._service.workers.crowding import LingeringProcesses
from supervisor._service.workers.generation import Generation
from supervisor._service.workers.host import WorkerHost
from supervisor._service.workers.local import LocalGeneration
from supervisor._service.workers.start_queue import StartPriority
from supervisor._store import Settings

HostT = TypeVar("HostT", bound=WorkerHost)
OnChange = Callable[[Generation], None]
NeededOn = Callable[[str], bool]


class GenerationRegistry(Generic[HostT]):
    """Its generations run on this machine. Those of a `FleetRegistry` run on nodes."""

    def __init__(self, host: HostT) -> None:
        self.host = host
        self._generations: dict[Generation, None] = {}  # oldest first

    def __iter__(self) -> Iterator[Generation]:
        return iter(list(self._generations))

    def start(
        self,
        package: str,
        digest: str,
        settings: Settings,
        priority: StartPriority,
        on_change: OnChange,
        needed_on: NeededOn | None = None,
    ) -> Generation:
        """A candidate or a canary has `needed_on`, which tells the nodes that it must start on."""

        def changed(generation: Generation) -> None:
            if generation.state == "disposed":
                del self._generations[generation]
            on_change(generation)

        generation = self._new_generation(package, digest, settings, priority, changed, needed_on)
        generation.on_announcement = partial(self._announce, generation)
        self._generations[generation] = None
        return generation

    def _announce(self, generation: Generation, message: Document, tools: object) -> None:
        if generation.state == "active":
            self.host.announce(generation.package, message)
        if tools is not None and self._is_in_service(generation):
            self.host.lifecycle.catalog_changed.notify()

    def _new_generation(
        self,
        package: str,
        digest: str,
        settings: Settings,
        priority: StartPriority,
        on_change: OnChange,
        needed_on: NeededOn | None,
    ) -> Generation:
        # It looks only before the new generation is listed and after it has gone, so never sees it.
        lingering = LingeringProcesses(self.host, partial(self._has_version, package, digest))
        return LocalGeneration(self.host, package, digest, settings, priority, lingering, on_change)

    def _has_version(self, package: str, digest: str) -> bool:
        # The active one does not linger. A change of settings starts its successor beside it.
        others = (each for each in self if not self._is_in_service(each))
        return any((each.package, each.digest) == (package, digest) for each in others)

    def _is_in_service(self, generation: Generation) -> bool:
        return generation.state in ("active", "canary")

    def check_node(self, name: str) -> None:
        """Raise unless a call can ask for this node."""
        raise checks.invalid(
            f"This runtime has no fleet, so it has no node {name!r}. Leave the node out, or start "
            "the runtime with `supervisor serve --ray ADDRESS`."
        )

    # Environments, wherever generations run.

    async def build_environment(self, version: bytes, asker: Asker) -> None:
        await self.host.build_environment(version, asker)

    def abandon_builds(self, after: float) -> None:
        self.host.environments.abandon(after)

    def collect_environments(self, keep: set[str], *, dry_run: bool) -> list[str]:
        """It blocks, and is called from one of trio's threads."""
        return self.host.environments.collect(keep, dry_run=dry_run)

    # The whole.

    async def dispose_all(self) -> None:
        generations = list(self)
        for generation in generations:
            generation.dispose()
        for generation in generations:
            await generation.wait_disposed()

    def raise_unless_all_gone(self) -> None:
        self.host.raise_unless_all_gone()

    async def describe(self) -> list[api.GenerationEntry]:
        return [describe(each) for each in self if isinstance(each, LocalGeneration)]

    async def flush(self) -> None:
        """Wait briefly until `status` can see what has changed."""


def describe(generation: LocalGeneration) -> api.GenerationEntry:
    worker = generation.worker
    mask = worker.mask if worker else Mask([])

    def argv(command: Command) -> list[str]:
        return mask(list(map(os.fsdecode, command.spec.argv)))

    calls = [
        api.CallEntry(
            call.name,
            time.monotonic() - call.started,
            [api.CommandEntry(argv(each), each.keeper_pid) for each in call.programs()],
        )
        for call in generation.calls.values()
        if call.commands or not call.ended
    ]
    jobs = generation.jobs.running() if generation.jobs else []
    return api.GenerationEntry(
        package=generation.package,
        digest=generation.digest,
        state=generation.state,
        age=generation.age,
        worker_pid=worker.pid if worker else None,
        keeper_pid=worker.command.keeper_pid if worker else None,
        calls=calls,
        jobs=[
            api.JobEntry(argv(command), command.keeper_pid, mask(name)) for name, command in jobs
        ],
    )
