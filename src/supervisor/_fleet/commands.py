"""The head's end of `fleet.exec`. `node_commands` is the node's.

Commands wait on the head, and go to a node only when it has a free slot. So one that waits is tied
to no node, and the loss of a node touches only what may really have begun there.
"""

import itertools
import os
from collections import Counter, OrderedDict
from collections.abc import Callable, Mapping
from typing import Any, cast

import trio

from supervisor._common import codes
from supervisor._common.limits import abridged
from supervisor._engine import check_options
from supervisor._fleet.node_commands import RunCommand
from supervisor._fleet.node_streams import Routes
from supervisor._fleet.nodes import Nodes, least_busy
from supervisor._fleet.session import RemoteTask, Session
from supervisor._fleet.streams import HeadStreams, routes_of
from supervisor._result import ExecResult
from supervisor.errors import ExecError, SupervisorError

_PROGRAM_SHOWN = 200
_BASE_TYPES: dict[type, Any] = {str: str.__str__, int: int.__int__, float: float.__float__}


class FleetCommand:
    """A command whose arguments have been checked. Any thread may make one.

    With `shows_captured`, captured output goes to this process's own streams, not to the result.
    """

    _task: RemoteTask | None = None

    def __init__(
        self,
        argv: object,
        options: Mapping[str, Any],
        node: str | None,
        *,
        shows_captured: bool = False,
    ) -> None:
        self.node = node
        self.argv, checked = check_options(argv, options)
        self.options = {name: _of_base_type(value) for name, value in checked.items()}
        self._routes = routes_of(checked, shows_captured)

    def end_grace(self) -> None:
        """Kill it, once it has been cancelled."""
        if self._task:
            self._task.end_grace()

    async def run_on(self, session: Session, nodes: Nodes) -> ExecResult[Any]:
        if self._routes:
            task = await self._run_with_streams(session, nodes, self._routes)
        else:
            await self._wait(task := self._begin(session))
        if task.error is None and task.value is None:
            raise fleet_is_closed()
        result: ExecResult[Any] = task.result()
        return result

    async def _run_with_streams(self, session: Session, nodes: Nodes, routes: Routes) -> RemoteTask:
        streams, is_stopped = HeadStreams(routes, self.options), True
        try:
            streams.open()
            streams.task = task = self._begin(session, streams.hear)
            await self._wait(task)
            is_stopped = self._may_have_been_left(task)
        finally:
            with trio.CancelScope(shield=is_stopped):  # or a cancellation would hide its error
                await streams.close(lambda: is_stopped or nodes.closing)
        streams.raise_if_data_was_lost(task, nodes.closing)
        return task

    def _begin(self, session: Session, on_event: Callable[[Any], None] | None = None) -> RemoteTask:
        what = f"the command {abridged(os.fsdecode(self.argv[0]), _PROGRAM_SHOWN)!r}"
        request = RunCommand(session.name, self.argv, self.options, self._routes)
        session.may_keep_daemons |= self.options.get("daemons") == "keep"
        self._task = session.begin(request, what, on_event)
        return self._task

    async def _wait(self, task: RemoteTask) -> None:
        try:
            await task.wait()
        except BaseException:
            if self._may_have_been_left(task):
                raise cast(ExecError, task.error) from None
            raise

    @staticmethod
    def _may_have_been_left(task: RemoteTask) -> bool:
        return task.error is not None and task.error.code in (codes.EXEC_CLEANUP, codes.NODE_LOST)


def _of_base_type(value: Any) -> Any:
    """An agent would die of a subclass that only the caller can import, such as an enum."""
    if type(value).__module__ != "builtins":
        for base, convert in _BASE_TYPES.items():
            if isinstance(value, base):
                return convert(value)
    return value


class _Waiter:
    def __init__(self, number: int) -> None:
        self.number = number
        self.served = trio.Event()
        self.turn: Session | SupervisorError | None = None


