"""A fleet on a thread of its own, for blocking and for asyncio callers.

The thread runs trio, and so renews the leases however busy its callers are. A caller hands it a
command and waits with a `Waiter`, which is all that differs between the two kinds of caller. One
who is interrupted asks the thread to stop the command, and waits on until that is done.
"""

import contextlib
import os
import threading
from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import trio

from supervisor._common import checks, codes
from supervisor._common.tasks import TaskSet
from supervisor._engine import Limits
from supervisor._fleet import CommandQueue, FleetCommand, Nodes, fleet_is_closed, open_ray_nodes
from supervisor._result import ExecResult
from supervisor.errors import ExecError
from supervisor.fleet._fleet import Node, describe

if TYPE_CHECKING:
    from supervisor._engine import AsyncioWaiter, BlockingWaiter

    Waiter = AsyncioWaiter | BlockingWaiter

_OUTRANK_INTERRUPTIONS = (codes.EXEC_CLEANUP, codes.NODE_LOST)


class _Call:
    def __init__(self, command: FleetCommand, waiter: "Waiter") -> None:
        self.command = command
        self.waiter = waiter
        self.scope = trio.CancelScope()
        self.has_begun = self.is_over = False
        self.result: ExecResult[Any] | None = None
        self.error: Exception | None = None

    def end(self) -> None:
        self.is_over = True
        self.waiter.wake()

    def stop(self, ends_grace: bool) -> None:
        self.scope.cancel()
        if not self.has_begun:  # its caller was interrupted before it had asked
            self.end()
        elif ends_grace:
            self.command.end_grace()


class FleetThread:
    """Whoever calls `open` must call `close`, even if `open` fails."""

    def __init__(
        self,
        address: str,
        lease: float,
        allow_unauthenticated: bool,
        max_running: int,
        max_waiting: int | None,
    ) -> None:
        self._limits = Limits(max_running, max_waiting, 0)
        checks.require_linux()
        self._open_nodes = partial(open_ray_nodes, address, lease, allow_unauthenticated)
        self._pid = os.getpid()
        self._thread = threading.Thread(target=self._run, name="fleet", daemon=True)
        self._token: trio.lowlevel.TrioToken | None = None
        self._opening = trio.CancelScope()
        self._asked_to_close = trio.Event()
        self._tasks = TaskSet()
        self._calls: set[_Call] = set()
        self._nodes: Nodes | None = None
        self._queue: CommandQueue | None = None
        self._described: list[Node] = []
        self._error: BaseException | None = None  # from opening or closing
        self._is_closing = self._has_ended = False

    # For any thread.

    async def open(self, waiter: "Waiter") -> None:
        self._wake_opener = waiter.wake
        self._thread.start()
        while not (self._queue or self._has_ended):
            await waiter.wait()
        if not self._queue:
            self._raise_own_error()

    def nodes(self) -> list[Node]:
        self._refuse_forked_child()
        return self._described.copy()

    async def exec(
        self, argv: object, options: Mapping[str, Any], node: str | None, waiter: "Waiter"
    ) -> ExecResult[Any]:
        self._refuse_forked_child()
        call = _Call(FleetCommand(argv, options, node), waiter)
        try:
            if self._is_closing or not self._on_thread(self._begin, call):
                call.end()
            while not call.is_over:
                await waiter.wait()
        except GeneratorExit:  # its task was abandoned, and can wait for nothing any more
            self._stop(call, ends_grace=False)
            raise
        except BaseException:
            interruption = await waiter.finish(partial(self._stop, call))
            if isinstance(call.error, ExecError) and call.error.code in _OUTRANK_INTERRUPTIONS:
                raise call.error from None
            if isinstance(interruption, KeyboardInterrupt):
                raise interruption from None
            raise
        if call.result is None:
            raise call.error or fleet_is_closed()
        return call.result

    async def close(self, waiter: "Waiter") -> None:
        """It returns once the thread has ended, whatever interrupts it."""
        if self._is_forked:
            return
        self._is_closing = True
        interruption = await waiter.finish(self._advance_closing)
        self._raise_own_error()
        if interruption:
            raise interruption

    def _stop(self, call: _Call, ends_grace: bool) -> bool:
        return call.is_over or not self._on_thread(call.stop, ends_grace)

    def _advance_closing(self, ends_grace: bool) -> bool:
        self._on_thread(self._ask_to_close, ends_grace)
        return self._thread.ident is None or (self._has_ended and not self._thread.is_alive())

    def _on_thread(self, function: Callable[..., object], *arguments: object) -> bool:
        """False if the thread will not run it."""
        if self._token and not self._is_forked:
            with contextlib.suppress(trio.RunFinishedError):
                self._token.run_sync_soon(function, *arguments)
                return True
        return False

    def _raise_own_error(self) -> None:
        error, self._error = self._error, None
        if error:
            raise error

    @property
    def _is_forked(self) -> bool:
        return os.getpid() != self._pid

    def _refuse_forked_child(self) -> None:
        if self._is_forked:
            message = "This fleet belongs to the process that opened it. Open another after a fork."
            raise ExecError(codes.EXEC_DISPOSED, message)

    # The rest runs on the fleet's thread.

    def _run(self) -> None:
        try:
            trio.run(self._serve)
        except BaseException as error:
            self._error = error
        self._has_ended = True
        self._wake_opener()
        for call in self._calls:  # only if trio itself has failed
            call.error = RuntimeError(f"The fleet's thread has failed: {self._error!r}")
            call.end()

    async def _serve(self) -> None:
        self._token = trio.lowlevel.current_trio_token()
        try:
            if self._is_closing:  # its opener was interrupted, and may not have seen it start
                return
            with self._opening:
                async with self._open_nodes() as nodes:
                    self._follow(nodes)
                    self._wake_opener()
                    await self._asked_to_close.wait()
        finally:
            self._is_closing = True
            await self._tasks.wait_until_empty()

    def _ask_to_close(self, ends_grace: bool) -> None:
        self._asked_to_close.set()
        if not self._nodes:
            self._opening.cancel()
        elif ends_grace:
            self._nodes.end_grace()

    def _follow(self, nodes: Nodes) -> None:
        def on_change() -> None:
            self._described = describe(nodes)

        nodes.watchers.append(on_change)
        on_change()
        self._nodes = nodes
        self._queue = CommandQueue(nodes, self._limits.max_running, self._limits.max_waiting)

    def _begin(self, call: _Call) -> None:
        if self._is_closing:
            call.end()
        else:
            call.has_begun = True
            self._calls.add(call)
            self._tasks.start(self._run_call, call)

    async def _run_call(self, call: _Call) -> None:
        assert self._queue
        try:
            with call.scope:
                call.result = await self._queue.run(call.command)
        except Exception as error:
            call.error = error
        self._calls.remove(call)
        call.end()
