"""Reads one output stream of a job. It works under any event loop, as its link does all waiting."""

import re
import time
from typing import Any, Generic, Protocol, Self, cast

from supervisor._common import checks, codes
from supervisor._engine.model.capture import decode_prefix, decode_replacing
from supervisor._engine.model.options import Spec
from supervisor._engine.model.verdict import ended_early, quoted
from supervisor._frozen import Frozen
from supervisor._result import Output
from supervisor.errors import ExecError

CHUNK_BYTES = 64 * 1024


class JobLink(Protocol):
    async def ask(self, op: str, *arguments: Any) -> Any:
        """Run the method `op` of the job's `EngineJob`, wherever that is."""


class JobOutput(Frozen, Generic[Output]):
    """A piece of a job's output, as `read_from` returns it.

    Attributes:
        data: Text in whole characters, or bytes if the job has `text=False`.
        cursor: Where the next piece starts, in bytes from the start of the output.
        dropped: How many bytes between the requested cursor and `data` are no longer kept.
        ended: Whether the job is over and nothing follows `data`.
        invalid_utf8: Whether `data` has U+FFFD in place of bytes that are not text.
    """

    data: Output
    cursor: int
    dropped: int
    ended: bool
    invalid_utf8: bool


class JobReader(Generic[Output]):
    """One output stream of a job. A `Job` is the reader of its stdout, and has one as `stderr`.

    Only one task at a time may read a stream.

    Attributes:
        dropped (int): How many bytes `read` and `readline` have skipped because they were no longer
            kept.
    """

    def __init__(self, link: JobLink, spec: Spec, stream: int) -> None:
        self._stream = stream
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
            ExecError: `EXEC_INVALID_UTF8` on reaching bytes that are not text, unless the job was
                started with `errors="replace"` or `text=False`.
        """
        asked = (checks.count("cursor", cursor), checks.count("max_bytes", max_bytes, 1))
        patience = None if wait is None else checks.seconds("wait", wait)
        return await self._read(*asked, patience, until_closed=False)

    async def _read(
        self, cursor: int, limit: int, wait: float | None, *, until_closed: bool = True
    ) -> JobOutput[Output]:
        if refusal := self._why_unreadable():
            raise checks.invalid(refusal)
        raw, start, ended = await self._link.ask(
            "read", self._stream, cursor, limit, wait, until_closed
        )
        data, invalid = raw, False
        if self._spec.text and self._spec.errors == "replace":
            data, invalid = decode_replacing(raw, whole=True)
        elif self._spec.text:
            data, stopped_short = decode_prefix(raw, whole=True)
            if stopped_short and not data:
                raise ExecError(
                    codes.EXEC_INVALID_UTF8,
                    f"{quoted(self._spec)} wrote bytes that are not {self._spec.encoding.upper()}, "
                    f"at offset {start}. Start it with errors='replace', or with text=False.",
                    offset=start,
                )
            if stopped_short:  # the next read raises
                raw, ended = data.encode(), False
        return JobOutput(data, start + len(raw), start - cursor, ended, invalid)

    def _why_unreadable(self) -> str | None:
        spec, name = self._spec, ("stdout", "stderr")[self._stream]
        if self._stream and (spec.merge_stderr or spec.pty):
            how = "without pty" if spec.pty else "with stderr='capture'"
            return f"The stderr of {quoted(spec)} is part of its stdout. Start it {how}."
        if not spec.captures(self._stream):
            return f"The {name} of {quoted(spec)} is redirected, so it cannot be read here."
        return None

    async def read(self) -> Output:
        """Read the next chunk of output, and wait if there is none yet.

        Returns:
            The chunk. It is empty only when all output has been read, and the job is over or has
                closed the stream.

        Raises:
            ExecError: `EXEC_INVALID_UTF8` on reaching bytes that are not text, unless the job was
                started with `errors="replace"` or `text=False`.
        """
        while self._offset == len(self._unread) and not self._ended:
            self._store(await self._read(self._cursor, CHUNK_BYTES, None))
        return self._take(len(self._unread))

    async def readline(self) -> Output:
        """Read the next line of output, and wait until it is complete.

        Returns:
            The line with its newline, or an empty value at the end of the output. A line that is
                longer than both `max_bytes` and 64 KiB comes in pieces.

        Raises:
            ExecError: `EXEC_INVALID_UTF8` on reaching bytes that are not text, unless the job was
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
            piece = await self._read(self._cursor, CHUNK_BYTES, wait)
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
            ExecError: `EXEC_FAILED` as soon as the job is over or has closed the stream, or
                `EXEC_TIMEOUT`, which leaves the job running.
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
        what = f"printed a line with {text!r}"
        if self._ended and not await self._link.ask("poll"):
            name = ("stdout", "stderr")[self._stream]
            message = f"{quoted(self._spec)} closed its {name} before it {what}.{hint}"
            raise ExecError(codes.EXEC_FAILED, message, closed=name)
        raise await self._not_ready(what, limit, hint)

    async def _not_ready(self, what: str, limit: float | None, hint: str = "") -> ExecError:
        if outcome := await self._link.ask("poll"):
            return ended_early(self._spec, outcome, f"{what}.{hint}")
        name = quoted(self._spec)
        message = f"{name} has not {what} after {limit:g} s, and is still running.{hint}"
        return ExecError(codes.EXEC_TIMEOUT, message)
