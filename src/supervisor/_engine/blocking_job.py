"""The form of `Job` whose methods block, for code that has no event loop."""

from collections.abc import Coroutine, Iterator
from re import Pattern
from typing import Any, Generic, Protocol, TypeVar, cast

from supervisor._common.coroutines import run_without_loop
from supervisor._engine.job import Job
from supervisor._engine.job_reader import CHUNK_BYTES, JobOutput, JobReader
from supervisor._result import ExecResult, Output

T = TypeVar("T")


class _Runner(Protocol):
    def __call__(self, method: Coroutine[Any, Any, T], /) -> T: ...


class BlockingJobReader(Generic[Output]):
    """One output stream of a job. A job is the reader of its stdout, and has one as `stderr`."""

    def __init__(self, reader: JobReader[Output], run: _Runner) -> None:
        self._reader: JobReader[Output] = reader
        self._run = run

    @property
    def dropped(self) -> int:
        """How many bytes `read` and `readline` have skipped because they were no longer kept."""
        return self._reader.dropped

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
            ExecError: `EXEC_INVALID_UTF8` on reaching bytes that are not text, unless the job was
                started with `errors="replace"` or `text=False`.
        """
        return self._run(self._reader.read_from(cursor, max_bytes=max_bytes, wait=wait))

    def read(self) -> Output:
        """Read the next chunk of output, and wait if there is none yet.

        Returns:
            The chunk. It is empty only when all output has been read, and the job is over or has
                closed the stream.

        Raises:
            ExecError: `EXEC_INVALID_UTF8` on reaching bytes that are not text, unless the job was
                started with `errors="replace"` or `text=False`.
        """
        return self._run(self._reader.read())

    def readline(self) -> Output:
        """Read the next line of output, and wait until it is complete.

        Returns:
            The line with its newline, or an empty value at the end of the output. A line that is
                longer than both `max_bytes` and 64 KiB comes in pieces.

        Raises:
            ExecError: `EXEC_INVALID_UTF8` on reaching bytes that are not text, unless the job was
                started with `errors="replace"` or `text=False`.
        """
        return self._run(self._reader.readline())

    def __iter__(self) -> Iterator[Output]:
        """Iterate over the lines of output, as `readline` gives them."""
        while line := self.readline():
            yield line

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
            ExecError: `EXEC_FAILED` as soon as the job is over or has closed the stream, or
                `EXEC_TIMEOUT`, which leaves the job running.
        """
        return self._run(self._reader.wait_for_line(pattern, timeout=timeout))


class BlockingJob(BlockingJobReader[Output]):
    """A program that runs beside your code, with methods that block. Get one from `start`.

    Only one thread at a time may read its output. Ctrl-C in a method ends only that call, and
    leaving the block stops the job. This class is also available as `blocking.Job`.

    Attributes:
        pid (int): The process id of the program itself.
        argv (tuple[str, ...]): The program and its arguments.
        stderr: Reads its stderr, if it was started with `stderr="capture"` or `"tee"`. It has the
            methods with which the job reads its stdout. Unread stderr never holds the job back, so
            only its last `max_bytes` are kept, and more than that makes the result `truncated`.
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

    def __init__(self, job: Job[Output], run: _Runner = run_without_loop) -> None:
        super().__init__(cast(JobReader[Any], job), run)
        self.stderr: BlockingJobReader[Output] = BlockingJobReader(job.stderr, run)
        self._job: Job[Output] = job
        self.pid = job.pid
        self.argv = job.argv

    def write(self, data: str | bytes) -> None:
        """Write to the job's stdin, and wait until the pipe has taken all of it.

        Interrupting the wait does not take the data back.

        Args:
            data: Bytes, or text to encode with the job's `encoding`.

        Raises:
            SupervisorError: `INVALID_ARGUMENT` after `close_stdin`, or if stdin is redirected.
            ExecError: `EXEC_FAILED` if the job ends or closes its stdin first, or `BUSY` if too
                much earlier input is still waiting to be written.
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

        They get `stop_signal`, and `SIGKILL` after the `grace`. Unread output can still be read.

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
