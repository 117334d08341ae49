"""Keeps a supervisor's limits and order for callers on any number of threads and event loops.

Each caller puts a `Ticket` at the end of one line, and takes it out when its command has ended. The
first tickets in the line hold the slots, and the others wait. So there is no counter that Ctrl-C
could leave wrong, and no lock on which a signal handler could deadlock: each change is one
operation on a dict, and `leave` may be repeated until it has succeeded.
"""

from collections import OrderedDict
from collections.abc import Callable
from itertools import islice

from supervisor._engine.host.threads import this_thread
from supervisor._engine.model.signals import suppress


class Ticket:
    """`scheduler` is the event loop or hub that runs other callers while this one waits, if any."""

    admitted = False

    def __init__(self, wake: Callable[[], None], scheduler: object) -> None:
        self.wake = wake
        self.scheduler = scheduler
        self.thread = this_thread.token


class Slots:
    def __init__(self, count: int, max_waiting: int | None) -> None:
        self._count = count
        self._room = None if max_waiting is None else count + max_waiting
        self._line: OrderedDict[Ticket, None] = OrderedDict()
        self._waiting: set[Ticket] = set()

    def enter(self, ticket: Ticket) -> bool:
        """Join the line, or return False if it is full. Then wait until the ticket is admitted."""
        self._line[ticket] = None
        length = len(self._line)
        if length <= self._count:
            ticket.admitted = True
        elif self._room is not None and length > self._room and not self._has_room(ticket):
            self.leave(ticket)
            return False
        elif this_thread.is_ours or self._holds_up_earlier_caller(ticket):
            ticket.admitted = True  # the slot for which it would wait might never come free
        else:
            self._waiting.add(ticket)
            self._admit()
        return True

    def leave(self, ticket: Ticket) -> None:
        self._line.pop(ticket, None)
        self._waiting.discard(ticket)
        self._admit()

    def wake_all(self) -> None:
        for ticket in self._waiting.copy():
            ticket.wake()

    def _admit(self) -> None:
        if self._waiting:
            for ticket in self._waiting.intersection(self._first(self._count)):
                ticket.admitted = True
                ticket.wake()
                self._waiting.discard(ticket)

    def _has_room(self, ticket: Ticket) -> bool:
        """Another thread may have joined behind it, and made the line seem too long."""
        return ticket in self._first(self._room)

    def _first(self, count: int | None) -> list[Ticket]:
        while True:
            with suppress(RuntimeError):  # the line changed meanwhile
                return list(islice(self._line, count))

    def _holds_up_earlier_caller(self, ticket: Ticket) -> bool:
        """Whether it blocks a thread on which a call is under way, as a signal handler does."""
        while True:
            with suppress(RuntimeError):  # the line changed meanwhile
                oldest = next(each for each in self._line if each.thread is ticket.thread)
                take_turns = ticket.scheduler is not None and ticket.scheduler is oldest.scheduler
                return oldest is not ticket and not take_turns
