"""The operations on tools: calling one, listing them, and deciding a keyed call by hand."""

import math

import msgspec
import trio

from supervisor._api import calls as api
from supervisor._common import checks
from supervisor._common.arguments import encode_arguments
from supervisor._common.documents import error_document
from supervisor._common.names import check_label
from supervisor._engine import encode_environment
from supervisor._service.calls.keyed import KeyedCall, KeyLocks
from supervisor._service.calls.route import CallResult, Route
from supervisor._service.handlers import RequestContext, RunsAs, implements
from supervisor._service.lifecycle import Deadline
from supervisor._service.packages import Router
from supervisor._service.workers import ToolCall, WorkerHost
from supervisor._worker import describes_object
from supervisor.errors import SupervisorError


class CallOperations:
    def __init__(self, host: WorkerHost, router: Router) -> None:
        self._host = host
        self._router = router
        self._keys = KeyLocks(host.store)

    @implements(api.CallRequest)
    @trio.lowlevel.enable_ki_protection
    async def call(self, request: api.CallRequest, context: RequestContext) -> api.CallReply:
        # 1. Check the request, and start its clock.
        tool, limit = request.tool, self._host.timings.call
        if request.timeout is not ...:
            limit = checks.time_limit("timeout", request.timeout) or math.inf
        route = Route(self._router, tool, Deadline(limit), request.timeout is ...)
        call = _tool_call(request, context, route)
        await trio.lowlevel.checkpoint_if_cancelled()
        # 2. Have it accepted, so that shutdown waits for it and its deadline applies.
        admission = self._host.lifecycle.admit_call(tool, tool.partition(".")[0], route.deadline)
        if call.key is None:
            with admission:
                # 3. Find the active generation, which may have to start first.
                generation = await route.generation()
                # 4. Run the tool there. The call stays on it, even if it is replaced meanwhile.
                result = CallResult(await generation.call(call), generation.digest)
            schema = generation.tools[tool].output_schema
        else:
            # A keyed call takes the same steps, between the records that make a repeat safe.
            keyed, schema = KeyedCall(self._host, self._keys, call, route), None
            with keyed.explaining(), admission:
                result = await keyed.run()
        # 5. Answer.
        value, is_object = result.value(), None
        if request.describe:  # by the version that answered, which may no longer be the active one
            is_object = describes_object(schema) if schema else isinstance(value, dict)
        replayed = None if call.key is None else result.replayed
        return api.CallReply(value, result.digest, replayed, is_object)

    @implements(api.ResolveRequest, RunsAs.CHANGE)
    async def resolve(self, request: api.ResolveRequest, context: RequestContext) -> api.Resolved:
        key, value = check_label("key", request.key), request.encoded_value()
        tool = await self._keys.resolve(key, value, context.caller.actor, request.reason)
        return api.Resolved(key, tool, request.done)

    @implements(api.ToolsRequest)
    async def tools(self, request: api.ToolsRequest, _: RequestContext) -> api.ToolList:
        if request.package:
            return api.ToolList(await self._tools_of(request.package), [], {})
        self._host.lifecycle.refuse_if_closing()
        tools: list[api.ToolDescription] = []
        errors: dict[str, SupervisorError] = {}

        async def add_tools_of(package: str) -> None:
            try:
                tools.extend(await self._tools_of(package))
            except SupervisorError as error:
                errors[package] = error

        async with trio.open_nursery() as nursery:
            for package in self._router.catalog.active_names():
                nursery.start_soon(add_tools_of, package)
        stopped = sorted(name for name, error in errors.items() if error.details.get("stopped"))
        unavailable = {
            name: error_document(errors[name]) for name in sorted(errors.keys() - stopped)
        }
        return api.ToolList(sorted(tools, key=lambda tool: tool.name), stopped, unavailable)

    async def _tools_of(self, package: str) -> list[api.ToolDescription]:
        """It starts the package's worker if need be, since only that can tell."""
        with self._router.admit_start(package):
            generation = await self._router.generation_of(package)
        # Copies, so that a caller in this process cannot change the generation's schemas.
        documents = [msgspec.to_builtins(info) for info in generation.tools.values()]
        for document in documents:
            if document["timeout"] == math.inf:
                document["timeout"] = None
        return list(map(api.ToolDescription.from_json, documents))


def _tool_call(request: api.CallRequest, context: RequestContext, route: Route) -> ToolCall:
    caller = context.caller
    if "." not in request.tool:
        raise checks.invalid(
            f"{request.tool!r} does not name a tool. Write PACKAGE.TOOL; `supervisor tools` lists "
            "them."
        )
    if request.key is not None:
        check_label("key", request.key)
    if request.texts:
        encode_arguments({"texts": request.texts})  # the same limits hold for them
    env = caller.environment()
    if request.env is not None and caller.brings_environment:
        env = encode_environment(request.env)
    return ToolCall(
        request.tool,
        request.arguments,
        [(name, text) for name, text in request.texts],
        env,
        caller.actor,
        route.note_stuck,
        request.key,
        context.on_progress,
        lenient=caller.via == "mcp",
    )
