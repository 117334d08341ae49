"""Runs commands through keepers, and turns what is seen of them into results."""

from supervisor._engine.drivers.driver import MAX_JOBS, MAX_RUNNING, Driver, raise_unless_gone
from supervisor._engine.drivers.local_job import LocalJob
from supervisor._engine.drivers.requests import CommandRequest, ThreadRequest
from supervisor._engine.drivers.threaded import ThreadedDriver, ThreadedJob, Undo, shared_driver
from supervisor._engine.host.processes import live_threads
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

__all__ = [
    "CHUNK_BYTES",
    "MAX_JOBS",
    "MAX_RUNNING",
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
