"""Builds commands for tests, and watches them settle.

Hosts import this, so it does without pytest, whose import would double their start.
"""

import contextlib
import os
import signal
import sys
from pathlib import Path

import trio

from supervisor.errors import SupervisorError
from support import processes

# Longer than any test waits for a thing, so a process that is gone was ended by somebody.
LONG = 50
SLEEP = f"sleep {LONG}"
FLOOD = f"timeout --foreground {LONG} yes"

# Shell: goes on once the last background job has become `sleep`, so that its set-up is done.
UNTIL_ASLEEP = 'while read name </proc/$!/comm && [ "$name" != sleep ]; do :; done'


def sh(script):
    return ["sh", "-c", script]


def python(source):
    return [sys.executable, "-I", "-S", "-c", source]


def descriptors():
    return sorted(os.listdir("/proc/self/fd"))


async def appears(name):
    await processes.until(Path(name).exists)


async def pid_in(name):
    """The pid that a command writes to a file, with `echo`."""
    path = Path(name)
    await processes.until(lambda: path.exists() and path.read_text().endswith("\n"))
    return int(path.read_text())


def state_of(pid):
    """The letter that ps shows, or None once the process has been reaped."""
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0]
    return None


def has_ended(pid):
    """A process shows as a zombie once its first thread has ended, while others may still run."""
    try:
        threads = os.listdir(f"/proc/{pid}/task")
    except (FileNotFoundError, ProcessLookupError):
        return True
    return len(threads) <= 1 and state_of(pid) in (None, "Z", "X")


@contextlib.asynccontextmanager
async def guards_killed():
    """Kills the command's keeper and warden together. It lives through the block, and no longer."""
    pid = await pid_in("pid")
    parents = {process.pid: process.parent for process in processes.alive()}
    keeper = parents[pid]
    warden = parents[keeper]
    for guard in (warden, keeper):
        os.kill(guard, signal.SIGSTOP)
        processes.block_until(lambda guard=guard: state_of(guard) == "T")
    for guard in (keeper, warden):
        os.kill(guard, signal.SIGKILL)
    try:
        yield
        assert not has_ended(pid)
    finally:
        os.kill(pid, signal.SIGKILL)
        processes.block_until(lambda: has_ended(pid))


async def failure(code, awaitable):
    """The error that `awaitable` must raise: bare, and with this code."""
    try:
        await awaitable
    except SupervisorError as error:
        assert error.code == code, error
        return error
    raise AssertionError(f"did not raise {code}")


async def timed_out(runner, argv, **options):
    """The result of a command that printed "ready" and then ran into its timeout.

    A loaded machine may not get that far in time; then the command is run again with longer.
    """
    for timeout in (0.3, 1.5, 6, 24):
        error = await failure("EXEC_TIMEOUT", runner.exec(argv, timeout=timeout, **options))
        assert processes.survivors() == []
        if "ready" in error.result.stdout:
            return error.result
    raise AssertionError(f"never got ready: {error.result}")


class Gate:
    """A named pipe. Each command that runs the shell code `wait` goes on after one `open`."""

    def __init__(self, path):
        os.mkfifo(path)
        self._fd = os.open(path, os.O_RDWR)
        self.wait = f"timeout --foreground {LONG} dd if='{path}' bs=1 count=1 >/dev/null 2>&1"

    def open(self, times=1):
        os.write(self._fd, b"x" * times)

    def close(self):
        os.close(self._fd)


class Pending:
    """Work in a task of its own. `survivors` is what lived at the moment that it settled."""

    def __init__(self):
        self.scope = trio.CancelScope()
        self.settled = trio.Event()
        self.survivors = self.error = self._result = None

    async def run(self, work, task_status):
        with self.scope:
            task_status.started()
            try:
                self._result = await work
            except SupervisorError as error:
                self.error = error
        self.survivors = processes.survivors()
        self.settled.set()

    @property
    def commands(self):
        return not_workers(self.survivors)

    async def result(self):
        await self.settled.wait()
        if self.error:
            raise self.error
        return self._result

    async def cancel(self):
        self.scope.cancel()
        await self.result()
        assert self.scope.cancelled_caught


def not_workers(found):
    return [process for process in found if "supervisor._worker.main" not in process.command_line]


async def in_a_task(nursery, work):
    pending = Pending()
    await nursery.start(pending.run, work)
    return pending


async def start_in(nursery, runner, argv, **options):
    """Returns once the command has been admitted or refused."""
    return await in_a_task(nursery, runner.exec(argv, **options))


async def started(runner, argv, **options):
    """Start a job and leave its block at once."""
    async with runner.start(argv, **options):
        pass
