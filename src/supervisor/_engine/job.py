"""A running command, as its user sees it. It knows no event loop: all waiting is its link's."""

import os
import re
import signal as signals
import time
from dataclasses import dataclass
from typing import Any, Generic, Protocol, Self, cast

from supervisor._common import checks, codes
from supervisor._engine.model.capture import decode_prefix, decode_replacing
from supervisor._engine.model.options import Spec, input_bytes
from supervisor._engine.model.verdict import ended_early, observe, quoted, result_or_raise
from supervisor._result import ExecResult, Output
from supervisor.errors import ExecError

CHUNK_BYTES = 64 * 1024


class JobLink(Protocol):
    async def ask(self, op: str, *arguments: Any) -> Any:
        """Run the method `op` of the job's `LocalJob`, wherever that is."""


@dataclass(frozen=True)
class JobOutput(Generic[Output]):
    """A piece of a job's output.

    Attributes:
        cursor: where the next piece starts, in bytes from the start of the output.
        dropped: bytes between the cursor that was asked for and `data` that are no longer kept.
        ended: the job is over, and nothing follows `data`.
        invalid_utf8: `data` has U+FFFD in place of bytes that are not UTF-8.
    """

    data: Output
    cursor: int
    dropped: int
    ended: bool
    invalid_utf8: bool


class Job(Generic[Output]):
    """A command that is running. One task at a time may read, while others do the rest.

    Attributes:
        pid, argv: of the command itself.
        dropped: bytes that `read` and `readline` have skipped, because they were no longer kept.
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
        """The output from `cursor` on, after up to `wait` seconds for some; `None` is no limit."""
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
                    f"{quoted(self._spec)} wrote bytes that are not UTF-8, at offset {start}. Start "
                    "it with errors='replace', or with text=False.",
                    offset=start,
                )
            if stopped_short:  # the next read raises
                raw, ended = data.encode(), False
        return JobOutput(data, start + len(raw), start - cursor, ended, invalid)

    async def read(self) -> Output:
        """The next chunk of output, as soon as there is one. Empty at the end."""
        while self._offset == len(self._unread) and not self._ended:
            self._store(await self.read_from(self._cursor, wait=None))
        return self._take(len(self._unread))

    async def readline(self) -> Output:
        """The next line, with its newline. Empty at the end. One over `max_bytes` is split."""
        return cast(Output, await self._line(None))

    def __aiter__(self) -> Self:
        """Its lines."""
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
        """Write to stdin, and wait until the pipe has taken it all."""
        await self._link.ask("write", input_bytes("data", data) or b"")

    async def close_stdin(self) -> None:
        await self._link.ask("close_stdin")

    async def signal(self, signal: int | str) -> None:
        """Send a signal, such as "SIGINT", to the command's process group, if it still runs."""
        number = getattr(signals.Signals, signal, None) if isinstance(signal, str) else signal
        if isinstance(number, bool) or not isinstance(number, int) or not 0 < number < signals.NSIG:
            raise checks.invalid(f"{signal!r} is not a signal. Give one such as 'SIGINT'.")
        await self._link.ask("signal", int(number))

    async def wait(self) -> ExecResult[Output]:
        """Wait until the job is over, and return or raise as `exec` would.

        It reads nothing, so a job with more than `max_bytes` unread waits for a reader.
        """
        return result_or_raise(self._spec, await self._link.ask("wait"))

    async def stop(self) -> ExecResult[Output]:
        """Stop it as a timeout would, and give its result, however it ended."""
        return observe(self._spec, await self._link.ask("stop"))

    async def poll(self) -> ExecResult[Output] | None:
        """Its result, however it ended, or `None` while anything of it runs."""
        outcome = await self._link.ask("poll")
        return None if outcome is None else observe(self._spec, outcome)

    async def listening_ports(self) -> list[int]:
        """The TCP ports on which the job, or any descendant, listens now."""
        return list(await self._link.ask("ports"))

    async def wait_for_port(self, port: int | None = None, *, timeout: float | None = 30) -> int:
        """Wait until the job itself listens on `port`, or on any, and return the port.

        `EXEC_FAILED` as soon as the job is over. After `EXEC_TIMEOUT` it is still running.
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
        """Read lines until one holds this text or matches this compiled pattern, and return it.

        It fails as `wait_for_port` does.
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
