"""A call under way, through which the server's messages reach the client that made it."""

import itertools
from collections.abc import Callable

import trio

from supervisor._common.documents import Document

_NOT_SUPPORTED = -32601
_CAPABILITIES = {
    "sampling/createMessage": "sampling",
    "elicitation/create": "elicitation",
    "roots/list": "roots",
}
_MOST_QUESTIONS = 100  # at once


def refusal(message: str) -> Document:
    return {"error": {"code": _NOT_SUPPORTED, "message": message}}


class _Question:
    def __init__(self) -> None:
        self.settled = trio.Event()
        self.answer: Document | None = None


class Caller:
    """`relay` is a `Relay` as JSON, and `emit` takes a message for its client.

    A call that comes from no MCP client has no `relay`. It is a client of its own, which can answer
    nothing.
    """

    def __init__(self, relay: Document | None, emit: Callable[[Document], None]) -> None:
        self.relay = relay or {}
        self.client: object = relay["client"] if relay else object()
        self.emit = emit
        self.questions: dict[int, _Question] = {}
        self._numbers = itertools.count(1)
        self._has_ended = False

    async def ask(self, method: str, params: Document | None) -> Document | None:
        """The client's `result` or `error`, or `None` if the call ends first."""
        needed = _CAPABILITIES.get(method)
        if not self.relay or (needed and needed not in self.relay["capabilities"]):
            return refusal(f"The client that made this call does not support {method}.")
        if len(self.questions) >= _MOST_QUESTIONS:
            return refusal(f"The client has {_MOST_QUESTIONS} requests to answer already.")
        if self._has_ended:
            return None
        number = next(self._numbers)
        question = self.questions[number] = _Question()
        self.emit({"id": number, "method": method} | ({} if params is None else {"params": params}))
        try:
            await question.settled.wait()
        finally:
            del self.questions[number]
            if not question.settled.is_set():
                self.emit({"method": "notifications/cancelled", "params": {"requestId": number}})
        return question.answer

    def take_answer(self, message: Document) -> None:
        number = message.get("id")
        if isinstance(number, int) and (question := self.questions.get(number)):
            part = "error" if "error" in message else "result"
            question.answer = {part: message.get(part, {})}
            question.settled.set()

    def end(self) -> None:
        self._has_ended = True
        for question in self.questions.values():
            question.settled.set()
