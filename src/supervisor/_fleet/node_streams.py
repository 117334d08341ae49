"""The node's end of the streams that a command shares with its caller. `streams` is the head's.

The command gets a pipe in place of each of the caller's descriptors, and what passes through it
travels in the task's messages. Each is a pair of a stream's number and one of these:

- From the end that reads: a chunk of bytes. An empty one ends stdin.
- From the end that writes: how many more chunks it has room for, or `BROKEN`.

So neither end ever holds more than `WINDOW` chunks of a stream, and the last contents of its pipe.
"""

import contextlib
import fcntl
import os
from collections.abc import AsyncIterator
from typing import Any, NamedTuple

import trio

from supervisor._common.tasks import Notifier
from supervisor._engine import Driver, Spec, cannot_start, spec_of
from supervisor._fleet.agent import NodeTask
from supervisor._result import ExecResult
from supervisor.errors import SupervisorError

NAMES = ("stdin", "stdout", "stderr")
STDIN = 0
CHUNK_BYTES = 64 * 1024
WINDOW = 16
BROKEN = None  # the caller's descriptor takes no more


class Routes(NamedTuple):
    """For each stream that is relayed, the number under which it travels.

    Two outputs that lead to the same file travel as one, which keeps their order.
    """

    piped: dict[int, int]
    shown: dict[int, int]  # captured, and then passed on in place of being kept


class NodeStreams:
    def __init__(self, driver: Driver, task: NodeTask, routes: Routes) -> None:
        self._driver = driver
        self._task = task
        self._routes = routes
        self._spec: Spec | None = None
        self._ours: dict[int, trio.lowlevel.FdStream] = {}
        self._room = dict.fromkeys([*routes.piped.values(), *routes.shown.values()], WINDOW)
        self._room_changed = Notifier()
        self._input, self._unwritten = trio.open_memory_channel[bytes](WINDOW + 1)

    @contextlib.asynccontextmanager
    async def relaying(self, options: dict[str, Any]) -> AsyncIterator[None]:
        """It changes `options` to name the pipes. By its end, all output has been sent."""
        error = None
        with contextlib.ExitStack() as pipes:
            try:
                self._open_pipes(options, pipes)
            except OSError as cause:
                raise cannot_start(cause) from None
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._listen)
                for route in self._ours:
                    nursery.start_soon(self._feed if route == STDIN else self._drain, route)
                try:
                    yield
                except SupervisorError as raised:  # the nursery would wrap it in a group
                    error = raised
                nursery.cancel_scope.cancel()
            self._send_last_output()
        if error:
            raise error

    async def run(self, argv: tuple[bytes, ...], options: dict[str, Any]) -> ExecResult[Any]:
        self._spec = spec_of(argv, options)
        sink = self._show if self._routes.shown else None
        return await self._driver.run(self._spec, sink, on_began=self._ask_for_input)

    def _open_pipes(self, options: dict[str, Any], pipes: contextlib.ExitStack) -> None:
        theirs = {}
        for stream, route in self._routes.piped.items():
            if route not in theirs:
                reader, writer = os.pipe()
                ours, theirs[route] = (writer, reader) if route == STDIN else (reader, writer)
                pipes.callback(os.close, theirs[route])
                self._ours[route] = trio.lowlevel.FdStream(ours)
                pipes.callback(self._ours[route].close)
            status, name = os.fstat(theirs[route]), NAMES[stream]
            identity = status.st_dev, status.st_ino
            options[name] = options[name]._replace(fd=theirs[route], identity=identity)

    async def _listen(self) -> None:
        while True:
            route, content = await self._task.receive()
            if route == STDIN:
                self._input.send_nowait(content)
            elif content is not BROKEN:
                self._room[route] += content
                self._room_changed.notify()
                self._follow_reader()
            elif route in self._ours:
                self._ours[route].close()  # its next write fails, as it would have locally

    def _ask_for_input(self) -> None:
        """A command that cannot start takes nothing from its caller's stdin."""
        if STDIN in self._ours:
            self._task.emit((STDIN, WINDOW))

    async def _feed(self, route: int) -> None:
        while chunk := await self._unwritten.receive():
            await self._ours[route].send_all(chunk)
            self._task.emit((route, 1))
        self._ours[route].close()

    async def _drain(self, route: int) -> None:
        with contextlib.suppress(trio.ClosedResourceError):
            while True:
                await self._room_changed.until(lambda: self._room[route] > 0)
                self._send(route, await self._ours[route].receive_some(CHUNK_BYTES))

    def _send(self, route: int, chunk: bytes) -> None:
        self._room[route] -= 1
        self._task.emit((route, chunk))

    def _send_last_output(self) -> None:
        """It does not wait for room, so that a reader who has stalled holds up no answer."""
        for route, pipe in self._ours.items():
            if route != STDIN and (fd := pipe.fileno()) >= 0:
                with contextlib.suppress(BlockingIOError):
                    self._send(route, os.read(fd, fcntl.fcntl(fd, fcntl.F_GETPIPE_SZ)))

    def _show(self, output: int, chunk: bytes) -> None:
        if route := self._routes.shown.get(output + 1):
            self._send(route, chunk)
            if self._room[route] <= 0:
                self._follow_reader()

    def _follow_reader(self) -> None:
        """Captured output has no pipe of ours to fill up, so the engine holds the command back."""
        if not self._routes.shown:
            return
        has_room = all(self._room[route] > 0 for route in self._routes.shown.values())
        for run in self._driver.engine.runs():
            if run.command.spec is self._spec:
                (run.resume_if_room if has_room else run.pause)()
