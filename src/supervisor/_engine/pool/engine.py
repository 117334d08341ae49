"""Admits commands, hands them to keepers and sees them settle.

The engine never blocks and knows no event loop: whoever drives it calls `poll` when `fileno` is
readable. So no checkpoint can fall between "is it still open?" and the record of a command.
"""

import contextlib
import math
import os
import time
from collections import Counter, deque
from collections.abc import Hashable
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice

from supervisor._common import codes
from supervisor._engine.host.launcher import Launcher
from supervisor._engine.host.poller import Poller
from supervisor._engine.host.rights import Identity, check_machine
from supervisor._engine.host.threads import start_thread
from supervisor._engine.model.verdict import Outcome, cannot_start, owner_is_closing
from supervisor._engine.pool.command import Command
from supervisor._engine.pool.keeper_link import KeeperLink
from supervisor._engine.pool.queue import Queue
from supervisor._engine.pool.running import Run
from supervisor._engine.pool.warden_link import FORKS_AT_ONCE, MAX_WARDENS, WardenLink
from supervisor._engine.streams.spill import Spill
from supervisor._keeper import linux
from supervisor.errors import ExecError

# A warden or keeper that is killed as it starts is replaced; one that cannot start is an error.
_MAX_FAILED_STARTS = 3

# Between batches the host's event loop gets its turn, and keepers that have finished come back
# while their caches are warm.
_STARTS_PER_POLL = 8

# A spill file gets this long to close, even if its command has been stopped or is out of time.
_SPILL_PATIENCE_SECONDS = 3


@dataclass(slots=True)
class _SpillWait:
    """A command that waits for its spill file: to open or, once it has an `end`, to close."""

    end: Outcome | ExecError | None
    deadline: float


