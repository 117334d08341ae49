"""The public clients. Their methods are declared in `supervisor._api`."""

import contextlib
import os
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from typing import TypeVar

from supervisor._api import Blocking, Operations, ReplyT, Request
from supervisor._client import ReconnectingClient, ThreadScheduler, scheduler_of_running_loop
from supervisor._common import checks, codes
from supervisor._common.coroutines import run_without_loop
from supervisor._common.location import Location
from supervisor.errors import SupervisorError

T = TypeVar("T")


class _RemoteOperations(Operations):
    def __init__(self, client: ReconnectingClient) -> None:
        self._client = client

    async def _request(self, request: Request[ReplyT]) -> ReplyT:
        return await self._client.request(request)

    async def _read_files(self, read: Callable[[], T]) -> T:
        return await self._client.scheduler.run_blocking(read)


class Client(_RemoteOperations, Blocking):
    """A client whose methods block. Get one from `connect`. Threads may share it."""

    def __init__(self, client: ReconnectingClient) -> None:
        super().__init__(client)
        self._thread = threading.local()

    async def _request(self, request: Request[ReplyT]) -> ReplyT:
        if (earlier := getattr(self._thread, "request", None)) and earlier.cr_running:
            raise SupervisorError(
                codes.BUSY,
                "This thread is already waiting on this client, so a second request would wait for "
                "ever. Nothing ran. In a signal handler, open another client with connect().",
            )
        sending = self._thread.request = self._client.request(request)
        return await sending


class AsyncClient(_RemoteOperations):
    """A client for trio or asyncio. Get one from `connect_async`. Its loop's tasks may share it."""


@contextlib.contextmanager
def connect(
    workspace: str | os.PathLike[str] = ".", state: str | os.PathLike[str] | None = None
) -> Iterator[Client]:
    """Connect to the workspace's runtime, and start one if none serves.

    If the runtime ends, the next request connects again. A request that it may have received is
    never sent twice: that one raises `UNAVAILABLE`, with `outcome="unknown"` in its details.

    Leaving the block disconnects, and returns once the commands of this client's calls are gone.
    A runtime that a client started ends when its last client has left.
    """
    checks.require_linux()
    client = ReconnectingClient(Location(workspace, state), ThreadScheduler(), via="python")
    try:
        run_without_loop(client.connect())
        yield Client(client)
    finally:
        run_without_loop(client.aclose())


@contextlib.asynccontextmanager
async def connect_async(
    workspace: str | os.PathLike[str] = ".", state: str | os.PathLike[str] | None = None
) -> AsyncIterator[AsyncClient]:
    """As `connect`, under trio or asyncio."""
    checks.require_linux()
    location = Location(workspace, state)
    client = ReconnectingClient(location, scheduler_of_running_loop(), via="python")
    try:
        await client.connect()
        yield AsyncClient(client)
    finally:
        await client.aclose()
