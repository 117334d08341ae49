"""`Part`, a field of a result that says how complete it is, and `PartBuilder`, which makes one."""

import itertools
import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Generic, Literal, TypeVar, Unpack, get_args

from supervisor._common import checks, codes
from supervisor._engine import ExecOptions, Executor, StrPath
from supervisor._result import ExecResult
from supervisor.errors import ExecError

T = TypeVar("T")

State = Literal["signaled", "failed", "host_limited", "clipped", "lossy", "complete"]

_PRECEDENCE: tuple[State, ...] = get_args(State)
# These replace the errors' own messages, whose advice is meant for whoever chose the limit.
_STOPPED_FOR = {
    codes.EXEC_TIMEOUT: "",
    codes.EXEC_IDLE_TIMEOUT: " for writing nothing,",
    codes.EXEC_MEMORY_LIMIT: " for using too much memory,",
}
# Any other error concerns the whole call, not one of its fields.
_FIELD_ERRORS = (codes.EXEC_SPAWN, codes.EXEC_KEEPER_LOST, *_STOPPED_FOR)
_STDERR_QUOTED_BYTES = 500
_MAX_NOTES = 10


@dataclass(frozen=True)
class Part(Generic[T]):
    """A field of a tool's result that says how complete it is. Make one with `PartBuilder`.

    Its state is the first of these that applies:

    | state | meaning |
    |---|---|
    | `signaled` | A command was killed by a signal. |
    | `failed` | A command could not start, exited badly or was stopped, or a read failed. |
    | `host_limited` | A command wrote more than `max_bytes`. |
    | `clipped` | The tool's own limit left something out. |
    | `lossy` | Bytes that are not UTF-8 were replaced with U+FFFD. |
    | `complete` | Nothing is missing or replaced. |

    Attributes:
        state: One of the above.
        value: What was read, in any state. After `signaled` or `failed` it is `None` rather than
            empty.
        detail: A line for each thing that was lost, or `None` if nothing was.
    """

    state: State
    value: T | None = None
    detail: str | None = None