class CommandQueue:
    """`max_running` is for each node, and `max_waiting` is for the whole fleet."""

    def __init__(self, nodes: Nodes, max_running: int, max_waiting: int | None) -> None:
        self._nodes = nodes
        self._max_running = max_running
        self._max_waiting = max_waiting
        self._running: Counter[Session] = Counter()
        # By the node that they name.
        self._waiting: dict[str | None, OrderedDict[_Waiter, None]] = {}
        self._numbers = itertools.count()
        nodes.watchers.append(self._serve_waiters)

    @trio.lowlevel.enable_ki_protection
    async def run(self, command: FleetCommand) -> ExecResult[Any]:
        if command.node is not None:
            self._nodes.named(command.node)
        await trio.lowlevel.checkpoint_if_cancelled()
        session = await self._take_slot(command.node)
        try:
            return await command.run_on(session, self._nodes)
        finally:
            self._free_slot(session)

    async def _take_slot(self, node: str | None) -> Session:
        """The session is still open when this returns."""
        while True:
            # Whoever waits has been offered every free slot, so a newcomer overtakes nobody.
            turn = self._next_turn(node) or await self._wait_for_turn(node)
            if isinstance(turn, SupervisorError):
                raise turn
            if turn.state == "ready" and not self._nodes.closing:
                return turn
            self._free_slot(turn)

    async def _wait_for_turn(self, node: str | None) -> Session | SupervisorError:
        waiting = sum(map(len, self._waiting.values()))
        if self._max_waiting is not None and waiting >= self._max_waiting:
            raise ExecError(
                codes.BUSY,
                f"No node has room for the command, and {self._max_waiting} are waiting, which is "
                "the limit. Try again when some have ended.",
            )
        waiter = _Waiter(next(self._numbers))
        self._waiting.setdefault(node, OrderedDict())[waiter] = None
        try:
            await waiter.served.wait()
        except BaseException:
            if waiter.turn is None:
                self._unqueue(node, waiter)
            elif isinstance(waiter.turn, Session):
                self._free_slot(waiter.turn)
            raise
        assert waiter.turn
        return waiter.turn

    def _next_turn(self, name: str | None) -> Session | SupervisorError | None:
        """A session whose slot this takes, or why there will be none, or `None` to wait."""
        if self._nodes.closing:
            return fleet_is_closed()
        nodes = self._nodes.matching(name)
        ready = [node.session for node in nodes if node.session and node.session.state == "ready"]
        if session := least_busy(s for s in ready if self._running[s] < self._max_running):
            self._running[session] += 1
            session.load += 1
            return session
        if ready or any(node.may_soon_be_ready for node in nodes):
            return None
        why = self._nodes.why_none(list(map(str, nodes)))
        details: dict[str, Any] = {} if name is None else {"node": name}
        return ExecError(codes.UNAVAILABLE, f"The command did not start. {why}", **details)

    def _free_slot(self, session: Session) -> None:
        session.load -= 1
        self._running[session] -= 1
        if not self._running[session]:
            del self._running[session]
        self._serve_waiters()

    def _serve_waiters(self) -> None:
        """The oldest goes first, but one that waits for a busy node holds up no other."""
        names = list(self._waiting)
        while names:
            name = min(names, key=lambda each: next(iter(self._waiting[each])).number)
            waiter = next(iter(self._waiting[name]))
            waiter.turn = self._next_turn(name)
            if waiter.turn:
                self._unqueue(name, waiter)
                waiter.served.set()
            if not (waiter.turn and name in self._waiting):
                names.remove(name)

    def _unqueue(self, name: str | None, waiter: _Waiter) -> None:
        del self._waiting[name][waiter]
        if not self._waiting[name]:
            del self._waiting[name]


def fleet_is_closed() -> ExecError:
    return ExecError(codes.EXEC_DISPOSED, "The command did not start: its fleet has been closed.")
