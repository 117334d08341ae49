"""The `exec`, `pipeline` and `start` methods that supervisors and a tool's context share."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any, Literal, Unpack, overload

from supervisor._engine.job import Job
from supervisor._engine.model.options import ExecOptions, Stages, StrPath, job_options
from supervisor._result import ExecResult


class Executor(ABC):
    """Gives a class the typed and documented `exec`, `pipeline` and `start` methods."""

    @overload
    async def exec(
        self, argv: Sequence[StrPath], *, text: Literal[True] = True, **options: Unpack[ExecOptions]
    ) -> ExecResult[str]: ...

    @overload
    async def exec(
        self, argv: Sequence[StrPath], *, text: Literal[False], **options: Unpack[ExecOptions]
    ) -> ExecResult[bytes]: ...

    @overload
    async def exec(
        self, argv: Sequence[StrPath], *, text: bool, **options: Unpack[ExecOptions]
    ) -> ExecResult[Any]: ...

    async def exec(self, argv: Sequence[StrPath], **options: Any) -> ExecResult[Any]:
        """Run a program, and return once it and every process that it started are gone.

        They are also gone when this raises or is cancelled. The only exceptions are the error
        `EXEC_CLEANUP` and the option `daemons="keep"`. A non-zero exit code is not an error unless
        `check` is set. All times are in seconds.

        Args:
            argv: The program and its arguments. No shell is involved. A program name without a `/`
                is looked up in the command's own `PATH`.

        Keyword Args:
            cwd (str | PathLike | None): The folder to run in. The default is the caller's.
            env (Mapping[str, str | None] | None): Variables to add to the inherited environment. A
                value of `None` removes one.
            inherit_env (bool): `False` starts from an empty environment. Default: `True`.
            input (str | bytes | None): The data for stdin. Without it, stdin is `/dev/null`.
            timeout (float | None): How long it may run, not counting any wait for its turn. `None`
                sets no limit. Default: 60.
            linger (float): How long descendants get to end by themselves after the program has
                exited. Default: 0.25.
            grace (float): The longest wait between `stop_signal` and `SIGKILL`. Default: 2.
            max_bytes (int): How much of stdout and stderr together is kept. One byte more stops the
                command, unless `tail_bytes` or `spill` is set. Default: 1 MiB.
            allow_truncated (bool): Return a result marked `truncated`, instead of raising, for
                output that is too long or is not text. Default: `False`.
            text (bool): `False` gives the output as bytes. Default: `True`, which decodes it.
            check (bool): Raise `EXEC_FAILED` for a non-zero exit code, or for death by a signal
                that the supervisor did not send. Default: `False`.
            tail_bytes (int | None): Let it run on past `max_bytes`, and also keep this many bytes
                from the end of each stream.
            spill (str | PathLike | None): Let it run on past `max_bytes`, and write all output to
                this file. A relative path starts from the caller's folder, not from `cwd`.
            max_spill_bytes (int): The most that the spill file may hold. More stops the command,
                unless `tail_bytes` is set. Default: 1 GiB.
            merge_stderr (bool): Send stderr to stdout, in the order written. Default: `False`.
            errors (str): `"replace"` puts U+FFFD in place of bytes that are not text, and sets
                `invalid_utf8`. Default: `"strict"`.
            pty (bool): Run it on a terminal, which has one output stream. Default: `False`.
            pty_size (tuple[int, int]): The terminal's rows and columns. Default: `(24, 80)`.
            idle_timeout (float | None): Stop it after this long without output.
            max_memory (int | None): Stop it when its processes together use more than this many
                bytes. Memory is sampled, so a brief peak can pass unseen.
            network (str): `"loopback"` gives it a network of its own, with only a loopback
                interface. `"shared"` gives one such network to all of this owner's commands that
                ask for it. Default: `"host"`.
            sandbox (Sandbox | None): Confine it to the paths that this names.
            daemons (str): `"keep"` lets descendants that have left its process group live until
                their owner closes. Default: `"stop"`.
            stdin (str | Path | IO | int): `"inherit"`, `"null"`, or a file to read: a `Path`, an
                open file or a descriptor.
            stdout (str | Path | IO | int): The same, or `"tee"`, which shows and captures it. A
                `Path` is emptied first. Default: `"capture"`.
            stderr (str | Path | IO | int): As `stdout`.
            pass_fds (Collection[int | IO]): Further descriptors, which keep their numbers.
            encoding (str): Of text in and out. Default: `"utf-8"`.
            stop_signal (str | int): What its processes get before the grace. Default: `"SIGTERM"`.

        Returns:
            How the command ended, and its output.

        Raises:
            SupervisorError: `INVALID_ARGUMENT` for a bad `argv` or option.
            ExecError: With one of these codes. If the command ran, the error has its `result`.

                - `BUSY`: too many commands are already waiting.
                - `UNSUPPORTED_PLATFORM`: this machine refuses a system call that is needed.
                - `EXEC_SPAWN`: the program could not be started.
                - `EXEC_TIMEOUT`, `EXEC_IDLE_TIMEOUT`, `EXEC_MEMORY_LIMIT`, `EXEC_OUTPUT_LIMIT`: it
                  went past that limit.
                - `EXEC_INVALID_UTF8`: its output is not text in its `encoding`.
                - `EXEC_FAILED`: it failed, and `check` is set.
                - `EXEC_DISPOSED`: its owner is closing.
                - `EXEC_KEEPER_LOST`: it was stopped because a process that supervised it was
                  killed.
                - `EXEC_CLEANUP`: one of its processes may still be alive. This takes the place of
                  any other error, and of a cancellation.

        Example:
            ```python
            result = await runner.exec(["sort"], input="b\\na\\n", timeout=10, check=True)
            print(result.stdout.split())  # ['a', 'b']
            ```
        """
        return await self._exec(argv, options)

    @overload
    async def pipeline(
        self,
        stages: Sequence[Sequence[StrPath]],
        *,
        text: Literal[True] = True,
        **options: Unpack[ExecOptions],
    ) -> ExecResult[str]: ...

    @overload
    async def pipeline(
        self,
        stages: Sequence[Sequence[StrPath]],
        *,
        text: Literal[False],
        **options: Unpack[ExecOptions],
    ) -> ExecResult[bytes]: ...

    async def pipeline(
        self, stages: Sequence[Sequence[StrPath]], **options: Any
    ) -> ExecResult[Any]:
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
            result = await runner.pipeline([["seq", "1000000"], ["head", "-n", "2"]], check=True)
            print(result.stdout.split())  # ['1', '2']
            ```
        """
        return await self._exec(Stages(stages), options)

    @overload
    def start(
        self, argv: Sequence[StrPath], *, text: Literal[True] = True, **options: Unpack[ExecOptions]
    ) -> AbstractAsyncContextManager[Job[str]]: ...

    @overload
    def start(
        self, argv: Sequence[StrPath], *, text: Literal[False], **options: Unpack[ExecOptions]
    ) -> AbstractAsyncContextManager[Job[bytes]]: ...

    def start(
        self, argv: Sequence[StrPath], **options: Any
    ) -> AbstractAsyncContextManager[Job[Any]]:
        """Start a program as a job, which runs for the length of an `async with` block.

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
            async with runner.start(["cat"]) as job:
                await job.write("hello\\n")
                print(await job.readline(), end="")  # hello
            ```
        """
        return self._start(argv, job_options(options))

    @abstractmethod
    def _start(
        self, argv: object, options: Mapping[str, Any]
    ) -> AbstractAsyncContextManager[Job[Any]]: ...

    @abstractmethod
    async def _exec(self, argv: object, options: Mapping[str, Any]) -> ExecResult[Any]: ...
