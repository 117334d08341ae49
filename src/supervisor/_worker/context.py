"""What a tool or a hook is given."""

import os
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from functools import cached_property
from pathlib import Path
from types import MappingProxyType
from typing import Any, Literal, Protocol, Unpack, overload

import trio

from supervisor._common import checks, codes
from supervisor._common.limits import PACKAGE_EXEC_BYTES, check_size
from supervisor._common.paths import expand_home
from supervisor._engine import ExecOptions, Executor, Job, Spec, StrPath, job_options, make_spec
from supervisor._result import ExecResult
from supervisor._worker.jobs import RemoteJobs
from supervisor.errors import ExecError, SupervisorError

_JOB_BUFFER_BYTES = 1024 * 1024


class RuntimeLink(Protocol):
    jobs: RemoteJobs

    async def run_command(self, call: int, spec: Spec) -> ExecResult[Any]: ...

    def report_progress(
        self, call: int, done: float | None, total: float | None, message: str | None
    ) -> None: ...


class Context(Executor):
    """One call's view of the runtime. The commands that it runs end with that call."""

    def __init__(
        self,
        link: RuntimeLink,
        call: int,
        name: str,
        workspace: Path,
        env: dict[bytes, bytes],
        key: str | None = None,
    ) -> None:
        self._link = link
        self._call = call
        self._name = name
        self._workspace = workspace
        self._env = env
        self._key = key
        self._open = True
        self._refused = False

    @property
    def workspace(self) -> Path:
        """The workspace's real path."""
        return self._workspace

    @property
    def key(self) -> str | None:
        """The caller's key for this call, if it gave one. Pass it on to what does the work."""
        return self._key

    @cached_property
    def env(self) -> Mapping[str, str]:
        """The calling client's environment; in hooks and under `serve`, the runtime's."""
        return MappingProxyType({os.fsdecode(k): os.fsdecode(v) for k, v in self._env.items()})

    @cached_property
    def log(self) -> Any:
        """A structlog logger that writes to the package's log: `ctx.log.info("hit", path=p)`."""
        import structlog

        processors: list[Any] = [
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso", utc=True),
            structlog.processors.format_exc_info,
            structlog.processors.LogfmtRenderer(key_order=["timestamp", "level", "at", "event"]),
        ]
        return structlog.wrap_logger(structlog.PrintLogger(), processors).bind(at=self._name)

    def path(self, path: StrPath) -> Path:
        """The absolute path, with symlinks resolved. Raises `OUTSIDE_WORKSPACE` if it leaves."""
        try:
            resolved = Path(os.path.realpath(self._workspace / expand_home(path, self._workspace)))
            # After a symlink loop `realpath` stops resolving, so `loop/../link` could get out.
            settled = resolved == Path(os.path.realpath(resolved))
        except (TypeError, ValueError) as error:
            raise checks.invalid(f"{path!r} is not a path: {error}.") from None
        if not (settled and resolved.is_relative_to(self._workspace)):
            raise SupervisorError(
                codes.OUTSIDE_WORKSPACE,
                f"{os.fspath(path)!r} leads outside the workspace. Give a path inside "
                f"{self._workspace}.",
            )
        return resolved

    async def progress(
        self,
        done: float | str | None = None,
        total: float | None = None,
        message: str | None = None,
    ) -> None:
        """Tell the caller how far the call is: `progress(3, 10, "linking")`, or just a message.

        Reports are advisory: one is dropped when the caller is not keeping up.
        """
        if isinstance(done, str):
            done, message = None, done
        if not all(number is None or _is_finite(number) for number in (done, total)):
            raise checks.invalid(f"Progress is told in numbers, not {done!r} of {total!r}.")
        if self._open:
            text = (
                None if message is None else str(message)[:1000].encode(errors="replace").decode()
            )
            self._link.report_progress(self._call, _float(done), _float(total), text)
        await trio.lowlevel.checkpoint()

    @property
    def jobs(self) -> Mapping[str, Job[Any]]:
        """The jobs from `start_job`, by name, oldest first. The latest that have ended stay too."""
        return MappingProxyType(dict(self._link.jobs.named))

    @overload
    async def start_job(
        self,
        name: str,
        argv: Sequence[StrPath],
        *,
        text: Literal[True] = True,
        **options: Unpack[ExecOptions],
    ) -> Job[str]: ...

    @overload
    async def start_job(
        self,
        name: str,
        argv: Sequence[StrPath],
        *,
        text: Literal[False],
        **options: Unpack[ExecOptions],
    ) -> Job[bytes]: ...

    async def start_job(self, name: str, argv: Sequence[StrPath], **options: Any) -> Job[Any]:
        """Start a job that outlives this call, and ends with this generation of the package.

        It is never held back: its last `tail_bytes` (1 MiB) of output are kept for `read_from`, and
        `errors` is "replace". `CONFLICT` if a job of that name is running.
        """
        if not (isinstance(name, str) and 0 < len(name) <= 100 and name.isprintable()):
            raise checks.invalid(f"A job's name is 1 to 100 printable characters, not {name!r}.")
        if options.get("tail_bytes") is None:
            options["tail_bytes"] = _JOB_BUFFER_BYTES
        spec = await self._admit(argv, job_options({"errors": "replace", **options}))
        return await self._link.jobs.start_named(self._call, name, spec)

    @asynccontextmanager
    async def _start(self, argv: object, options: Mapping[str, Any]) -> AsyncIterator[Job[Any]]:
        async with self._link.jobs.scoped(self._call, await self._admit(argv, options)) as job:
            yield job

    async def _exec(self, argv: object, options: Mapping[str, Any]) -> ExecResult[Any]:
        return await self._link.run_command(self._call, await self._admit(argv, options))

    async def _admit(self, argv: object, options: Mapping[str, Any]) -> Spec:
        spec = make_spec(argv, options, base_cwd=bytes(self._workspace), base_env=self._env)
        kept = spec.max_bytes + 2 * (spec.tail_bytes or 0)
        what = "max_bytes, with both tails," if spec.tail_bytes else "max_bytes"
        check_size(what, kept, PACKAGE_EXEC_BYTES, "Write the output to a file.")
        check_size("The input", len(spec.input or b""), PACKAGE_EXEC_BYTES, "Pass it in a file.")
        if self._open:
            return spec
        # The first refusal comes even in a cancelled handler, which should learn why its
        # clean-up did not run. A loop that retries meets its cancellation.
        if self._refused:
            await trio.lowlevel.checkpoint()
        self._refused = True
        raise ExecError(
            codes.EXEC_DISPOSED,
            f"{self._name} can run no more commands: its call has ended, or it is being disposed.",
        )

    def _close(self) -> None:
        self._open = False


def _is_finite(number: object) -> bool:
    return isinstance(number, int | float) and abs(number) < 1e300


def _float(number: float | None) -> float | None:
    return None if number is None else float(number)
