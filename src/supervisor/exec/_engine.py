"""Admits commands, hands them to keepers and sees them settle.

The engine never blocks and knows no event loop: whoever drives it calls `poll` when `fileno` is
readable. So no checkpoint can fall between "is it still open?" and the record of a command.
"""

import contextlib
import errno
import os
from collections import Counter, deque
from collections.abc import Hashable

from supervisor.errors import ExecError
from supervisor.exec._command import Command
from supervisor.exec._guard import linux
from supervisor.exec._host import Identity, check_machine
from supervisor.exec._keeper_link import KeeperLink
from supervisor.exec._poller import Poller
from supervisor.exec._queue import Queue
from supervisor.exec._run import Run
from supervisor.exec._verdict import CHECK_LIMITS, Outcome
from supervisor.exec._warden_link import WardenLink

# A warden or keeper that is killed as it starts is replaced; one that cannot start is an error.
_MAX_FAILED_STARTS = 3

# Between batches the host's event loop gets its turn, and keepers that have finished come back
# while their caches are warm.
_STARTS_PER_POLL = 8


class Engine:
    def __init__(self, max_running: int, max_waiting: int | None) -> None:
        check_machine()
        self._max_running = max_running
        self._max_waiting = max_waiting
        with contextlib.ExitStack() as stack:
            self._poller = stack.enter_context(contextlib.closing(Poller()))
            self._identity = stack.enter_context(contextlib.closing(Identity()))
            self._timer = linux.timer_fd()
            stack.callback(os.close, self._timer)
            self._poller.add(self._timer, self._on_timer)
            self._bell = linux.event_fd()
            stack.callback(os.close, self._bell)
            self._poller.add(self._bell, self._on_bell)
            self._descriptors = stack.pop_all()
        self._ticking = self._tick_due = False
        self._bell_rung = self._submitted_since_poll = False
        self._inherited: object = None
        self._wardens: list[WardenLink] = []  # the last one serves, unless it is retired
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
        return self.closing and not self._wardens

    def submit(self, command: Command) -> None:
        """Admit a command, or raise `EXEC_DISPOSED` or `BUSY`. It may settle at once.

        The first since the last `poll` may start now. The rest start there, in cheaper batches.
        """
        if self.closing:
            raise _disposed()
        if command.takes_slot and self._max_waiting is not None:
            free = max(self._max_running - self._slots_taken, 0)
            if self._waiting.length_of(command.lane) >= free + self._max_waiting:
                raise ExecError(
                    "BUSY",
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
            elif command.end is None:
                self._refuse(command, _disposed())
        self._follow_up()

    def close(self) -> list[Command]:
        """Refuse all new work and stop the rest. Returns the commands that were running."""
        self.closing = True
        self.stopped_by_close += self._running
        self.stop([*self._waiting, *self._waiting_slotless, *self._running], "disposed")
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
            self._refuse(command, _disposed())

    def kept(self, command: Command, keeper: KeeperLink) -> None:
        self._running[command] = keeper
        if self.closing:
            self.stopped_by_close.append(command)
            keeper.stop("disposed")

    def start_failed(self, why: str) -> None:
        if command := self._next():
            command.failed_starts += 1
            if command.failed_starts >= _MAX_FAILED_STARTS:
                self._refuse(command, _cannot_start(why))

    def _leave_keeper(self, command: Command) -> None:
        del self._running[command]
        self._slots_taken -= command.takes_slot
        self._slots_of[command.lane] -= command.takes_slot
        command.keeper_pid = None

    def _refuse(self, command: Command, error: ExecError) -> None:
        self._queue_of(command).remove(command)
        self._settle(command, error)

    def _settle(self, command: Command, end: Outcome | ExecError) -> None:
        command.end = end
        self._settled.append(command)

    def _queue_of(self, command: Command) -> Queue:
        return self._waiting if command.takes_slot else self._waiting_slotless

    def _next(self) -> Command | None:
        if self._waiting_slotless.length:
            return self._waiting_slotless.first()
        if self._waiting.length and self._slots_taken < self._max_running:
            return self._waiting.first()
        # Or commands that never end could keep every other lane from running any.
        for command in self._waiting.first_of_each_lane():
            if not self._slots_of[command.lane]:
                return command
        return None

    def _follow_up(self) -> None:
        for warden in self._wardens.copy():
            if warden.retired or self.closing:
                warden.wind_down()
                if warden.gone:
                    self._wardens.remove(warden)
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
                free = max(self._max_running - self._slots_taken, command.takes_slot)
                wanted = self._waiting_slotless.length + min(self._waiting.length, free)
                self._wardens[-1].grow(wanted)
                return
            self._queue_of(command).remove(command, served=True)
        self._ask_for_poll()

    def _start(self, command: Command) -> bool:
        """Hand it to a keeper, or settle it with an error. False if no keeper is idle."""
        try:
            warden = self._current_warden()
            while keeper := warden.idle_keeper():
                try:
                    keeper.run(command)
                except ConnectionError:
                    keeper.dismiss()  # it died while idle
                    continue
                self._running[command] = keeper
                self._slots_taken += command.takes_slot
                self._slots_of[command.lane] += command.takes_slot
                return True
            return False
        except ExecError as error:
            self._settle(command, error)
        except OSError as error:
            self._settle(command, _cannot_start(str(error), error.errno))
        return True

    def _current_warden(self) -> WardenLink:
        """A warden whose commands inherit what a child of the host would inherit right now."""
        # One look serves a whole batch, within which no code of the host's thread runs.
        identity = self._inherited = self._inherited or self._identity.read()
        if self._wardens and not (warden := self._wardens[-1]).retired:
            if warden.identity == identity:
                return warden
            warden.retired = True
        self._wardens.append(WardenLink(self._poller, self, identity, self.kept_open))
        return self._wardens[-1]

    def _has_work_to_watch(self) -> bool:
        waiting = self._waiting.length or self._waiting_slotless.length
        return bool(self._running or waiting or any(w.needs_ticks for w in self._wardens))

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


def _disposed() -> ExecError:
    return ExecError("EXEC_DISPOSED", "The command did not start, because its owner is closing.")


def _cannot_start(why: str, number: int | None = None) -> ExecError:
    message = f"The command did not start: {why}. {CHECK_LIMITS}"
    return ExecError("EXEC_SPAWN", message, errno=errno.errorcode.get(number or 0))
