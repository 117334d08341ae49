"""Serves a workspace's tools to one MCP client, over stdio."""

import signal
from collections.abc import AsyncIterator
from typing import Any

import trio
from mcp import types
from mcp.server import NotificationOptions, Server, ServerRequestContext
from mcp.server.session import ServerSession
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, ToolsListChanged
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from supervisor._documents import Document
from supervisor._version import VERSION
from supervisor.control.link import Link
from supervisor.errors import SupervisorError
from supervisor.mcp import translate
from supervisor.mcp.fixed_tools import Request, fixed_tools, no_such_tool
from supervisor.mcp.listing import Listing
from supervisor.mcp.stdio import claim_stdio, complain
from supervisor.runtime._doors import encode_arguments
from supervisor.store.location import Location

_INSTRUCTIONS = """\
Tools that work in {workspace}. A result field with a `state` says how complete it is: only \
`complete` means that nothing was left out, and `detail` says what was. Tools can change while you \
work; `list_tools` and `call_tool` always reach the live ones."""


class FrontEnd:
    def __init__(self, location: Location, *, allow_manage: bool) -> None:
        self._location = location
        self._link = Link(location, "mcp", on_news=lambda: self._news.set())
        self._listing = Listing(self._link, on_news=lambda: self._news.set())
        self._news = trio.Event()
        self._fixed = fixed_tools(allow_manage=allow_manage)
        # A changed list goes to the session under the 2025 revisions, and to subscribers since.
        self._session: ServerSession | None = None
        self._subscribers = InMemorySubscriptionBus()
        self._server: Server[Any] = Server(
            "supervisor",
            version=VERSION,
            instructions=_INSTRUCTIONS.format(workspace=ascii(location.workspace)),
            on_list_tools=self._list_tools,
            on_subscriptions_listen=ListenHandler(self._subscribers),
        )
        self._server.middleware.clear()  # tracing that nothing here exports
        self._server.add_request_handler("tools/call", types.CallToolRequestParams, self._call_tool)
        self._server.add_notification_handler(
            "notifications/initialized", types.NotificationParams, self._on_initialized
        )

    async def run(self) -> int | None:
        """Until stdin closes or a signal comes, which it returns. Our commands are gone by then."""
        received = None
        announcing = NotificationOptions(tools_changed=True)
        options = self._server.create_initialization_options(announcing)

        async def heed(signals: AsyncIterator[int]) -> None:
            nonlocal received
            received = await anext(signals)
            nursery.cancel_scope.cancel()

        # `nohup` ignores SIGHUP for us, and an agent may ignore SIGINT to keep Ctrl-C to itself.
        heeded = [
            n for n in (signal.SIGINT, signal.SIGHUP) if signal.getsignal(n) != signal.SIG_IGN
        ]
        with trio.open_signal_receiver(signal.SIGTERM, *heeded) as signals:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(heed, signals)
                nursery.start_soon(self._link.stay_connected)
                nursery.start_soon(self._listing.follow_up)
                nursery.start_soon(self._announce_changes)
                async with claim_stdio(on_broken=nursery.cancel_scope.cancel) as streams:
                    await self._server.run(*streams, options)
                nursery.cancel_scope.cancel()
        if jobs := self._link.stopped_jobs:
            complain(f"the runtime ended with this server, and stopped {', '.join(jobs)}")
        return received

    async def _on_initialized(self, context: ServerRequestContext[Any], _: object) -> None:
        if context.protocol_version not in MODERN_PROTOCOL_VERSIONS:
            self._session = context.session

    async def _announce_changes(self) -> None:
        while True:
            await self._news.wait()
            self._news = trio.Event()
            await self._subscribers.publish(ToolsListChanged())
            if self._session:
                await self._session.send_tool_list_changed()

    async def _list_tools(self, _context: object, _params: object) -> types.ListToolsResult:
        tools = [fixed.document for fixed in self._fixed.values()]
        tools += await self._listing.tools()
        return types.ListToolsResult(tools=[translate.describe_tool(tool) for tool in tools])

    async def _call_tool(
        self, context: ServerRequestContext[Any], params: types.CallToolRequestParams
    ) -> Document:
        rising = translate.RisingProgress()

        async def on_progress(report: Document) -> None:
            done = rising.next(report["done"])
            await context.session.report_progress(done, report["total"], report["message"])

        request = Request(self._link, self._location, on_progress)
        try:
            if fixed := self._fixed.get(params.name):
                arguments = fixed.signature.bind(encode_arguments(params.arguments), [])
                return translate.success(await fixed.function(request, **arguments), is_object=True)
            if "." not in translate.own_name(params.name):
                raise no_such_tool(params.name)
            answer = await request.call(params.name, params.arguments)
        except SupervisorError as error:
            return translate.failure(error)
        return translate.success(answer["value"], is_object=answer["is_object"])
