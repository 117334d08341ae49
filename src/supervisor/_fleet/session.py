"""The head's end of one connection to a node, and the lease that bounds the node's work.

The head cannot tell a node that has died from one that is cut off and goes on working. So a node
may work only while it holds a lease:

1. The node sends a heartbeat with the time on its own clock.
2. The head notes when it got that, and sends the same time back as a grant.
3. The node's lease now lasts until that time plus the length of a lease. Its keepers enforce this,
   so it holds even if the agent is frozen.

The node read its clock before the head got the heartbeat. So however late any message is, and
whatever the two clocks show, the lease ends no later than one lease after the head's last grant.
Once the head has given a node up, it grants no more, waits out that time and the keepers' grace,
and only then raises `NODE_LOST`. A session that is lost stays lost: the node gets a new one.
"""

import itertools
import math
import socket
import time
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import trio

from supervisor._common import codes
from supervisor._common.tasks import finish_uncancellable
from supervisor._engine import LEASE_GRACE_SECONDS
from supervisor._fleet.link import Kind, Link, beat_seconds
from supervisor.errors import ExecError, SupervisorError

# "unreachable" is silent, but may yet be heard from before its lease ends.
State = Literal["starting", "ready", "unreachable", "lost", "failed"]

_START_SECONDS = 60
_BEATS_MISSED = 4  # before a node is unreachable
_KILL_SECONDS = 1  # for SIGKILL to take effect
_CLOCK_RATE_ERROR = 0.001  # twice what NTP may slew a clock by
_CLOSED = "the fleet was closed"


def hold_back(lease: float) -> float:
    """How long after the head's last grant a node's processes may live."""
    return (lease + LEASE_GRACE_SECONDS + _KILL_SECONDS) * (1 + _CLOCK_RATE_ERROR)


class Close(NamedTuple):
    """Asks an agent to end all of its work."""


class RemoteTask:
    """Something that a node does for the head. It always ends, if only with `NODE_LOST`."""

    def __init__(
        self,
        session: "Session",
        number: int,
        what: str,
        on_event: Callable[[Any], None] | None,
        on_end: Callable[[], None] | None,
    ) -> None:
        self.session = session
        self.number = number
        self.what = what
        self.on_event = on_event
        self.on_end = on_end
        self.ended = trio.Event()
        self.value: Any = None
        self.error: SupervisorError | None = None

    def tell(self, message: object) -> None:
        self.session.send(Kind.TELL, self.number, message)

    def cancel(self) -> None:
        self.session.send(Kind.CANCEL, self.number)

    def end_grace(self) -> None:
        """Cancel it, and kill the processes that an earlier cancellation has asked to stop."""
        self.session.send(Kind.CANCEL, self.number, True)

    async def wait(self) -> None:
        """However this ends, even by cancellation, the task has ended by then."""
        try:
            await self.ended.wait()
        except BaseException:
            self.cancel()
            await finish_uncancellable(self.ended.wait, self.end_grace)
            raise

    def result(self) -> Any:
        if self.error:
            raise self.error
        return self.value


