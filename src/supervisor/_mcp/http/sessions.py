"""The requests of the 2025 revisions: opens a session for each client, and finds it again."""

from collections.abc import Awaitable, Callable
from typing import Any

import pydantic_core
from mcp import types
from mcp.server import Server

from supervisor._common import codes
from supervisor._mcp import batches, sizes
from supervisor._mcp.http.exchange import JSON, Exchange, Refusal, busy, wrong_method
from supervisor._mcp.http.limits import HttpLimits
from supervisor._mcp.http.session import SESSION_HEADER, Session

VERSION_HEADER = "mcp-protocol-version"

Spawn = Callable[[Callable[[], Awaitable[None]]], None]


class Sessions:
    def __init__(self, limits: HttpLimits, spawn: Spawn) -> None:
        self._limits = limits
        self._spawn = spawn
        self._by_id: dict[str, Session] = {}

    def any_of(self, server: Server[Any]) -> bool:
        return any(session.server is server for session in self._by_id.values())

    async def handle(self, server: Server[Any], exchange: Exchange) -> None:
        if exchange.method == "POST":
            await self._post(server, exchange)
        elif exchange.method == "GET":
            _check_accepts(exchange, "text/event-stream")
            await self._find(server, exchange).listen(exchange)
        elif exchange.method == "DELETE":
            session = self._find(server, exchange)
            session.end()
            await session.ended.wait()
            await exchange.respond(200)
        else:
            raise wrong_method("GET", "POST", "DELETE")

    async def _post(self, server: Server[Any], exchange: Exchange) -> None:
        _check_accepts(exchange, "application/json", "text/event-stream")
        if not (exchange.header("content-type") or "").lower().startswith("application/json"):
            raise Refusal(415, codes.INVALID_ARGUMENT, "The Content-Type must be application/json.")
        try:
            parsed = pydantic_core.from_json(exchange.body)
        except ValueError:
            error = sizes.error_response(None, types.PARSE_ERROR, "Parse error")
            await exchange.respond(400, error.model_dump_json(exclude_unset=True).encode(), JSON)
            return
        # A client that names no revision speaks the one that has batches.
        has_batches = exchange.header(VERSION_HEADER) in (None, batches.REVISION)
        is_batch = has_batches and isinstance(parsed, list) and bool(parsed)
        if is_batch and len(parsed) > (most := self._limits.session_requests):
            raise Refusal(413, codes.TOO_LARGE, f"A batch may have {most} members. Nothing ran.")
        messages = list(map(_message, parsed if is_batch else [parsed]))
        opens = isinstance(messages[0], types.JSONRPCRequest) and messages[0].method == "initialize"
        if not opens or is_batch or exchange.header(SESSION_HEADER):
            await self._find(server, exchange).post(exchange, messages, is_batch=is_batch)
            return
        session = self._open(server)
        try:
            await session.post(exchange, messages, is_batch=False)
        finally:
            if not session.is_established:
                session.end()

    def _find(self, server: Server[Any], exchange: Exchange) -> Session:
        if not (session_id := exchange.header(SESSION_HEADER)):
            message = "Send `initialize` first, and then its Mcp-Session-Id with each request."
            raise Refusal(400, codes.INVALID_ARGUMENT, message)
        session = self._by_id.get(session_id)
        if session is None or session.is_ending or session.server is not server:
            message = "There is no such session, or it has ended. Send `initialize` for a new one."
            raise Refusal(404, codes.NOT_FOUND, message)
        return session

    def _open(self, server: Server[Any]) -> Session:
        # Few clients end their sessions, so those of the departed must not keep a new one out.
        if len(self._by_id) >= self._limits.sessions:
            if not (idle := [each for each in self._by_id.values() if each.is_idle]):
                raise busy(f"All {self._limits.sessions} sessions are in use.")
            self._by_id.pop(min(idle, key=lambda each: each.left_at).id).end()
        session = Session(server, self._limits)
        self._by_id[session.id] = session

        async def run() -> None:
            try:
                await session.run()
            finally:
                self._by_id.pop(session.id, None)

        self._spawn(run)
        return session


def _message(parsed: object) -> types.JSONRPCMessage:
    try:
        # The union would take a request whose id is malformed for a notification.
        if isinstance(parsed, dict) and "id" in parsed and "method" in parsed:
            return types.JSONRPCRequest.model_validate(parsed, by_name=False)
        return types.jsonrpc_message_adapter.validate_python(parsed, by_name=False)
    except pydantic_core.ValidationError:
        raise Refusal(400, codes.INVALID_ARGUMENT, "The body is no JSON-RPC message.") from None


def _check_accepts(exchange: Exchange, *media_types: str) -> None:
    accepted = (exchange.header("accept") or "*/*").lower()
    for each in media_types:
        if not any(form in accepted for form in (each, "*/*", each.partition("/")[0] + "/*")):
            message = f"The Accept header must allow {' and '.join(media_types)}."
            raise Refusal(406, codes.INVALID_ARGUMENT, message)
