"""Who a request comes from, and the ways back to that client.

Under the 2025 revisions a client has a session. Under 2026-07-28 each request stands alone.
The SDK has no public way yet to send a raw message, or to learn that a session has ended. This is
the only module that reaches past that.
"""

import contextlib
import secrets
from collections import deque
from collections.abc import AsyncIterator, Iterator
from typing import Any, get_args

import trio
from mcp import types
from mcp.server import ServerRequestContext
from mcp.server.connection import Connection
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from supervisor._common.documents import Document
from supervisor._mcp.background import Background

Context = ServerRequestContext[Any]

LOG_MESSAGE = "notifications/message"
_LOG_LEVELS = get_args(types.LoggingLevel)  # the least severe first
_NOTIFICATIONS_KEPT = 1000


def is_modern(revision: str | None) -> bool:
    return revision in MODERN_PROTOCOL_VERSIONS


def is_initialized(context: Context) -> bool:
    return context.session._connection.initialize_accepted


def _new_id() -> str:
    return secrets.token_hex(8)


@contextlib.asynccontextmanager
async def name_connection(_server: object) -> AsyncIterator[str]:
    """The server's lifespan, which the SDK enters anew for each pair of streams."""
    yield _new_id()


def _is_wanted(log: Document | None, least: str) -> bool:
    return (log or {}).get("level") not in _LOG_LEVELS[: _LOG_LEVELS.index(least)]


class Session:
    """Each has a queue and a task of its own, so that a slow client holds up no other."""

    def __init__(self, connection: Connection) -> None:
        self.id = _new_id()
        self.log_level: str | None = None
        self.at_end = connection.exit_stack
        declared = connection.client_capabilities or types.ClientCapabilities()
        self.capabilities = declared.model_dump(by_alias=True, mode="json", exclude_none=True)
        self._connection = connection
        self._unsent: deque[tuple[str, Document | None]] = deque(maxlen=_NOTIFICATIONS_KEPT)
        self._has_unsent = trio.Event()
        self._sending = trio.CancelScope()

    def notify(self, method: str, params: Document | None = None) -> None:
        if method == LOG_MESSAGE and self.log_level and not _is_wanted(params, self.log_level):
            return
        if params or (method, params) not in self._unsent:
            self._unsent.append((method, params))
            self._has_unsent.set()

    async def keep_sending(self) -> None:
        with self._sending:
            while True:
                await self._has_unsent.wait()
                self._has_unsent = trio.Event()
                while self._unsent:
                    await self._connection.notify(*self._unsent.popleft())

    def end(self) -> None:
        self._sending.cancel()


class Requester:
    """The client of one request."""

    def __init__(self, context: Context, session: Session | None) -> None:
        self.session = session
        self.method = context.method
        self.params: Document = dict(context.params or {})
        self.revision = context.protocol_version
        meta: Document = dict(context.meta or {})
        self.progress_token = meta.get("progress_token")
        self.traceparent = found if isinstance(found := meta.get("traceparent"), str) else None
        about = context.session.client_params
        self.name = about.client_info.name if about else None
        self.is_stateless = not session and context.request is not None  # it came over HTTP
        self._channel = context.session._request_outbound
        if session:
            self.id, self.capabilities = session.id, session.capabilities
            self.log_level = session.log_level
        else:
            self.id = _new_id() if self.is_stateless else context.lifespan_context
            declared = meta.get(types.CLIENT_CAPABILITIES_META_KEY)
            self.capabilities = declared if isinstance(declared, dict) else {}
            level = meta.get(types.LOG_LEVEL_META_KEY)
            self.log_level = level if level in _LOG_LEVELS else None

    async def report_progress(self, done: float, total: float | None, text: str | None) -> None:
        await self._channel.progress(done, total, text)

    async def notify(self, method: str, params: Document | None) -> None:
        """Unless the client does not want it."""
        if method == LOG_MESSAGE:
            least = (self.session.log_level or _LOG_LEVELS[0]) if self.session else self.log_level
            if not (least and _is_wanted(params, least)):
                return
        elif method == "notifications/progress":
            if self.progress_token is None:
                return
            # Each round of a parked call has a token of its own.
            params = (params or {}) | {"progressToken": self.progress_token}
        await self._channel.notify(method, params)

    async def ask(self, method: str, params: Document | None) -> Document:
        """Raises `MCPError`. Cancelling it withdraws the request."""
        return await self._channel.send_raw_request(method, params)


class Sessions:
    def __init__(self, background: Background) -> None:
        self._background = background
        self._sessions: dict[Connection, Session] = {}

    def __iter__(self) -> Iterator[Session]:
        return iter(list(self._sessions.values()))

    def requester(self, context: Context) -> Requester:
        has_session = not is_modern(context.protocol_version) and is_initialized(context)
        return Requester(context, self.of(context) if has_session else None)

    def of(self, context: Context) -> Session:
        connection = context.session._connection
        if connection not in self._sessions:
            self._sessions[connection] = session = Session(connection)
            self._background.start(session.keep_sending)
            session.at_end.callback(lambda: self._sessions.pop(connection).end())
        return self._sessions[connection]
