"""The operations on tools: calling one, listing them, and deciding a keyed call by hand."""

import json
import math

import msgspec
import trio

from supervisor._api import Done, relaying
from supervisor._api import calls as api
from supervisor._common import checks
from supervisor._common.arguments import encode_arguments
from supervisor._common.documents import Document, error_document
from supervisor._common.names import check_label
from supervisor._engine import encode_environment
from supervisor._service.calls.key_locks import KeyLocks
from supervisor._service.calls.keyed import KeyedCall
from supervisor._service.calls.recording import failure_in, record
from supervisor._service.calls.route import CallResult, Route
from supervisor._service.handlers import Caller, RequestContext, RunsAs, implements
from supervisor._service.lifecycle import Deadline
from supervisor._service.observing import CallNotes, is_traceparent
from supervisor._service.packages import Router
from supervisor._service.workers import RuntimeHost, ToolCall
from supervisor._worker import ToolInfo, describes_object
from supervisor.errors import SupervisorError


class CallOperations:
    def __init__(self, host: RuntimeHost, router: Router) -> None:
        self._host = host
        self._router = router
        self._keys = KeyLocks(host.store)
        self._relayed: dict[tuple[Caller, str], ToolCall] = {}  # while they are under way

    @implements(api.CallRequest)
    @trio.lowlevel.enable_ki_protection
    async def call(self, request: api.CallRequest, context: RequestContext) -> api.CallReply:
        recorder, route = self._host.recorder, None
        notes = recorder.begin(context.caller.actor, request.client, self._router.catalog.masks)
        try:
            # 1. Check the request, and start its clock.
            limit = self._host.timings.call
            if request.timeout is not ...:
                limit = checks.time_limit("timeout", request.timeout) or math.inf
            deadline, is_keyed = Deadline(limit), request.key is not None
            has_no_limit = request.timeout is ...
            route = Route(
                self._router, request.tool, deadline, has_no_limit, is_keyed, request.relay
            )
            if request.node is not None:
                self._router.catalog.generations.check_node(request.node)
            notes.span = recorder.tracer.begin_call(request.tool, request.traceparent)
            call = _tool_call(request, context, route, notes)
            if request.relay:
                self._relayed[context.caller, request.relay.id] = call
            reply = await self._run(request, call, route)
        except BaseException as error:
            record(self._router.catalog, request, notes, route, error)
            raise
        finally:
            if request.relay:
                self._relayed.pop((context.caller, request.relay.id), None)
        catalog = self._router.catalog
        failure = failure_in(reply.value, catalog, request.tool) if reply.revision else None
        if failure:
            reply.value.update(notes.mask(reply.value))
        record(catalog, request, notes, route, failure)
        return reply

    @implements(relaying.AnswerRequest)
    async def answer(self, request: relaying.AnswerRequest, context: RequestContext) -> Done:
        call = self._relayed.get((context.caller, request.relay))
        if call and call.answer_server:
            call.answer_server(encode_arguments(request.message))
        return Done()

    @implements(relaying.ListenRequest)
    async def listen(self, _: object, context: RequestContext) -> Done:
        report, lifecycle = context.on_progress or (lambda _: None), self._host.lifecycle

        def listener(message: Document) -> None:
            report(api.Progress(relayed=message))

        report(api.Progress())
        self._host.listeners.append(listener)
        try:
            await lifecycle.catalog_changed.until(lambda: lifecycle.closing)
        finally:
            self._host.listeners.remove(listener)
        return Done()

    async def _run(self, request: api.CallRequest, call: ToolCall, route: Route) -> api.CallReply:
        tool = request.tool
        await trio.lowlevel.checkpoint_if_cancelled()
        # 2. Have it accepted, so that shutdown waits for it and its deadline applies.
        admission = self._host.lifecycle.admit_call(tool, tool.partition(".")[0], route.deadline)
        if call.key is None:
            with admission:
                # 3. Find its generation, which may have to start first, and run the tool there.
                encoded, generation = await route.run(call)
            result = CallResult(encoded, generation.digest)
            if request.relay and generation.is_wrapped:
                answer = result.value()
                revision = answer.pop("revision")
                return api.CallReply(answer, result.digest, node=call.notes.node, revision=revision)
            # A wrapped server may have withdrawn the tool meanwhile.
            schema = generation.tools[tool].output_schema if tool in generation.tools else None
        else:
            # A keyed call takes the same steps, between the records that make a repeat safe.
            keyed, schema = KeyedCall(self._host, self._keys, call, route), None
            with keyed.explaining(), admission:
                result = await keyed.run()
            call.notes.digest, call.notes.replayed = result.digest, result.replayed
        # 4. Answer.
        value, is_object = result.value(), None
        if request.describe:  # by the version that answered, which may no longer be the active one
            is_object = describes_object(schema) if schema else isinstance(value, dict)
        replayed = None if call.key is None else result.replayed
        return api.CallReply(value, result.digest, replayed, is_object, node=call.notes.node)

    @implements(api.ResolveRequest, RunsAs.CHANGE)
    async def resolve(self, request: api.ResolveRequest, context: RequestContext) -> api.Resolved:
        key, value = check_label("key", request.key), request.encoded_value()
        tool = await self._keys.resolve(key, value, context.caller.actor, request.reason)
        return api.Resolved(key, tool, request.done)

    @implements(api.ToolsRequest)
    async def tools(self, request: api.ToolsRequest, _: RequestContext) -> api.ToolList:
        if request.package:
            return _listing(await self._tools_of(request.package), [], {})
        self._host.lifecycle.refuse_if_closing()
        tools: list[ToolInfo] = []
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
        return _listing(sorted(tools, key=lambda tool: tool.name), stopped, unavailable)

    async def _tools_of(self, package: str) -> list[ToolInfo]:
        """It starts the package's worker if need be, since only that can tell."""
        with self._router.admit_start(package):
            tools = (await self._router.generation_of(package)).tools
            trial = self._router.trial_of(package)
            if trial and (canary := await trial.wait_running(self._host.timings.canary_start)):
                tools = tools | {
                    name: each for name, each in canary.tools.items() if name not in tools
                }
        return list(tools.values())


