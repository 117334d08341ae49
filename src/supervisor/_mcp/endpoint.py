"""Serves a workspace's packages, or one of them, to any number of MCP clients at once.

It knows no transport: stdio and HTTP each run its `server`. This module says which part handles
each request and each piece of news.
"""

from typing import Any

import trio
from mcp import types
from mcp.server import NotificationOptions, Server
from mcp.server.context import CallNext, HandlerResult
from mcp.server.models import InitializationOptions
from mcp.server.subscriptions import ListenHandler
from mcp_types.methods import SPEC_CLIENT_METHODS
from pydantic import BaseModel

from supervisor._api import calls, relaying
from supervisor._common.documents import Document
from supervisor._common.location import Location
from supervisor._mcp.announcer import PROMPTS_CHANGED, RESOURCES_CHANGED, TOOLS_CHANGED, Announcer
from supervisor._mcp.backend import Backend
from supervisor._mcp.background import Background
from supervisor._mcp.fixed_tools import fixed_tools, state_advice
from supervisor._mcp.listing import Listing
from supervisor._mcp.sessions import Context, Sessions, is_initialized, is_modern, name_connection
from supervisor._mcp.tools import Tools
from supervisor._mcp.wrapped import answers
from supervisor._mcp.wrapped.alone import Alone
from supervisor._mcp.wrapped.notices import Notices
from supervisor._mcp.wrapped.relayer import Relayer
from supervisor._mcp.wrapped.subscriptions import UPDATED, Subscriptions
from supervisor._mcp.wrapped.together import Together
from supervisor._version import VERSION
from supervisor.errors import SupervisorError

__all__ = ["Backend", "Endpoint"]

_INSTRUCTIONS = """\
Tools that work in {workspace}. A result field with a `state` says how complete it is: only \
`complete` means that nothing was left out, and `detail` says what was."""
_ON_FIXED_TOOLS = """ Tools can change while you work; `list_tools` and `call_tool` always reach \
the live ones. {state}"""

_FOR_SERVERS = (*answers.LISTS, "prompts/get", "resources/read", "completion/complete")


class _Raw(BaseModel):
    """For a handler that reads the parameters as they came. The SDK has checked them already."""


class _Server(Server[Any]):
    def create_initialization_options(self, *_: Any, **__: Any) -> InitializationOptions:
        """The SDK's HTTP sessions call this with no arguments."""
        return super().create_initialization_options(NotificationOptions(True, True, True))


