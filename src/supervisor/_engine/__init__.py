"""Runs commands through keepers, and turns what is seen of them into results.

The *host* is the process that uses this package. It never starts a command itself. It asks a
*keeper*, a small process that adopts the command's orphans and so can prove that all are gone.
A *warden* process starts the keepers and cleans up after a dead one. Both are in `_keeper`.

Each part imports only the parts that are listed below it:

- `supervisor` has the public `Supervisor` class for trio.
- `drivers` polls engines: from trio, from asyncio, from a blocking call, or from a job's thread.
- `blocking` and `blocking_job` have the forms of `exec`, `start` and `Job` that block.
- `executor` has the `exec` and `start` that are awaited.
- `job` and `job_reader` have the public `Job` class, which every driver uses.
- `pool` queues commands and talks to the wardens and keepers. Start reading at `pool/engine.py`.
- `streams` moves a command's input and output.
- `host` deals with the host's threads, their rights, its lease, and /proc.
- `model` checks options and builds results.

Each name here is imported when it is first used. So a worker, which only describes commands, loads
neither the pool nor the drivers, and a blocking script does not load trio.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from supervisor._engine.blocking import BlockingExecutor
    from supervisor._engine.blocking_job import BlockingJob
    from supervisor._engine.drivers.asyncio_call import AsyncioCall, AsyncioWaiter
    from supervisor._engine.drivers.call import BlockingCall
    from supervisor._engine.drivers.driver import Driver
    from supervisor._engine.drivers.local_job import LocalJob
    from supervisor._engine.drivers.shared import SharedDriver, shared_driver
    from supervisor._engine.drivers.threaded_job import ThreadedJob
    from supervisor._engine.drivers.waiting import BlockingWaiter
    from supervisor._engine.executor import Executor
    from supervisor._engine.host.lease import LEASE_GRACE_SECONDS, Lease
    from supervisor._engine.host.network import SharedNetwork
    from supervisor._engine.host.processes import check_machine, live_threads
    from supervisor._engine.job import Job
    from supervisor._engine.job_reader import CHUNK_BYTES, JobOutput
    from supervisor._engine.model.capture import decode_replacing, split_end, split_start
    from supervisor._engine.model.environment import encode_environment, host_environment
    from supervisor._engine.model.limits import MAX_JOBS, MAX_RUNNING, Limits
    from supervisor._engine.model.options import (
        ExecOptions,
        Spec,
        Stages,
        StrPath,
        check_options,
        job_options,
        make_spec,
        spec_of,
    )
    from supervisor._engine.model.outcome import Outcome, ending_of
    from supervisor._engine.model.sandbox import Policy, Sandbox
    from supervisor._engine.model.start_errors import cannot_start
    from supervisor._engine.model.verdict import cleanup_error, observe, result_or_raise
    from supervisor._engine.pool.command import Command, raise_unless_gone
    from supervisor._engine.supervisor import Supervisor, open_supervisor

_MODULES = {
    "blocking": ("BlockingExecutor",),
    "blocking_job": ("BlockingJob",),
    "drivers.asyncio_call": ("AsyncioCall", "AsyncioWaiter"),
    "drivers.call": ("BlockingCall",),
    "drivers.driver": ("Driver",),
    "drivers.local_job": ("LocalJob",),
    "drivers.shared": ("SharedDriver", "shared_driver"),
    "drivers.threaded_job": ("ThreadedJob",),
    "drivers.waiting": ("BlockingWaiter",),
    "executor": ("Executor",),
    "host.lease": ("LEASE_GRACE_SECONDS", "Lease"),
    "host.network": ("SharedNetwork",),
    "host.processes": ("check_machine", "live_threads"),
    "job": ("Job",),
    "job_reader": ("CHUNK_BYTES", "JobOutput"),
    "model.capture": ("decode_replacing", "split_end", "split_start"),
    "model.environment": ("encode_environment", "host_environment"),
    "model.limits": ("MAX_JOBS", "MAX_RUNNING", "Limits"),
    "model.options": (
        "ExecOptions",
        "Spec",
        "StrPath",
        "Stages",
        "check_options",
        "job_options",
        "make_spec",
        "spec_of",
    ),
    "model.sandbox": ("Policy", "Sandbox"),
    "model.start_errors": ("cannot_start",),
    "model.outcome": ("Outcome", "ending_of"),
    "model.verdict": ("cleanup_error", "observe", "result_or_raise"),
    "pool.command": ("Command", "raise_unless_gone"),
    "supervisor": ("Supervisor", "open_supervisor"),
}

__all__ = [
    "CHUNK_BYTES",
    "LEASE_GRACE_SECONDS",
    "MAX_JOBS",
    "MAX_RUNNING",
    "AsyncioCall",
    "AsyncioWaiter",
    "BlockingCall",
    "BlockingExecutor",
    "BlockingJob",
    "BlockingWaiter",
    "Command",
    "Driver",
    "ExecOptions",
    "Executor",
    "Job",
    "JobOutput",
    "Lease",
    "Limits",
    "LocalJob",
    "Outcome",
    "Policy",
    "Sandbox",
    "SharedDriver",
    "SharedNetwork",
    "Spec",
    "Stages",
    "StrPath",
    "Supervisor",
    "ThreadedJob",
    "cannot_start",
    "check_machine",
    "check_options",
    "cleanup_error",
    "decode_replacing",
    "encode_environment",
    "ending_of",
    "host_environment",
    "job_options",
    "live_threads",
    "make_spec",
    "observe",
    "open_supervisor",
    "raise_unless_gone",
    "result_or_raise",
    "shared_driver",
    "spec_of",
    "split_end",
    "split_start",
]


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            value = globals()[name] = getattr(importlib.import_module(f"{__name__}.{module}"), name)
            return value
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
