"""Sends a client's request on to a wrapped server, and brings back what that says and asks."""

import hashlib
from functools import partial

import trio
from mcp import MCPError
from mcp_types.methods import INPUT_REQUIRED_METHODS, is_input_required

from supervisor._api import calls
from supervisor._client import OnProgress
from supervisor._common.documents import Document
from supervisor._common.tasks import Notifier
from supervisor._mcp import sizes
from supervisor._mcp.backend import Backend
from supervisor._mcp.background import Background
from supervisor._mcp.sessions import Requester, is_modern
from supervisor._mcp.wrapped import answers
from supervisor._mcp.wrapped.call import Origin, RelayedCall, call_request, own_request
from supervisor._mcp.wrapped.parking import InputNeeded, Parking

_ORIGINS_KEPT = 10_000
_ANSWERING = frozenset(["sampling", "elicitation", "roots"])  # of a client's capabilities
_WITHDRAWN = "notifications/cancelled"


class Relayer:
    def __init__(self, backend: Backend, background: Background, max_message: int) -> None:
        self._backend = backend
        self._background = background
        self._room = max_message - sizes.ENVELOPE_BYTES
        self._parking = Parking(background)
        self._origins: dict[bytes, Origin] = {}  # the oldest first

    async def introduction(self, package: str, requester: Requester) -> Document:
        """The server's `capabilities`, `serverInfo` and `instructions`."""
        request = own_request(package, requester.id, requester.revision, "initialize", {})
        return answers.result_of(await self._backend.request(request))

    async def result(self, package: str, requester: Requester, params: Document) -> Document:
        """For a handler to return: see `answers.for_client`."""
        reply = await self.reply(package, requester, params)
        if isinstance(reply, InputNeeded):
            return reply.result
        return answers.for_client(reply, requester)

    async def reply(
        self,
        package: str,
        requester: Requester,
        params: Document,
        on_progress: OnProgress | None = None,
    ) -> calls.CallReply | InputNeeded:
        """`on_progress` is for a tool that turns out not to be a wrapped server's."""

        async def on_report(report: calls.Progress) -> None:
            if report.relayed is None:
                if on_progress:
                    await on_progress(report)
            elif report.relayed["method"] != _WITHDRAWN:
                await requester.notify(report.relayed["method"], report.relayed.get("params"))

        state, origin = params.get("requestState"), None
        if isinstance(state, str):
            origin = self._origins.get(_key(package, state))
            if not origin and self._parking.gave(state):
                return await self._parking.resume(state, requester, on_report)
        request = call_request(package, requester, requester.method, params, origin or Origin())
        call = RelayedCall(self._backend, request)
        if _may_be_parked(requester):
            reply = await self._parking.begin(call, requester, on_report)
        else:
            reply = await self._run_asking(call, requester, on_report)
        if isinstance(reply, calls.CallReply) and is_modern(reply.revision):
            self._note_origin(package, reply)
        return reply

    async def _run_asking(
        self, call: RelayedCall, requester: Requester, on_report: OnProgress
    ) -> calls.CallReply:
        # Questions are rare, so they do without a nursery, which would slow down every call.
        asking: dict[object, trio.CancelScope] = {}
        settled = Notifier()

        async def ask(question: Document, scope: trio.CancelScope) -> None:
            with scope:
                await self._ask(call, requester, question)
            del asking[question["id"]]
            settled.notify()

        async def hear(report: calls.Progress) -> None:
            match report.relayed:
                case {"id": number} as question if question:
                    asking[number] = trio.CancelScope()
                    self._background.start(partial(ask, question, asking[number]))
                case {"method": "notifications/cancelled", "params": {"requestId": number}}:
                    if number in asking:
                        asking[number].cancel()
                case _:
                    await on_report(report)

        try:
            return await call.run(hear)
        finally:
            for scope in asking.values():
                scope.cancel()
            if asking:  # over HTTP, nothing can be withdrawn after the answer
                await settled.until(lambda: not asking)

    async def _ask(self, call: RelayedCall, requester: Requester, question: Document) -> None:
        if sizes.json_size(question) > self._room:
            return await call.refuse(question, "The request is too large for the client.")
        params = question.get("params", {})
        if not (isinstance(params, dict) and isinstance(params.get("_meta") or {}, dict)):
            return await call.refuse(question, "The params and their _meta must be objects.")
        try:
            result = await requester.ask(question["method"], params)
        except MCPError as error:
            return await call.answer(question, error=error.error.model_dump(exclude_none=True))
        return await call.answer(question, result=result)

    def _note_origin(self, package: str, reply: calls.CallReply) -> None:
        result = reply.value.get("result", {})
        if is_input_required(result) and isinstance(state := dict(result).get("requestState"), str):
            self._origins[_key(package, state)] = Origin(reply.digest, reply.node)
            if len(self._origins) > _ORIGINS_KEPT:
                del self._origins[next(iter(self._origins))]


def _may_be_parked(requester: Requester) -> bool:
    return (
        is_modern(requester.revision)
        and requester.method in INPUT_REQUIRED_METHODS
        and not _ANSWERING.isdisjoint(requester.capabilities)
    )


def _key(package: str, state: str) -> bytes:
    """A state may be of any size."""
    return hashlib.sha256(f"{package} {state}".encode(errors="backslashreplace")).digest()
