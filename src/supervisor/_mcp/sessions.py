"""The sessions of the 2025 revisions. A client of 2026-07-28 has none."""

from collections import deque
from collections.abc import Iterator
from typing import Any

import trio
from mcp.server import ServerRequestContext
from mcp.server.connection import Connection

from supervisor._common.documents import Document
from supervisor._mcp.background import Background

_NOTIFICATIONS_KEPT = 1000


def connection_of(context: ServerRequestContext[Any]) -> Connection:
    """The SDK has no public way yet to learn that a session has ended."""
    return context.session._connection


class Session:
    """Each has a queue and a task of its own, so that a slow client holds up no other."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._unsent: deque[tuple[str, Document | None]] = deque(maxlen=_NOTIFICATIONS_KEPT)
        self._has_unsent = trio.Event()
        self._sending = trio.CancelScope()

    def notify(self, method: str, params: Document | None = None) -> None:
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


class Sessions:
    def __init__(self, background: Background) -> None:
        self._background = background
        self._sessions: dict[Connection, Session] = {}

    def __iter__(self) -> Iterator[Session]:
        return iter(list(self._sessions.values()))

    def of(self, context: ServerRequestContext[Any]) -> Session:
        connection = connection_of(context)
        if connection not in self._sessions:
            self._sessions[connection] = session = Session(connection)
            self._background.start(session.keep_sending)
            connection.exit_stack.callback(lambda: self._sessions.pop(connection).end())
        return self._sessions[connection]
