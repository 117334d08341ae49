"""Lets a server of 2025 ask something of a client of 2026-07-28, which takes no requests.

Such a client is told in a result what input is needed, and then repeats its request with that
input. The server knows nothing of this. So its call runs in the background, and is *parked* between
one round and the next.
"""

import math
import secrets
from dataclasses import dataclass

import trio
from mcp import MCPError, types
from mcp_types.methods import validate_server_result
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import ValidationError

from supervisor._api import calls
from supervisor._client import OnProgress
from supervisor._common.documents import Document
from supervisor._mcp.background import Background
from supervisor._mcp.sessions import Requester
from supervisor._mcp.wrapped.answers import without
from supervisor._mcp.wrapped.call import RelayedCall
from supervisor.errors import SupervisorError

MOST_PARKED = 100
PARKED_SECONDS = 300
_STATE_PREFIX = "parked-by-supervisor:"


@dataclass(frozen=True)
class InputNeeded:
    result: Document


def _subject(requester: Requester) -> object:
    """What must be the same in every round."""
    client = None if requester.is_stateless else requester.id
    return client, requester.method, requester.params.get("name"), requester.params.get("uri")


class _Running:
    def __init__(self, call: RelayedCall, requester: Requester) -> None:
        self.call = call
        self.subject = _subject(requester)
        self.scope = trio.CancelScope()
        self.state = ""
        self.question: Document = {}
        # With no buffer, what the server says while it is parked waits in the backend's own.
        self.sender, self.events = trio.open_memory_channel[
            calls.Progress | calls.CallReply | SupervisorError
        ](0)


class Parking:
    def __init__(self, background: Background) -> None:
        self._background = background
        self._parked: dict[str, _Running] = {}  # by state, the oldest first

    @staticmethod
    def gave(state: str) -> bool:
        return state.startswith(_STATE_PREFIX)

    async def begin(
        self, call: RelayedCall, requester: Requester, on_report: OnProgress
    ) -> calls.CallReply | InputNeeded:
        """`on_report` gets all that comes from the call, except its questions."""
        running = _Running(call, requester)

        async def run() -> None:
            with running.sender, running.scope:
                try:
                    await running.sender.send(await call.run(running.sender.send))
                except SupervisorError as error:
                    await running.sender.send(error)
            self._parked.pop(running.state, None)

        self._background.start(run)
        return await self._attend(running, on_report, None)

    async def resume(
        self, state: str, requester: Requester, on_report: OnProgress
    ) -> calls.CallReply | InputNeeded:
        running = self._parked.get(state)
        if not running or running.scope.cancel_called or running.subject != _subject(requester):
            why = "No such call waits for input. It may have waited too long, and been cancelled."
            raise MCPError(types.INVALID_PARAMS, f"Invalid requestState. {why}")
        answer = (requester.params.get("inputResponses") or {}).get(str(running.question["id"]))
        if answer is None:
            return _ask(running.question, state)
        del self._parked[state]
        running.scope.deadline = math.inf
        return await self._attend(running, on_report, answer)

    async def _attend(
        self, running: _Running, on_report: OnProgress, answer: Document | None
    ) -> calls.CallReply | InputNeeded:
        try:
            if answer is not None:
                await running.call.answer(running.question, result=answer)
            async for event in running.events:
                if isinstance(event, calls.CallReply):
                    return event
                if isinstance(event, SupervisorError):
                    raise event
                if not (event.relayed and "id" in event.relayed):
                    await on_report(event)
                elif _can_be_asked(event.relayed):
                    return self._park(running, event.relayed)
                else:
                    await running.call.refuse(event.relayed, "The client takes no such request.")
            raise MCPError(types.INTERNAL_ERROR, "The server is shutting down.")
        except BaseException:
            running.scope.cancel()
            raise

    def _park(self, running: _Running, question: Document) -> InputNeeded:
        if len(self._parked) >= MOST_PARKED:
            self._parked.pop(next(iter(self._parked))).scope.cancel()
        running.state, running.question = _STATE_PREFIX + secrets.token_urlsafe(), question
        running.scope.relative_deadline = PARKED_SECONDS
        self._parked[running.state] = running
        return _ask(question, running.state)


def _can_be_asked(question: Document) -> bool:
    """The SDK sends no invalid result, so the call would stay parked with nobody to resume it."""
    try:
        validate_server_result("tools/call", MODERN_PROTOCOL_VERSIONS[0], _ask(question, "").result)
    except ValidationError:
        return False
    return True


def _ask(question: Document, state: str) -> InputNeeded:
    requests = {str(question["id"]): without(question, "id", "jsonrpc")}
    result = {"inputRequests": requests, "requestState": state}
    return InputNeeded({"resultType": "input_required", **result})
