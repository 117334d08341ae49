"""Lists a machine's processes. The head's /proc shows those of every node as well."""

import contextlib
import os
from dataclasses import dataclass
from pathlib import Path

from . import layout


@dataclass(frozen=True)
class Process:
    pid: int  # as the head sees it, so a test can signal it
    local_pid: int  # as its own machine sees it
    parent: int
    session: int
    comm: str
    argv: tuple[str, ...]
    state: str  # as in `ps`, where "T" is stopped


def _read(pid, depth):
    lines = Path(f"/proc/{pid}/status").read_text(errors="replace").splitlines()
    status = {key: value.strip() for key, _, value in (line.partition(":") for line in lines)}
    command_line = os.fsdecode(Path(f"/proc/{pid}/cmdline").read_bytes()).rstrip("\0")
    pids = status["NSpid"].split()
    return Process(
        pid=pid,
        local_pid=int(pids[min(depth, len(pids) - 1)]),
        parent=int(status["PPid"]),
        session=int(status["NSsid"].split()[0]),
        comm=status["Name"],
        argv=tuple(command_line.split("\0")),
        state=status["State"][0],
    )


def _hostname_namespace(pid):
    return os.readlink(f"/proc/{pid}/ns/uts")


def processes(machine):
    """The live processes of a machine, without zombies. A node that is off has none.

    They are told apart by the namespace of their hostname. Unlike its parent or its network, a
    process keeps that whatever the product does.
    """
    layout.require_inside()
    is_head = machine == layout.HEAD
    try:
        namespace = _hostname_namespace(1 if is_head else layout.read_number(machine, "pid"))
    except FileNotFoundError:
        return []
    found = []
    for pid in sorted(map(int, filter(str.isdigit, os.listdir("/proc")))):
        with contextlib.suppress(OSError):
            if _hostname_namespace(pid) == namespace:
                found.append(_read(pid, depth=0 if is_head else 1))
    return [process for process in found if process.state not in "ZX"]


def named(machine, comm):
    return [process for process in processes(machine) if process.comm == comm]


def actors(node, class_name=""):
    """Ray's workers on a node that are not idle, and whose title starts with `class_name`.

    Ray gives a worker the title `ray::Class` or `ray::Class.method`. One that is running a plain
    task is listed too, under its function's name.
    """
    raylets = {raylet.pid for raylet in named(node, "raylet")}
    return [
        process
        for process in processes(node)
        if process.argv[0].startswith(f"ray::{class_name}")
        and not process.argv[0].startswith(("ray::IDLE", "ray::RuntimeEnvAgent"))
        # An actor's fork has its title until it execs.
        and (process.parent in raylets or not raylets)
    ]


def running(machine, module):
    """The processes that the product has started to run one of its modules, such as "_node"."""
    return [process for process in processes(machine) if f"supervisor.{module}" in process.argv]


def guests(machine):
    """Every process but the caller, the machine's own and those that an idle Ray has."""
    found = processes(machine)
    raylets = {process.pid for process in found if process.comm == "raylet"}
    # Ray's agents and idle workers, and the `cat` of the stand-in for its metrics agent.
    helpers = {process.pid for process in found if process.parent in raylets}
    helpers -= {actor.pid for actor in actors(machine)}
    return [
        process
        for process in found
        if process.pid not in {os.getpid(), *raylets, *helpers}
        and process.local_pid != 1
        and process.comm not in ("unshare", "gcs_server")
        and not (process.comm == "cat" and process.parent in helpers)
    ]
