"""What the runtime knows of one client, and must undo when it leaves."""

import trio

from supervisor._service import Services, actor
from supervisor._store import holds
from supervisor.errors import SupervisorError


class Peer:
    def __init__(self, *, serving: bool) -> None:
        self.serving = serving
        self.door = "cli"
        self.actor = actor(self.door)
        self.env: dict[bytes, bytes] = {}
        self.requests: dict[object, trio.CancelScope] = {}
        self.unconfirmed_tokens: set[str] = set()

    async def withdraw_offers(self, services: Services) -> None:
        """It has left. If this fails, or comes too late, the next runtime does it as it starts."""
        while self.unconfirmed_tokens and not services.disposing:
            withdrawal = (holds.withdraw_offers, services.store, self.unconfirmed_tokens.pop())
            try:
                await services.mutations.start(services.in_store, *withdrawal).result()
            except SupervisorError as error:
                services.log("release_failed", reason=error.message)
