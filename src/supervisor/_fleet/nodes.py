"""The head's list of nodes. It keeps a session with each member of the cluster that is alive."""

import contextlib
import itertools
import math
import socket
import time
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import trio

from supervisor._common import checks, codes
from supervisor._common.tasks import Notifier, finish_uncancellable
from supervisor._fleet.session import RemoteTask, Session, State, hold_back
from supervisor.errors import SupervisorError

_LOOK_SECONDS = 0.25
_FIRST_BACK_OFF, _LONGEST_BACK_OFF = 0.25, 10.0
_LISTED_AFTER_LEAVING_SECONDS = 600

_choices = itertools.count(1)


class Member(NamedTuple):
    """A machine of the cluster. One that has been restarted has the same name and another id."""

    id: str
    name: str
    cpus: float


class Cluster(Protocol):
    """What a fleet needs of Ray. Tests pass one whose nodes are processes on this machine."""

    address: str
    members: list[Member]  # those that are alive, as far as is known
    problem: str | None  # why `members` may be out of date

    def connect(self, member: Member, lease: float) -> socket.socket | None:
        """Start an agent there, which ends when this socket is closed. `None` if it cannot now."""


@dataclass
class Node:
    name: str
    member: Member
    session: Session | None = None  # the latest
    last_ended: Session | None = None
    back_off: float = 0
    next_try: float = 0
    left_at: float = math.inf  # when the cluster stopped listing it

    @property
    def shown(self) -> Session | None:
        """A node that is being tried again goes on showing what went wrong."""
        is_retried = self.session is None or self.session.state == "starting"
        return self.last_ended if is_retried and self.last_ended else self.session

    @property
    def state(self) -> State:
        return self.shown.state if self.shown else "starting"

    @property
    def reason(self) -> str | None:
        return self.shown.reason if self.shown else None

    @property
    def may_soon_be_ready(self) -> bool:
        return self.session is not None and self.state in ("starting", "unreachable")

    def __str__(self) -> str:
        return ": ".join(filter(None, [f"{self.name} is {self.state}", self.reason]))


def least_busy(sessions: Iterable[Session]) -> Session | None:
    """By the work under way for each CPU. Equals take turns."""
    chosen = min(sessions, key=lambda each: (each.load / each.cpus, each.last_chosen), default=None)
    if chosen:
        chosen.last_chosen = next(_choices)
    return chosen


