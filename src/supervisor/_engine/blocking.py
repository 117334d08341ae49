"""The forms of `Job` and `Executor` whose methods block, for code that has no event loop."""

from abc import ABC, abstractmethod
from collections.abc import Coroutine, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from re import Pattern
from typing import Any, Generic, Literal, TypeVar, Unpack, overload

from supervisor._common.coroutines import run_without_loop
from supervisor._engine.job import CHUNK_BYTES, Job, JobOutput
from supervisor._engine.model.options import ExecOptions, StrPath, job_options
from supervisor._result import ExecResult, Output

T = TypeVar("T")


class BlockingJob(Generic[Output]):
    """A program that runs beside your code, with methods that block. Get one from `start`.

    Only one thread at a time may read its output. Ctrl-C in a method ends only that call, and
    leaving the block stops the job. This class is also available as `blocking.Job`.

    Attributes:
        pid (int): The process id of the program itself.
        argv (tuple[str, ...]): The program and its arguments.
        dropped (int): How many bytes `read` and `readline` have skipped because they were no longer
            kept.

    Example:
        ```python
        with runner.start(["seq", "3"]) as job:
            for line in job:
                print(line, end="")
            result = job.wait()
        ```
    """

    def __init__(self, job: Job[Output]) -> None:
        self._job: Job[Output] = job
        self.pid = job.pid
        self.argv = job.argv

    def _run(self, method: Coroutine[Any, Any, T]) -> T:
        return run_without_loop(method)

    @property
    def dropped(self) -> int:
        """How many bytes `read` and `readline` have skipped because they were no longer kept."""
        return self._job.dropped

    def read_from(
        self, cursor: int = 0, *, max_bytes: int = CHUNK_BYTES, wait: float | None = 0
    ) -> JobOutput[Output]:
        """Read the output from a given position, independently of `read` and `readline`.

        Unless the job has `tail_bytes`, this frees the output before `cursor`.

        Args:
            cursor: Where to start, in bytes from the start of the output. To continue, pass the
                `cursor` of the last piece.
            max_bytes: The most to return. It is raised to 4 if it is less, to fit any character.
            wait: How many seconds to wait if there is no output yet. `None` sets no limit.

        Returns:
            The next piece of output. Its `data` is empty if none came in time.

        Raises:
            SupervisorError: `INVALID_ARGUMENT` if `cursor` is past the end of the output.
            ExecError: `EXEC_INVALID_UTF8` on reaching bytes that are not UTF-8, unless the job was
                started with `errors="replace"` or `text=False`.
        """
        return self._run(self._job.read_from(cursor, max_bytes=max_bytes, wait=wait))

    def read(self) -> Output:
        """Read the next chunk of output, and wait if there is none yet.

        Returns:
            The chunk. It is empty only when the job is over and all output has been read.

        Raises:
            ExecError: `EXEC_INVALID_UTF8` on reaching bytes that are not UTF-8, unless the job was
                started with `errors="replace"` or `text=False`.
        """
        return self._run(self._job.read())

    def readline(self) -> Output:
        """Read the next line of output, and wait until it is complete.

        Returns:
            The line with its newline, or an empty value at the end of the output. A line that is
                longer than both `max_bytes` and 64 KiB comes in pieces.

        Raises:
            ExecError: `EXEC_INVALID_UTF8` on reaching bytes that are not UTF-8, unless the job was
                started with `errors="replace"` or `text=False`.
        """
        return self._run(self._job.readline())

    def __iter__(self) -> Iterator[Output]:
        """Iterate over the lines of output, as `readline` gives them."""
        while line := self.readline():
            yield line

    def write(self, data: str | bytes) -> None:
        """Write to the job's stdin, and wait until the pipe has taken all of it.

        Interrupting the wait does not take the data back.

        Args:
            data: Bytes, or text to encode as UTF-8.

        Raises:
            SupervisorError: `INVALID_ARGUMENT` if stdin has been closed.
            ExecError: `EXEC_FAILED` if the job ends first, or `BUSY` if too much earlier input is
                still waiting to be written.
        """
        self._run(self._job.write(data))

    def close_stdin(self) -> None:
        """End the job's input, after all that has been written. On a terminal, type Ctrl-D."""
        self._run(self._job.close_stdin())

    def signal(self, signal: int | str) -> None:
        """Send a signal to the job's process group. Do nothing if the program has exited.

        Args:
            signal: A number, or a name such as `"SIGINT"`.

        Raises:
            SupervisorError: `INVALID_ARGUMENT` if there is no such signal.
        """
        self._run(self._job.signal(signal))

    def wait(self) -> ExecResult[Output]:
        """Wait until the job is over and all of its processes are gone.

        This reads no output, so a job with more than `max_bytes` unread blocks until someone reads.

        Returns:
            The result. Its `stdout` is empty, because that stream goes to the job's reader.

        Raises:
            ExecError: What `exec` would raise, such as `EXEC_TIMEOUT`, or `EXEC_FAILED` with
                `check`. Having been stopped by `stop` is not an error.
        """
        return self._run(self._job.wait())

    def stop(self) -> ExecResult[Output]:
        """Stop the job, and wait until all of its processes are gone.

        They get `SIGTERM`, and `SIGKILL` after the `grace`. Unread output can still be read.

        Returns:
            The result, however the job ended.

        Raises:
            ExecError: `EXEC_CLEANUP` if one of its processes may still be alive.
        """
        return self._run(self._job.stop())

    def poll(self) -> ExecResult[Output] | None:
        """Check whether the job is over, without waiting for it.

        Returns:
            The result, however the job ended, or `None` while any of its processes runs.

        Raises:
            ExecError: `EXEC_CLEANUP` if one of its processes may still be alive.
        """
        return self._run(self._job.poll())

    def listening_ports(self) -> list[int]:
        """Find the TCP ports on which the job or any of its descendants listens now.

        Returns:
            The ports, in ascending order.

        Raises:
            SupervisorError: `UNAVAILABLE` if `/proc` hides a process of the job that may be
                listening, or if there are too few descriptors or threads to look.
        """
        return self._run(self._job.listening_ports())

    def wait_for_port(self, port: int | None = None, *, timeout: float | None = 30) -> int:
        """Wait until the job or one of its descendants listens on a TCP port.

        It makes no connection, and another program's listener does not count.

        Args:
            port: The port to wait for. `None` accepts any.
            timeout: How many seconds to wait. `None` sets no limit.

        Returns:
            The port.

        Raises:
            ExecError: `EXEC_FAILED` as soon as the job is over, or `EXEC_TIMEOUT`, which leaves the
                job running.
            SupervisorError: `UNAVAILABLE`, as for `listening_ports`.
        """
        return self._run(self._job.wait_for_port(port, timeout=timeout))

    def wait_for_line(
        self, pattern: Output | Pattern[Output], *, timeout: float | None = 30
    ) -> Output:
        """Read lines until one matches. The lines before it are discarded.

        Args:
            pattern: Text that the line must contain, or a compiled pattern to search it for. Use
                bytes if the job has `text=False`.
            timeout: How many seconds to wait. `None` sets no limit.

        Returns:
            The line that matched.

        Raises:
            ExecError: `EXEC_FAILED` as soon as the job is over, or `EXEC_TIMEOUT`, which leaves the
                job running.
        """
        return self._run(self._job.wait_for_line(pattern, timeout=timeout))


class BlockingExecutor(ABC):
    """Gives a class the typed and documented `exec` and `start` methods that block."""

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

                - `timeout` defaults to `None`, and `merge_stderr` to `True`.
                - Stdin stays open for `write`, unless `input` is given.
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
