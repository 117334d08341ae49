"""Both ends of `fleet.exec`.

Commands wait on the head, and go to a node only when it has a free slot. So one that waits is tied
to no node, and the loss of a node touches only what may really have begun there.
"""

import contextlib
import itertools
import os
import sys
from collections import Counter, OrderedDict
from collections.abc import Mapping
from typing import Any, NamedTuple

import trio

from supervisor._common import checks, codes
from supervisor._common.limits import abridged
from supervisor._engine import Driver, check_options, spec_of
from supervisor._fleet.agent import Agent, Handler, NodeTask
from supervisor._fleet.nodes import Close, Nodes, least_busy
from supervisor._fleet.session import Session
from supervisor._result import ExecResult
from supervisor.errors import ExecError, SupervisorError

_PROGRAM_SHOWN = 200


class RunCommand(NamedTuple):
    node: str
    argv: tuple[bytes, ...]
    options: dict[str, Any]  # checked, but the folder and the environment are for the node to add


class _Waiter:
    def __init__(self, number: int) -> None:
        self.number = number
        self.served = trio.Event()
        self.turn: Session | SupervisorError | None = None


class CommandQueue:
    """The head's end. `max_running` is for each node, and `max_waiting` is for the whole fleet."""

    def __init__(self, nodes: Nodes, max_running: int, max_waiting: int | None) -> None:
        self._nodes = nodes
        self._max_running = max_running
        self._max_waiting = max_waiting
        self._running: Counter[Session] = Counter()
        self._waiting: dict[
            str | None, OrderedDict[_Waiter, None]
        ] = {}  # by the node that it names
        self._numbers = itertools.count()
        nodes.watchers.append(self._serve_waiters)

    @trio.lowlevel.enable_ki_protection
    async def run(self, argv: object, options: Mapping[str, Any], node: str | None) -> Any:
        words, checked = check_options(argv, options)
        _refuse_descriptors(checked)
        if node is not None:
            self._nodes.named(node)
        await trio.lowlevel.checkpoint_if_cancelled()
        session = await self._take_slot(node)
        try:
            what = f"the command {abridged(os.fsdecode(words[0]), _PROGRAM_SHOWN)!r}"
            task = session.begin(RunCommand(session.name, words, checked), what)
            try:
                await task.wait()
            except BaseException:
                if task.error and task.error.code in (codes.EXEC_CLEANUP, codes.NODE_LOST):
                    raise task.error from None
                raise
        finally:
            self._free_slot(session)
        if task.error is None and task.value is None:
            raise _closed()
        return task.result()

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
        if self._max_waiting is not None and self._max_waiting <= sum(
            map(len, self._waiting.values())
        ):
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
            return _closed()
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


def _closed() -> ExecError:
    return ExecError(codes.EXEC_DISPOSED, "The command did not start: its fleet is closing.")


def _refuse_descriptors(options: Mapping[str, Any]) -> None:
    for name in ("stdin", "stdout", "stderr"):
        if name in options and options[name].kind in ("fd", "tee"):
            raise checks.invalid(f"{name} cannot be one of this machine's streams.")
    if options.get("pass_fds"):
        raise checks.invalid("pass_fds cannot be used, since a descriptor cannot reach a node.")


class CommandRunner:
    """The node's end. The head has counted the slots, so its engine sets no limit of its own."""

    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self._driver = Driver(sys.maxsize, None, lease=agent.lease)
        self.handlers: dict[type, Handler] = {RunCommand: self._run, Close: self._close}

    async def _run(self, request: RunCommand, task: NodeTask) -> ExecResult[Any] | None:
        with task.scope:
            try:
                result = await self._driver.run(spec_of(request.argv, request.options))
            except ExecError as error:
                error.details["node"] = request.node
                error.result = error.result and _on_node(error.result, request.node)
                raise
            return _on_node(result, request.node)
        return None

    async def _close(self, _: Close, task: NodeTask) -> None:
        try:
            await self._driver.aclose()
        finally:
            await self._agent.end_all_but(task)

    async def aclose(self) -> None:
        with contextlib.suppress(ExecError):  # nobody is left to tell
            await self._driver.aclose()


def _on_node(result: ExecResult[Any], node: str) -> ExecResult[Any]:
    return result.__replace__(node=node)
