"""Drives an engine from trio.

One system task polls the engine. A caller submits a command and waits for an event. If that wait is
cancelled, the caller stops the command and waits again, shielded, until its processes are gone.
"""

import sys
from collections import Counter
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any

import trio

from supervisor._common import checks
from supervisor._engine.host.lease import Lease
from supervisor._engine.host.network import SharedNetwork
from supervisor._engine.model.limits import MAX_JOBS
from supervisor._engine.model.options import Spec
from supervisor._engine.model.start_errors import cannot_supervise
from supervisor._engine.pool.command import Command, raise_unless_gone
from supervisor._result import ExecResult

# Elsewhere the import must succeed, so that opening can say what is wrong.
if TYPE_CHECKING or sys.platform == "linux":
    from supervisor._engine.host.processes import check_machine
    from supervisor._engine.pool.engine import Engine


class Driver:
    """Owns an engine and the one task that polls it. It must be closed.

    With a `lease`, its commands run only while that is held. Several drivers may share one.
    """

    def __init__(
        self,
        max_running: int,
        max_waiting: int | None,
        max_jobs: int = MAX_JOBS,
        lease: Lease | None = None,
    ) -> None:
        checks.require_linux()
        try:
            check_machine()
            self.engine = Engine(max_running, max_waiting, lease=lease)
        except OSError as error:
            raise cannot_supervise(error) from None
        self.max_jobs = max_jobs
        self.network = SharedNetwork()
        self.jobs: Counter[Hashable] = Counter()  # by queue key
        self._closed = trio.Event()
        self._polling = trio.CancelScope()
        self._waiting_until_gone: dict[trio.lowlevel.Task, tuple[trio.Event, list[Command]]] = {}
        # A system task needs no nursery, which would wrap the caller's errors in a group, and is
        # safe from the caller's cancellation and from KeyboardInterrupt.
        trio.lowlevel.spawn_system_task(self._poll, name="supervisor.exec")

    async def _poll(self) -> None:
        try:
            with self._polling:
                while not self.engine.closed:
                    await trio.lowlevel.wait_readable(self.engine.fileno())
                    self.engine.poll()
            self.engine.release()
            self.network.close()
        finally:
            # If this task crashed or trio is ending, a shielded wait would otherwise last for ever.
            self._closed.set()
            for done, _ in self._waiting_until_gone.values():
                done.set()

    async def wait_until_gone(self, done: trio.Event, commands: list[Command]) -> None:
        """Wait for stopped commands, even if cancelled. Raises `EXEC_CLEANUP` for a survivor.

        Ctrl-C ends their grace, and is raised when they are gone. The engine bounds this wait on
        the real clock, whatever clock trio runs on.
        """
        interrupt = None
        task = trio.lowlevel.current_task()
        self._waiting_until_gone[task] = done, commands
        with trio.CancelScope(shield=True):
            while not (done.is_set() or self._closed.is_set()):
                try:
                    await done.wait()
                except KeyboardInterrupt as error:  # a shield does not block this
                    interrupt = error
                    self.end_grace(task)
        del self._waiting_until_gone[task]
        raise_unless_gone(commands)
        if interrupt:
            raise interrupt

    def end_grace(self, task: trio.lowlevel.Task) -> None:
        """Kill the commands for which `task` is waiting in `wait_until_gone`, if any."""
        if task in self._waiting_until_gone:
            self.engine.stop(self._waiting_until_gone[task][1], "stopped", longest_grace=0)

    @trio.lowlevel.enable_ki_protection
    async def run(
        self,
        spec: Spec,
        sink: Callable[[int, bytes], None] | None = None,
        *,
        takes_slot: bool = True,
        on_began: Callable[[], None] | None = None,
    ) -> ExecResult[Any]:
        await trio.lowlevel.checkpoint_if_cancelled()
        ended = trio.Event()
        command = Command(spec, ended.set, takes_slot=takes_slot, sink=sink)
        command.on_began, command.network = on_began, self.network
        self.engine.submit(command)
        try:
            await ended.wait()
        except BaseException:
            if command.end is None:
                self.engine.stop([command], "stopped")
            await self.wait_until_gone(ended, [command])
            raise
        return command.result()

    @trio.lowlevel.enable_ki_protection
    async def aclose(self) -> None:
        """Stop every command, and wait until they, the keepers and the warden are gone."""
        stopped = [] if self.engine.closing else self.engine.close()
        if self.engine.closed:
            self._polling.cancel()
        await self.wait_until_gone(self._closed, stopped)
