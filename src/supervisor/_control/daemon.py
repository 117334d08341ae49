"""A process that is a runtime: `supervisor serve`, or one that a client starts for itself."""

import contextlib
import json
import math
import os
import signal
import socket
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING

import trio

from supervisor._api.runtime import DRAIN_SECONDS
from supervisor._client import refuse_if_served
from supervisor._common.documents import error_document
from supervisor._common.frames import frame
from supervisor._common.location import Location
from supervisor._control.server import SocketServer
from supervisor._service import Log, RuntimeService, open_service
from supervisor._store import Store
from supervisor.errors import SupervisorError

if TYPE_CHECKING:
    from supervisor._fleet import Nodes


async def serve(
    location: Location,
    drain: float,
    log: Log,
    record_arguments: bool = False,
    open_fleet: "Callable[[], AbstractAsyncContextManager[Nodes | None]]" = contextlib.nullcontext,
    serve_http: Callable[..., Awaitable[None]] | None = None,
) -> None:
    """Serve until told to stop. Returns only once no process of the runtime's remains.

    `serve_http` is started with the service. It reports its URL, and returns after the shutdown.
    """
    # Taken out of the environment, or a command could speak to systemd in our name.
    systemd = os.environ.pop("NOTIFY_SOCKET", None)
    # Joining a fleet can be slow, and until it is done a signal may end us in the usual way.
    async with open_fleet() as fleet:
        with _ending_signals() as signals:
            async with (
                open_service(
                    lambda: Store(location, listens=True),
                    log=log,
                    record_arguments=record_arguments,
                    fleet=fleet,
                ) as service,
                _beside(service, serve_http) as url,
            ):
                await service.store.run(service.store.blocking.mark_served)
                server = SocketServer(service, serving=True)
                where = {"workspace": location.workspace, "state": location.state, "http": url}
                log("ready", pid=os.getpid(), **where)
                _notify(systemd, b"READY=1")
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(_obey, signals, service, drain)
                    nursery.start_soon(service.end_if_state_is_lost, drain)
                    nursery.start_soon(_announce_stopping, service, systemd)
                    await server.run(None)
                    nursery.cancel_scope.cancel()
    log("shut_down")
    if service.fatal_error:
        raise service.fatal_error


@contextlib.asynccontextmanager
async def _beside(
    service: RuntimeService, serve_http: Callable[..., Awaitable[None]] | None
) -> AsyncIterator[str | None]:
    try:
        async with trio.open_nursery() as nursery:
            yield await nursery.start(serve_http, service) if serve_http else None
    except ExceptionGroup as group:
        if isinstance(error := group.exceptions[0], SupervisorError):  # a failure to start
            raise error from None
        raise


async def _serve_on_demand(location: Location, first_client: socket.socket) -> None:
    with _ending_signals() as signals:
        async with open_service(lambda: Store(location, listens=True), on_demand=True) as service:
            refuse_if_served(location)  # again, now that no `serve` can come between
            server = SocketServer(service, serving=False)
            _keep_crash_reports(location)
            async with trio.open_nursery() as nursery:
                nursery.start_soon(_obey, signals, service, DRAIN_SECONDS)
                nursery.start_soon(service.end_if_state_is_lost, DRAIN_SECONDS)
                await server.run(first_client)
                nursery.cancel_scope.cancel()


@contextlib.contextmanager
def _ending_signals() -> Iterator[AsyncIterator[int]]:
    """Ignored afterwards. trio's receiver would raise a late one again, and spoil a clean exit."""
    numbers = [signal.SIGTERM, signal.SIGINT]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup
        numbers.append(signal.SIGHUP)
    arrived, signals = trio.open_memory_channel[int](math.inf)
    token = trio.lowlevel.current_trio_token()
    for number in numbers:
        signal.signal(number, lambda number, _: token.run_sync_soon(arrived.send_nowait, number))
    try:
        yield signals
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_IGN)


async def _obey(signals: AsyncIterator[int], service: RuntimeService, drain: float) -> None:
    async for _ in signals:
        if service.lifecycle.closing:
            service.force_shutdown()
        else:
            service.begin_shutdown(drain)


async def _announce_stopping(service: RuntimeService, systemd: str | None) -> None:
    await service.shutdown_begun.wait()
    _notify(systemd, b"STOPPING=1")


def _notify(address: str | None, state: bytes) -> None:
    if address:
        with (
            socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender,
            contextlib.suppress(OSError),
        ):
            path = "\0" + address[1:] if address.startswith("@") else address
            sender.sendto(state, socket.MSG_DONTWAIT, path)


def _keep_crash_reports(location: Location) -> None:
    """Nobody watches this process's stderr, and it writes there only as it fails."""
    with contextlib.suppress(OSError):
        os.makedirs(location.logs, 0o700, exist_ok=True)
        with open(os.path.join(location.logs, "runtime.crash"), "ab") as reports:
            os.dup2(reports.fileno(), 2)


def main() -> None:
    """Entry point for a client's own runtime. That client's connection arrives as stdin."""
    first_client = socket.socket(fileno=os.dup(0))
    os.dup2(1, 0)  # /dev/null
    try:
        trio.run(_serve_on_demand, Location(*sys.argv[1:3]), first_client)
    except SupervisorError as error:
        with contextlib.suppress(OSError):
            print(error, file=sys.stderr)  # a failed shutdown has no client left to tell
        with contextlib.suppress(OSError):
            first_client.sendall(frame(json.dumps({"error": error_document(error)}).encode()))
        os._exit(1)
    os._exit(0)  # a client is waiting, and the interpreter's teardown has nothing to save
