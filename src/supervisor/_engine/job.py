"""The public `Job` class. It works under any event loop, because its link does all waiting."""

import codecs
import os

from supervisor._common import checks
from supervisor._engine.job_reader import JobLink, JobReader
from supervisor._engine.model.capture import STDERR, STDOUT
from supervisor._engine.model.options import Spec, encoded, text_or_bytes
from supervisor._engine.model.verdict import observe, result_or_raise
from supervisor._result import ExecResult, Output


class Job(JobReader[Output]):
    """A program that runs beside your code. Get one from `start`.

    Only one task at a time may read its output. Other tasks may call the other methods meanwhile.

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
        async with runner.start(["seq", "3"]) as job:
            async for line in job:
                print(line, end="")
            result = await job.wait()
        ```
    """

    def __init__(self, link: JobLink, spec: Spec, pid: int) -> None:
        super().__init__(link, spec, STDOUT)
        self.pid = pid
        self.argv = tuple(map(os.fsdecode, spec.argv))
        self.stderr: JobReader[Output] = JobReader(link, spec, STDERR)
        self._encoder = codecs.getincrementalencoder(spec.encoding)()

    async def write(self, data: str | bytes) -> None:
        """Write to the job's stdin, and wait until the pipe has taken all of it.

        Interrupting the wait does not take the data back.

        Args:
            data: Bytes, or text to encode with the job's `encoding`.

        Raises:
            SupervisorError: `INVALID_ARGUMENT` after `close_stdin`, or if stdin is redirected.
            ExecError: `EXEC_FAILED` if the job ends or closes its stdin first, or `BUSY` if too
                much earlier input is still waiting to be written.
        """
        given = text_or_bytes("data", data) or b""
        raw = encoded("data", given, self._encoder) if isinstance(given, str) else given
        await self._link.ask("write", raw)

    async def close_stdin(self) -> None:
        """End the job's input, after all that has been written. On a terminal, type Ctrl-D."""
        await self._link.ask("close_stdin")

    async def signal(self, signal: int | str) -> None:
        """Send a signal to the job's process group. Do nothing if the program has exited.

        Args:
            signal: A number, or a name such as `"SIGINT"`.

        Raises:
            SupervisorError: `INVALID_ARGUMENT` if there is no such signal.
        """
        await self._link.ask("signal", checks.signal_number("signal", signal))

    async def wait(self) -> ExecResult[Output]:
        """Wait until the job is over and all of its processes are gone.

        This reads no output, so a job with more than `max_bytes` unread blocks until someone reads.

        Returns:
            The result. Its `stdout` is empty, because that stream goes to the job's reader.

        Raises:
            ExecError: What `exec` would raise, such as `EXEC_TIMEOUT`, or `EXEC_FAILED` with
                `check`. Having been stopped by `stop` is not an error.
        """
        return result_or_raise(self._spec, await self._link.ask("wait"))

    async def stop(self) -> ExecResult[Output]:
        """Stop the job, and wait until all of its processes are gone.

        They get `stop_signal`, and `SIGKILL` after the `grace`. Unread output can still be read.

        Returns:
            The result, however the job ended.

        Raises:
            ExecError: `EXEC_CLEANUP` if one of its processes may still be alive.
        """
        return observe(self._spec, await self._link.ask("stop"))

    async def poll(self) -> ExecResult[Output] | None:
        """Check whether the job is over, without waiting for it.

        Returns:
            The result, however the job ended, or `None` while any of its processes runs.

        Raises:
            ExecError: `EXEC_CLEANUP` if one of its processes may still be alive.
        """
        outcome = await self._link.ask("poll")
        return None if outcome is None else observe(self._spec, outcome)

    async def listening_ports(self) -> list[int]:
        """Find the TCP ports on which the job or any of its descendants listens now.

        Returns:
            The ports, in ascending order.

        Raises:
            SupervisorError: `UNAVAILABLE` if `/proc` hides a process of the job that may be
                listening, or if there are too few descriptors or threads to look.
        """
        return list(await self._link.ask("ports"))

    async def wait_for_port(self, port: int | None = None, *, timeout: float | None = 30) -> int:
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
        if port is not None and not 0 < checks.count("port", port) < 2**16:
            raise checks.invalid(f"{port} is not a port. For any port, leave it out.")
        limit = checks.time_limit("timeout", timeout)
        if found := await self._link.ask("wait_for_port", port, limit):
            return int(found)
        raise await self._not_ready(f"listened on {f'port {port}' if port else 'a port'}", limit)
