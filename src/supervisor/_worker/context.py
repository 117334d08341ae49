"""`Context`, the `ctx` of an `async def`."""

import os
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from types import MappingProxyType
from typing import Any, Literal, Unpack, overload

from supervisor._common import checks, codes
from supervisor._common.limits import PACKAGE_EXEC_BYTES, check_size
from supervisor._engine import (
    ExecOptions,
    Executor,
    Job,
    Spec,
    StrPath,
    check_options,
    job_options,
    spec_of,
)
from supervisor._result import ExecResult
from supervisor._worker.base_context import BaseContext
from supervisor._worker.link import RuntimeLink
from supervisor._worker.schedulers import current_scheduler
from supervisor.errors import ExecError

_OWN_PATHS = ("/dev/std", "/dev/fd/", "/proc/self/")
_JOB_BUFFER_BYTES = 1024 * 1024


class Context(BaseContext, Executor):
    """The `ctx` of a tool or a hook that is an `async def`. The worker makes one for each call.

    Commands from `exec` and `start` belong to the call. However the call ends, they are gone before
    its caller hears of it, and from then on starting another raises `EXEC_DISPOSED`, even in a
    `finally` block. They run in the workspace, with the environment `env`, unless told otherwise.

    A command's `input` may be at most 128 MiB, and so may its `max_bytes` together with both tails.
    More raises `TOO_LARGE`.
    """

    def __init__(
        self,
        link: RuntimeLink,
        call: int,
        name: str,
        workspace: Path,
        env: dict[bytes, bytes],
        key: str | None = None,
    ) -> None:
        super().__init__(link, name, workspace, env, key)
        self._call = call
        self._open = True
        self._is_cancelled = False
        self._has_refused = False

    async def progress(
        self,
        done: float | str | None = None,
        total: float | None = None,
        message: str | None = None,
    ) -> None:
        """Tell the caller how far the call has come.

        A report is dropped if the caller is not listening, or is not keeping up.

        ```python
        await ctx.progress(3, 10, "linking")
        await ctx.progress("waiting for the server")
        ```

        Args:
            done: How much is done, in any unit. A string here is taken as the message.
            total: How much there is to do, if that is known.
            message: What is happening. Only its first 1000 characters are sent.

        Raises:
            SupervisorError: `INVALID_ARGUMENT` if `done` or `total` is not a finite number.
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
        await current_scheduler().checkpoint()

    @property
    def jobs(self) -> Mapping[str, Job[Any]]:
        """A snapshot of the jobs from `start_job`, by name, oldest first.

        A job that has ended stays until its name is used again, or until there are more than 64.
        """
        return MappingProxyType(self._link.jobs.named)

    @overload
    async def start_job(
        self,
        name: str,
        argv: Sequence[StrPath],
        *,
        label: str = "",
        text: Literal[True] = True,
        **options: Unpack[ExecOptions],
    ) -> Job[str]: ...

    @overload
    async def start_job(
        self,
        name: str,
        argv: Sequence[StrPath],
        *,
        label: str = "",
        text: Literal[False],
        **options: Unpack[ExecOptions],
    ) -> Job[bytes]: ...

    async def start_job(
        self, name: str, argv: Sequence[StrPath], *, label: str = "", **options: Any
    ) -> Job[Any]:
        """Start a job that outlives this call. Later calls find it in `jobs`.

        The job belongs to the generation, which is the running instance of this version. It is
        stopped when the version is replaced, stopped or removed, when its worker dies, and when the
        runtime ends. Nothing restarts it, but later generations find it in `past_jobs`.

        It is never held back for want of a reader. The last `tail_bytes` of its output are kept,
        and each caller can read them with `Job.read_from` and a cursor of its own.

        ```python
        job = await ctx.start_job("web", ["python3", "-um", "http.server", "0"])
        port = await job.wait_for_port()
        ```

        Args:
            name: 1 to 100 printable characters.
            argv: The program and its arguments. No shell reads them.
            label: What `past_jobs` will say of it, since the arguments are not stored.
            **options: Those of `start`, except that `tail_bytes` defaults to 1 MiB and `errors`
                to `"replace"`.

        Returns:
            The running job.

        Raises:
            SupervisorError: `CONFLICT` if a job of that name is still running, or
                `INVALID_ARGUMENT` for a wrong name or option.
            ExecError: `EXEC_SPAWN` if the program cannot start, `BUSY` if too many jobs are
                running, or `EXEC_DISPOSED` if this call has ended.
        """
        if not (isinstance(name, str) and 0 < len(name) <= 100 and name.isprintable()):
            raise checks.invalid(f"A job's name is 1 to 100 printable characters, not {name!r}.")
        if not isinstance(label, str):
            raise checks.invalid(f"A job's label is a string, not {label!r}.")
        label = label.encode(errors="backslashreplace").decode()
        spec = await self._checked_spec(argv, job_options({"errors": "replace", **options}))
        if spec.tail_bytes is None:
            spec = spec._replace(tail_bytes=_JOB_BUFFER_BYTES)
        return await self._link.jobs.start_named(self._call, name, spec, label)

    async def job_save_error(self, name: str) -> str | None:
        """Find out whether a job's output and end are being saved for `past_jobs`.

        Args:
            name: That of a job in `jobs`.

        Returns:
            Why the latest write failed, such as `"No space left on device"`, or `None`.

        Raises:
            SupervisorError: `NOT_FOUND` if there is no such job.
        """
        return await self._link.jobs.save_error(name)

    @asynccontextmanager
    async def _start(self, argv: object, options: Mapping[str, Any]) -> AsyncIterator[Job[Any]]:
        async with self._link.jobs.scoped(
            self._call, await self._checked_spec(argv, options)
        ) as job:
            yield job

    async def _exec(self, argv: object, options: Mapping[str, Any]) -> ExecResult[Any]:
        return await self._link.run_command(self._call, await self._checked_spec(argv, options))

    async def _checked_spec(self, argv: object, options: Mapping[str, Any]) -> Spec:
        _refuse_descriptors(options)
        words, checked = check_options(argv, options)
        if policy := checked.get("sandbox"):
            checked["sandbox"] = policy.with_paths_of(self._link.in_every_sandbox)
        spec = spec_of(words, checked, bytes(self._workspace), self._env)
        kept = (spec.max_bytes + 2 * (spec.tail_bytes or 0)) * max(len(spec.stages), 1)
        what = "max_bytes, with both tails," if spec.tail_bytes else "max_bytes"
        if spec.other_encoding:  # the output crosses from the runtime as UTF-8
            kept, what = 4 * kept, f"Four times {what}"
        what += " times the number of stages" * bool(spec.stages)
        check_size(what, kept, PACKAGE_EXEC_BYTES, "Write the output to a file.")
        check_size("The input", len(spec.input or b""), PACKAGE_EXEC_BYTES, "Pass it in a file.")
        if self._open:
            return spec
        # The first refusal is raised even in a cancelled tool, which should learn why its clean-up
        # did not run. Later ones check for cancellation, so that a retry loop ends.
        if self._has_refused:
            await current_scheduler().checkpoint(call_is_cancelled=self._is_cancelled)
        self._has_refused = True
        raise ExecError(
            codes.EXEC_DISPOSED,
            f"{self._name} can run no more commands: its call has ended, or it is being disposed.",
        )

    def _close(self) -> None:
        self._open = False

    def _cancel(self) -> None:
        self._open, self._is_cancelled = False, True


def _refuse_descriptors(options: Mapping[str, Any]) -> None:
    """The runtime starts a package's commands, and a worker's descriptors mean nothing there."""
    for name in ("stdin", "stdout", "stderr"):
        value = options.get(name)
        is_descriptor = isinstance(value, int) or hasattr(value, "fileno")
        is_alias = isinstance(value, os.PathLike) and os.fsdecode(value).startswith(_OWN_PATHS)
        if is_descriptor or is_alias or value in ("inherit", "tee"):
            raise checks.invalid(
                f"In a package, {name} cannot be {value!r}: the command runs under the runtime, "
                "which does not have this worker's descriptors. Pass a file's Path, or 'null'."
            )
    if options.get("pass_fds"):
        raise checks.invalid(
            "A package cannot use pass_fds: the command runs under the runtime, which does not "
            "have this worker's descriptors. Give the command a path instead."
        )


def _is_finite(number: object) -> bool:
    return isinstance(number, int | float) and abs(number) < 1e300


def _float(number: float | None) -> float | None:
    return None if number is None else float(number)
