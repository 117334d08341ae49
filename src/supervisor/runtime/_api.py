"""The runtime, as a program in the same process sees it."""

import contextlib
import os
from collections.abc import AsyncIterator, Mapping
from types import EllipsisType
from typing import Any

from supervisor._common import checks
from supervisor._common.arguments import encode_arguments
from supervisor._common.location import Location
from supervisor._common.source import name_for, read_source
from supervisor._engine import StrPath, host_environment
from supervisor._service import (
    DRAIN_SECONDS,
    CallRequest,
    Changer,
    Core,
    Request,
    actor,
    open_core,
    resolve,
)
from supervisor._store import Store


class Runtime:
    """Get one from `open_runtime`. Any number of tasks may use it at once.

    A digest may be given as any unique prefix. A change that has begun runs to its end even if
    its caller is cancelled. After `shutdown` has begun, new work gets `SHUTTING_DOWN`.
    """

    def __init__(self, core: Core) -> None:
        self._core = core
        self._actor = actor("python")

    async def stage(self, path: StrPath, name: str | None = None) -> str:
        """Store a package's file and return its digest. Nothing of it runs.

        The file's stem names the package, unless `name` does.
        """
        if not isinstance(path, str | os.PathLike):
            raise checks.invalid(f"stage() takes a file's path, not {type(path).__name__}.")
        package = name_for(path, name)

        async def read_and_stage(changer: Changer) -> str:
            source = await self._core.services.in_store(read_source, path)
            return await changer.stage(package, source, Request(self._actor))

        return await self._core.change(read_and_stage)

    async def promote(
        self,
        package: str,
        digest: str,
        expect: str | None = None,
        *,
        reason: str | None = None,
        token: str | None = None,
    ) -> str:
        """Start a staged version and, if it comes up, make it active. Returns its full digest.

        Otherwise `CANDIDATE_REJECTED`, with the incumbent untouched. `CONFLICT` if `expect` is
        given and is not the active version. Under a contract it must first pass the gate, and
        under a hold it needs that hold's `token`.
        """
        request = Request(self._actor, reason, expect, token)
        switched = await self._core.change(lambda c: c.promote(package, digest, request))
        return switched.digest

    async def rollback(
        self,
        package: str,
        to: str | None = None,
        expect: str | None = None,
        *,
        reason: str | None = None,
        token: str | None = None,
    ) -> str:
        """Return to the previous working version, or to `to`, as `promote` would."""
        request = Request(self._actor, reason, expect, token)
        switched = await self._core.change(
            lambda c: c.rollback(package, to, request), is_remedy=True
        )
        return switched.digest

    async def call(
        self,
        tool: str,
        arguments: Mapping[str, Any] | None = None,
        *,
        timeout: float | EllipsisType | None = ...,
        key: str | None = None,
    ) -> Any:
        """Run `package.tool` and return its value. However it ends, its commands are gone.

        The timeout includes waiting. Left out, it is the tool's own, else 300 s; `None` is none.
        A repeat with the same `key` gives the stored value, or `OUTCOME_UNKNOWN`, and does not
        run the tool again unless that is declared safe.
        """
        encoded = encode_arguments(arguments)
        request = CallRequest(tool, encoded, [], host_environment(), self._actor, key)
        return (await self._core.call(request, timeout)).value()

    async def resolve(
        self, key: str, *, done: bool, value: Any = None, reason: str | None = None
    ) -> None:
        """Decide a keyed call whose outcome is unknown.

        If it was `done`, repeats give `value`. If not, the key is free and a repeat runs the tool.
        `BUSY` while the call may still be at work, and `CONFLICT` if it is known to be done.
        """
        await resolve(self._core, key, done, value, Request(self._actor, reason))

    async def shutdown(self, drain: float = DRAIN_SECONDS) -> None:
        """Refuse new work, finish every change, give calls `drain` seconds, and end all workers.

        Returns once no process of the runtime's remains, or raises `EXEC_CLEANUP`.
        """
        await self._core.shutdown(checks.seconds("drain", drain))


@contextlib.asynccontextmanager
async def open_runtime(workspace: StrPath, state: StrPath | None = None) -> AsyncIterator[Runtime]:
    """Open a workspace's runtime in this process. Leaving the block shuts it down.

    Raises `STATE_LOCKED` if another runtime holds the state folder.
    """
    checks.require_linux()
    location = Location(workspace, state)
    async with open_core(lambda: Store(location)) as core:
        yield Runtime(core)
