"""What an endpoint needs of a runtime."""

from typing import Protocol

from supervisor._api import ReplyT, Request
from supervisor._client import OnProgress


class Backend(Protocol):
    async def request(
        self, request: Request[ReplyT], on_progress: OnProgress | None = None
    ) -> ReplyT:
        """Raises `SupervisorError`. Cancelling it cancels the request."""
