"""The form of `Executor` whose methods block, for code that has no event loop."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, Literal, Unpack, overload

from supervisor._engine.blocking_job import BlockingJob
from supervisor._engine.model.options import ExecOptions, Stages, StrPath, job_options
from supervisor._result import ExecResult


class BlockingExecutor(ABC):
    """Gives a class the typed and documented `exec`, `pipeline` and `start` methods that block."""

    @overload
    def exec(
        self, argv: Sequence[StrPath], *, text: Literal[True] = True, **options: Unpack[ExecOptions]
    ) -> ExecResult[str]: ...

    @overload
    def exec(
        self, argv: Sequence[StrPath], *, text: Literal[False], **options: Unpack[ExecOptions]
    ) -> ExecResult[bytes]: ...

    def exec(self, argv: Sequence[StrPath], **options: Any) -> ExecResult[Any]:
        """Run a program, and return once it and every process that it started are gone.

        They are also gone when this raises, even for Ctrl-C or a cancelled call. The only
        exceptions are the error `EXEC_CLEANUP` and the option `daemons="keep"`. A second Ctrl-C
        skips the rest of the grace.

        Args:
            argv: The program and its arguments. No shell is involved.
            **options: The options of `supervisor.exec.Supervisor.exec`, such as `timeout` (60
                seconds by default), `cwd`, `env`, `input`, `check` and `text`.

        Returns:
            How the command ended, and its output.

        Raises:
            SupervisorError: `INVALID_ARGUMENT` for a bad `argv` or option.
            ExecError: The command could not start, went past a limit, or failed with `check` set.
                The codes are those of `supervisor.exec.Supervisor.exec`.
        """
        return self._exec(argv, options)

    @overload
    def pipeline(
        self,
        stages: Sequence[Sequence[StrPath]],
        *,
        text: Literal[True] = True,
        **options: Unpack[ExecOptions],
    ) -> ExecResult[str]: ...

    @overload
    def pipeline(
        self,
        stages: Sequence[Sequence[StrPath]],
        *,
        text: Literal[False],
        **options: Unpack[ExecOptions],
    ) -> ExecResult[bytes]: ...

    def pipeline(self, stages: Sequence[Sequence[StrPath]], **options: Any) -> ExecResult[Any]:
        """Run programs with each one's stdout joined to the next one's stdin, and no shell.

        The pipeline takes one slot and has one deadline. It fails if any stage does, unless that
        stage was ended by `SIGPIPE` after the next one had stopped reading.

        Args:
            stages: The `argv` of each program, up to 64.
            **options: The options of `exec`, except `pty` and `daemons`. `input` and `stdin` are
                for the first stage. `stdout`, `merge_stderr`, `spill` and `idle_timeout` are for
                the last. The others apply to each stage.

        Returns:
            The last stage's output, the code of the last stage that failed, and in `stages` a
                result for each.

        Raises:
            SupervisorError: `INVALID_ARGUMENT` for a bad stage or option.
            ExecError: What `exec` would raise for one of the stages.

        Example:
            ```python
            result = runner.pipeline([["seq", "1000000"], ["head", "-n", "2"]], check=True)
            print(result.stdout.split())  # ['1', '2']
            ```
        """
        return self._exec(Stages(stages), options)

    @overload
    def start(
        self, argv: Sequence[StrPath], *, text: Literal[True] = True, **options: Unpack[ExecOptions]
    ) -> AbstractContextManager[BlockingJob[str]]: ...

    @overload
    def start(
        self, argv: Sequence[StrPath], *, text: Literal[False], **options: Unpack[ExecOptions]
    ) -> AbstractContextManager[BlockingJob[bytes]]: ...

    def start(
        self, argv: Sequence[StrPath], **options: Any
    ) -> AbstractContextManager[BlockingJob[Any]]:
        """Start a program as a job, which runs for the length of a `with` block.

        Leaving the block stops the job, and waits until every process that it started is gone. That
        does not raise for the way in which the job ended. Call `wait` on the job for that.

        Args:
            argv: The program and its arguments, as for `exec`.
            **options: The options of `exec`, with these differences:

                - `timeout` defaults to `None`.
                - `merge_stderr` defaults to `True`, unless `stderr` is given.
                - Stdin stays open for `write`, unless `input` or `stdin` is given.
                - `max_bytes` bounds the unread output. Past it, the job blocks until you read.
                - With `tail_bytes` the job never blocks, and only that much of the newest output is
                  kept. Use this for a server whose output nobody reads.

        Returns:
            A context manager that gives the job once its program has started.

        Raises:
            SupervisorError: `INVALID_ARGUMENT` for a bad `argv` or option.
            ExecError: On entering the block, `EXEC_SPAWN` if the program could not be started,
                `BUSY` if too many jobs are running, or `EXEC_DISPOSED` if its owner is closing. On
                leaving it, `EXEC_CLEANUP` if a process may still be alive.

        Example:
            ```python
            with runner.start(["cat"]) as job:
                job.write("hello\\n")
                print(job.readline(), end="")  # hello
            ```
        """
        return self._start(argv, job_options(options))

    @abstractmethod
    def _start(
        self, argv: object, options: Mapping[str, Any]
    ) -> AbstractContextManager[BlockingJob[Any]]: ...

    @abstractmethod
    def _exec(self, argv: object, options: Mapping[str, Any]) -> ExecResult[Any]: ...
