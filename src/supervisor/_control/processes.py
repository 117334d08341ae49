"""What `ps` is told of a runtime's generations."""

import os
import time
from collections.abc import Iterable

from supervisor._common.documents import Document
from supervisor._engine import Command
from supervisor._service import Generation


def describe(generations: Iterable[Generation]) -> Document:
    oldest_first = sorted(generations, key=lambda generation: -generation.age)
    return {"pid": os.getpid(), "generations": list(map(_describe, oldest_first))}


def _describe(generation: Generation) -> Document:
    calls = [
        {
            "tool": call.name,
            "age": time.monotonic() - call.started,
            "commands": list(map(_describe_command, call.commands.values())),
        }
        for call in generation.calls.values()
        if call.commands or not call.ended
    ]
    jobs = generation.jobs.running() if generation.jobs else []
    worker = generation.worker
    return {
        "package": generation.package,
        "digest": generation.digest,
        "state": generation.state,
        "age": generation.age,
        "worker_pid": worker and worker.pid,
        "keeper_pid": worker and worker.command.keeper_pid,
        "calls": calls,
        "jobs": [{"name": name} | _describe_command(command) for name, command in jobs],
    }


def _describe_command(command: Command) -> Document:
    return {"argv": list(map(os.fsdecode, command.spec.argv)), "keeper_pid": command.keeper_pid}
