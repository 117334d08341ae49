"""Finds a test's processes through /proc alone, sharing no code with the product.

Each test puts a marker in its environment, which everything that it starts inherits.
"""

import contextlib
import inspect
import os
import time
from dataclasses import dataclass

import trio

MARKER = "TEST_PROCESS_MARKER"
GUARDS = ("exec-warden", "exec-keeper")
PATIENCE = 30

_KERNEL_THREAD = 0x00200000
# Most of /proc, and tests look often. A pid that is used again gets another inode.
_kernel_threads = set()


@dataclass(frozen=True)
class Process:
    pid: int
    parent: int
    name: str
    command_line: str


def _read(path):
    fd = os.open(path, os.O_RDONLY)
    try:
        return b"".join(iter(lambda: os.read(fd, 1 << 16), b""))
    finally:
        os.close(fd)


def _live_thread(pid):
    """A thread's folder and environment. A leader that has left its threads shows none."""
    for thread in os.listdir(f"/proc/{pid}/task"):
        folder = f"/proc/{pid}/task/{thread}"
        with contextlib.suppress(ProcessLookupError):
            if environment := _read(f"{folder}/environ"):
                return folder, environment
    return None, b""


def _is_in_exec(pid):
    """It has its new memory, but no code and no environment there yet."""
    fields = _read(f"/proc/{pid}/stat").rpartition(b") ")[2].split()
    size, start_of_code = int(fields[20]), int(fields[23])
    return size > 0 and start_of_code == 0


def _marked_process(entry, marker):
    pid = int(entry.name)
    thread, environment = _live_thread(pid)
    if not environment:
        while _is_in_exec(pid):
            time.sleep(0.001)
        thread, environment = _live_thread(pid)
    if environment and marker not in environment.split(b"\0"):
        return None
    head, _, tail = _read(f"/proc/{pid}/stat").decode(errors="replace").rpartition(") ")
    fields = tail.split()
    if not environment:
        if int(fields[6]) & _KERNEL_THREAD:
            _kernel_threads.add((entry.name, entry.inode()))
        return None
    command_line = _read(f"{thread}/cmdline").replace(b"\0", b" ").decode(errors="replace")
    return Process(pid, int(fields[1]), head.partition("(")[2], command_line)


def alive():
    """Every live process that this test started, wardens and keepers included."""
    marker = f"{MARKER}={os.environ[MARKER]}".encode()
    found = []
    for entry in list(os.scandir("/proc")):
        if not entry.name.isdigit() or (entry.name, entry.inode()) in _kernel_threads:
            continue
        with contextlib.suppress(OSError):
            if int(entry.name) != os.getpid() and (process := _marked_process(entry, marker)):
                found.append(process)
    return found


def named(name):
    return [process for process in alive() if process.name == name]


def _becomes_a_warden(process):
    """`posix_spawn` returns a moment before its child stops looking like a copy of this process."""
    own_name = _read("/proc/thread-self/comm").decode().strip()
    if (process.parent, process.name) != (os.getpid(), own_name):
        return False
    copy = _read("/proc/self/cmdline")
    with contextlib.suppress(OSError):
        for _ in range(200):
            if _read(f"/proc/{process.pid}/cmdline") not in (copy, b""):
                return _read(f"/proc/{process.pid}/comm").decode().strip() in GUARDS
            time.sleep(0.001)
    return False


def survivors():
    """What is alive besides wardens and keepers."""
    return [each for each in alive() if each.name not in GUARDS and not _becomes_a_warden(each)]


def _attempts(condition):
    deadline = time.monotonic() + PATIENCE
    while time.monotonic() < deadline:
        yield condition()
    raise AssertionError(f"still false after {PATIENCE} s: {condition}")


async def until(condition):
    """Wait for something that no pipe can announce, and return its value.

    `condition` may be an async function.
    """
    for attempt in _attempts(condition):
        if value := await attempt if inspect.isawaitable(attempt) else attempt:
            return value
        await trio.sleep(0.01)
    return None


def block_until(condition):
    for value in _attempts(condition):
        if value:
            return value
        time.sleep(0.01)
    return None
