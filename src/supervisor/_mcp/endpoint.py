"""Serves a workspace's tools to any number of MCP clients, over any transport."""

from typing import Any

import trio
from mcp import types
from mcp.server import NotificationOptions, Server, ServerRequestContext
from mcp.server.models import InitializationOptions
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, ToolsListChanged
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from supervisor._api import calls
from supervisor._common import codes
from supervisor._common.documents import Document
from supervisor._common.location import Location
from supervisor._mcp import sizes, translate
from supervisor._mcp.backend import Backend
from supervisor._mcp.background import Background
from supervisor._mcp.fixed_tools import ToolRequest, fixed_tools, no_such_tool, state_advice
from supervisor._mcp.listing import Listing
from supervisor._mcp.progress import ProgressReporter
from supervisor._mcp.sessions import Sessions
from supervisor._mcp.stdio import complain
from supervisor._version import VERSION
from supervisor.errors import SupervisorError

_INSTRUCTIONS = """\
Tools that work in {workspace}. A result field with a `state` says how complete it is: only \
`complete` means that nothing was left out, and `detail` says what was. Tools can change while you \
work; `list_tools` and `call_tool` always reach the live ones. {state}"""


__all__ = ["Backend", "Endpoint"]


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
        self._max_message = max_message
        self._location = location
        self._backend = backend
        self._listing = Listing(backend, on_change=self.note_tools_changed)
        self._listed_without_schema: set[str] = set()
        self._tools_changed = trio.Event()
        self._fixed = fixed_tools(allow_manage=allow_manage)
        # A changed list goes to sessions under the 2025 revisions, and to subscribers since.
        self._background = Background()
        self._sessions = Sessions(self._background)
        self._subscribers = InMemorySubscriptionBus()
        self.server: Server[Any] = _Server(
            "supervisor",
            version=VERSION,
            instructions=_INSTRUCTIONS.format(
                workspace=ascii(location.workspace), state=state_advice(location)
            ),
            on_list_tools=self._list_tools,
            on_subscriptions_listen=ListenHandler(self._subscribers),
        )
        self.server.middleware.clear()  # tracing that nothing here exports
        self.server.add_request_handler("tools/call", types.CallToolRequestParams, self._call_tool)
        self.server.add_notification_handler(
            "notifications/initialized", types.NotificationParams, self._on_initialized
        )

    def note_tools_changed(self) -> None:
        self._tools_changed.set()

    async def run(self) -> None:
        """The work that belongs to no request, until cancelled."""
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._background.run)
            nursery.start_soon(self._listing.follow_up)
            nursery.start_soon(self._announce_changes)

    async def _on_initialized(self, context: ServerRequestContext[Any], _: object) -> None:
        if context.protocol_version not in MODERN_PROTOCOL_VERSIONS:
            self._sessions.of(context)

    async def _announce_changes(self) -> None:
        while True:
            await self._tools_changed.wait()
            self._tools_changed = trio.Event()
            await self._subscribers.publish(ToolsListChanged())
            for session in self._sessions:
                session.notify("notifications/tools/list_changed")

    async def _list_tools(self, _context: object, _params: object) -> types.ListToolsResult:
        fixed = [translate.describe_tool(tool.document) for tool in self._fixed.values()]
        tools = [translate.describe_tool(tool) for tool in await self._listing.tools()]
        room = self._max_message - sizes.ENVELOPE_BYTES - sizes.json_size(fixed)
        tools, left_out = sizes.tools_within(tools, room)
        if left_out:
            complain(f"the tool list has no room for {', '.join(left_out)}. {sizes.HOW_TO_RAISE}")
        self._listed_without_schema = {tool["name"] for tool in tools if "outputSchema" not in tool}
        return types.ListToolsResult(tools=list(map(types.Tool.model_validate, fixed + tools)))

    async def _call_tool(
        self, context: ServerRequestContext[Any], params: types.CallToolRequestParams
    ) -> Document:
        progress = ProgressReporter(context.session.report_progress)
        client, traceparent = context.session.client_params, (context.meta or {}).get("traceparent")
        request = ToolRequest(
            self._backend,
            self._location,
            progress.report,
            self._max_message,
            client.client_info.name if client else None,
            traceparent if isinstance(traceparent, str) else None,
        )
        if "progress_token" not in (context.meta or {}):
            return await self._answer(request, params)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(progress.keep_alive)
            answer = await self._answer(request, params)
            nursery.cancel_scope.cancel()
        return answer

    async def _answer(self, request: ToolRequest, params: types.CallToolRequestParams) -> Document:
        try:
            encoded = calls.encoded(params.arguments)  # refuses too much before it is sent on
            if fixed := self._fixed.get(params.name):
                arguments = fixed.signature.bind(encoded, [], lenient=True)
                return translate.success(await fixed.function(request, **arguments), is_object=True)
            if "." not in translate.own_name(params.name):
                raise no_such_tool(params.name)
            reply = await request.call(params.name, encoded, describe=True)
        except SupervisorError as error:
            if error.code == codes.NOT_FOUND and error.message.startswith("There is no package "):
                error.message += f"\n{state_advice(self._location)}"
            return translate.failure(error)
        result = translate.success(reply.value, is_object=bool(reply.is_object))
        # Many clients show a model only the structured content, if there is any, and so no image.
        # But a client that was told of an output schema refuses a result that has none.
        if translate.has_images(result) and params.name in self._listed_without_schema:
            del result["structuredContent"]
        return result
