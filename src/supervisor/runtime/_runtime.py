"""The runtime, as a program in the same process sees it."""

import contextlib
import os
from collections.abc import AsyncIterator, Callable
from typing import TYPE_CHECKING, TypeVar

from supervisor._api import Operations, ReplyT, Request
from supervisor._api.runtime import DRAIN_SECONDS
from supervisor._common import checks, launch
from supervisor._common.location import Location
from supervisor._service import Caller, RuntimeService, open_service
from supervisor._store import Store

if TYPE_CHECKING:
    from supervisor.fleet import Fleet

T = TypeVar("T")


class Runtime(Operations):
    """A runtime in this process, under trio. Get one from `open_runtime`.

    Any number of tasks may use it at once. A digest may be given as any unique prefix. A change
    that has begun runs to its end even if its caller is cancelled. Once `shutdown` has begun, new
    work raises `SHUTTING_DOWN`.
    """

    def __init__(self, service: RuntimeService) -> None:
        self._service = service
        self._caller = Caller("python")

    async def _request(self, request: Request[ReplyT]) -> ReplyT:
        return await self._service.handle(request, self._caller)

    async def _read_files(self, read: Callable[[], T]) -> T:
        return await self._service.lifecycle.run_change(self._service.store.run, read)

    async def shutdown(self, drain: float = DRAIN_SECONDS) -> None:
        """Refuse new work, finish every change, give calls `drain` seconds, and end all workers.

        Returns once no process of the runtime's remains, or raises `EXEC_CLEANUP`. Cancellation
        does not cut it short.
        """
        await self._service.shutdown(checks.seconds("drain", drain))


@contextlib.asynccontextmanager
async def open_runtime(
    workspace: str | os.PathLike[str],
    state: str | os.PathLike[str] | None = None,
    *,
    fleet: "Fleet | None" = None,
) -> AsyncIterator[Runtime]:
    """Open a workspace's runtime in this process. Leaving the block shuts it down.

    Raises `STATE_LOCKED` if another runtime holds the state folder. To use that one, see
    `supervisor.client`.

    With a `fleet` from `supervisor.fleet.open_fleet`, packages run on its nodes. Each needs a
    folder at the workspace's path. Close the runtime before the fleet.
    """
    checks.require_linux()
    launch.require_interpreter()
    location = Location(workspace, state)
    nodes = None
    if fleet is not None:
        from supervisor.fleet._fleet import nodes_of

        nodes = nodes_of(fleet)
    async with open_service(lambda: Store(location), fleet=nodes) as service:
        yield Runtime(service)
