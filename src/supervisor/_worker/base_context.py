"""The members that `Context` and `BlockingContext` share."""

import os
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from types import MappingProxyType
from typing import Any

from supervisor._common import checks, codes
from supervisor._common.paths import expand_home
from supervisor._engine import StrPath
from supervisor._worker.link import RuntimeLink
from supervisor._worker.past_jobs import PastJob
from supervisor.errors import SupervisorError


class BaseContext:
    """The members of a context that are never awaited."""

    _origin: tuple[str | None, str | None] = None, None  # the call's id, and its caller

    def __init__(
        self,
        link: RuntimeLink,
        name: str,
        workspace: Path,
        env: dict[bytes, bytes],
        key: str | None,
    ) -> None:
        self._link = link
        self._name = name
        self._workspace = workspace
        self._env = env
        self._key = key

    @property
    def workspace(self) -> Path:
        """The workspace's absolute path, with symlinks resolved."""
        return self._workspace

    @property
    def key(self) -> str | None:
        """The key that the caller gave this call, or `None`.

        Pass it on to the service that does the work, so that a `reconcile` lookup can ask for it.
        """
        return self._key

    @property
    def call_id(self) -> str | None:
        """The call's `id` in `supervisor calls`, or `None` in a hook."""
        return self._origin[0]

    @property
    def caller(self) -> str | None:
        """Who made the call, such as `"ada via mcp (some-agent)"`, or `None` in a hook.

        The last two parts are what the client says of itself, so do not grant rights by them.
        """
        return self._origin[1]

    @property
    def settings(self) -> Any:
        """The instance of the package's `@settings` class, or `None` if it has no such class.

        It stays the same for the life of the worker. A change of the settings starts a new one.
        """
        return self._link.settings

    @property
    def on_demand(self) -> bool:
        """Whether the runtime was started on demand, and so ends when its last client leaves."""
        return self._link.on_demand

    @property
    def past_jobs(self) -> Mapping[str, PastJob]:
        """The jobs that other generations started with `start_job`, by name, oldest first.

        It has the latest job of each name that is not in `jobs`, also from earlier runtimes. Each
        use reads the state folder, and gives a snapshot.
        """
        return MappingProxyType(self._link.past_jobs())

    @cached_property
    def env(self) -> Mapping[str, str]:
        """The calling client's environment, which is read-only and is never stored.

        In hooks, and under `supervisor serve`, it is the runtime's own environment.
        """
        return MappingProxyType({os.fsdecode(k): os.fsdecode(v) for k, v in self._env.items()})

    @cached_property
    def log(self) -> Any:
        """A structlog logger that writes to the package's log, which `supervisor logs` shows.

        ```python
        ctx.log.info("cache hit", path=path)
        ```
        """
        import structlog

        processors: list[Any] = [
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso", utc=True),
            structlog.processors.format_exc_info,
            structlog.processors.LogfmtRenderer(key_order=["timestamp", "level", "at", "event"]),
        ]
        return structlog.wrap_logger(structlog.PrintLogger(), processors).bind(at=self._name)

    def path(self, path: StrPath) -> Path:
        """Resolve a path that a caller gave, and make sure that it is inside the workspace.

        The path need not exist. A symlink that is made after this check is not seen.

        Args:
            path: Absolute, or relative to the workspace. A leading `~` is expanded, unless the
                workspace has an entry of that name.

        Returns:
            The absolute path, with symlinks resolved.

        Raises:
            SupervisorError: `OUTSIDE_WORKSPACE` if it leads out of the workspace, or
                `INVALID_ARGUMENT` if it is not a path.
        """
        try:
            resolved = Path(os.path.realpath(self._workspace / expand_home(path, self._workspace)))
            # After a symlink loop `realpath` stops resolving, so `loop/../link` could get out.
            is_fully_resolved = resolved == Path(os.path.realpath(resolved))
        except (TypeError, ValueError) as error:
            raise checks.invalid(f"{path!r} is not a path: {error}.") from None
        if not (is_fully_resolved and resolved.is_relative_to(self._workspace)):
            raise SupervisorError(
                codes.OUTSIDE_WORKSPACE,
                f"{os.fspath(path)!r} leads outside the workspace. Give a path inside "
                f"{self._workspace}.",
            )
        return resolved
