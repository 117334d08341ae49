"""Lets an engine run on a caller's thread, where anything can happen between two bytecodes.

The engine's code is ordinary: it assumes that a method, once begun, runs to its end and that no
other runs meanwhile. A `GuardedEngine` makes that safe to assume, with two rules.

Every use of the engine is a *step*, and only the holder of the *turn* may step. Nobody ever blocks
to get the turn, because its holder may be the very code that a signal handler or a finalizer has
interrupted. Work that cannot be done now is posted, and the next step does it.

An exception that escapes from a step, such as Ctrl-C, leaves the engine in an unknown state. It is
then *broken*, and none of its code runs again. Instead `HangUp` ends its commands, which needs only
the exact record in `Resources`. The same is done for a signal handler that closes the supervisor in
the middle of a step. Between steps, which is nearly all of the time, an exception harms nothing.

An engine also has at most one *borrower*: the call, event loop or thread that waits on its
descriptor. Only the borrower starts commands, so they get its thread's rights. And only the
borrower frees the descriptors, so none is closed under it. Anybody may stop commands or close the
engine.
"""

import sys
from collections import deque
from collections.abc import Callable
from typing import Any

from supervisor._engine.host.resources import Resources
from supervisor._engine.host.threads import Wakeup, this_thread, thread_id
from supervisor._engine.model.signals import raise_if_from_handler
from supervisor._engine.model.start_errors import cannot_supervise, owner_is_closing
from supervisor._engine.pool.command import Command
from supervisor._engine.pool.engine import Engine
from supervisor._engine.pool.hang_up import HangUp

_TURN_RETRY_SECONDS = 0.001


class GuardedEngine:
    def __init__(self, *, has_thread: bool = False) -> None:
        self.has_thread = has_thread  # then no other thread polls it
        self.creator = this_thread.token
        self.watch: object = None  # a weak reference, through which the creator's end closes it
        self.engine: Engine | None = None  # made for the first command
        self.commands: set[Command] = set()  # those that were submitted, and have not ended
        self.stopped: list[Command] = []  # by closing
        self.retired = False  # it is to be closed when it is next given back
        self.closing = self.broken = False
        self.gone = False  # it is closing, and none of its processes is left
        self._resources = Resources()
        self._hang_up: HangUp | None = None
        self._posted: deque[Callable[[Engine], object]] = deque()
        self._grace_ended = self._is_released = False
        # Each has at most the key 0. `setdefault` decides a race, and records who won it.
        self._turn: dict[int, list[int]] = {}
        self._borrower: dict[int, object] = {}

    @property
    def is_idle(self) -> bool:
        return not self._borrower

    @property
    def is_spent(self) -> bool:
        return self.retired or self.closing or self.broken or not self.engine

    def borrow(self, borrower: object) -> bool:
        return self._borrower.setdefault(0, borrower) is borrower

    def is_lent_to(self, borrower: object) -> bool:
        return self._borrower.get(0) is borrower

    def give_back(self, borrower: object) -> None:
        if self.is_lent_to(borrower):
            self._borrower.clear()

    def step(self, function: Callable[..., object], *arguments: Any) -> bool:
        """Call `function` with the turn. False if another has the turn, or the engine is broken."""
        return self._in_turn(self._if_sound, function, arguments) and not self.broken

    def _if_sound(self, function: Callable[..., object], arguments: tuple[Any, ...]) -> None:
        if not (self.broken or self.gone):
            function(*arguments)
            # A poll clears the wake-up that came with a post. So posts are run after it, or one
            # that arrived during the poll would be left with nothing to wake the borrower.
            while self._posted and self.engine:
                self._posted.popleft()(self.engine)

    def _in_turn(self, function: Callable[..., object], *arguments: Any) -> bool:
        turn = [thread_id()]
        try:
            if self._turn.setdefault(0, turn) is not turn:
                return False
            function(*arguments)
            self._turn.clear()
        except BaseException:
            # Python runs signal handlers at calls and loops. These lines have neither, so a second
            # signal cannot leave the turn taken.
            if 0 in self._turn and self._turn[0] is turn:
                self.broken = True
                del self._turn[0]
            raise
        return True

    def _is_interrupting_step(self) -> bool:
        return self._turn.get(0) == [thread_id()]

    def submit(self, command: Command, is_open: Callable[[], bool]) -> None:
        """For the borrower. A refusal becomes the command's `end`, without its callback."""
        while not (self.step(self._submit, command, is_open) or self.broken):
            Wakeup().wait(_TURN_RETRY_SECONDS)
        if self.gone and command.end is None:
            command.end = owner_is_closing()

    def _submit(self, command: Command, is_open: Callable[[], bool]) -> None:
        if self.closing or not is_open():
            command.end = owner_is_closing()
            return
        try:
            # The supervisor's own limits are kept by its `Slots`.
            self.engine = self.engine or Engine(sys.maxsize, None, self._resources)
        except OSError as error:
            raise_if_from_handler(error)
            command.end = cannot_supervise(error)
        else:
            self.commands.add(command)
            self.engine.submit(command)

    def poll(self) -> None:
        """For the borrower."""
        if self.engine:
            self.step(self.engine.poll)

    def post(self, function: Callable[[Engine], object]) -> None:
        """Have the next step call `function`, and wake the borrower for that."""
        self._posted.append(function)
        self.wake()

    def wake(self) -> None:
        if self.engine:
            self.engine.wake()

    def stop(self, command: Command, *, end_grace: bool = False) -> None:
        grace = 0 if end_grace else None
        self.post(lambda engine: engine.stop([command], "stopped", grace))
        if not self.has_thread:  # the borrower may be an event loop that is not running
            self.step(lambda: None)

    def begin_closing(self, end_grace: bool = False) -> None:
        if not self.closing:
            self.post(self._close_engine)
            self.closing = True
            self.wake()
        if end_grace and not self._grace_ended:
            self.post(lambda engine: engine.stop(self.stopped, "disposed", 0))
            self._grace_ended = True

    def _close_engine(self, engine: Engine) -> None:
        if not engine.closing:
            self.stopped = engine.close()

    def advance_closing(self, end_grace: bool = False) -> bool:
        """Do what can be done now to end every process. Repeat it until it returns True."""
        self.begin_closing(end_grace)
        if not self.gone:
            if self._is_interrupting_step():
                self.broken = True
                return self._hanging_up().advance(self._grace_ended)
            self._in_turn(self._advance_closing)
        return self.gone

    def _advance_closing(self) -> None:
        if self.gone:
            return
        if self.broken:
            hang_up = self._hanging_up()
            if hang_up.advance(self._grace_ended):
                self.stopped = hang_up.end_commands()
                self.gone = True
        elif self.engine:
            self._close_engine(self.engine)
            self._if_sound(self.engine.poll, ())
            self.gone = self.engine.closed and not self.broken
        else:
            self.gone = True
        if self.gone:
            self.wake()  # the borrower may be waiting for an event that this step has consumed
            self._free_if_released()

    def _hanging_up(self) -> HangUp:
        self._hang_up = self._hang_up or HangUp(self._resources, self.engine, self.commands)
        return self._hang_up

    def release(self) -> bool:
        """For the borrower, after closing: free the descriptors. False if it must try again."""
        self.watch, self._is_released = None, True
        # A step that this interrupts may still use them, and frees them as it finishes closing.
        return self._is_interrupting_step() or self._in_turn(self._free_if_released)

    def _free_if_released(self) -> None:
        if self._is_released:
            self._resources.close_all()
