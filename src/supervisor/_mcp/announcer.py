"""Tells every client of changes: a session under the 2025 revisions, and a listener since."""

from collections.abc import Callable

from mcp.server.subscriptions import ServerEvent
from mcp.shared.subscriptions import event_from_wire

from supervisor._common.documents import Document
from supervisor._mcp.sessions import Sessions

TOOLS_CHANGED = "notifications/tools/list_changed"
PROMPTS_CHANGED = "notifications/prompts/list_changed"
RESOURCES_CHANGED = "notifications/resources/list_changed"


class Announcer:
    """It is also the bus of the SDK's handler of `subscriptions/listen`. It never waits."""

    def __init__(self, sessions: Sessions) -> None:
        self._sessions = sessions
        self._listeners: list[Callable[[ServerEvent], None]] = []

    def announce(self, method: str, params: Document | None = None) -> None:
        for session in self._sessions:
            session.notify(method, params)
        self.tell_listeners(event_from_wire(method, params))

    def tell_listeners(self, event: ServerEvent | None) -> None:
        if event:
            for listener in list(self._listeners):
                listener(event)

    async def publish(self, event: ServerEvent) -> None:
        self.tell_listeners(event)

    def subscribe(self, listener: Callable[[ServerEvent], None]) -> Callable[[], None]:
        self._listeners.append(listener)
        return lambda: self._listeners.remove(listener)
