"""One version, served by a private runtime for the length of a test."""

import contextlib
import tempfile
from collections.abc import AsyncIterator, Mapping
from pathlib import Path
from types import EllipsisType
from typing import TYPE_CHECKING, Any

from supervisor._common import codes
from supervisor.errors import SupervisorError

# Every pytest on the machine imports this file, so the runtime is imported on use.
if TYPE_CHECKING:
    from supervisor.runtime import Runtime

_MACHINE_CODES = (codes.UNAVAILABLE, codes.STATE_WRITE_FAILED, codes.EXEC_SPAWN)


class MachineFault(SupervisorError):
    """The machine kept the fixture from being set up, which says nothing of the version."""


class PackageUnderTest:
    """What the `package` fixture gives. `workspace` is empty at first, and removed afterwards."""

    def __init__(self, runtime: "Runtime", name: str, workspace: Path) -> None:
        self.workspace = workspace
        self._runtime = runtime
        self._name = name

    async def call(
        self,
        tool: str,
        arguments: Mapping[str, Any] | None = None,
        *,
        timeout: float | EllipsisType | None = ...,
        key: str | None = None,
    ) -> Any:
        """As `Runtime.call`, but the tool's name needs no package in front."""
        __tracebackhide__ = True
        name = tool if "." in tool else f"{self._name}.{tool}"
        try:
            return await self._runtime.call(name, arguments, timeout=timeout, key=key)
        except SupervisorError as error:
            raise error.with_traceback(None) from None  # our frames tell an author nothing


@contextlib.asynccontextmanager
async def served(file: Path) -> AsyncIterator[PackageUnderTest]:
    async with contextlib.AsyncExitStack() as stack:
        try:
            under_test = await _set_up(file, stack)
        except (OSError, SupervisorError) as error:
            if isinstance(error, SupervisorError) and error.code not in _MACHINE_CODES:
                raise
            why = getattr(error, "message", error)
            raise MachineFault(codes.UNAVAILABLE, f"Cannot serve {file.name}: {why}") from None
        yield under_test


async def _set_up(file: Path, stack: contextlib.AsyncExitStack) -> PackageUnderTest:
    from supervisor._common.location import Location
    from supervisor._service import open_service
    from supervisor._store import Store
    from supervisor.runtime import Runtime

    scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix="package-"))
    workspace = Path(scratch, "workspace").resolve()
    workspace.mkdir()
    location = Location(workspace, Path(scratch, "state"))
    service = await stack.enter_async_context(open_service(lambda: Store(location), starters={}))
    runtime = Runtime(service)
    # Now, not at the first call: a test that expects an error must not pass on this one.
    await runtime.promote(file.stem, await runtime.stage(file))
    return PackageUnderTest(runtime, file.stem, workspace)