class Engine:
    def __init__(self, max_running: int, max_waiting: int | None) -> None:
        check_machine()
        self._max_running = max_running
        self._max_waiting = max_waiting
        with contextlib.ExitStack() as stack:
            self._poller = stack.enter_context(contextlib.closing(Poller()))
            self._identity = stack.enter_context(contextlib.closing(Identity()))
            self._timer = linux.timer_fd()
            stack.callback(linux.close, self._timer)
            self._poller.add(self._timer, self._on_timer)
            self._bell = linux.event_fd()
            stack.callback(linux.close, self._bell)
            self._poller.add(self._bell, self._on_bell)
            self._descriptors = stack.pop_all()
        self._ticking = self._tick_due = False
        self._bell_rung = self._submitted_since_poll = False
        self._inherited: object = None
        self._wardens: list[WardenLink] = []
        # The one that takes each launcher's commands. The last was used last.
        self._serving: dict[Launcher | None, WardenLink] = {}
        self._spill_waits: dict[Command, _SpillWait] = {}
        self._waiting = Queue()
        self._waiting_slotless = Queue()
        self._running: dict[Command, KeeperLink] = {}
        self._slots_taken = 0
        self._slots_of: Counter[Hashable] = Counter()  # by lane
        self._settled: deque[Command] = deque()
        self._pid = os.getpid()
        self.closing = False
        self.kept_open: list[int] = []  # by each warden and keeper that starts from now on
        self.stopped_by_close: list[Command] = []

    def fileno(self) -> int:
        return self._poller.fileno()

    @property
    def closed(self) -> bool:
        """Closing has begun, every command has settled and no warden or keeper remains."""
        return self.closing and not self._wardens and not self._spill_waits

    def submit(self, command: Command) -> None:
        """Admit a command, or raise `EXEC_DISPOSED` or `BUSY`. It may settle at once.

        The first since the last `poll` may start now. The rest start there, in cheaper batches.
        """
        if self.closing:
            raise owner_is_closing()
        if command.takes_slot and self._max_waiting is not None:
            free = max(self._max_running - self._slots_taken, 0)
            if self._waiting.length_of(command.queue_key) >= free + self._max_waiting:
                raise ExecError(
                    codes.BUSY,
                    f"{self._max_running} commands are running and {self._max_waiting} are "
                    "waiting, which is the limit. Try again when some have ended.",
                )
        alone = not (
            self._submitted_since_poll or self._waiting.length or self._waiting_slotless.length
        )
        self._submitted_since_poll = True
        self._inherited = None
        fits = self._slots_taken + command.takes_slot <= self._max_running
        if alone and fits and self._start(command):
            self._follow_up()
        else:
            self._queue_of(command).add(command)
            self._ask_for_poll()

    def stop(
        self, commands: list[Command], reason: str, longest_grace: float | None = None
    ) -> None:
        """Begin to end these commands. Those that are waiting never start."""
        if os.getpid() != self._pid:
            return  # a forked copy is unwinding, and these are its parent's
        for command in commands:
            if keeper := self._running.get(command):
                keeper.stop(reason, longest_grace)
                command.stop_asked = True
            elif wait := self._spill_waits.get(command):
                command.stop_asked = True
                if wait.end is None:
                    self._end_spill_wait(command)
                    self._settle(command, owner_is_closing())
                wait.deadline = min(wait.deadline, time.monotonic() + _SPILL_PATIENCE_SECONDS)
            elif command.end is None:
                self._refuse(command, owner_is_closing())
        self._follow_up()

    def close(self) -> list[Command]:
        """Refuse all new work and stop the rest. Returns the commands that were running."""
        self.closing = True
        begun = [*self._running, *self._spill_waits]
        self.stopped_by_close += begun
        self.stop([*self._waiting, *self._waiting_slotless, *begun], "disposed")
        return self.stopped_by_close

    def runs(self) -> list[Run]:
        return [keeper.current for keeper in self._running.values() if keeper.current]

    def keeper_of(self, command: Command) -> KeeperLink | None:
        return self._running.get(command)

    def poll(self) -> None:
        self._submitted_since_poll = False
        self._poller.run_ready()
        if not self._settled:  # a report comes on the heels of the end of file that woke us
            self._poller.run_ready()
        # After the rest, so that a report which is already here is not taken for overdue.
        if self._tick_due:
            self._tick_due = False
            for warden in self._wardens:
                warden.tick()
            for command in list(self._spill_waits):
                self._follow_spill(command)
        if self._waiting.length or self._waiting_slotless.length:
            self._dispatch()
        self._follow_up()

    def release(self) -> None:
        """Free the engine's own descriptors, once it is `closed`."""
        self._descriptors.close()

    # What keepers and wardens report. These only record; `poll` acts.

    def finished(self, command: Command, outcome: Outcome) -> None:
        self._leave_keeper(command)
        self._settle(command, outcome)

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
        if command and self._serving.get(command.launcher) is warden:
            command.failed_starts += 1
            if command.failed_starts >= _MAX_FAILED_STARTS:
                self._refuse(command, error)

    def _leave_keeper(self, command: Command) -> None:
        del self._running[command]
        self._count_slot(command, -1)
        command.keeper_pid = None

    def _count_slot(self, command: Command, change: int) -> None:
        self._slots_taken += change * command.takes_slot
        self._slots_of[command.queue_key] += change * command.takes_slot

    def _refuse(self, command: Command, error: ExecError) -> None:
        self._queue_of(command).remove(command)
        self._settle(command, error)

    def _settle(self, command: Command, end: Outcome | ExecError) -> None:
        if command.spill:
            command.spill.close()
            self._wait_for_spill(command, end)
        else:
            command.end, command.launcher = end, None
            self._settled.append(command)

    # A command with a spill file waits twice: before it starts, and before it settles. It holds
    # a slot meanwhile, which bounds the threads and the memory that a stalled disk can tie up.

    def _open_spill(self, command: Command, path: bytes) -> None:
        launcher = command.launcher
        command.spill = Spill(
            self._poller,
            path,
            command.spec.max_spill_bytes,
            (lambda run: launcher.call(partial(start_thread, run))) if launcher else start_thread,
        )
        command.spill.on_change = partial(self._follow_spill, command)
        self._wait_for_spill(command, None)

    def _wait_for_spill(self, command: Command, end: Outcome | ExecError | None) -> None:
        time_left = command.spec.timeout or math.inf
        if command.stop_asked or isinstance(end, ExecError):
            time_left = 0
        elif end:
            time_left = 0 if end.report.reason else time_left - end.report.duration
        deadline = time.monotonic() + max(time_left, _SPILL_PATIENCE_SECONDS)
        self._spill_waits[command] = _SpillWait(end, deadline)
        self._count_slot(command, 1)

    def _end_spill_wait(self, command: Command) -> None:
        del self._spill_waits[command]
        self._count_slot(command, -1)

    def _follow_spill(self, command: Command) -> None:
        spill, wait = command.spill, self._spill_waits.get(command)
        assert spill
        if wait is None:
            if (keeper := self._running.get(command)) and keeper.current:
                keeper.current.follow_spill()
            return
        if wait.end is None and spill.opened:
            self._end_spill_wait(command)
            self._queue_of(command).add(command, in_front=True)
        elif spill.closed or time.monotonic() >= wait.deadline:
            self._end_spill_wait(command)
            command.spill = None
            self._settle(command, spill.result_or_raise(command, wait.end))

    def _queue_of(self, command: Command) -> Queue:
        return self._waiting if command.takes_slot else self._waiting_slotless

    def _next(self) -> Command | None:
        if self._waiting_slotless.length:
            return self._waiting_slotless.first()
        if self._waiting.length and self._slots_taken < self._max_running:
            return self._waiting.first()
        # Or commands that never end could keep every other lane from running any.
        for command in self._waiting.first_of_each_lane():
            if not self._slots_of[command.queue_key]:
                return command
        return None

    def _follow_up(self) -> None:
        for warden in self._wardens.copy():
            if warden.retired or self.closing:
                warden.wind_down()
                if warden.gone:
                    self._wardens.remove(warden)
                    self._serving = {k: w for k, w in self._serving.items() if w is not warden}
        if not self._ticking and self._has_work_to_watch():
            self._ticking = True
            linux.set_timer(self._timer, 1)
        # Last, with the engine's state whole again: a callback may submit or stop commands.
        while self._settled:
            self._settled.popleft().on_settled()

    def _dispatch(self) -> None:
        self._inherited = None
        for _ in range(_STARTS_PER_POLL):
            if (command := self._next()) is None:
                return
            if not self._start(command):
                self._serving[command.launcher].grow(self._keepers_needed(command))
                return
            self._queue_of(command).remove(command, served=True)
        self._ask_for_poll()

    def _keepers_needed(self, command: Command) -> int:
        """How many of the commands that could start now will go to the same warden as this one."""
        free = max(self._max_running - self._slots_taken, 0)
        startable = chain(self._waiting_slotless, islice(self._waiting, free))
        considered = islice(startable, FORKS_AT_ONCE)
        return max(sum(each.launcher is command.launcher for each in considered), 1)

    def _start(self, command: Command) -> bool:
        """Hand it to a keeper, or settle it with an error. False if no keeper is idle."""
        try:
            if command.spec.spill and not command.spill:
                self._open_spill(command, command.spec.spill)
                return True
            warden = self._current_warden(command.launcher)
            while keeper := warden.idle_keeper():
                try:
                    keeper.run(command)
                except ConnectionError:
                    keeper.dismiss()  # it died while idle
                    continue
                self._running[command] = keeper
                self._count_slot(command, 1)
                return True
            return False
        except ExecError as error:
            self._settle(command, error)
        except (OSError, RuntimeError) as error:
            self._settle(command, cannot_start(error))
        return True

    def _current_warden(self, launcher: Launcher | None) -> WardenLink:
        """A warden whose commands inherit what a child of their caller would inherit right now."""
        # One look serves a whole batch, within which no code of the host's thread runs.
        if self._inherited is None:
            self._inherited = self._identity.read()
            for each in self._serving.values():
                each.retired = each.retired or each.identity != self._inherited
            # Only the warden of this thread's own commands: other callers check for themselves.
            own = self._serving.get(None)
            if own and not own.has_no_more_access() and own.is_running():
                own.retired = True
        warden = self._serving.pop(launcher, None)
        if warden is None or warden.retired:
            warden = WardenLink(self._poller, self, self._inherited, self.kept_open, launcher)
            self._wardens.append(warden)
            if launcher:
                launcher.warden = warden
            if len(self._serving) >= MAX_WARDENS:
                self._serving.pop(next(iter(self._serving))).retired = True
        self._serving[launcher] = warden
        return warden

    def _has_work_to_watch(self) -> bool:
        waiting = self._waiting.length or self._waiting_slotless.length
        return bool(
            self._running
            or waiting
            or self._spill_waits
            or any(w.needs_ticks for w in self._wardens)
        )

    def _ask_for_poll(self) -> None:
        if not self._bell_rung:
            self._bell_rung = True
            linux.ring(self._bell)

    def _on_bell(self) -> None:
        self._bell_rung = False
        linux.discard_pending(self._bell)

    def _on_timer(self) -> None:
        linux.discard_pending(self._timer)
        self._tick_due = True
        if not self._has_work_to_watch():
            self._ticking = False
            linux.set_timer(self._timer, 0)