class PartBuilder:
    """Makes one `Part`. Each step notes what it lost, and `build` reports the worst of that.

    ```python
    @tool
    async def tags(ctx: Context, limit: int = 20) -> Part[list[str]]:
        part = PartBuilder()
        output = await part.run(ctx, ["git", "tag"])
        records = part.clip(part.split(output), limit, "limit")
        names, _ = part.decode(*[name for (name,) in records])
        return part.build(names)
    ```
    """

    def __init__(self) -> None:
        self._notes: dict[str, State] = {}
        self.result: ExecResult[bytes] | None = None
        """The result of the last `run`, or `None` if its command did not start."""

    @property
    def state(self) -> State:
        """The worst state that has been noted so far, or `"complete"`."""
        return min(self._notes.values(), key=_PRECEDENCE.index, default="complete")

    @property
    def broken(self) -> bool:
        """Whether the state so far is `signaled`, `failed` or `host_limited`."""
        return self.state in ("signaled", "failed", "host_limited")

    def note(self, state: State, detail: str) -> None:
        """Record a loss that none of the other methods knows of.

        Args:
            state: The state that applies because of it.
            detail: A sentence that says what was lost. The same sentence is kept only once.

        Raises:
            SupervisorError: `INVALID_ARGUMENT` if `state` is not one of the states of a `Part`.
        """
        if state not in _PRECEDENCE:
            raise checks.invalid(f"A part's state is one of {_PRECEDENCE}, not {state!r}.")
        detail = detail.encode(errors="backslashreplace").decode()  # it may quote a file's name
        self._notes[detail] = min(state, self._notes.get(detail, state), key=_PRECEDENCE.index)

    async def run(
        self,
        ctx: Executor,
        argv: Sequence[StrPath],
        *,
        ok_codes: Collection[int] = (0,),
        **options: Unpack[ExecOptions],
    ) -> bytes:
        """Run a command, and note how it ended instead of raising.

        A signal, a bad exit code, a limit that was reached and a failure to start are all noted.

        Args:
            ctx: The tool's context.
            argv: The program and its arguments.
            ok_codes: The exit codes that are no failure.
            **options: Those of `ctx.exec`, apart from `text`, `check` and `allow_truncated`.

        Returns:
            As much of the start of stdout as there was. A tail, if asked for, is in `result`.

        Raises:
            SupervisorError: For what concerns the whole call, such as `EXEC_CLEANUP`, `BUSY` or
                a wrong option.
        """
        options["allow_truncated"], options["check"] = True, False
        try:
            self.result = result = await ctx.exec(argv, text=False, **options)
        except ExecError as error:
            if error.code not in _FIELD_ERRORS:
                raise
            why = error.message
            if error.code in _STOPPED_FOR and error.result:
                when = f"{_STOPPED_FOR[error.code]} after {error.result.duration:.1f} s"
                why = f"{error.result.argv[0]} was stopped{when}."
            self.note("failed", f"{error.code}: {why}")
            self.result = error.result
            return error.result.stdout if error.result else b""
        program = os.path.basename(result.argv[0])
        stderr = result.stderr_tail or result.stderr
        stderr_end = stderr[-_STDERR_QUOTED_BYTES:].decode(errors="replace").strip()
        ending = f": {stderr_end}" if stderr_end else "."
        if result.ended == "signaled":
            self.note("signaled", f"{program} was killed by {result.signal}{ending}")
        elif result.ended == "exited" and result.code not in ok_codes:
            self.note("failed", f"{program} exited with {result.code}{ending}")
        kept = len(result.stdout) + len(result.stderr)
        if kept < result.stdout_bytes + result.stderr_bytes:
            self.note("host_limited", f"{program} wrote more than the host keeps, {kept} bytes.")
        if result.spill_truncated:
            self.note("host_limited", f"{program} wrote more than its spill file could take.")
        if result.output_held:
            self.note("failed", f"{program} left a process that held its output; some may be lost.")
        return result.stdout

    def split(self, output: bytes, record: bytes = rb"(.*?)\n") -> Iterator[tuple[bytes, ...]]:
        """Split output into records, lazily. By default each line is one.

        Whatever follows the last whole record is dropped and noted. That counts as a failure,
        unless the output is already known to be cut short.

        Args:
            output: What `run` returned.
            record: A regular expression for one record, including its terminator. `.` matches
                any byte.

        Yields:
            The groups of each record. A group that did not take part in the match is empty.
        """
        pattern = re.compile(record, re.DOTALL)
        position = 0
        while position < len(output):
            match = pattern.match(output, position)
            if match is None or match.end() == position:
                state = self.state if self.broken else "failed"
                self.note(state, "A record that was cut short or malformed was dropped.")
                return
            position = match.end()
            yield match.groups(b"")

    def clip(self, records: Iterable[T], limit: int, name: str) -> list[T]:
        """Keep the first records, and note `clipped` only if there is at least one more.

        Args:
            records: Any iterable. At most `limit + 1` items are taken from it.
            limit: How many to keep.
            name: What `detail` calls the limit, usually the name of the tool's parameter.

        Returns:
            At most `limit` records.

        Raises:
            SupervisorError: `INVALID_ARGUMENT` if `limit` is not a whole number, 0 or more.
        """
        remaining = iter(records)
        kept = list(itertools.islice(remaining, checks.count(name, limit)))
        for _ in itertools.islice(remaining, 1):
            self.note("clipped", f"There are more than {name}={limit}.")
        return kept

    def clip_text(self, text: bytes, limit: int, name: str) -> bytes:
        """Keep the start of a text, and note `clipped` if that is not all of it.

        Args:
            text: UTF-8 text.
            limit: How many bytes to keep at most.
            name: What `detail` calls the limit.

        Returns:
            The whole lines that fit or, if none does, the whole characters that fit.

        Raises:
            SupervisorError: `INVALID_ARGUMENT` if `limit` is not a whole number, 0 or more.
        """
        if len(text) <= checks.count(name, limit):
            return text
        end = text.rfind(b"\n", 0, limit) + 1
        if end:
            self.note("clipped", f"There are more than {name}={limit} bytes.")
            return text[:end]
        self.note("clipped", f"A line is longer than {name}={limit} bytes, and was cut.")
        end = limit
        while end > max(0, limit - 3) and text[end] & 0xC0 == 0x80:  # inside a character
            end -= 1
        return text[:end]

    def decode(self, *fields: bytes) -> tuple[list[str], bool]:
        """Decode the fields of one record as UTF-8, and note `lossy` if some are not.

        Args:
            *fields: The record's fields.

        Returns:
            The fields as text, and whether any bytes were replaced with U+FFFD.
        """
        try:
            return [field.decode() for field in fields], False
        except UnicodeDecodeError:
            self.note("lossy", "Bytes that are not UTF-8 text were replaced with U+FFFD.")
            return [field.decode(errors="replace") for field in fields], True

    def build(self, value: T | None) -> Part[T]:
        """Make the part, with the worst state that was noted and the ten worst notes.

        Args:
            value: What was read. After `signaled` or `failed`, an empty string, list or dict
                becomes `None`, so that it cannot be mistaken for "nothing was found".

        Returns:
            The finished `Part`.
        """
        notes = sorted(self._notes, key=lambda detail: _PRECEDENCE.index(self._notes[detail]))
        if len(notes) > _MAX_NOTES:
            notes[_MAX_NOTES:] = [f"And {len(notes) - _MAX_NOTES} more."]
        if self.state in ("signaled", "failed") and value in ("", [], {}):
            value = None
        return Part(self.state, value, "\n".join(notes) or None)
