"""Watches calls settle."""

from pathlib import Path

import trio

from supervisor.errors import SupervisorError
from supervisor.store.location import Location
from support import processes


def not_workers(found):
    return [process for process in found if "supervisor.sdk._worker" not in process.command_line]


def commands():
    """What is alive besides wardens, keepers and workers."""
    return not_workers(processes.survivors())


def log_path(workspace, package):
    return Path(Location(workspace, None).log_of(package))


async def logged(workspace, package, text):
    """The package's log, once it holds `text`."""
    path = log_path(workspace, package)
    await processes.until(lambda: path.exists() and text in path.read_text(errors="replace"))
    return path.read_text(errors="replace")


class PendingCall:
    """A call in a task of its own. `survivors` is what lived at the moment that it settled."""

    def __init__(self):
        self.scope = trio.CancelScope()
        self.settled = trio.Event()
        self.survivors = None
        self._error = None
        self._value = None

    async def run(self, runtime, tool, arguments, options, task_status):
        with self.scope:
            task_status.started()
            try:
                self._value = await runtime.call(tool, arguments, **options)
            except SupervisorError as error:
                self._error = error
        self.survivors = processes.survivors()
        self.settled.set()

    @property
    def commands(self):
        return not_workers(self.survivors)

    async def value(self):
        await self.settled.wait()
        if self._error:
            raise self._error
        return self._value

    async def cancel(self):
        self.scope.cancel()
        await self.value()
        assert self.scope.cancelled_caught


async def start_call(nursery, runtime, tool, arguments=None, **options):
    pending = PendingCall()
    await nursery.start(pending.run, runtime, tool, arguments, options)
    return pending
