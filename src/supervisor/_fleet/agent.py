"""A node's end of its connection: it holds the lease, and runs the tasks that the head asks for.

The agent lives for one session. When the lease runs out or the head has gone, it cancels every task
and says no more. So it never answers for work that the head may already have given up.
"""

import socket
import time
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

import trio

from supervisor._common.tasks import Notifier
from supervisor._engine import Lease
from supervisor._fleet.link import Kind, Link, beat_seconds
from supervisor.errors import SupervisorError

# Past this, progress and logs are dropped, so that they cannot hold up answers or fill the memory.
_OPTIONAL_BACKLOG_BYTES = 1024 * 1024

Handler = Callable[[Any, "NodeTask"], Awaitable[object]]


class NodeTask:
    """A handler does its work inside `scope`, which the head can cancel, and then still answers."""

    state: Any = None  # for the handlers of later tasks that name this one

    def __init__(self, agent: "Agent", number: int) -> None:
        self.agent = agent
        self.number = number
        self.scope = trio.CancelScope()
        self.told: list[Any] = []
        self.on_told: Callable[[Any], object] = self.told.append  # for `receive`
        self.changed = Notifier()
        self.end_grace: Callable[[], None] = lambda: None  # for a handler that stops processes

    def emit(self, event: object) -> None:
        if self.number in self.agent.tasks:
            self.agent.send(Kind.EVENT, self.number, event)

    def emit_unless_backed_up(self, event: object) -> bool:
        if has_room := self.agent.link.backlog < _OPTIONAL_BACKLOG_BYTES:
            self.emit(event)
        return has_room

    async def receive(self) -> Any:
        """The next thing that the head has told it."""
        await self.changed.until(lambda: self.told)
        return self.told.pop(0)


class Agent:
    def __init__(self, peer: socket.socket, lease_seconds: float) -> None:
        self.link = Link(peer)
        # No task comes before the first grant, which covers this.
        self.lease = Lease(time.monotonic() + lease_seconds)
        self.tasks: dict[int, NodeTask] = {}
        self._lease_seconds = lease_seconds
        self._task_ended = Notifier()
        self._is_closing = False

    def send(self, kind: Kind, task: int, content: object) -> None:
        if self.lease.is_held:
            self.link.send(kind, task, content)

    def refuse(self, error: SupervisorError) -> None:
        """In place of `run`: tell the head why this node cannot be used."""
        self.link.send_urgent(Kind.REFUSAL, (error.code, error.message))
        self.link.close()

    async def run(self, handlers: Mapping[type, Handler]) -> None:
        """Returns when the session is over, and all of its tasks have ended."""
        async with trio.open_nursery() as tasks:
            async with trio.open_nursery() as connection:
                connection.start_soon(self._beat, connection.cancel_scope)
                await self._listen(handlers, tasks)
                connection.cancel_scope.cancel()
            self.lease.expire()
            self.link.close()
            for task in self.tasks.values():
                task.scope.cancel()

    async def end_all_but(self, last: NodeTask) -> None:
        """Cancel the other tasks, and any that comes later."""
        self._is_closing = True
        for task in self.tasks.values():
            if task is not last:
                task.scope.cancel()
        await self._task_ended.until(lambda: len(self.tasks) == 1)

    async def _beat(self, connection: trio.CancelScope) -> None:
        while self.lease.is_held:
            self.link.send_urgent(Kind.BEAT, time.monotonic())
            await trio.sleep(beat_seconds(self._lease_seconds))
        connection.cancel()

    async def _listen(self, handlers: Mapping[type, Handler], nursery: trio.Nursery) -> None:
        while (message := await self.link.receive()) and self.lease.is_held:
            kind, number, content = message
            if kind == Kind.BEGIN:
                self.tasks[number] = NodeTask(self, number)
                if self._is_closing:
                    self.tasks[number].scope.cancel()
                nursery.start_soon(self._run, handlers[type(content)], content, self.tasks[number])
            elif kind == Kind.GRANT:
                self.lease.renew(content + self._lease_seconds)
            elif (task := self.tasks.get(number)) and kind == Kind.CANCEL:
                task.scope.cancel()
                if content:
                    task.end_grace()
            elif task:
                task.on_told(content)
                task.changed.notify()

    async def _run(self, handler: Handler, request: object, task: NodeTask) -> None:
        try:
            self.send(Kind.VALUE, task.number, await handler(request, task))
        except SupervisorError as error:
            self.send(Kind.ERROR, task.number, error)
        # Any other error ends the agent. The head then knows nothing, and waits out the lease.
        del self.tasks[task.number]
        self._task_ended.notify()
