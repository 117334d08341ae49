"""The public `Job` class. It works under any event loop, because its link does all waiting."""

import os
import re
import signal as signals
import time
from typing import Any, Generic, Protocol, Self, cast

from supervisor._common import checks, codes
from supervisor._engine.model.capture import decode_prefix, decode_replacing
from supervisor._engine.model.options import Spec, input_bytes
from supervisor._engine.model.verdict import ended_early, observe, quoted, result_or_raise
from supervisor._frozen import Frozen
from supervisor._result import ExecResult, Output
from supervisor.errors import ExecError

CHUNK_BYTES = 64 * 1024


class JobLink(Protocol):
    async def ask(self, op: str, *arguments: Any) -> Any:
        """Run the method `op` of the job's `LocalJob`, wherever that is."""


class JobOutput(Frozen, Generic[Output]):
    """A piece of a job's output, as `read_from` returns it.

    Attributes:
        data: Text in whole characters, or bytes if the job has `text=False`.
        cursor: Where the next piece starts, in bytes from the start of the output.
        dropped: How many bytes between the requested cursor and `data` are no longer kept.
        ended: Whether the job is over and nothing follows `data`.
        invalid_utf8: Whether `data` has U+FFFD in place of bytes that are not UTF-8.
    """

    data: Output
    cursor: int
    dropped: int
    ended: bool
    invalid_utf8: bool


class Job(Generic[Output]):
    """A program that runs beside your code. Get one from `start`.

    Only one task at a time may read its output. Other tasks may call the other methods meanwhile.

    Attributes:
        pid (int): The process id of the program itself.
        argv (tuple[str, ...]): The program and its arguments.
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
        self.pid = pid
        self.argv = tuple(map(os.fsdecode, spec.argv))
        self.dropped = 0
        self._link = link
        self._spec = spec
        self._cursor = 0
        self._unread: Any = "" if spec.text else b""
        self._offset = 0  # into `_unread`, so that many short lines cost no copies
        self._ended = False

    async def read_from(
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
        asked = (checks.count("cursor", cursor), checks.count("max_bytes", max_bytes, 1))
        patience = None if wait is None else checks.seconds("wait", wait)
        raw, start, ended = await self._link.ask("read", *asked, patience)
        data, invalid = raw, False
        if self._spec.text and self._spec.errors == "replace":
            data, invalid = decode_replacing(raw, whole=True)
        elif self._spec.text:
            data, stopped_short = decode_prefix(raw, whole=True)
            if stopped_short and not data:
                raise ExecError(
                    codes.EXEC_INVALID_UTF8,
                    f"{quoted(self._spec)} wrote bytes that are not UTF-8, at offset {start}. "
                    "Start it with errors='replace', or with text=False.",
                    offset=start,
                )
            if stopped_short:  # the next read raises
                raw, ended = data.encode(), False
        return JobOutput(data, start + len(raw), start - cursor, ended, invalid)

    async def read(self) -> Output:
        """Read the next chunk of output, and wait if there is none yet.

        Returns:
            The chunk. It is empty only when the job is over and all output has been read.

        Raises:
            ExecError: `EXEC_INVALID_UTF8` on reaching bytes that are not UTF-8, unless the job was
                started with `errors="replace"` or `text=False`.
        """
        while self._offset == len(self._unread) and not self._ended:
            self._store(await self.read_from(self._cursor, wait=None))
        return self._take(len(self._unread))

    async def readline(self) -> Output:
        """Read the next line of output, and wait until it is complete.

        Returns:
            The line with its newline, or an empty value at the end of the output. A line that is
                longer than both `max_bytes` and 64 KiB comes in pieces.

        Raises:
            ExecError: `EXEC_INVALID_UTF8` on reaching bytes that are not UTF-8, unless the job was
                started with `errors="replace"` or `text=False`.
        """
        return cast(Output, await self._line(None))

    def __aiter__(self) -> Self:
        """Iterate over the lines of output, as `readline` gives them."""
        return self

    async def __anext__(self) -> Output:
        if line := await self.readline():
            return line
        raise StopAsyncIteration

    async def _line(self, deadline: float | None) -> Output | None:
        newline = "\n" if self._spec.text else b"\n"
        while (end := self._unread.find(newline, self._offset)) < 0:
            begun = len(self._unread) - self._offset
            if self._ended or begun >= max(self._spec.max_bytes, CHUNK_BYTES):
                return self._take(len(self._unread))
            wait = None if deadline is None else deadline - time.monotonic()
            if wait is not None and wait <= 0:
                return None
            piece = await self.read_from(self._cursor, wait=wait)
            if piece.dropped and begun:  # the rest of this line is lost; the piece is read again
                return self._take(len(self._unread))
            self._store(piece)
        return self._take(end + 1)

    def _store(self, piece: JobOutput[Output]) -> None:
        self._unread, self._offset = self._unread[self._offset :] + piece.data, 0
        self._cursor, self._ended = piece.cursor, piece.ended
        self.dropped += piece.dropped

    def _take(self, end: int) -> Output:
        start, self._offset = self._offset, end
        return cast(Output, self._unread[start:end])

    async def write(self, data: str | bytes) -> None:
        """Write to the job's stdin, and wait until the pipe has taken all of it.

        Interrupting the wait does not take the data back.

        Args:
            data: Bytes, or text to encode as UTF-8.

        Raises:
            SupervisorError: `INVALID_ARGUMENT` if stdin has been closed.
            ExecError: `EXEC_FAILED` if the job ends first, or `BUSY` if too much earlier input is
                still waiting to be written.
        """
        await self._link.ask("write", input_bytes("data", data) or b"")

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
        number = getattr(signals.Signals, signal, None) if isinstance(signal, str) else signal
        if isinstance(number, bool) or not isinstance(number, int) or not 0 < number < signals.NSIG:
            raise checks.invalid(f"{signal!r} is not a signal. Give one such as 'SIGINT'.")
        await self._link.ask("signal", int(number))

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

        They get `SIGTERM`, and `SIGKILL` after the `grace`. Unread output can still be read.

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

    async def wait_for_line(
        self, pattern: Output | re.Pattern[Output], *, timeout: float | None = 30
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
        text = pattern.pattern if isinstance(pattern, re.Pattern) else pattern
        if not isinstance(text, type(self._unread)):
            raise checks.invalid(
                f"The pattern must be {type(self._unread).__name__}, as the output."
            )
        wanted = pattern if isinstance(pattern, re.Pattern) else re.compile(re.escape(pattern))
        limit = checks.time_limit("timeout", timeout)
        deadline = limit and time.monotonic() + limit
        last = None
        while line := await self._line(deadline):
            if wanted.search(line):
                return line
            last = line
        hint = f" Its last line was {last[-200:]!r}." if last else ""
        raise await self._not_ready(f"printed a line with {text!r}", limit, hint)

    async def _not_ready(self, what: str, limit: float | None, hint: str = "") -> ExecError:
        if outcome := await self._link.ask("poll"):
            return ended_early(self._spec, outcome, f"{what}.{hint}")
        name = quoted(self._spec)
        message = f"{name} has not {what} after {limit:g} s, and is still running.{hint}"
        return ExecError(codes.EXEC_TIMEOUT, message)
