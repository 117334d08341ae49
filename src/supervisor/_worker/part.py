"""A result field that says how complete it is, and a way to build one that cannot overstate it."""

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
# In place of the errors' advice, which is for whoever chose the limit.
_STOPPED_FOR = {
    codes.EXEC_TIMEOUT: "",
    codes.EXEC_IDLE_TIMEOUT: " for writing nothing,",
    codes.EXEC_MEMORY_LIMIT: " for using too much memory,",
}
# Any other error concerns the whole call, not one of its fields.
_FIELD_ERRORS = (codes.EXEC_SPAWN, codes.EXEC_KEEPER_LOST, *_STOPPED_FOR)
_STDERR_SHOWN_BYTES = 500
_NOTES_SHOWN = 10


@dataclass(frozen=True)
class Part(Generic[T]):
    """A value, and how complete it is. Unless `state` is "complete", `detail` says why not."""

    state: State
    value: T | None = None
    detail: str | None = None


class PartBuilder:
    """Makes one `Part`. Each step notes what it lost, and `build` reports the worst of it.

    part = PartBuilder()
    output = await part.run(ctx, ["ls", "--zero"])
    names = part.clip(part.split(output, rb"(.*?)\\0"), limit, "limit")
    texts, lossy = part.decode(*[name for (name,) in names])
    return part.build(texts)
    """

    def __init__(self) -> None:
        self._notes: dict[str, State] = {}
        self.result: ExecResult[bytes] | None = None  # of the last `run`, if its command ran

    @property
    def state(self) -> State:
        """The first state that applies so far."""
        return min(self._notes.values(), key=_PRECEDENCE.index, default="complete")

    @property
    def broken(self) -> bool:
        """Whether a step was cut short: signaled, failed, or limited by the host."""
        return self.state in ("signaled", "failed", "host_limited")

    def note(self, state: State, detail: str) -> None:
        """Record that `state` applies, and a sentence that says why."""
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
        """Run a command with `ctx.exec`'s options, and return as much stdout as there was.

        A signal, a code outside `ok_codes`, any limit or a failure to start is noted, not raised.
        What is returned is always a prefix: a tail is in `result`.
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
        last_words = result.stderr_tail or result.stderr
        said = last_words[-_STDERR_SHOWN_BYTES:].decode(errors="replace").strip()
        ending = f": {said}" if said else "."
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
        """The groups of each record, lazily. `record` is a regex for one, its terminator included.

        `.` matches any byte, and a group that took no part is empty. What follows the last whole
        record is dropped and noted: as a failure, unless the output is known to be cut short.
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
        """The first `limit` records; clipped only if there is one more. `name` names the limit."""
        remaining = iter(records)
        kept = list(itertools.islice(remaining, checks.count(name, limit)))
        for _ in itertools.islice(remaining, 1):
            self.note("clipped", f"There are more than {name}={limit}.")
        return kept

    def clip_text(self, text: bytes, limit: int, name: str) -> bytes:
        """The whole lines that fit in `limit` bytes; if none does, the characters that fit."""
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
        """One record's fields as text, and whether bytes that are not UTF-8 became U+FFFD."""
        try:
            return [field.decode() for field in fields], False
        except UnicodeDecodeError:
            self.note("lossy", "Bytes that are not UTF-8 text were replaced with U+FFFD.")
            return [field.decode(errors="replace") for field in fields], True

    def build(self, value: T | None) -> Part[T]:
        """The part. After a failure an empty value becomes `None`, lest it read as "none found"."""
        notes = sorted(self._notes, key=lambda detail: _PRECEDENCE.index(self._notes[detail]))
        if len(notes) > _NOTES_SHOWN:
            notes[_NOTES_SHOWN:] = [f"And {len(notes) - _NOTES_SHOWN} more."]
        if self.state in ("signaled", "failed") and value in ("", [], {}):
            value = None
        return Part(self.state, value, "\n".join(notes) or None)
