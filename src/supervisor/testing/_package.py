"""One version, served by a private runtime for the length of a test."""

import contextlib
import tempfile
from collections.abc import AsyncIterator, Mapping, Sequence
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
    """The fixture could not be set up because of the machine, so the version is not to blame."""


class Provisions:
    """What all the tests of one run of pytest share. The gate hands its own over as a plugin."""

    def __init__(
        self, environments: str, values: Mapping[str, Any] = {}, secret_keys: Sequence[str] = ()
    ) -> None:
        self.environments = environments
        self.values = values
        self.secret_keys = secret_keys
        self.declared_secret: set[str] = set()  # the keys that a version has added to those
        self.versions: dict[bytes, bytes] = {}  # each source with its lock, so it is resolved once


class PackageUnderTest:
    """What the `package` fixture gives: one version of a package, running for one test.

    Import this class for type annotations. Only the fixture makes one.

    Attributes:
        workspace (Path): The package's workspace. It is empty at first, and is removed after the
            test.
    """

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
        """Call one of the package's tools, as `Runtime.call` does.

        Args:
            tool: The tool's name, with or without the package's in front.
            arguments: The tool's arguments by name, as JSON values or paths.
            timeout: Seconds that the call may take. Left out, it is the tool's own, or else 300.
                `None` means no limit.
            key: Makes it a keyed call, whose repeat gives the stored value.

        Returns:
            The tool's value, as JSON values: a dataclass arrives as a dict.

        Raises:
            SupervisorError: The error that the tool raised, or `TOOL_FAILED` for an exception of
                another kind. Also `NOT_FOUND`, `INVALID_ARGUMENT`, `CALL_TIMEOUT`, `WORKER_LOST`
                and the other errors of a call.
        """
        __tracebackhide__ = True
        name = tool if "." in tool else f"{self._name}.{tool}"
        try:
            return await self._runtime.call(name, arguments, timeout=timeout, key=key)
        except SupervisorError as error:
            raise error.with_traceback(None) from None  # our frames tell an author nothing


@contextlib.asynccontextmanager
async def served(
    file: Path, provisions: Provisions, settings: Mapping[str, Any]
) -> AsyncIterator[PackageUnderTest]:
    async with contextlib.AsyncExitStack() as stack:
        try:
            under_test = await _set_up(file, provisions, settings, stack)
        except (OSError, SupervisorError) as error:
            if isinstance(error, SupervisorError) and error.code not in _MACHINE_CODES:
                raise
            why = getattr(error, "message", error)
            raise MachineFault(codes.UNAVAILABLE, f"Cannot serve {file.name}: {why}") from None
        yield under_test


async def _set_up(
    file: Path,
    provisions: Provisions,
    settings: Mapping[str, Any],
    stack: contextlib.AsyncExitStack,
) -> PackageUnderTest:
    from supervisor._api.packages import StageRequest
    from supervisor._common.location import Location
    from supervisor._common.source import name_for
    from supervisor._common.version_source import read_version
    from supervisor._service import Caller, open_service
    from supervisor._store import Store
    from supervisor.runtime import Runtime

    name, (source, _) = name_for(file, None), read_version(file)
    scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix="package-"))
    workspace = Path(scratch, "workspace").resolve()
    workspace.mkdir()
    location = Location(workspace, Path(scratch, "state"))
    service = await stack.enter_async_context(
        open_service(
            lambda: Store(location),
            starters={},
            environments=provisions.environments,
            project=str(file.absolute().parent),
        )
    )
    runtime = Runtime(service)
    values = {**provisions.values, **settings}
    secrets = {k: values.pop(k) for k in provisions.secret_keys if isinstance(values[k], str)}
    if values or secrets:
        await runtime.config(name, values, secrets=secrets)
    request = StageRequest(name, provisions.versions.get(source, source))
    digest = (await service.handle(request, Caller("python"))).digest
    provisions.versions[source] = await service.store.run(service.store.blocking.load, name, digest)
    # Start it now. A failure at the first call would satisfy a test that expects an error.
    await runtime.promote(name, digest)
    state = await service.store.run(service.store.history.state_of, name)
    provisions.declared_secret |= state.settings.secret_keys
    return PackageUnderTest(runtime, name, workspace)
