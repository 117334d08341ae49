"""Every generation that exists, from its start until it is disposed."""

import os
import time
from collections.abc import Callable, Iterator
from functools import partial

from supervisor._api import runtime as api
from supervisor._common.masking import Mask
from supervisor._engine import Command
from supervisor._service.workers.crowding import LingeringProcesses
from supervisor._service.workers.generation import Generation
from supervisor._service.workers.host import WorkerHost
from supervisor._service.workers.start_queue import StartPriority
from supervisor._store import Settings


class GenerationRegistry:
    def __init__(self, host: WorkerHost) -> None:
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
        on_change: Callable[[Generation], None],
    ) -> Generation:
        """`on_change` is called when the generation is ready, is set aside, and is disposed."""

        def changed(generation: Generation) -> None:
            if generation.state == "disposed":
                del self._generations[generation]
            on_change(generation)

        # It looks only before the new generation is listed and after it has gone, so never sees it.
        lingering = LingeringProcesses(self.host, partial(self._has_version, package, digest))
        generation = Generation(self.host, package, digest, settings, priority, lingering, changed)
        self._generations[generation] = None
        return generation

    def _has_version(self, package: str, digest: str) -> bool:
        # The active one does not linger. A change of settings starts its successor beside it.
        others = (each for each in self if each.state not in ("active", "canary"))
        return any((each.package, each.digest) == (package, digest) for each in others)

    async def dispose_all(self) -> None:
        generations = list(self)
        for generation in generations:
            generation.dispose()
        for generation in generations:
            await generation.wait_disposed()

    def describe(self) -> list[api.GenerationEntry]:
        return [_describe(generation) for generation in self]


def _describe(generation: Generation) -> api.GenerationEntry:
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
