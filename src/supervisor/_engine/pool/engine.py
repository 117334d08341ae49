"""Admits commands, hands each one to a keeper, and tells its caller when it has ended.

A command passes through these states:

1. `submit` admits or refuses it. It waits in a queue until a slot and a keeper are free. If no
   keeper is idle, the engine asks the warden for more, and starts the warden first if need be.
2. `_start` hands it to an idle keeper. From then on a `KeeperLink` looks after it. If the keeper
   turns out never to have read the request, `undelivered` puts it back at the front of the queue.
3. The keeper reports that all of its processes are gone. `finished` sets `command.end`, and the
   caller's callback runs.

A command with files also waits in `FileWaits`, before step 2 and before the end of step 3. At step
2, a pipeline goes to a `RunningPipeline` instead, which queues a command for each stage.

The engine is synchronous and knows no event loop. All of its descriptors are in one epoll, and a
driver calls `poll` whenever `fileno` is readable. No method awaits anything, so neither a
cancellation nor a close can come between the check that the engine is open and the recording of a
command. That is why closing never misses a command.

Callers' callbacks may submit or stop commands. So they never run during a change: `submit`,
`stop` and `poll` leave them to `_finish_step`, which runs when the engine's state is consistent.

Keepers enforce each command's timeout. The engine's own timer ticks once a second, and only while
there is work. It bounds the wait for a keeper, warden or file that has stopped answering.

A command must inherit the rights and limits that its caller has now, but keepers are reused. So the
engine compares them before each batch of starts. If they have changed, it *retires* the warden,
which finishes the commands that it has, and starts a new one.

With a lease, the keepers end the running commands when it expires, and the engine refuses the rest.
A keeper checks the lease too before it starts a command, since the host may have been frozen after
its own check. A command that it refuses comes back through `undelivered`, and is then refused here.
"""

import os
from collections import Counter, deque
from collections.abc import Hashable
from typing import TYPE_CHECKING

from supervisor._engine.host.poller import Poller
from supervisor._engine.host.resources import Resources
from supervisor._engine.host.rights import inherited_state
from supervisor._engine.model.limits import too_many_commands
from supervisor._engine.model.outcome import Outcome
from supervisor._engine.model.signals import raise_if_from_handler
from supervisor._engine.model.start_errors import cannot_start, lease_expired, owner_is_closing
from supervisor._engine.pool.command import Command, CommandQueue
from supervisor._engine.pool.file_waits import FileWaits
from supervisor._engine.pool.keeper_link import KeeperLink
from supervisor._engine.pool.pipelines import RunningPipeline
from supervisor._engine.pool.running import RunningCommand
from supervisor._engine.pool.warden_link import FORKS_AT_ONCE, WardenLink
from supervisor._keeper import linux
from supervisor.errors import ExecError

if TYPE_CHECKING:
    from supervisor._engine.host.lease import Lease

# A warden or keeper that is killed as it starts is replaced; one that cannot start is an error.
_MAX_FAILED_STARTS = 3

# Between batches the host's event loop gets its turn, and keepers that have finished come back
# while their caches are warm.
_STARTS_PER_POLL = 8


