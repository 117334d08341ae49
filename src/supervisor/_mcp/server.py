"""Serves an endpoint to one MCP client, over stdio."""

import signal
from collections.abc import AsyncIterator

import trio

from supervisor._common.location import Location
from supervisor._mcp.endpoint import Endpoint
from supervisor._mcp.fixed_tools import state_advice
from supervisor._mcp.stdio import claim_stdio, complain
from supervisor._mcp.watcher import RuntimeWatcher


class McpServer:
    def __init__(
        self, location: Location, *, only: str | None = None, allow_manage: bool, max_message: int
    ) -> None:
        self._max_message = max_message
        self._location = location
        self._watcher = RuntimeWatcher(location, lambda: self._endpoint.note_tools_changed())
        self._endpoint: Endpoint = Endpoint(
            self._watcher, location, only=only, allow_manage=allow_manage, max_message=max_message
        )

    async def run(self) -> int | None:
        """Until stdin closes or a signal comes, which it returns. Our commands are gone by then."""
        complain(state_advice(self._location))
        received = None
        server = self._endpoint.server

        async def heed(signals: AsyncIterator[int]) -> None:
            nonlocal received
            received = await anext(signals)
            nursery.cancel_scope.cancel()

        # `nohup` ignores SIGHUP for us, and an agent may ignore SIGINT to keep Ctrl-C to itself.
        heeded = [
            n for n in (signal.SIGINT, signal.SIGHUP) if signal.getsignal(n) != signal.SIG_IGN
        ]
        with trio.open_signal_receiver(signal.SIGTERM, *heeded) as signals:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(heed, signals)
                nursery.start_soon(self._watcher.stay_connected)
                nursery.start_soon(self._endpoint.run)
                async with claim_stdio(nursery.cancel_scope.cancel, self._max_message) as streams:
                    await server.run(*streams, server.create_initialization_options())
                nursery.cancel_scope.cancel()
        if jobs := self._watcher.stopped_jobs:
            complain(f"the runtime ended with this server, and stopped {', '.join(jobs)}")
        return received