class Endpoint:
    def __init__(
        self,
        backend: Backend,
        location: Location,
        *,
        only: str | None,
        allow_manage: bool,
        max_message: int,
    ) -> None:
        self._backend = backend
        self._background = Background()
        self._sessions = Sessions(self._background)
        self._announcer = Announcer(self._sessions)
        self._listen_handler = ListenHandler(self._announcer)
        self._subscriptions = Subscriptions(backend, self._background, self._announcer)
        self._notices = Notices(backend, self._hear, on_gap=lambda: self._note_replaced(None))
        self._listing = Listing(backend, on_change=self._note_late_start)
        relayer = Relayer(backend, self._background, max_message)
        self._alone = Alone(only, backend, relayer) if only else None
        self._tools = Tools(
            backend,
            location,
            relayer,
            self._notices,
            fixed={} if only else fixed_tools(allow_manage=allow_manage),
            alone=self._alone,
            max_message=max_message,
        )
        self._servers = self._alone or Together(backend, self._listing, relayer)
        self._input_schemas: dict[str, Document] = {}
        instructions = _INSTRUCTIONS if only else _INSTRUCTIONS + _ON_FIXED_TOOLS
        self.server = self._new_server(
            instructions.format(workspace=ascii(location.workspace), state=state_advice(location))
        )

    def _new_server(self, instructions: str) -> Server[Any]:
        server = _Server(
            "supervisor",
            version=VERSION,
            instructions=instructions,
            lifespan=name_connection,
            # To check its headers, the SDK would otherwise list the tools for each call over HTTP.
            get_tool_input_schema=lambda name: self._input_schemas.get(name),
        )
        server.middleware[:] = [self._intercept]  # in place of tracing that nothing here exports
        handle = server.add_request_handler
        handle("tools/list", _Raw, self._list_tools)
        handle("tools/call", _Raw, self._call_tool)
        handle("logging/setLevel", types.SetLevelRequestParams, self._set_level)
        handle("resources/subscribe", types.SubscribeRequestParams, self._subscribe)
        handle("resources/unsubscribe", _Raw, self._unsubscribe)
        handle("subscriptions/listen", types.SubscriptionsListenRequestParams, self._listen)
        for method in _FOR_SERVERS:
            handle(method, _Raw, self._pass_on)
        server.add_notification_handler(
            "notifications/initialized", types.NotificationParams, self._on_initialized
        )
        return server

    async def run(self) -> None:
        """The work that belongs to no request, until cancelled."""
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._background.run)
            nursery.start_soon(self._listing.follow_up)
            nursery.start_soon(self._notices.listen)

    # News.

    def note_tools_changed(self) -> None:
        """Anything that the runtime serves may have changed, or it may be another runtime."""
        self._notices.note_runtime_news()
        self._forget()
        self._announcer.announce(TOOLS_CHANGED)

    def _forget(self) -> None:
        self._tools.forget()
        self._servers.forget()
        self._input_schemas = {}

    def _note_late_start(self) -> None:
        self._announcer.announce(TOOLS_CHANGED)
        if self._listing.wrapped:
            self._note_other_lists_changed()

    def _note_other_lists_changed(self) -> None:
        self._servers.forget()
        self._announcer.announce(PROMPTS_CHANGED)
        self._announcer.announce(RESOURCES_CHANGED)

    def _note_replaced(self, package: str | None) -> None:
        """`None` is for all of them, if there are any."""
        if package or self._alone or self._listing.wrapped:
            self._forget()
            self._announcer.announce(TOOLS_CHANGED)
            self._note_other_lists_changed()
        self._subscriptions.renew(package)

    def _hear(self, notice: Document) -> None:
        package, method, params = notice["package"], notice["method"], notice.get("params") or None
        if self._alone and package != self._alone.package:
            return
        if method == relaying.REPLACED:
            self._note_replaced(package)
        elif method == UPDATED:
            self._subscriptions.note_update(package, params or {})
        else:
            if method in (TOOLS_CHANGED, RESOURCES_CHANGED):
                self._servers.forget()
            self._announcer.announce(method, params)

    # Requests.

    async def _intercept(self, ctx: Context, call_next: CallNext) -> HandlerResult:
        """Does what a handler cannot: the handshake, unknown methods, and untouched results."""
        try:
            if not self._alone or ctx.request_id is None:
                result = await call_next(ctx)
            elif ctx.method in ("initialize", "server/discover"):
                ours = await call_next(ctx)
                assert isinstance(ours, dict)
                await self._notices.wait_for_first_try()
                result = await self._alone.introduce(self._sessions.requester(ctx), ours)
            elif ctx.method not in SPEC_CLIENT_METHODS and is_initialized(ctx):
                result = await self._pass_on(ctx, None)
            else:
                result = await call_next(ctx)
        except answers.Untouched as untouched:
            result = untouched.result
        except SupervisorError as error:
            raise answers.protocol_error(error) from None
        if ctx.method == "tools/list" and isinstance(result, dict):
            self._note_input_schemas(result.get("tools"))
        return result

    def _note_input_schemas(self, tools: object) -> None:
        for tool in tools if isinstance(tools, list) else []:
            match tool:
                case {"name": str(name), "inputSchema": dict(schema)}:
                    self._input_schemas[name] = schema

    async def _on_initialized(self, context: Context, _: object) -> None:
        if not is_modern(context.protocol_version):
            self._sessions.of(context)

    async def _list_tools(self, context: Context, _: object) -> Document:
        requester = self._sessions.requester(context)
        if not self._alone:
            tools = await self._listing.tools()
        elif await self._alone.is_wrapped():
            return await self._alone.answer(requester)
        else:
            listed = await self._backend.request(calls.ToolsRequest(self._alone.package))
            tools = [tool.to_json() for tool in listed.tools]
        raise answers.shared_list(requester, self._tools.listed(requester, tools))

    async def _call_tool(self, context: Context, _: object) -> Document:
        return await self._tools.call(self._sessions.requester(context))

    async def _pass_on(self, context: Context, _: object) -> Document:
        return await self._servers.answer(self._sessions.requester(context))

    async def _set_level(self, context: Context, params: types.SetLevelRequestParams) -> Document:
        self._sessions.of(context).log_level = params.level
        return {}

    async def _subscribe(self, context: Context, params: types.SubscribeRequestParams) -> Document:
        requester = self._sessions.requester(context)
        await self._notices.wait_for_first_try()
        package = await self._servers.package_of_uri(requester, params.uri)
        await self._subscriptions.subscribe(package, requester)
        return {}

    async def _unsubscribe(self, context: Context, _: object) -> Document:
        await self._subscriptions.unsubscribe(self._sessions.requester(context))
        return {}

    async def _listen(
        self, context: Context, params: types.SubscriptionsListenRequestParams
    ) -> types.SubscriptionsListenResult:
        requester, packages = self._sessions.requester(context), {}
        if uris := params.notifications.resource_subscriptions:
            await self._notices.wait_for_first_try()
            packages = await self._servers.packages_of(requester, uris)
        async with self._subscriptions.listening(requester, packages):
            return await self._listen_handler(context, params)
