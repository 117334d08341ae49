"""Keeps a supervisor's limits and order for callers on any number of threads and event loops.

Each caller puts a `Ticket` at the end of a line, and takes it out when its command has ended. The
first tickets in the line hold the slots, and the others wait. So there is no counter that Ctrl-C
could leave wrong, and no lock on which a signal handler could deadlock: each change is one
operation on a dict, and `leave` may be repeated until it has succeeded.

A ticket leaves only when its own thread or loop gets to run. So a caller must not wait behind one
that it keeps from running. If it blocks the thread, as a signal handler does, it is admitted at
once. If it is on a second event loop of the same thread, it joins a side line with one slot.
"""

from collections import OrderedDict
from collections.abc import Callable
from itertools import islice
from weakref import WeakKeyDictionary

from supervisor._engine.host.threads import Lifetime, this_thread
from supervisor._engine.model.signals import suppress

_Line = OrderedDict["Ticket", None]


class Ticket:
    """`scheduler` is the event loop or hub that runs other callers while this one waits, if any."""

    admitted = False
    slots: "Slots | None" = None
    of_its_thread: _Line | None = None  # the part of the line that came from the same thread
    watch: object = None  # a weak reference, through which its thread's end makes it leave

    def __init__(self, wake: Callable[[], None], scheduler: object) -> None:
        self.wake = wake
        self.scheduler = scheduler

    def leave(self) -> None:
        # In this order, so that a signal handler never finds the slot held by an unknown thread.
        if self.slots:
            self.slots.remove(self)
        if self.of_its_thread:
            self.of_its_thread.pop(self, None)
        self.watch = None


class Slots:
    def __init__(self, count: int, max_waiting: int | None) -> None:
        self._count = count
        self._room = None if max_waiting is None else count + max_waiting
        self._line: _Line = OrderedDict()
        self._waiting: set[Ticket] = set()
        self._by_thread: WeakKeyDictionary[Lifetime, _Line] = WeakKeyDictionary()
        self._side_lines = SlotsOfEachLoop(1, max_waiting)

    def enter(self, ticket: Ticket) -> bool:
        """Join the line, or return False if it is full. Then wait until the ticket is admitted."""
        of_its_thread = self._by_thread.setdefault(this_thread.lifetime, OrderedDict())
        ticket.slots, ticket.of_its_thread = self, of_its_thread
        of_its_thread[ticket] = self._line[ticket] = None
        length = len(self._line)
        if length <= self._count:
            ticket.admitted = True
        elif self._room is not None and length > self._room and not self._has_room(ticket):
            ticket.leave()
            return False
        elif this_thread.is_ours or _holds_up(ticket, _first(of_its_thread, 1)[0]):
            ticket.leave()
            if ticket.scheduler is not None and not this_thread.is_ours:
                return self._side_lines.of(ticket.scheduler).enter(ticket)
            ticket.admitted = True  # it blocks its thread, so it needs no line
        else:
            self._waiting.add(ticket)
            self._admit()
        return True

    def remove(self, ticket: Ticket) -> None:
        self._line.pop(ticket, None)
        self._waiting.discard(ticket)
        self._admit()

    def wake_all(self) -> None:
        for ticket in self._waiting.copy():
            ticket.wake()
        self._side_lines.wake_all()

    def _admit(self) -> None:
        if self._waiting:
            for ticket in self._waiting.intersection(_first(self._line, self._count)):
                ticket.admitted = True
                ticket.wake()
                self._waiting.discard(ticket)

    def _has_room(self, ticket: Ticket) -> bool:
        """Another thread may have joined behind it, and made the line seem too long."""
        return ticket in _first(self._line, self._room)


class SlotsOfEachLoop:
    """A separate line for the callers of each event loop or hub."""

    def __init__(self, count: int, max_waiting: int | None) -> None:
        self._limits = count, max_waiting
        self._lines: WeakKeyDictionary[object, Slots] = WeakKeyDictionary()

    def of(self, scheduler: object) -> Slots:
        return self._lines.get(scheduler) or self._lines.setdefault(scheduler, Slots(*self._limits))

    def wake_all(self) -> None:
        for reference in self._lines.keyrefs():
            if (scheduler := reference()) is not None:
                self._lines[scheduler].wake_all()


def _first(line: _Line, count: int | None) -> list[Ticket]:
    while True:
        with suppress(RuntimeError):  # the line changed meanwhile
            return list(islice(line, count))


def _holds_up(ticket: Ticket, oldest: Ticket) -> bool:
    """Whether the oldest caller on a thread cannot run while this one waits."""
    take_turns = ticket.scheduler is not None and ticket.scheduler is oldest.scheduler
    return oldest is not ticket and not take_turns
