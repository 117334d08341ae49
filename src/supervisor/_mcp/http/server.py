"""Starts the HTTP server beside a runtime, and ends it once the last answers have left."""

import contextlib
import io
import traceback
from collections.abc import Awaitable, Callable

import trio

from supervisor._mcp.http.access import Access
from supervisor._mcp.http.backend import ServiceBackend
from supervisor._mcp.http.connection import Site
from supervisor._mcp.http.exchange import BodyRoom
from supervisor._mcp.http.limits import HttpLimits
from supervisor._mcp.http.listener import Listener, listen
from supervisor._mcp.http.mounts import Mounts
from supervisor._mcp.http.options import HttpOptions
from supervisor._mcp.http.routes import Routes
from supervisor._service import Log, RuntimeService
from supervisor._store import http_files


async def serve_http(
    options: HttpOptions,
    service: RuntimeService,
    limits: HttpLimits | None = None,
    *,
    task_status: trio.TaskStatus[str] = trio.TASK_STATUS_IGNORED,
) -> None:
    """For `nursery.start`, which returns the URL. It serves until the runtime has shut down."""
    limits, store = limits or HttpLimits(), service.store
    location, backend = store.location, ServiceBackend(service)

    async def contained(work: Callable[[], Awaitable[None]]) -> None:
        try:
            await work()
        except Exception:  # a bug here must not end the runtime
            store.log("request_failed", traceback=traceback.format_exc())

    def spawn(work: Callable[[], Awaitable[None]]) -> None:
        nursery.start_soon(contained, work)

    with listen(options) as socket, contextlib.redirect_stderr(_LoggedText(store.log)):
        url = options.url(socket.getsockname()[1])
        access = Access(options, await store.run(http_files.token, location))
        await store.run(http_files.write_address, location, url)
        async with trio.open_nursery() as nursery:
            mounts = Mounts(backend, location, limits, spawn, allow_manage=options.allow_manage)
            routes = Routes(access, backend, mounts)
            room = BodyRoom(limits.all_bodies_bytes)
            listener = Listener(socket, Site(routes.route, options.tls, limits, room, store.log))
            spawn(mounts.announce_changes)
            spawn(listener.run)
            task_status.started(url)
            # During the drain the runtime refuses new calls itself. All else must still get
            # through, since a call that was accepted may be waiting for its client's answer.
            await service.wait_shut_down()
            routes.has_shut_down = True
            with trio.move_on_after(limits.flush_seconds):
                await listener.finish_requests()
            nursery.cancel_scope.cancel()


class _LoggedText(io.StringIO):
    """The endpoint and the SDK complain on stderr, which could block, and would spoil the log."""

    def __init__(self, log: Log) -> None:
        super().__init__()
        self._log = log

    def write(self, text: str) -> int:
        if text.strip():
            self._log("mcp_notice", text=text.strip().removeprefix("supervisor: "))
        return len(text)
