"""The machine on which the runtime itself runs, with the store, the record and the logs."""

import contextlib
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import trio

from supervisor._common.log_writer import LogWriter
from supervisor._engine import Driver
from supervisor._service.environments import Asker
from supervisor._service.handlers import RequestContext
from supervisor._service.lifecycle import Timings
from supervisor._service.observing import Recorder
from supervisor._service.storage import AsyncStore
from supervisor._service.workers.host import WorkerHost
from supervisor._service.workers.package_log import open_log
from supervisor._store import AUTOMATIC

T = TypeVar("T")


def asker_of(context: RequestContext) -> Asker:
    return Asker(context.caller.environment(), context.on_progress)


class RuntimeHost(WorkerHost):
    def __init__(
        self,
        store: AsyncStore,
        driver: Driver,
        timings: Timings,
        recorder: Recorder,
        environments_folder: str,
        project: str,
    ) -> None:
        liveness = store.blocking.liveness
        super().__init__(store.location, liveness, driver, timings, environments_folder, project)
        self.store = store
        self.recorder = recorder
        self.jobs_stopped_at_exit: list[str] = []
        self.survivors_on_nodes = 0
        self._package_logs: dict[str, LogWriter] = {}

    @property
    def survivors_seen(self) -> int:
        """How often a process could not be killed, here or on a node."""
        return len(self.cleanup_errors) + self.survivors_on_nodes

    async def run(self, work: Callable[..., T], *arguments: Any) -> T:
        return await self.store.run(work, *arguments)

    def load(self, package: str, digest: str) -> bytes:
        return self.store.blocking.load(package, digest)

    async def has_served(self, package: str, digest: str) -> bool:
        return await self.store.run(self.store.history.has_served, package, digest)

    def log(self, event: str, **fields: object) -> None:
        self.store.log(event, **fields)

    def write_output(self, package: str, chunk: bytes) -> None:
        if package not in self._package_logs:
            self._package_logs[package] = open_log(self.location.log_of(package))
        self._package_logs[package].add(chunk)

    def note_stopped_jobs(self, package: str, digest: str, names: list[str]) -> None:
        if names:
            record = partial(self.store.record, actor=AUTOMATIC, reason=", ".join(names))
            self.lifecycle.changes.start(record, "jobs_stopped", package, digest)
        if self.lifecycle.closing:
            self.jobs_stopped_at_exit += [f"{package}: {name}" for name in names]

    async def aclose(self) -> None:
        async def close(log: LogWriter) -> None:
            with contextlib.suppress(RuntimeError):  # no thread could be started
                await trio.to_thread.run_sync(log.close)

        async with trio.open_nursery() as nursery:
            nursery.start_soon(self.recorder.aclose)
            for log in self._package_logs.values():
                nursery.start_soon(close, log)
        await self.driver.aclose()
