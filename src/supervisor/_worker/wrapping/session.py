"""One connection to a wrapped server, which all clients of its revision share.

Over stdio, only progress names the request that it is about. So any other message from the server
goes to a client only if that client alone has requests under way. A request that was cancelled
counts for a while longer, since the server may not have stopped work on it.
"""

import contextlib
import itertools
import json
import sys
from collections.abc import Callable
from dataclasses import dataclass, field

import trio

from supervisor._common.documents import Document
from supervisor._version import VERSION
from supervisor._worker.wrapping.callers import Caller, refusal
from supervisor._worker.wrapping.process import ServerProcess

MODERN, LEGACY = "2026-07-28", "2025-11-25"
ENVELOPE = "io.modelcontextprotocol/"
LOG_LEVELS = ("debug", "info", "notice", "warning", "error", "critical", "alert", "emergency")

_CLIENT_INFO = {"name": "supervisor", "version": VERSION}
# All that some client may have. A request that the actual one cannot answer is refused.
_CAPABILITIES: Document = {
    "sampling": {"tools": {}},
    "elicitation": {"form": {}, "url": {}},
    "roots": {},
}
_FOR_EVERYONE = ("/list_changed", "/resources/updated")
_PROBE_SECONDS = 3
_CANCELLED_COUNTS_SECONDS = 30


class ServerEnded(Exception):
    pass


@dataclass(slots=True)
class Exchange:
    id: int
    caller: Caller | None  # none for a request of our own
    progress_token: object = None
    answer: Document | None = None
    settled: trio.Event = field(default_factory=trio.Event)


