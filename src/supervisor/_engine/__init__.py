"""Runs commands through keepers, and turns what is seen of them into results.

The *host* is the process that uses this package. It never starts a command itself. It asks a
*keeper*, a small process that adopts the command's orphans and so can prove that all are gone.
A *warden* process starts the keepers and cleans up after a dead one. Both are in `_keeper`.

Each part imports only the parts that are listed below it:

- `supervisor` has the public `Supervisor` class for trio.
- `drivers` runs the engine under trio, either in the caller's thread or in a thread of its own.
- `blocking` has the forms of `Job`, `exec` and `start` that block.
- `job` has the public `Job` class, which every driver uses.
- `pool` queues commands and talks to the wardens and keepers. Start reading at `pool/engine.py`.
- `streams` moves a command's input and output.
- `host` deals with the host's threads, their rights, and /proc.
- `model` checks options and builds results.

Importing this package must work on any system, so that opening a supervisor can explain that it
needs Linux. So the modules that need Linux are imported behind a check of the platform.
"""

import sys

from supervisor._engine.blocking import BlockingExecutor, BlockingJob
from supervisor._engine.drivers.driver import MAX_JOBS, MAX_RUNNING, Driver, raise_unless_gone
from supervisor._engine.drivers.local_job import LocalJob
from supervisor._engine.drivers.requests import CommandRequest, ThreadRequest
from supervisor._engine.drivers.threaded import ThreadedDriver, ThreadedJob, Undo, shared_driver
from supervisor._engine.job import CHUNK_BYTES, Job, JobOutput
from supervisor._engine.model.options import (
    ExecOptions,
    Spec,
    StrPath,
    encode_environment,
    host_environment,
    job_options,
    make_spec,
)
from supervisor._engine.model.verdict import Outcome, cleanup_error, result_or_raise
from supervisor._engine.pool.command import Command
from supervisor._engine.supervisor import Executor, Supervisor, check_limits, open_supervisor

if sys.platform != "win32":
    from supervisor._engine.host.processes import live_threads

__all__ = [
    "CHUNK_BYTES",
    "MAX_JOBS",
    "MAX_RUNNING",
    "BlockingExecutor",
    "BlockingJob",
    "Command",
    "CommandRequest",
    "Driver",
    "ExecOptions",
    "Executor",
    "Job",
    "JobOutput",
    "LocalJob",
    "Outcome",
    "Spec",
    "StrPath",
    "Supervisor",
    "ThreadRequest",
    "ThreadedDriver",
    "ThreadedJob",
    "Undo",
    "check_limits",
    "cleanup_error",
    "encode_environment",
    "host_environment",
    "job_options",
    "live_threads",
    "make_spec",
    "open_supervisor",
    "raise_unless_gone",
    "result_or_raise",
    "shared_driver",
]
