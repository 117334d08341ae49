"""One request for a wrapped server, as a call in the runtime."""

import contextlib
import itertools
import secrets
from typing import NamedTuple

from mcp import types

from supervisor._api import calls, relaying
from supervisor._client import OnProgress
from supervisor._common.documents import Document
from supervisor._mcp.backend import Backend
from supervisor._mcp.sessions import Requester
from supervisor._mcp.wrapped.answers import without
from supervisor.errors import SupervisorError

_PROCESS = secrets.token_hex(8)  # other front ends number their calls too
_numbers = itertools.count()


class Origin(NamedTuple):
    """Where a result that asked for input came from. Only that version can read its state."""

    digest: str | None = None
    node: str | None = None


_ANYWHERE = Origin()


def call_request(
    package: str, requester: Requester, method: str, params: Document, origin: Origin = _ANYWHERE
) -> calls.CallRequest:
    name, arguments = relaying.relayed_name(package, method), None
    if method == "tools/call":
        name, arguments = f"{package}.{params['name']}", params.get("arguments")
        params = without(params, "name", "arguments")
    relay = relaying.Relay(
        _new_id(),
        requester.id,
        method,
        params,
        requester.revision,
        requester.capabilities,
        requester.log_level,
        origin.digest,
    )
    return calls.CallRequest(
        name,
        calls.encoded(arguments),
        [],
        describe=True,
        client=requester.name,
        traceparent=requester.traceparent,
        node=origin.node,
        relay=relay,
    )


def own_request(
    package: str, client: str, revision: str, method: str, params: Document
) -> calls.CallRequest:
    """One that we make on a client's behalf, and in which the server can ask it nothing."""
    relay = relaying.Relay(_new_id(), client, method, params, revision, {})
    name = relaying.relayed_name(package, method)
    return calls.CallRequest(name, calls.encoded(None), [], relay=relay)


def _new_id() -> str:
    return f"{_PROCESS}-{next(_numbers)}"


class RelayedCall:
    def __init__(self, backend: Backend, request: calls.CallRequest) -> None:
        self._backend = backend
        self._request = request

    async def run(self, on_progress: OnProgress) -> calls.CallReply:
        return await self._backend.request(self._request, on_progress)

    async def answer(self, question: Document, **outcome: object) -> None:
        """`question` is the server's request, and `outcome` is a `result` or an `error`."""
        try:
            await self._send({"id": question["id"], **outcome})
        except SupervisorError as error:  # it is too large, say, and the server is still waiting
            await self.refuse(question, f"The client's answer cannot be passed on. {error}")

    async def refuse(self, question: Document, why: str) -> None:
        error = {"code": types.INVALID_REQUEST, "message": why}
        with contextlib.suppress(SupervisorError):  # then the call fails too, and says why
            await self._send({"id": question["id"], "error": error})

    async def _send(self, message: Document) -> None:
        assert self._request.relay
        await self._backend.request(relaying.AnswerRequest(self._request.relay.id, message))
