"""Decides from a request's headers who answers it, or that it is refused."""

import json
from functools import partial
from urllib.parse import parse_qsl

from supervisor._api import monitoring
from supervisor._common import codes
from supervisor._mcp import console
from supervisor._mcp.backend import Backend
from supervisor._mcp.http.access import Access
from supervisor._mcp.http.connection import Handler
from supervisor._mcp.http.exchange import JSON, Exchange, Refusal, wrong_method
from supervisor._mcp.http.mounts import Mounts

_METRICS = {"content-type": "text/plain; version=0.0.4; charset=utf-8", "cache-control": "no-store"}


class Routes:
    def __init__(self, access: Access, backend: Backend, mounts: Mounts) -> None:
        self.has_shut_down = False
        self._access = access
        self._backend = backend
        self._mounts = mounts

    def route(self, exchange: Exchange) -> Handler:
        self._access.check_site(exchange)
        is_read = exchange.method in ("GET", "HEAD")
        # A browser cannot send a token as it navigates, and these files show nothing.
        if is_read and (page := console.page(exchange.path)):
            return lambda exchange: exchange.respond(200, *page)
        self._access.check_token(exchange)
        if self.has_shut_down:
            message = "The runtime has shut down, and takes no new work. Nothing ran."
            raise Refusal(503, codes.SHUTTING_DOWN, message)
        exchange.has_token = True
        match exchange.path.removesuffix("/").split("/"):
            case ["", "mcp"]:
                return partial(self._mounts.handle, None)
            case ["", "mcp", package] if package:
                return partial(self._mounts.handle, package)
            case ["", "metrics"] | ["", "api", _] if not is_read:
                raise wrong_method("GET", "HEAD")
            case ["", "metrics"]:
                return self._metrics
            case ["", "api", name]:
                return partial(self._console_data, name)
        raise Refusal(404, codes.NOT_FOUND, "There is nothing at this path. MCP is at /mcp.")

    async def _metrics(self, exchange: Exchange) -> None:
        metrics = await self._backend.request(monitoring.MetricsRequest())
        await exchange.respond(200, metrics.text.encode(), _METRICS)

    async def _console_data(self, name: str, exchange: Exchange) -> None:
        document = await console.data(self._backend, name, dict(parse_qsl(exchange.query)))
        headers = JSON | {"x-content-type-options": "nosniff"}
        await exchange.respond(200, json.dumps(document).encode(), headers)
