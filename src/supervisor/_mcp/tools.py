"""Lists and calls tools: the fixed ones, those of packages, and those of wrapped servers."""

import trio
from mcp_types.methods import serialize_server_result

from supervisor._api import calls
from supervisor._client import OnProgress
from supervisor._common import codes
from supervisor._common.documents import Document
from supervisor._common.location import Location
from supervisor._mcp import sizes, translate
from supervisor._mcp.backend import Backend
from supervisor._mcp.fixed_tools import FixedTool, ToolRequest, no_such_tool, state_advice
from supervisor._mcp.progress import ProgressReporter
from supervisor._mcp.sessions import Requester, is_modern
from supervisor._mcp.stdio import complain
from supervisor._mcp.wrapped import answers
from supervisor._mcp.wrapped.alone import Alone
from supervisor._mcp.wrapped.notices import Notices
from supervisor._mcp.wrapped.parking import InputNeeded
from supervisor._mcp.wrapped.relayer import Relayer
from supervisor.errors import SupervisorError


class Tools:
    """With `alone`, names have no package in them."""

    def __init__(
        self,
        backend: Backend,
        location: Location,
        relayer: Relayer,
        notices: Notices,
        *,
        fixed: dict[str, FixedTool],
        alone: Alone | None,
        max_message: int,
    ) -> None:
        self._backend = backend
        self._location = location
        self._relayer = relayer
        self._notices = notices
        self._fixed = fixed
        self._alone = alone
        self._max_message = max_message
        self._listed_without_schema: set[str] = set()
        # As far as replies have shown since the last change. A call to any other package goes as
        # to a wrapped one, which works for both kinds but costs a little more.
        self._is_wrapped: dict[str, bool] = {}

    def forget(self) -> None:
        self._is_wrapped = {}

    def listed(self, requester: Requester, of_packages: list[Document]) -> Document:
        """The answer to `tools/list`, which no one package can make a client refuse."""
        fixed = [translate.describe_tool(tool.document) for tool in self._fixed.values()]
        ours = [self._describe(tool) for tool in of_packages if "mcp" not in tool]
        page = answers.with_defaults("tools/list", {"tools": fixed + ours})
        shaped = serialize_server_result("tools/list", requester.revision, page)["tools"]
        fixed, ours = shaped[: len(fixed)], shaped[len(fixed) :]
        room = self._max_message - sizes.ENVELOPE_BYTES - sizes.json_size(fixed)
        tools, left_out = sizes.tools_within(ours + _of_servers(requester, of_packages), room)
        if left_out:
            complain(f"the tool list has no room for {', '.join(left_out)}. {sizes.HOW_TO_RAISE}")
        self._listed_without_schema = {tool["name"] for tool in tools if "outputSchema" not in tool}
        return {"tools": fixed + tools}

    def _describe(self, tool: Document) -> Document:
        described = translate.describe_tool(tool)
        return described | {"name": tool["name"].partition(".")[2]} if self._alone else described

    async def call(self, requester: Requester) -> Document:
        given = requester.params["name"]
        name = f"{self._alone.package}.{given}" if self._alone else translate.own_name(given)
        progress = ProgressReporter(requester.report_progress)
        if requester.progress_token is None or self._is_wrapped.get(name.partition(".")[0]):
            return await self._answer(requester, name, progress.report)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(progress.keep_alive)
            try:
                return await self._answer(requester, name, progress.report)
            except Exception as error:  # the nursery would wrap it in a group
                raised = error
            finally:
                nursery.cancel_scope.cancel()
        raise raised

    async def _answer(self, requester: Requester, name: str, on_progress: OnProgress) -> Document:
        request = ToolRequest(
            self._backend,
            self._location,
            on_progress,
            self._max_message,
            requester.name,
            requester.traceparent,
        )
        (package, dot, tool), is_wrapped = name.partition("."), self._is_wrapped
        given = requester.params.get("arguments")
        reply: calls.CallReply | InputNeeded
        try:
            if fixed := self._fixed.get(name):
                arguments = fixed.signature.bind(calls.encoded(given), [], lenient=True)
                return translate.success(await fixed.function(request, **arguments), is_object=True)
            if not dot:
                raise no_such_tool(name)
            if is_wrapped.get(package, True):
                await self._notices.wait_for_first_try()
                relayed = requester.params | {"name": tool}
                reply = await self._relayer.reply(package, requester, relayed, on_progress)
            else:
                reply = await request.call(name, calls.encoded(given), describe=True)
        except SupervisorError as error:
            if error.code == codes.NOT_FOUND and error.message.startswith("There is no package "):
                error.message += f"\n{state_advice(self._location)}"
            return translate.failure(error)
        if isinstance(reply, InputNeeded):
            is_wrapped[package] = True
            return await self._signed(requester, reply.result)
        # During a canary a package may be of both kinds, and then it counts as wrapped.
        is_wrapped[package] = is_wrapped.get(package) or reply.revision is not None
        if reply.revision:
            return await self._signed(requester, answers.for_client(reply, requester))
        result = translate.success(reply.value, is_object=bool(reply.is_object))
        # Many clients show a model only the structured content, if there is any, and so no image.
        # But a client that was told of an output schema refuses a result that has none.
        if translate.has_images(result) and requester.params["name"] in self._listed_without_schema:
            del result["structuredContent"]
        return result

    async def _signed(self, requester: Requester, result: Document) -> Document:
        return await self._alone.signed(requester, result) if self._alone else result


def _of_servers(requester: Requester, tools: list[Document]) -> list[Document]:
    described = []
    for tool in (tool for tool in tools if "mcp" in tool):
        entry = tool["mcp"] | {"name": translate.mcp_name(tool["name"])}
        if not is_modern(requester.revision):
            entry = answers.tool_for_earlier_client(entry)
        if answers.is_valid_entry("tools/list", "tools", requester.revision, entry):
            described.append(entry)
        else:
            complain(f"{tool['name']} is not listed, since MCP does not allow its description")
    return described