def _listing(
    tools: list[ToolInfo], stopped: list[str], errors: dict[str, Document]
) -> api.ToolList:
    # Copies, so that a caller in this process cannot change the generation's schemas.
    documents = [msgspec.to_builtins(info) for info in tools if info.is_listed]
    for document in documents:
        if document["timeout"] == math.inf:
            document["timeout"] = None
    wrapped = sorted({info.name.partition(".")[0] for info in tools if not info.is_listed})
    return api.ToolList(
        list(map(api.ToolDescription.from_json, documents)), stopped, errors, wrapped
    )


def _tool_call(
    request: api.CallRequest, context: RequestContext, route: Route, notes: CallNotes
) -> ToolCall:
    caller = context.caller
    if "." not in request.tool:
        raise checks.invalid(
            f"{request.tool!r} does not name a tool. Write PACKAGE.TOOL; `supervisor tools` lists "
            "them."
        )
    if request.key is not None and request.relay:
        raise checks.invalid("A call with a key cannot be relayed.")
    if request.key is not None:
        check_label("key", request.key)
    if request.texts:
        encode_arguments({"texts": request.texts})  # the same limits hold for them
    env = caller.environment()
    if request.env is not None and caller.brings_environment:
        env = encode_environment(request.env)
    if notes.span:
        env = env | {b"TRACEPARENT": notes.span.traceparent}
    elif request.traceparent and is_traceparent(request.traceparent):
        env = env | {b"TRACEPARENT": request.traceparent.encode()}
    return ToolCall(
        request.tool,
        request.arguments,
        [(name, text) for name, text in request.texts],
        env,
        caller.actor,
        notes,
        route.note_stuck,
        request.key,
        context.on_progress,
        lenient=caller.via in ("mcp", "http"),
        node=request.node,
        relay=json.dumps(request.relay.to_json()).encode() if request.relay else None,
    )
