"""What all workers share: the engine, environments, logs, and a record of what may survive."""

import contextlib
import os
from functools import partial

import trio

from supervisor._common import bundle
from supervisor._common.log_writer import LogWriter
from supervisor._common.manifest import manifest_of
from supervisor._common.masking import Mask
from supervisor._engine import Command, Driver, Outcome, cleanup_error
from supervisor._service.environments import Asker, Environments
from supervisor._service.handlers import RequestContext
from supervisor._service.lifecycle import Lifecycle, Timings
from supervisor._service.observing import Recorder
from supervisor._service.storage import AsyncStore
from supervisor._service.workers.package_log import open_log
from supervisor._service.workers.start_queue import StartQueue
from supervisor._store import AUTOMATIC
from supervisor.errors import ExecError


def asker_of(context: RequestContext) -> Asker:
    return Asker(context.caller.environment(), context.on_progress)


class WorkerHost:
    def __init__(
        self,
        store: AsyncStore,
        driver: Driver,
        lifecycle: Lifecycle,
        timings: Timings,
        recorder: Recorder,
        environments_folder: str,
        project: str,
    ) -> None:
        self.store = store
        self.driver = driver
        self.lifecycle = lifecycle
        self.timings = timings
        self.recorder = recorder
        self.starts = StartQueue()
        self.cleanup_errors: list[ExecError] = []  # each tells of processes that may be alive
        self.environments = Environments(
            environments_folder, project, driver, self.cleanup_errors.append
        )
        self.jobs_stopped_at_exit: list[str] = []
        self._package_logs: dict[str, LogWriter] = {}

    async def build_environment(self, version: bytes, asker: Asker) -> None:
        """Make sure that the version's dependencies are installed, if it has any."""
        contents = await self.store.run(bundle.decode, version)
        if contents.lock:
            await self.environments.interpreter(contents.lock, manifest_of(contents), asker)

    def package_log(self, package: str) -> LogWriter:
        if package not in self._package_logs:
            self._package_logs[package] = open_log(self.store.location.log_of(package))
        return self._package_logs[package]

    def note_ended(self, command: Command, mask: Mask) -> bool:
        """Returns whether all of the command is known to be gone."""
        if isinstance(command.end, Outcome) and (error := cleanup_error(command.spec, command.end)):
            mask.apply_to(error)  # shutdown will raise it, and it quotes the command line
            self.cleanup_errors.append(error)
            return False
        return True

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

    def raise_unless_all_gone(self) -> None:
        for error in self.cleanup_errors:
            pids = error.details["pids"]
            if not pids or any(os.path.exists(f"/proc/{pid}") for pid in pids):
                raise error