class Session:
    """`on_change` is called whenever `state` has changed. It owns the socket."""

    def __init__(
        self,
        name: str,
        cpus: float,
        peer: socket.socket,
        lease: float,
        on_change: Callable[[], None],
    ) -> None:
        self.name = name
        self.cpus = cpus
        self.state: State = "starting"
        self.reason: str | None = None  # why it is not ready
        self.code = codes.UNAVAILABLE  # for those who need a node that has failed
        self.load = 0  # the commands and calls under way
        self.last_chosen = 0
        self.last_grant = -math.inf
        self.may_keep_daemons = False  # they run on when their task has ended
        self.over = trio.Event()  # set once all of its work has ended, and no more can begin
        self._lease = lease
        self._on_change = on_change
        self._link = Link(peer)
        self._tasks: dict[int, RemoteTask] = {}
        self._numbers = itertools.count(1)
        self._close: RemoteTask | None = None
        self._listening = trio.CancelScope()
        trio.lowlevel.spawn_system_task(self._run, name=f"session with {name}")

    @property
    def has_ended(self) -> bool:
        return self.state in ("lost", "failed")

    def begin(
        self,
        request: object,
        what: str,
        on_event: Callable[[Any], None] | None = None,
        on_end: Callable[[], None] | None = None,
    ) -> RemoteTask:
        """Only while it is ready or unreachable. `what` names the task in `NODE_LOST`."""
        assert self.state in ("ready", "unreachable")
        task = RemoteTask(self, next(self._numbers), what, on_event, on_end)
        self._link.send(Kind.BEGIN, task.number, request)
        self._tasks[task.number] = task
        return task

    def send(self, kind: Kind, task: int, content: object = None) -> None:
        if task in self._tasks and not self.has_ended:
            self._link.send(kind, task, content)

    def close(self) -> RemoteTask | None:
        """Have the node end its work, and then end. Returns the task for that, if it needs one."""
        if self.state in ("ready", "unreachable"):
            self._close = self.begin(Close(), "the end of its work")
        else:
            self.end(_CLOSED)
        return self._close

    def end(self, reason: str) -> None:
        """Grant no more. The tasks that are left get `NODE_LOST`, once the lease has run out."""
        if not self.has_ended:
            self._listening.cancel()
            self._change("failed" if self.state == "starting" else "lost", reason)

    def _change(self, state: State, reason: str | None) -> None:
        self.state, self.reason = state, reason
        self._on_change()

    async def _run(self) -> None:
        with self._listening:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._watch)
                await self._listen()
        self._link.close()
        # On the real clock, whatever clock trio runs on.
        while self._may_be_working and (left := self._all_gone_at - time.monotonic()) > 0:
            await trio.sleep(left)
        for task in list(self._tasks.values()):
            task.error = self._loss_of(task)
            self._finish(task)
        self.over.set()

    @property
    def _may_be_working(self) -> bool:
        return self.may_keep_daemons or any(
            task is not self._close for task in self._tasks.values()
        )

    @property
    def _all_gone_at(self) -> float:
        return self.last_grant + hold_back(self._lease)

    def _loss_of(self, task: RemoteTask) -> SupervisorError:
        return ExecError(
            codes.NODE_LOST,
            f"The node {self.name} was lost with {task.what}: {self.reason}. Its lease has run "
            "out, which stops all that it ran. Check how far it got before you repeat it.",
            node=self.name,
            outcome="unknown",
        )

    async def _listen(self) -> None:
        try:
            while (message := await self._link.receive()) and not self.has_ended:
                self._handle(*message)
        except Exception as error:  # whatever a node sends must not end the head
            self.end(f"it sent something that could not be used ({error!r})")
        is_new = self.state == "starting"
        self.end("its agent ended as it started" if is_new else "its agent, or its link, has ended")

    def _handle(self, kind: int, number: int, content: Any) -> None:
        if kind == Kind.VALUE:
            self._tasks[number].value = content
            self._finish(self._tasks[number])
        elif kind == Kind.ERROR:
            self._tasks[number].error = content
            self._finish(self._tasks[number])
        elif kind == Kind.EVENT and (on_event := self._tasks[number].on_event):
            on_event(content)
        elif kind == Kind.BEAT:
            self.last_grant = time.monotonic()
            self._link.send_urgent(Kind.GRANT, content)
            if self.state != "ready":
                self._change("ready", None)
        elif kind == Kind.REFUSAL:
            self.code, reason = content
            self.end(reason)

    def _finish(self, task: RemoteTask) -> None:
        del self._tasks[task.number]
        task.ended.set()
        if task.on_end:
            task.on_end()
        # Not at the answer to `Close` itself, since a task may have begun while that was under way.
        if self._close and not self._tasks:
            self.may_keep_daemons = False
            self.end(_CLOSED)

    async def _watch(self) -> None:
        """It counts its own looks, so that a head that has stalled blames no node for that."""
        interval, received, silent_looks = beat_seconds(self._lease), 0, 0
        while True:
            await trio.sleep(interval)
            silent_looks = silent_looks + 1 if received == self._link.pieces_received else 0
            received = self._link.pieces_received
            if self.state == "starting":
                if silent_looks * interval > _START_SECONDS:
                    self.end(f"its agent had not started after {_START_SECONDS} s")
            elif time.monotonic() - self.last_grant > self._lease:
                self.end(f"its lease was not renewed for {self._lease:g} s")
            elif silent_looks >= _BEATS_MISSED and self.state == "ready":
                self._change("unreachable", "it has stopped answering")
            if self._close and self.state == "unreachable" and not self._may_be_working:
                self.end(_CLOSED)
