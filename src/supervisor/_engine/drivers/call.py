"""One `exec` of a blocking or asyncio supervisor, and the form of it that blocks.

A call takes a ticket, waits for a slot, runs its command, and gives back what it took. A blocking
call runs the command by borrowing an engine and polling it, so no other thread is involved. On an
event loop, `run` first waits in that loop's own line, which limits the loop's share of the slots.

An exception can strike at any point of that. So nothing is undone by an `except` near the place
that did it. Instead `_clean_up` looks at what the call has at present, and may be repeated until it
has succeeded. Only then is the exception raised.
"""

import importlib
import sys
import weakref
from functools import partial
from typing import Any

from supervisor._engine.drivers.command_thread import CommandThread
from supervisor._engine.drivers.engines import Engines
from supervisor._engine.drivers.guard import GuardedEngine
from supervisor._engine.drivers.slots import Ticket
from supervisor._engine.drivers.waiting import BlockingWaiter, Waiter, finish_blocking
from supervisor._engine.host.threads import this_thread
from supervisor._engine.model.limits import too_many_commands
from supervisor._engine.model.options import Spec
from supervisor._engine.model.signals import suppress
from supervisor._engine.model.start_errors import owner_is_closing
from supervisor._engine.pool.command import Command, raise_unless_gone
from supervisor._result import ExecResult

# A signal that comes just before a wait begins has its handler run only after the wait.
_LONGEST_WAIT_SECONDS = 1


def _ignore() -> None:
    pass


def _on_thread_end(engines: Engines, ticket: Ticket, _: object) -> None:
    """Its loop may never run again, so free its slot. If it does run, its own line limits it."""
    if not (sys.is_finalizing() or engines.is_inherited):
        ticket.leave()
        ticket.admitted = True
        ticket.wake()


class Call:
    _guard: GuardedEngine | None = None  # the engine that its caller drives
    _thread: CommandThread | None = None  # or else the thread that drives one for it
    _loop_ticket: Ticket | None = None  # if there is one, it must be admitted first

    def __init__(self, engines: Engines, spec: Spec, waiter: Waiter) -> None:
        self._engines = engines
        self._ticket = Ticket(waiter.wake, waiter.scheduler)
        self._command = Command(spec, self._on_settled)
        self._command.network = engines.network

    def _join_line_of_loop(self) -> None:
        ticket, loop_slots = self._ticket, self._engines.loop_slots
        if loop_slots and ticket.scheduler is not None:
            self._loop_ticket = Ticket(ticket.wake, ticket.scheduler)
            loop_slots.of(ticket.scheduler).enter(self._loop_ticket)

    def _must_wait_for_slot(self) -> bool:
        """Join the supervisor's line as soon as that is allowed, and say whether to wait."""
        engines, ticket, limits = self._engines, self._ticket, self._engines.limits
        has_turn = not self._loop_ticket or self._loop_ticket.admitted
        must_enter = has_turn and not (ticket.slots or self._command.end)
        if must_enter and engines.is_open():
            if self._loop_ticket:
                on_end = partial(_on_thread_end, engines, ticket)
                ticket.watch = weakref.ref(this_thread.lifetime, on_end)
            if not engines.command_slots.enter(ticket):
                self._command.end = too_many_commands(limits.max_running, limits.max_waiting)
        # This comes after entering, since `close` wakes only those who are in the line.
        if not engines.is_open() or (not ticket.admitted and engines.is_inherited):
            self._command.end = owner_is_closing()
        return not (ticket.admitted or self._command.end)

    def _start_on_thread_if_needed(self) -> bool:
        spec = self._command.spec
        # The host checks these two limits, and an event loop may be blocked when they are reached.
        has_limit = spec.max_memory or spec.idle_timeout
        may_miss_limit = has_limit and self._ticket.scheduler is not None
        if spec.has_files or spec.daemons == "keep" or may_miss_limit:
            self._thread = CommandThread(self._engines, self._command)
            self._thread.start()
        return self._thread is not None

    def _on_settled(self) -> None:
        self._leave_line()
        if self._thread:
            self._ticket.wake()

    def _leave_line(self) -> None:
        self._ticket.leave()
        if self._loop_ticket:
            self._loop_ticket.leave()
        if self._guard and not self._guard.broken:
            self._guard.commands.discard(self._command)
        # Break the reference cycle, or the output would stay in memory until a garbage collection.
        self._command.on_settled = _ignore

    def _is_running(self) -> bool:
        """Whether it was handed over, and has not ended."""
        if self._engines.is_inherited:  # a signal handler or another greenlet has forked
            self._command.end = owner_is_closing()
        is_submitted = self._thread or (self._guard and self._command in self._guard.commands)
        return bool(is_submitted) and self._command.end is None

    def _stop(self, end_grace: bool) -> None:
        if self._thread:
            self._thread.stop(end_grace)
        elif self._guard:
            self._guard.stop(self._command, end_grace=end_grace)

    def _result(self) -> ExecResult[Any]:
        self._command.end = self._command.end or owner_is_closing()
        return self._command.result()


class BlockingCall(Call):
    def __init__(self, engines: Engines, spec: Spec) -> None:
        self._waiter = BlockingWaiter()
        super().__init__(engines, spec, self._waiter)

    def run(self) -> ExecResult[Any]:
        try:
            try:
                self._run()
            except BaseException:
                later = finish_blocking(self._clean_up, self._wait)
                if isinstance(later, KeyboardInterrupt | SystemExit):
                    raise later from None
                raise
        except BaseException:
            # This has work to do only if a second exception struck before the clean-up had begun.
            finish_blocking(lambda _: self._clean_up(True), self._wait)
            raise_unless_gone([self._command])
            raise
        return self._result()

    def _run(self) -> None:
        self._join_line_of_loop()
        while self._must_wait_for_slot():
            self._wait(_LONGEST_WAIT_SECONDS)
        if self._command.end is None and not self._start_on_thread_if_needed():
            self._guard = self._engines.lend(self)
            self._guard.submit(self._command, self._engines.is_open)
        while self._is_running():
            self._wait(_LONGEST_WAIT_SECONDS)
            if self._guard and self._is_running():
                self._guard.poll()
        if interruption := finish_blocking(self._clean_up, self._wait):
            raise interruption

    def _is_running(self) -> bool:
        """A command whose engine is broken ends when the engine is given back."""
        return super()._is_running() and not (self._guard and self._guard.broken)

    def _clean_up(self, end_grace: bool) -> bool:
        if self._is_running():
            self._stop(end_grace)
            if self._guard:
                self._guard.poll()
            if self._is_running():
                return False
        if self._engines.is_inherited:
            return True
        if not self._engines.take_back(self, end_grace):
            return False
        self._leave_line()
        return True

    def _wait(self, seconds: float) -> None:
        engine = self._guard and self._is_running() and self._guard.engine
        if not engine:
            self._waiter.wakeup.wait(seconds)
        elif self._waiter.scheduler is not None:
            with suppress(_NotReady):
                wait_read = importlib.import_module("gevent.socket").wait_read
                wait_read(engine.fileno(), seconds, _NotReady())
        else:
            engine.wait(seconds)


class _NotReady(Exception):
    """gevent raises this when the time for a wait is up."""