class Engine:
    def __init__(
        self,
        max_running: int,
        max_waiting: int | None,
        resources: Resources | None = None,
        lease: "Lease | None" = None,
    ) -> None:
        self._max_running = max_running
        self._max_waiting = max_waiting
        self._lease = lease
        self._resources = resources or Resources()
        try:
            self._poller = Poller(self._resources)
            self._timer = linux.timer_fd(self._resources.open)
            self._poller.add(self._timer, self._on_timer)
        except OSError:
            self.release()
            raise
        self._ticking = self._tick_due = False
        self._submitted_since_poll = self._woken = False
        self._inherited: object = None  # the last reading, or None if a new one is needed
        self._wardens: list[WardenLink] = []
        self._serving: WardenLink | None = None  # the one that takes new commands
        self._file_waits = FileWaits(self._poller, self)
        self._waiting = CommandQueue()
        self._waiting_slotless = CommandQueue()
        self._running: dict[Command, KeeperLink] = {}
        self._pipelines: dict[Command, RunningPipeline] = {}
        self._slots_taken = 0
        self._slots_of: Counter[Hashable] = Counter()  # by queue key
        self._ended: deque[Command] = deque()
        self._pid = os.getpid()
        self.closing = False
        self.kept_open: list[int] = []  # descriptors that every later warden and keeper holds
        self.stopped_by_close: list[Command] = []

    def fileno(self) -> int:
        return self._poller.fileno()

    def wait(self, seconds: float | None = None) -> None:
        """For a driver with no event loop: block until `poll` has work. It changes nothing."""
        self._poller.wait(seconds)

    def wake(self) -> None:
        """Make `fileno` readable until the next `poll`. Any thread may call this."""
        self._poller.wake()

    @property
    def closed(self) -> bool:
        """Whether closing has begun, every command has ended, and no warden or keeper remains."""
        return self.closing and not (self._wardens or self._file_waits or self._pipelines)

    def submit(self, command: Command) -> None:
        """Admit a command, or raise `EXEC_DISPOSED` or `BUSY`. It may end before this returns.

        The first command since the last `poll` may start at once, for low latency. Later ones start
        in the next `poll`, where a batch is cheaper.
        """
        if self.closing:
            raise owner_is_closing()
        self._require_lease()
        if command.takes_slot and self._max_waiting is not None:
            free = max(self._max_running - self._slots_taken, 0)
            if self._waiting.length_of(command.queue_key) >= free + self._max_waiting:
                raise too_many_commands(self._max_running, self._max_waiting)
        alone = not (
            self._submitted_since_poll or self._waiting.length or self._waiting_slotless.length
        )
        self._submitted_since_poll = True
        self._inherited = None
        fits = self._slots_taken + command.takes_slot <= self._max_running
        if alone and fits and self._start(command):
            self._finish_step()
        else:
            self.enqueue(command)

    def enqueue(self, command: Command) -> None:
        self._queue_of(command).add(command)
        if not self._woken:
            self._woken = True
            self.wake()

    def stop(
        self, commands: list[Command], reason: str, longest_grace: float | None = None
    ) -> None:
        """Begin to end these commands. Those that are waiting never start."""
        if os.getpid() != self._pid:
            return  # a forked copy of the host is unwinding, and must not stop its parent's work
        commands = commands.copy()
        for command in commands:
            if pipeline := self._pipelines.get(command):
                commands += pipeline.stop(reason)
                command.stop_asked = True
            elif keeper := self._running.get(command):
                keeper.stop(reason, longest_grace)
                command.stop_asked = True
            elif command in self._file_waits:
                self._file_waits.stop(command)
            elif command.end is None:
                self._refuse(command, owner_is_closing())
        self._finish_step()

    def close(self) -> list[Command]:
        """Refuse all new work and stop the rest. Returns the commands that were running."""
        self.closing = True
        begun = [*self._pipelines, *self._running, *self._file_waits]
        self.stopped_by_close += begun
        self.stop([*self._waiting, *self._waiting_slotless, *begun], "disposed")
        return self.stopped_by_close

    def load(self) -> tuple[int, int]:
        """How many commands hold a slot, and how many wait for one."""
        return self._slots_taken, self._waiting.length

    def runs(self) -> list[RunningCommand]:
        return [keeper.current for keeper in self._running.values() if keeper.current]

    def keeper_pidfds(self) -> list[int]:
        return [pidfd for warden in self._wardens for pidfd in warden.keeper_pidfds()]

    def keeper_of(self, command: Command) -> KeeperLink | None:
        return self._running.get(command)

    def poll(self) -> None:
        """Handle whatever is ready, and start the commands that can start. It does not wait."""
        self._submitted_since_poll = self._woken = False
        self._poller.run_ready()
        if not self._ended:  # a keeper's report usually follows just after its pipes' end of file
            self._poller.run_ready()
        # Tick after reading, so that a keeper whose report has arrived does not seem overdue.
        if self._tick_due:
            self._tick_due = False
            for warden in self._wardens:
                warden.tick()
            self._file_waits.tick()
        if self._waiting.length or self._waiting_slotless.length:
            self._dispatch()
        self._finish_step()

    def release(self) -> None:
        """Free the engine's own descriptors, once it is `closed`."""
        self._resources.close_all()

    # The engine's parts call the next methods. They only record, and `poll` acts on that.

    def finished(self, command: Command, outcome: Outcome) -> None:
        self._leave_keeper(command)
        self.end_command(command, outcome)

    def pipeline_ended(self, command: Command, end: Outcome | ExecError) -> None:
        del self._pipelines[command]
        self.count_slot(command, -1)
        self.end_command(command, end)
        if self._waiting.length:
            self.wake()  # this step has already started what it could

    def undelivered(self, command: Command, *, stopped: bool) -> None:
        self._leave_keeper(command)
        self._queue_of(command).add(command, in_front=True)
        if stopped:
            self._refuse(command, owner_is_closing())

    def kept(self, command: Command, keeper: KeeperLink) -> None:
        self._running[command] = keeper
        if self.closing:
            self.stopped_by_close.append(command)
            keeper.stop("disposed")

    def start_failed(self, warden: WardenLink, error: ExecError) -> None:
        command = self._next()
        if command and self._serving is warden:
            command.failed_starts += 1
            if command.failed_starts >= _MAX_FAILED_STARTS:
                self._refuse(command, error)

    def files_opened(self, command: Command) -> None:
        self._queue_of(command).add(command, in_front=True)

    def file_progressed(self, command: Command) -> None:
        if (keeper := self._running.get(command)) and keeper.current:
            keeper.current.follow_files()

    def count_slot(self, command: Command, change: int) -> None:
        self._slots_taken += change * command.takes_slot
        self._slots_of[command.queue_key] += change * command.takes_slot

    def end_command(self, command: Command, end: Outcome | ExecError) -> None:
        if command.files:
            self._file_waits.close(command, end)
        else:
            command.end = end
            self._ended.append(command)

    # The engine's own steps.

    def _require_lease(self) -> None:
        if self._lease and not self._lease.is_held:
            raise lease_expired()

    def _leave_keeper(self, command: Command) -> None:
        del self._running[command]
        self.count_slot(command, -1)
        command.keeper_pid = None

    def _refuse(self, command: Command, error: ExecError) -> None:
        self._queue_of(command).remove(command)
        self.end_command(command, error)

    def _queue_of(self, command: Command) -> CommandQueue:
        return self._waiting if command.takes_slot else self._waiting_slotless

    def _next(self) -> Command | None:
        """The waiting command that may start now, if any."""
        if self._waiting_slotless.length:
            return self._waiting_slotless.first()
        if self._waiting.length and self._slots_taken < self._max_running:
            return self._waiting.first()
        # Each queue key may run one command even when all slots are taken. Otherwise commands that
        # never end could starve every other key.
        for command in self._waiting.first_of_each_key():
            if not self._slots_of[command.queue_key]:
                return command
        return None

    def _finish_step(self) -> None:
        """Let retired wardens go, start the timer if it is needed, and run the callbacks."""
        for warden in self._wardens.copy():
            if warden.retired or self.closing:
                warden.wind_down()
                if warden.gone:
                    self._wardens.remove(warden)
        if not self._ticking and self.has_work_to_watch():
            self._ticking = True
            linux.set_timer(self._timer, 1)
        # This comes last, because a callback may submit or stop commands.
        while self._ended:
            self._ended.popleft().on_settled()

    def _dispatch(self) -> None:
        self._inherited = None
        for _ in range(_STARTS_PER_POLL):
            if (command := self._next()) is None:
                return
            if not self._start(command):
                assert self._serving
                self._serving.grow(self._keepers_needed())
                return
            self._queue_of(command).remove(command, served=True)
        self.wake()

    def _keepers_needed(self) -> int:
        free = max(self._max_running - self._slots_taken, 0)
        startable = self._waiting_slotless.length + min(self._waiting.length, free)
        return max(min(startable, FORKS_AT_ONCE), 1)

    def _start(self, command: Command) -> bool:
        """Hand it to a keeper, or end it with an error. Returns False if no keeper is idle."""
        try:
            self._require_lease()
            spec = command.spec
            if (
                (spec.spill or spec.streams)
                and not command.files
                and self._file_waits.open(command)
            ):
                return True
            if spec.stages:
                self.count_slot(command, 1)
                self._pipelines[command] = RunningPipeline(self._resources, self, command)
                return True
            warden = self._current_warden()
            while keeper := warden.idle_keeper():
                try:
                    keeper.run(command)
                except ConnectionError as error:
                    raise_if_from_handler(error)
                    keeper.dismiss()  # it died while idle
                    continue
                self._running[command] = keeper
                self.count_slot(command, 1)
                return True
            return False
        except (ExecError, OSError) as error:
            raise_if_from_handler(error)
            self.end_command(command, cannot_start(error) if isinstance(error, OSError) else error)
        return True

    def _current_warden(self) -> WardenLink:
        """A warden whose commands inherit what a child of this thread would inherit right now."""
        warden = self._serving
        # One reading serves a whole batch, since none of the caller's code runs during a batch.
        if self._inherited is None:
            self._inherited = inherited_state(self._resources)
            if warden and not warden.retired:
                warden.retired = warden.inherited != self._inherited or (
                    not warden.has_no_more_access() and warden.is_running()
                )
        if warden is None or warden.retired:
            lease_fd = self._lease.fileno() if self._lease else None
            warden = self._serving = WardenLink(
                self._poller, self, self._inherited, self.kept_open, lease_fd
            )
            self._wardens.append(warden)
        return warden

    def has_work_to_watch(self) -> bool:
        """If not, nothing is lost while nobody polls."""
        waiting = self._waiting.length or self._waiting_slotless.length
        return bool(
            self._running
            or waiting
            or self._file_waits
            or any(w.needs_ticks for w in self._wardens)
        )

    def _on_timer(self) -> None:
        linux.discard_pending(self._timer)
        self._tick_due = True
        if not self.has_work_to_watch():
            self._ticking = False
            linux.set_timer(self._timer, 0)
