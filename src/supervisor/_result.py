"""The one shape that describes a command's end, whether it is returned or raised."""

import os
from dataclasses import dataclass
from typing import Any, Generic, Literal, TypeVar

Output = TypeVar("Output", str, bytes)

Ended = Literal[
    "exited",
    "signaled",
    "output_limit",
    "timeout",
    "idle_timeout",
    "memory_limit",
    "stopped",
    "disposed",
]


@dataclass(frozen=True, slots=True)
class Leftover:
    """A descendant that had to be stopped; `forced` if it took SIGKILL."""

    pid: int
    name: str
    forced: bool


@dataclass(frozen=True, slots=True)
class Daemon:
    """A descendant that `daemons="keep"` let live on."""

    pid: int
    name: str


@dataclass(frozen=True, kw_only=True)
class ExecResult(Generic[Output]):
    """What is known of a command that has ended.

    Attributes:
        ended: "exited", "signaled" by a signal that was not ours, or why we stopped it.
        code, signal: as observed; the other is `None`, and both if the exit was not seen.
        stdout, stderr: always a true prefix of the stream.
        stdout_tail, stderr_tail: with `tail_bytes`, the end of what came after that prefix.
        spill_truncated: the spill file holds only a prefix of the output.
        ok: exited by itself with 0, and not `truncated`, `output_held` or `memory_unknown`.
        truncated: something was left out, for `output_limit_exceeded` or `invalid_utf8`.
        output_held: another process still held an output pipe, so more might have come.
        stdout_bytes, stderr_bytes: bytes read, kept or not.
        cpu_time: seconds; a lower bound for the whole tree.
        max_rss: bytes, of the largest one process; `None` where it cannot be told.
        memory_unknown: /proc hid one of its processes, so `max_memory` could not be enforced.
    """

    argv: tuple[str, ...]
    ok: bool
    ended: Ended
    code: int | None
    signal: str | None
    stdout: Output
    stderr: Output
    stdout_tail: Output
    stderr_tail: Output
    truncated: bool
    output_limit_exceeded: bool
    invalid_utf8: bool
    output_held: bool
    spill_truncated: bool
    leftovers: tuple[Leftover, ...]
    daemons: tuple[Daemon, ...]
    stdout_bytes: int
    stderr_bytes: int
    duration: float
    cpu_time: float
    max_rss: int | None
    memory_unknown: bool = False


def result_from_fields(fields: dict[str, Any]) -> ExecResult[Any]:
    """The reverse of `dataclasses.asdict`, for a result that has crossed a socket."""
    nested = {
        "argv": tuple(map(os.fsdecode, fields["argv"])),
        "leftovers": tuple(Leftover(**entry) for entry in fields["leftovers"]),
        "daemons": tuple(Daemon(**entry) for entry in fields["daemons"]),
    }
    # A runtime of a later release may send fields that this one does not know.
    known: dict[str, Any] = {
        name: fields[name] for name in fields.keys() & ExecResult.__annotations__
    }
    known.update(nested)
    return ExecResult(**known)
