"""A client that outlasts any one runtime."""

import dataclasses
import os
import threading
import weakref
from functools import partial
from typing import Any, cast

from supervisor._api import ReplyT, Request, calls, monitoring, runtime, wire
from supervisor._client.connection import Connection, NotSent, OnProgress
from supervisor._client.dial import NoRuntime, RuntimeSocket, dial, remove_served_marker
from supervisor._client.schedulers import Scheduler
from supervisor._common import codes
from supervisor._common.location import Location
from supervisor.errors import SupervisorError


class ReconnectingClient:
    """Sends requests to the workspace's runtime. Any number of threads or tasks may share it.

    A request that finds the runtime gone connects again, and starts another if need be. One that
    a runtime may have received is never sent again: its error has `outcome="unknown"`.

    `via` names the way in, for the history. Without `may_start` it starts no runtime, and without
    `reconnects` it keeps to the first one that it finds. With `any_workspace`, the state folder's
    runtime will do even if it works on another workspace.
    """

    def __init__(
        self,
        location: Location,
        scheduler: Scheduler,
        *,
        via: str,
        may_start: bool = True,
        reconnects: bool = True,
        any_workspace: bool = False,
    ) -> None:
        self.location = location
        self.runtime_pid = 0  # of the last runtime that it has reached
        self.stopped_jobs: list[str] = []  # by the exit that our leaving caused
        self.scheduler = scheduler
        self._via = via
        self._may_start = may_start
        self._reconnects = reconnects
        self._any_workspace = any_workspace
        self._closed = False
        self._forget_connection()
        _CLIENTS.add(self)

    def _forget_connection(self) -> None:
        self._dialing = threading.Lock()  # held for as long as a runtime takes to start
        self._swapping = threading.Lock()  # held for an instant, so an event loop may wait for it
        self._connection: Connection | None = None
        # The connection to which we last introduced ourselves, and the environment that we gave.
        self._introduced: tuple[Connection, object] | None = None

    def reset_in_child(self) -> None:
        """A forked child must not speak on its parent's socket, or hide its death by holding it."""
        if self._connection:
            self._connection.close_in_child()
        self._forget_connection()

    @property
    def is_connected(self) -> bool:
        return (connection := self._connection) is not None and not connection.lost

    async def connect(self, *, may_start: bool = True) -> Connection:
        connection = self._connection
        while connection is None or (connection.lost and self._reconnects):
            if self._closed:
                raise SupervisorError(
                    codes.UNAVAILABLE, "The client is closed.", outcome="not_sent"
                )
            await self.scheduler.run_blocking(partial(self._dial_unless_connected, may_start))
            connection = self._connection
        return connection

    def _dial_unless_connected(self, may_start: bool) -> None:
        with self._dialing:
            if self.is_connected:
                return
            if old := self._swap(None):
                old.close()
            if not self._closed:
                self._swap(Connection(self._dial(may_start), self.scheduler))
                if self._closed and (unwanted := self._swap(None)):
                    unwanted.close()

    def _dial(self, may_start: bool) -> RuntimeSocket:
        found = dial(self.location, may_start=may_start and self._may_start)
        if found.workspace == self.location.workspace or self._any_workspace:
            self.runtime_pid = found.pid
            return found
        found.close()
        raise SupervisorError(
            codes.CONFLICT,
            f"The runtime of {self.location.state} works on {found.workspace}, not on "
            f"{self.location.workspace}. Give each workspace a state folder of its own.",
        )

    def _swap(self, new: Connection | None) -> Connection | None:
        with self._swapping:
            old, self._connection = self._connection, new
        return old

    async def request(
        self, request: Request[ReplyT], on_progress: OnProgress | None = None
    ) -> ReplyT:
        try:
            return await self._request_once(request, on_progress)
        except NotSent:
            if not self._reconnects:
                raise
        return await self._request_once(request, on_progress)

    async def _request_once(
        self, request: Request[ReplyT], on_progress: OnProgress | None
    ) -> ReplyT:
        if isinstance(request, runtime.ShutdownRequest):
            return cast(ReplyT, await self._shut_down(request))
        connection = await self.connect()
        await self._introduce(connection, for_call=isinstance(request, calls.CallRequest))
        if isinstance(request, calls.CallRequest) and not connection.runtime.relays:
            # It would refuse the call for these, and its packages can do without them.
            plain = dataclasses.replace(request, relay=None)
            if not connection.runtime.records_calls:
                plain = dataclasses.replace(plain, client=None, traceparent=None)
            return cast(ReplyT, await connection.request(plain, on_progress))
        if isinstance(request, monitoring.CallsRequest):
            from supervisor._queries.monitoring import calls as read_calls

            # A long answer would keep the runtime from its calls, so it only writes out the latest.
            await connection.request(monitoring.CallsRequest(limit=1), None)
            read = partial(read_calls, self.location, request)
            return cast(ReplyT, await self.scheduler.run_blocking(read))
        return await connection.request(request, on_progress)

    async def _shut_down(self, request: runtime.ShutdownRequest) -> runtime.ShutDown:
        try:
            connection = await self.connect(may_start=False)
        except NoRuntime:
            reply = runtime.ShutDown(None, [])
        else:
            reply = await connection.request(request)
            await self.disconnect()  # which waits for the runtime's own process too
        remove_served_marker(self.location)
        return reply

    async def _introduce(self, connection: Connection, *, for_call: bool) -> None:
        """Once for each connection, and again before a call if our environment has changed."""
        # `serve` gives calls its own environment. The dict behind `os.environ` compares quickly.
        env: Any = {} if connection.runtime.serving else getattr(os.environ, "_data", os.environb)
        known = self._introduced
        if known and known[0] is connection and (not for_call or known[1] == env):
            return
        env = dict(env)
        try:
            await connection.request(wire.IntroduceRequest(self._via, _as_text(env)))
        except SupervisorError:
            if connection.lost:
                raise NotSent from None
            raise
        self._introduced = connection, env

    async def disconnect(self) -> None:
        """Return once our calls' commands are gone, and the runtime too if it ends with us."""
        if connection := self._swap(None):
            await self.scheduler.finish_uncancellable(connection.leave)
            self.stopped_jobs += connection.stopped_jobs

    async def aclose(self) -> None:
        self._closed = True
        await self.disconnect()


def _reset_all_in_child() -> None:
    for client in _CLIENTS:
        client.reset_in_child()


_CLIENTS: weakref.WeakSet[ReconnectingClient] = weakref.WeakSet()
os.register_at_fork(after_in_child=_reset_all_in_child)


def _as_text(env: dict[bytes, bytes]) -> dict[str, str]:
    """Text that gives the same bytes in any locale. No command can be given a nameless entry."""
    return {
        name.decode("ascii", "surrogateescape"): value.decode("ascii", "surrogateescape")
        for name, value in env.items()
        if name
    }
