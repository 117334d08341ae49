"""Finds a test's processes through /proc alone, sharing no code with the product.

Each test puts a marker in its environment, which everything that it starts inherits.
"""

import os
import time
from dataclasses import dataclass
from pathlib import Path

import trio

MARKER = "TEST_PROCESS_MARKER"
GUARDS = ("exec-warden", "exec-keeper")
PATIENCE = 30


@dataclass(frozen=True)
class Process:
    pid: int
    parent: int
    name: str
    command_line: str


def _marked_process(pid, marker):
    # Through each thread, since a leader that has left its threads shows no environment.
    for thread in Path(f"/proc/{pid}/task").iterdir():
        try:
            if marker in (thread / "environ").read_bytes().split(b"\0"):
                break
        except ProcessLookupError:
            continue
    else:
        return None
    head, _, tail = Path(f"/proc/{pid}/stat").read_text(errors="replace").rpartition(") ")
    command_line = (thread / "cmdline").read_bytes().replace(b"\0", b" ").decode(errors="replace")
    return Process(pid, int(tail.split()[1]), head.partition("(")[2], command_line)


def alive():
    """Every live process that this test started, wardens and keepers included."""
    marker = f"{MARKER}={os.environ[MARKER]}".encode()
    found = []
    for entry in os.listdir("/proc"):
        if entry.isdigit() and int(entry) != os.getpid():
            try:
                if process := _marked_process(int(entry), marker):
                    found.append(process)
            except OSError:
                continue
    return found


def named(name):
    return [process for process in alive() if process.name == name]


def survivors():
    """What is alive besides wardens and keepers."""
    return [process for process in alive() if process.name not in GUARDS]


def _attempts(condition):
    deadline = time.monotonic() + PATIENCE
    while time.monotonic() < deadline:
        yield condition()
    raise AssertionError(f"still false after {PATIENCE} s: {condition}")


async def until(condition):
    """Wait for something that no pipe can announce, and return its value."""
    for value in _attempts(condition):
        if value:
            return value
        await trio.sleep(0.01)
    return None


def block_until(condition):
    for value in _attempts(condition):
        if value:
            return value
        time.sleep(0.01)
    return None