class Session:
    """`announce` takes the notifications that belong to no call."""

    def __init__(self, nursery: trio.Nursery, announce: Callable[[Document], None]) -> None:
        self.process = ServerProcess(self._hear)
        self.revision = ""
        self.greeting: Document = {}  # its answer to `initialize` or `server/discover`
        self.log_level: str | None = None  # that it was last told
        self.listening: Exchange | None = None  # the open `subscriptions/listen`
        self.acknowledged = trio.Event()  # the latest of those
        self._nursery = nursery
        self._announce = announce
        self._numbers = itertools.count(1)
        self._exchanges: dict[int, Exchange] = {}
        self._cancelled: dict[int, tuple[object, float]] = {}  # each client, and until when
        self._asking: dict[str, trio.CancelScope] = {}  # by the JSON of the server's id

    @property
    def is_modern(self) -> bool:
        return self.revision == MODERN

    def offers(self, capability: str) -> bool:
        return capability in self.greeting["capabilities"]

    # The handshake. Each raises `ValueError` if the server refuses.

    async def discover(self, *, or_initialize: bool) -> None:
        probe = self.begin("server/discover", {"_meta": envelope({}, None)}, None)
        initializing = None
        with trio.move_on_after(_PROBE_SECONDS if or_initialize else float("inf")):
            await probe.settled.wait()
        if not probe.settled.is_set():  # it may be slow to start, or ignore what it does not know
            initializing = self._begin_initialize()
            await initializing.settled.wait()
            # A server that has both revisions may answer in either order, but not accept both.
            if "error" in (initializing.answer or {}):
                with trio.move_on_after(_PROBE_SECONDS):
                    await probe.settled.wait()
        self._exchanges.pop(probe.id, None)
        found = (probe.answer or {}).get("result")
        if isinstance(found, dict) and MODERN in (found.get("supportedVersions") or ()):
            self.revision, self.greeting = MODERN, _greeting(found)
        elif or_initialize:
            await self.initialize(initializing)
        else:
            result_of("server/discover", await self.finish(probe))
            raise ValueError(f"the server does not speak {MODERN}")

    def _begin_initialize(self) -> Exchange:
        params = {"protocolVersion": LEGACY, "capabilities": _CAPABILITIES}
        return self.begin("initialize", params | {"clientInfo": _CLIENT_INFO}, None)

    async def initialize(self, begun: Exchange | None = None) -> None:
        answer = await self.finish(begun or self._begin_initialize())
        self.greeting = _greeting(result_of("initialize", answer))
        self.revision = str(self.greeting.get("protocolVersion", LEGACY))
        self.process.send({"method": "notifications/initialized"})

    # Requests.

    async def request(self, method: str, params: Document, caller: Caller | None) -> Document:
        """The server's `result` or `error`. It adds or strips the envelope of 2026-07-28."""
        return await self.finish(self.begin(method, self.in_revision(params, caller), caller))

    def in_revision(self, params: Document, caller: Caller | None) -> Document:
        meta = given if isinstance(given := params.get("_meta"), dict) else {}
        relay = caller.relay if caller else {}
        if self.is_modern == (relay.get("revision") == MODERN):
            return params
        if self.is_modern:
            added = envelope(relay.get("capabilities", {}), relay.get("log_level"))
            return params | {"_meta": meta | added}
        return params | {"_meta": {k: v for k, v in meta.items() if not k.startswith(ENVELOPE)}}

    def begin(self, method: str, params: Document, caller: Caller | None) -> Exchange:
        self.process.raise_if_backed_up()
        exchange = Exchange(next(self._numbers), caller)
        # Two clients may have chosen the same token.
        if isinstance(meta := params.get("_meta"), dict) and "progressToken" in meta:
            exchange.progress_token = meta["progressToken"]
            params = params | {"_meta": meta | {"progressToken": exchange.id}}
        self._exchanges[exchange.id] = exchange
        self.process.send({"id": exchange.id, "method": method, "params": params})
        if self.process.ending:
            exchange.settled.set()
        return exchange

    async def finish(self, exchange: Exchange) -> Document:
        try:
            await exchange.settled.wait()
        finally:
            self.cancel(exchange)
        if exchange.answer is None:
            raise ServerEnded(f"The wrapped server {self.process.ending}.")
        return exchange.answer

    def cancel(self, exchange: Exchange) -> None:
        """Unless it has been answered."""
        if self._exchanges.pop(exchange.id, None):
            params = {"requestId": exchange.id}
            self.process.send({"method": "notifications/cancelled", "params": params})
            self._forget_old_cancellations()
            if exchange.caller:
                until = trio.current_time() + _CANCELLED_COUNTS_SECONDS
                self._cancelled[exchange.id] = exchange.caller.client, until

    def _forget_old_cancellations(self) -> None:
        for number, (_, until) in list(itertools.islice(self._cancelled.items(), 2)):
            if until < trio.current_time():
                del self._cancelled[number]

    def note_end(self) -> None:
        for exchange in self._exchanges.values():
            exchange.settled.set()

    # What the server says.

    def _hear(self, message: Document) -> None:
        method, number, params = message.get("method"), message.get("id"), message.get("params")
        if not isinstance(method, str):
            self._take_answer(_our_number(number), message)
        elif number is None:
            self._take_notification(method, params if isinstance(params, dict) else {})
        elif method == "ping":
            self.process.send({"id": number, "result": {}})
        else:
            scope = self._asking[json.dumps(number)] = trio.CancelScope()
            self._nursery.start_soon(self._ask, message, self._clients(), scope)

    def _take_answer(self, number: int, message: Document) -> None:
        if not number:  # it could not read one of our lines, say
            print(json.dumps(message), file=sys.stderr)
        self._cancelled.pop(number, None)
        if exchange := self._exchanges.pop(number, None):
            part = "error" if message.get("error") is not None else "result"
            exchange.answer = {part: message.get(part)}
            if not isinstance(message.get(part), dict):
                exchange.answer = {
                    "error": {"code": -32603, "message": f"Its {part} is no object."}
                }
            exchange.settled.set()

    def _take_notification(self, method: str, params: Document) -> None:
        message = {"method": method, "params": params}
        if method == "notifications/progress":
            exchange = self._exchanges.get(_our_number(params.get("progressToken")))
            if exchange and exchange.caller:
                params["progressToken"] = exchange.progress_token
                exchange.caller.emit(message)
        elif method == "notifications/cancelled":
            if scope := self._asking.get(json.dumps(params.get("requestId"))):
                scope.cancel()
        elif method == "notifications/subscriptions/acknowledged":
            self.acknowledged.set()
        elif method.endswith(_FOR_EVERYONE):
            if self.is_modern:
                params.pop("_meta", None)  # it names our own subscription
            self._announce(message)
        elif len(clients := self._clients()) == 1 and (caller := self._caller_of(*clients)):
            caller.emit(message)
        elif method == "notifications/message" and not clients:
            self._announce(message)
        elif method == "notifications/message":
            print(f"log: {json.dumps(params)}", file=sys.stderr)

    def _clients(self) -> set[object]:
        """Those whose requests may have caused what the server says now."""
        now = trio.current_time()
        clients = {each.caller.client for each in self._exchanges.values() if each.caller}
        return clients | {client for client, until in self._cancelled.values() if until > now}

    def _caller_of(self, client: object) -> Caller | None:
        """Its oldest call among those with the fewest open questions, which is the best guess."""
        callers = (each.caller for each in self._exchanges.values() if each.caller)
        own = [caller for caller in callers if caller.client == client]
        return min(own, key=lambda caller: len(caller.questions), default=None)

    async def _ask(self, request: Document, clients: set[object], scope: trio.CancelScope) -> None:
        answer = None
        with scope:
            # If the guess was wrong and that call ends, the client is asked again through another.
            while answer is None and len(clients) == 1 and (caller := self._caller_of(*clients)):
                answer = await caller.ask(request["method"], request.get("params"))
            why = "Several clients have" if len(clients) > 1 else "No client has"
            answer = answer or refusal(f"{why} calls under way, so it is not known whom to ask.")
            self.process.send({"id": request["id"], **answer})
        with contextlib.suppress(KeyError):  # the server may have used the id again
            del self._asking[json.dumps(request["id"])]


def _our_number(given: object) -> int:
    """Some servers give an id back as a text or a float. 0 is the id of no request."""
    digits = str(given).removesuffix(".0")
    return int(digits) if digits.isdecimal() and len(digits) < 20 else 0


def _greeting(result: Document) -> Document:
    """Some servers write null for a member that they should leave out."""

    def present(members: Document) -> Document:
        return {key: value for key, value in members.items() if value is not None}

    return present(result) | {"capabilities": present(result.get("capabilities") or {})}


def envelope(capabilities: Document, log_level: str | None) -> Document:
    meta = {
        "protocolVersion": MODERN,
        "clientInfo": _CLIENT_INFO,
        "clientCapabilities": capabilities,
    }
    meta |= {"logLevel": log_level} if log_level else {}
    return {ENVELOPE + key: value for key, value in meta.items()}


def result_of(method: str, answer: Document) -> Document:
    """For a request of our own."""
    if "error" in answer:
        raise ValueError(f"the server refused {method}: {answer['error'].get('message')}")
    result: Document = answer["result"]
    return result
