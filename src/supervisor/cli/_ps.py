"""`supervisor ps`: the runtime says who owns which keeper, and psutil what runs under each.

The pids of a fleet's node mean nothing on this machine, so they are never looked up.
"""

import contextlib
import shlex
import time
from collections import defaultdict
from collections.abc import Callable, Iterator

import psutil

from supervisor._api import runtime
from supervisor._client import NoRuntime
from supervisor._common.documents import Document
from supervisor.cli._invocation import Invocation, command
from supervisor.cli._text import print_table, short

_COMMAND_CHARACTERS = 200
_DEEPEST = 32  # all descendants from there on are listed side by side

Row = tuple[object, ...]


@command("ps")
def ps_command(invocation: Invocation) -> None:
    """Show the workers, calls, jobs and processes that are alive now."""
    try:
        with invocation.connect(if_running=True) as client:
            document = invocation.ask_of(client, "Asking", runtime.ProcessesRequest()).to_json()
    except NoRuntime:
        document = runtime.ProcessList(None, []).to_json()
    children: dict[int | None, list[psutil.Process]] = defaultdict(list)
    for process in psutil.process_iter(["ppid"]):
        children[process.info["ppid"]].append(process)

    def below(pid: int | None, depth: int = 0) -> list[Document]:
        found = children.pop(pid, [])
        if depth == _DEEPEST:
            for child in found:  # it grows meanwhile
                found += children.pop(child.pid, [])
        described = filter(None, map(_describe, found))
        return [each | {"children": below(each["pid"], depth + 1)} for each in described]

    for generation in document["generations"]:
        _add_processes(generation, (lambda _: []) if "node" in generation else below)
    rows = [row for generation in document["generations"] for row in _rows(generation)]
    nothing = "No worker is running." if document["pid"] else "No runtime is running."
    headers = ("PID", "AGE", "CPU", "MEMORY", "WHAT")
    invocation.answer(document, (lambda: print_table(headers, rows)) if rows else nothing)


def _add_processes(generation: Document, below: Callable[[int | None], list[Document]]) -> None:
    """Replace each keeper's pid with the processes below it."""
    generation["processes"] = below(generation.pop("keeper_pid"))
    for call in generation["calls"]:
        for each in call["commands"]:
            keeper_pid = each.pop("keeper_pid")
            each |= {"waiting": keeper_pid is None, "processes": below(keeper_pid)}
    for job in generation["jobs"]:
        job["processes"] = below(job.pop("keeper_pid"))


def _describe(process: psutil.Process) -> Document | None:
    with contextlib.suppress(psutil.Error), process.oneshot():
        times = process.cpu_times()
        # By the clock that the kernel stamps it with: the time of boot is known only to a second.
        born = process.create_time() - psutil.boot_time()
        return {
            "pid": process.pid,
            "name": process.name(),
            "argv": process.cmdline(),
            "age": max(time.clock_gettime(time.CLOCK_BOOTTIME) - born, 0),
            "cpu_time": times.user + times.system,
            "rss": process.memory_info().rss,
        }
    return None


def _rows(generation: Document) -> Iterator[Row]:
    title = f"{generation['package']}@{short(generation['digest'])} ({generation['state']})"
    if is_on_node := "node" in generation:
        title += f" on {generation['node']}"
        yield generation["worker_pid"], _age(generation["age"]), None, None, title
    elif not generation["processes"]:
        yield None, _age(generation["age"]), None, None, title
    # The worker is the first; any after it are orphans of its own children.
    for index, process in enumerate(generation["processes"]):
        yield from _process_rows(process, depth=min(index, 1), title=None if index else title)
    for call in generation["calls"]:
        yield None, _age(call["age"]), None, None, f"  call {call['tool']}"
        for each in call["commands"]:
            if each["waiting"]:
                yield None, None, None, None, f"    waiting: {_line(each['argv'])}"
            elif is_on_node:
                yield None, None, None, None, f"    {_line(each['argv'])}"
            for process in each["processes"]:
                yield from _process_rows(process, depth=2)
    for job in generation["jobs"]:
        yield None, None, None, None, f"  job {job['name']}"
        if is_on_node:
            yield None, None, None, None, f"    {_line(job['argv'])}"
        for process in job["processes"]:
            yield from _process_rows(process, depth=2)


def _process_rows(process: Document, depth: int, title: str | None = None) -> Iterator[Row]:
    yield (
        process["pid"],
        _age(process["age"]),
        f"{process['cpu_time']:.2f}s",
        f"{process['rss'] / 2**20:.1f} MiB",
        "  " * depth + (title or _line(process["argv"]) or f"[{process['name']}]"),
    )
    for child in process["children"]:
        yield from _process_rows(child, depth + 1)


def _line(argv: list[str]) -> str:
    line = shlex.join(argv)
    return line if len(line) <= _COMMAND_CHARACTERS else line[:_COMMAND_CHARACTERS] + "…"


def _age(seconds: float) -> str:
    minutes, rest = divmod(int(seconds), 60)
    if minutes < 60:
        return f"{minutes}m{rest:02}s" if minutes else f"{seconds:.1f}s"
    return f"{minutes // 60}h{minutes % 60:02}m"
