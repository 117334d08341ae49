"""What a context needs from the runtime: commands, jobs, progress and the package's settings."""

import os
import sys
from pathlib import Path
from typing import Any

from supervisor._engine import Policy, Spec, cleanup_error, result_or_raise
from supervisor._result import ExecResult
from supervisor._worker import protocol
from supervisor._worker.connection import Connection
from supervisor._worker.jobs import RemoteJobs
from supervisor._worker.past_jobs import PastJob, read_past_jobs
from supervisor._worker.schedulers import current_scheduler


def paths_in_every_sandbox(load: protocol.Load) -> Policy:
    """The state folder is hidden, but for the package's own files and libraries in it."""
    own = [os.path.join(load.folder, os.fsencode(load.package))] if load.folder else []
    own += [os.fsencode(sys.prefix)] * load.has_environment
    return Policy((), tuple(own), (load.state,), None)


class RuntimeLink:
    def __init__(self, connection: Connection, load: protocol.Load) -> None:
        self.jobs = RemoteJobs(connection)
        self.settings: Any = None
        self.on_demand = load.on_demand
        self._connection = connection
        self._job_records = Path(os.fsdecode(load.jobs))
        self.in_every_sandbox = paths_in_every_sandbox(load)

    async def run_command(self, call: int, spec: Spec) -> ExecResult[Any]:
        """Have the runtime run a command. Even if cancelled, it waits until the command is gone."""
        scheduler = current_scheduler()
        await scheduler.checkpoint_if_cancelled()
        request = protocol.RunCommand(self._connection.new_id(), call, spec)
        end = self._connection.request(request, scheduler.new_event())
        try:
            await scheduler.wait(end.arrived)
        except scheduler.cancellation:
            self._connection.send(protocol.StopCommand(request.id, call))
            with scheduler.shield():
                await current_scheduler().wait(end.arrived)  # a thread's shield is a scheduler
                outcome = end.message and end.message.outcome
                if outcome and (error := cleanup_error(spec, outcome)):
                    raise error from None
            raise
        outcome = end.result().outcome
        assert outcome
        return result_or_raise(spec, outcome)

    def past_jobs(self) -> dict[str, PastJob]:
        found = read_past_jobs(self._job_records)
        return {name: job for name, job in found.items() if not self.jobs.is_own(name)}

    def report_progress(
        self, call: int, done: float | None, total: float | None, message: str | None
    ) -> None:
        self._connection.send_if_room(protocol.ReportProgress(call, done, total, message))