class Nodes:
    def __init__(self, cluster: Cluster, lease: float) -> None:
        self.cluster = cluster
        self.lease = lease
        self.hold_back = hold_back(lease)
        self.closing = False
        self.watchers: list[Callable[[], None]] = []  # each is called after any change
        self._nodes: dict[str, Node] = {}
        self._claims: dict[Member, float] = {}  # since when each has waited for a name in use
        self._displaced: set[str] = set()  # the ids whose name has gone to a successor
        self._sessions: set[Session] = set()  # those that are not yet over
        self._closes: list[RemoteTask] = []
        self._problem: str | None = None
        self._changed = Notifier()
        self._looking = trio.CancelScope()
        self._look()
        trio.lowlevel.spawn_system_task(self._keep_looking, name="nodes of the fleet")

    def __iter__(self) -> Iterator[Node]:
        return iter(self._nodes.values())

    def named(self, name: object) -> Node:
        if not isinstance(name, str):
            raise checks.invalid(f"A node is given by its name, not as {name!r}.")
        if name not in self._nodes:
            hint = checks.suggest(name, self._nodes, "nodes")
            raise SupervisorError(codes.NOT_FOUND, f"There is no node {name!r}. {hint}")
        return self._nodes[name]

    def matching(self, name: str | None) -> list[Node]:
        """The node of this name, or without one, all of them."""
        if name is None:
            return list(self._nodes.values())
        return [self._nodes[name]] if name in self._nodes else []

    def why_none(self, reasons: list[str]) -> str:
        """For a message. `reasons` has one for each node that could not be used."""
        listed = [self.cluster.problem, *reasons[:5]]
        if len(reasons) > 5:
            listed.append(f"and {len(reasons) - 5} more")
        text = "; ".join(each.rstrip(".") for each in listed if each)
        return f"{text or 'No node of the cluster offers CPUs'}."

    async def wait_until_tried(self) -> None:
        """Until each node is ready or has failed. If all have failed, it raises the first cause."""
        await self._changed.until(lambda: not any(map(self._is_being_tried, self)))
        failed = [node for node in self if node.state == "failed"]
        if failed and len(failed) == len(self._nodes):
            assert failed[0].shown
            message = f"No node can be used. {self.why_none(list(map(str, failed)))}"
            raise SupervisorError(failed[0].shown.code, message)

    def _is_being_tried(self, node: Node) -> bool:
        is_claimed = any(member.name == node.name for member in self._claims)
        return node.may_soon_be_ready or (is_claimed and node.session is not None)

    # Following the cluster.

    def _notify(self) -> None:
        self._changed.notify()
        for watcher in self.watchers.copy():
            watcher()

    async def _keep_looking(self) -> None:
        with self._looking:
            while True:
                await trio.sleep(_LOOK_SECONDS)
                self._look()

    def _look(self) -> None:
        now, alive = trio.current_time(), {member.id: member for member in self.cluster.members}
        before = self._summary()
        self._problem = self.cluster.problem
        self._displaced &= alive.keys()
        self._claims = {each: since for each, since in self._claims.items() if each.id in alive}
        self._sessions = {each for each in self._sessions if not each.over.is_set()}
        placed = {node.member.id for node in self}
        for member in alive.values():
            if member.id not in placed:
                self._add(member, alive)
        for node in list(self):
            if node.member.id in alive:
                node.left_at = math.inf
                self._connect_if_due(node, now)
                continue
            node.left_at = min(node.left_at, now)
            if node.session:
                node.session.end("it has left the cluster")
            if node.name != node.member.name or now > node.left_at + _LISTED_AFTER_LEAVING_SECONDS:
                del self._nodes[node.name]
        if before != self._summary():
            self._notify()

    def _summary(self) -> object:
        return self._problem, list(self._claims), [(node.name, node.session) for node in self]

    def _add(self, member: Member, alive: dict[str, Member]) -> None:
        """After a restart, the cluster lists a machine twice until it sees the old self die.

        So a member whose name is in use waits. If the holder is heard from again, they are two
        machines, and the newcomer gets a suffix. If the holder fails or falls silent, it loses the
        name.
        """
        name, holder = member.name, self._nodes.get(member.name)
        since = self._claims.pop(member, time.monotonic())
        if holder and holder.member.id in alive:
            is_twin = holder.session and holder.session.last_grant > since
            if is_twin or member.id in self._displaced:
                name, holder = f"{name}-{member.id[:8]}", None
            elif holder.state in ("starting", "ready"):
                self._claims[member] = since
                return
            else:
                self._displaced.add(holder.member.id)
        if holder and holder.session:
            holder.session.end("it has been restarted")
        self._nodes[name] = Node(name, member)

    def _connect_if_due(self, node: Node, now: float) -> None:
        if node.session and node.session.has_ended:
            doubled = 2 * node.back_off if node.session.state == "failed" else 0
            node.session, node.last_ended = None, node.session
            node.back_off = min(max(doubled, _FIRST_BACK_OFF), _LONGEST_BACK_OFF)
            node.next_try = now + node.back_off
        is_due = node.session is None and now >= node.next_try
        if is_due and (peer := self.cluster.connect(node.member, self.lease)):
            node.session = Session(node.name, node.member.cpus, peer, self.lease, self._notify)
            self._sessions.add(node.session)

    # The end.

    def begin_closing(self) -> None:
        """It may be called more than once."""
        if not self.closing:
            self.closing = True
            self._looking.cancel()
            self._closes = list(filter(None, map(Session.close, self._sessions)))
            self._notify()

    def end_grace(self) -> None:
        """Of the commands that closing has stopped."""
        for task in self._closes:
            task.end_grace()

    @trio.lowlevel.enable_ki_protection
    async def aclose(self) -> None:
        """Returns once no node works for this head. It raises `EXEC_CLEANUP` for a survivor."""
        self.begin_closing()
        await finish_uncancellable(self._wait_until_over, self.end_grace)
        for task in self._closes:
            if task.error and task.error.code == codes.EXEC_CLEANUP:
                raise task.error

    async def _wait_until_over(self) -> None:
        for session in self._sessions:
            await session.over.wait()


@contextlib.asynccontextmanager
async def open_nodes(cluster: Cluster, lease: float) -> AsyncIterator[Nodes]:
    nodes = Nodes(cluster, lease)
    try:
        await nodes.wait_until_tried()
        yield nodes
    finally:
        await nodes.aclose()
