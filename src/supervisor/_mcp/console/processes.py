"""The process trees: the runtime says who owns which keeper, and psutil what runs under each.

A command has the `argv` that the runtime gives, in which secrets are masked. A process has only its
name, because nothing has masked its command line, and the reader may be on another machine.
"""

import contextlib
import itertools
import time
from collections import defaultdict
from collections.abc import Iterator

import psutil

from supervisor._api import runtime
from supervisor._common.documents import Document
from supervisor._mcp.console.text import clipped, command_line

MOST_ROWS = 300  # for each generation
_COMMAND_CHARACTERS = 500

_Children = dict[int | None, list[psutil.Process]]


def trees(listing: runtime.ProcessList) -> Document:
    """Each tree is flat: a row has its `depth`, and comes after its parent. It blocks."""
    children: _Children = defaultdict(list)
    for process in psutil.process_iter(["ppid"]):
        children[process.info["ppid"]].append(process)
    generations = []
    for each in listing.generations:
        # The pids of a fleet's node mean nothing on this machine, so they are never looked up.
        rows = _rows(each, children if each.node is None else {})
        generations.append(
            {
                "package": each.package,
                "digest": each.digest,
                "state": each.state,
                "age": each.age,
                "node": each.node,
                "worker_pid": each.worker_pid,
                "rows": list(itertools.islice(rows, MOST_ROWS)),
                "clipped": next(rows, None) is not None,
            }
        )
    return {"generations": generations}


def _rows(generation: runtime.GenerationEntry, children: _Children) -> Iterator[Document]:
    for row in _below(generation.keeper_pid, children, depth=0):
        yield row | {"kind": "worker"} if row["pid"] == generation.worker_pid else row
    for call in generation.calls:
        yield {"kind": "call", "depth": 0, "text": call.tool, "age": call.age}
        for command in call.commands:
            yield from _command(command, children)
    for job in generation.jobs:
        yield {"kind": "job", "depth": 0, "text": job.name}
        yield from _command(job, children)


def _command(command: runtime.CommandEntry, children: _Children) -> Iterator[Document]:
    kind = "waiting" if command.keeper_pid is None else "command"
    words = [word[: _COMMAND_CHARACTERS + 1] for word in command.argv[:_COMMAND_CHARACTERS]]
    yield {"kind": kind, "depth": 1, "text": clipped(command_line(words), _COMMAND_CHARACTERS)}
    yield from _below(command.keeper_pid, children, depth=2)


def _below(keeper_pid: int | None, children: _Children, depth: int) -> Iterator[Document]:
    """Without recursion, since a tree can be deeper than Python's stack."""
    pending = [(child, depth) for child in reversed(children.pop(keeper_pid, []))]
    while pending:
        process, depth = pending.pop()
        pending += [(child, depth + 1) for child in reversed(children.pop(process.pid, []))]
        if described := _describe(process):
            yield {"kind": "process", "depth": depth, **described}


def _describe(process: psutil.Process) -> Document | None:
    with contextlib.suppress(psutil.Error), process.oneshot():
        times = process.cpu_times()
        # By the clock that the kernel stamps it with: the time of boot is known only to a second.
        born = process.create_time() - psutil.boot_time()
        return {
            "text": process.name(),
            "pid": process.pid,
            "age": max(time.clock_gettime(time.CLOCK_BOOTTIME) - born, 0),
            "cpu_time": times.user + times.system,
            "rss": process.memory_info().rss,
        }
    return None
