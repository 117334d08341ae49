"""The MCP endpoints: one at /mcp for all packages, and one at /mcp/NAME for each that is asked."""

from functools import partial

import trio
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS

from supervisor._api import runtime, state
from supervisor._common import codes
from supervisor._common.limits import RESULT_BYTES
from supervisor._common.location import Location
from supervisor._mcp.backend import Backend
from supervisor._mcp.endpoint import Endpoint
from supervisor._mcp.http.exchange import Exchange, Refusal, busy
from supervisor._mcp.http.limits import HttpLimits
from supervisor._mcp.http.sessions import VERSION_HEADER, Sessions, Spawn
from supervisor.errors import SupervisorError

# Under 2026-07-28 a call gets progress and log messages only if it has one of these.
_ASK_FOR_EVENTS = (b"progressToken", b"logLevel")


class _Mount:
    def __init__(self, endpoint: Endpoint, limits: HttpLimits) -> None:
        self.endpoint = endpoint
        self.requests = 0
        self.started = trio.Event()
        self.scope = trio.CancelScope()
        # They get only the requests of 2026-07-28, which have no session.
        manager = partial(
            StreamableHTTPSessionManager, endpoint.server, max_request_body_size=limits.body_bytes
        )
        self._streaming, self._plain = manager(), manager(json_response=True)

    async def run(self) -> None:
        with self.scope:
            async with self._streaming.run(), self._plain.run():
                self.started.set()
                await self.endpoint.run()

    async def answer_without_session(self, exchange: Exchange, *, relays_all: bool) -> None:
        method, body = exchange.header("mcp-method"), exchange.body
        if method == "subscriptions/listen":
            async with exchange.until_told_to_end():
                await exchange.answer_with(self._streaming.handle_request)
        elif relays_all or method != "tools/call" or any(key in body for key in _ASK_FOR_EVENTS):
            await exchange.answer_with(self._streaming.handle_request)
        else:  # it saves the SDK two tasks for each call
            exchange.awaits_json = True
            await exchange.answer_with(self._plain.handle_request)


class Mounts:
    def __init__(
        self,
        backend: Backend,
        location: Location,
        limits: HttpLimits,
        spawn: Spawn,
        *,
        allow_manage: bool,
    ) -> None:
        self._backend = backend
        self._location = location
        self._limits = limits
        self._spawn = spawn
        self._allow_manage = allow_manage
        self._sessions = Sessions(limits, spawn)
        self._mounts: dict[str | None, _Mount] = {}
        self._add(None)

    async def announce_changes(self) -> None:
        """Until shutdown begins."""

        async def on_change(_: object) -> None:
            for mount in self._mounts.values():
                mount.endpoint.note_tools_changed()

        try:
            await self._backend.request(runtime.WatchRequest(), on_change)
        except SupervisorError:
            return  # the runtime is ending, and says why itself

    async def handle(self, package: str | None, exchange: Exchange) -> None:
        mount = self._mounts.get(package) or await self._mount(package)
        mount.requests += 1
        try:
            if not mount.started.is_set():
                await mount.started.wait()
            if exchange.header(VERSION_HEADER) in (None, *HANDSHAKE_PROTOCOL_VERSIONS):
                await self._sessions.handle(mount.endpoint.server, exchange)
            else:
                await mount.answer_without_session(exchange, relays_all=package is not None)
        finally:
            mount.requests -= 1

    async def _mount(self, package: str | None) -> _Mount:
        if package and package not in (await self._backend.request(state.StatusRequest())).packages:
            message = f"There is no package {package[:100]!r}. `supervisor status` lists them."
            raise Refusal(404, codes.NOT_FOUND, message)
        if package in self._mounts:  # another request has added it meanwhile
            return self._mounts[package]
        if len(self._mounts.keys() - {None}) >= self._limits.mounts:
            unused = (name for name in self._mounts if name and self._is_unused(name))
            if not (dropped := next(unused, None)):
                raise busy(f"{self._limits.mounts} packages are in use at paths of their own.")
            self._mounts.pop(dropped).scope.cancel()
        return self._add(package)

    def _is_unused(self, package: str) -> bool:
        mount = self._mounts[package]
        return not (mount.requests or self._sessions.any_of(mount.endpoint.server))

    def _add(self, package: str | None) -> _Mount:
        endpoint = Endpoint(
            self._backend,
            self._location,
            only=package,
            allow_manage=self._allow_manage and package is None,
            max_message=RESULT_BYTES,
        )
        mount = self._mounts[package] = _Mount(endpoint, self._limits)

        async def run() -> None:
            try:
                await mount.run()
            finally:  # if it has failed, the next request makes another
                if self._mounts.get(package) is mount:
                    del self._mounts[package]

        self._spawn(run)
        return mount
