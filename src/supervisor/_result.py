"""The result of a command. The same class is returned on success and attached to an error."""

import os
from collections.abc import Callable, Sequence
from typing import Any, Generic, Literal, TypeVar

from supervisor._frozen import Frozen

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

# The flags that `repr` shows whenever they are set.
_WARNINGS = (
    "truncated",
    "output_limit_exceeded",
    "invalid_utf8",
    "output_held",
    "spill_truncated",
    "memory_unknown",
)
# Roughly how many characters `repr` spends on one field.
_FIELD_WIDTH = 60


class Leftover(Frozen):
    """A descendant that was still running at the command's end, and was stopped.

    Attributes:
        pid: The process id that it had.
        name: Its name as `ps` shows it, or `"?"` if `/proc` hid it.
        forced: Whether it took `SIGKILL` to end it.
    """

    pid: int
    name: str
    forced: bool


class Daemon(Frozen):
    """A descendant that `daemons="keep"` allowed to live on.

    Attributes:
        pid: Its process id.
        name: Its name as `ps` shows it, or `"?"` if `/proc` hid it.
    """

    pid: int
    name: str


class EnforcedSandbox(Frozen, kw_only=True):
    """How a command was confined. Its paths are real ones, on the machine that ran it.

    Attributes:
        write: Where it could write, besides its temporary folder.
        read_only: The paths that were named as read-only.
        hide: The paths that looked empty, with those that every sandbox hides.
        temp: Where it found its temporary folder.
        sockets: `"refused"` if it could connect to no socket from outside, except for one that is
            itself in `write`. On a kernel before Linux 7.1 it is `"known_folders_hidden"`: then it
            could use any socket that has a path and was not hidden.
        landlock: The version of the kernel's Landlock ABI.
    """

    write: tuple[str, ...]
    read_only: tuple[str, ...]
    hide: tuple[str, ...]
    temp: str
    sockets: Literal["refused", "known_folders_hidden"]
    landlock: int


class ExecResult(Frozen, Generic[Output], kw_only=True):
    """What is known about a command that has ended. It is immutable.

    Its `repr` is a summary. It abridges long values and leaves out fields that have nothing to
    report, but it shows every warning. `dataclasses.asdict` gives all the fields in full.

    Attributes:
        argv: The program and its arguments.
        ok: Whether it exited by itself with code 0, and none of `truncated`, `output_held` and
            `memory_unknown` is set.
        ended: `"exited"`, or `"signaled"` for a signal that the supervisor did not send. Otherwise
            it is why the command was stopped: `"timeout"`, `"idle_timeout"`, `"memory_limit"`,
            `"output_limit"`, `"disposed"` (its owner closed), or `"stopped"` (a job was stopped,
            another stage ended the pipeline, or a process that supervised it was killed).
        code: The exit code. It is `None` if a signal ended the program or its exit was not seen.
        signal: The name of the signal that ended the program, such as `"SIGSEGV"`, or `None`.
        stdout: The standard output, or its start if it is `truncated`. No marker is added to it.
        stderr: The standard error, in the same way.
        stdout_tail: With `tail_bytes`, the end of the output that came after `stdout`. Otherwise it
            is empty.
        stderr_tail: The same for `stderr`.
        truncated: Whether output was left out, because of a limit or bytes that are not valid text.
        output_limit_exceeded: Whether the output went past `max_bytes`, or `spill_truncated` is
            set.
        invalid_utf8: Whether the output had bytes that are not valid text.
        output_held: Whether another process still held an output pipe at the end, so that more
            output might have come.
        spill_truncated: Whether the spill file holds only the start of the output.
        leftovers: The descendants that had to be stopped, up to 1,000.
        daemons: The descendants that `daemons="keep"` allowed to live on, up to 100.
        stdout_bytes: How many bytes of standard output were read, whether or not they were kept.
        stderr_bytes: The same for standard error.
        duration: The seconds from the program's start until all of its processes were gone.
        cpu_time: The seconds of CPU time that all of its processes used. It is a lower bound.
        max_rss: The peak resident memory of its largest process, in bytes. It is `None` if that is
            not known, as for a very small process.
        memory_unknown: Whether `/proc` hid one of its processes, so that `max_memory` could not be
            enforced.
        uncaptured: Which of `"stdout"` and `"stderr"` went elsewhere. Nothing is known of such a
            stream, so its text is empty and its count of bytes is 0, whatever was written to it.
        stages: For a pipeline, the result of each stage. Otherwise it is empty.
        node: The node of a fleet on which it ran, whose pids these are. Otherwise it is `None`.
        sandbox: How it was confined, or `None` if it was not.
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
    uncaptured: tuple[str, ...] = ()
    stages: tuple["ExecResult[Output]", ...] = ()
    node: str | None = None
    sandbox: EnforcedSandbox | None = None

    def __repr__(self) -> str:
        # Warnings come before the output, so that they survive a log that cuts long lines.
        shown = {
            "argv": _abridged_items(self.argv, _abridged_text),
            "ok": repr(self.ok),
            "ended": repr(self.ended),
        }
        if self.signal:
            shown["signal"] = repr(self.signal)
        else:
            shown["code"] = repr(self.code)
        shown |= {name: "True" for name in _WARNINGS if getattr(self, name)}
        for name in ("leftovers", "daemons"):
            if processes := getattr(self, name):
                shown[name] = _abridged_items(processes, repr)
        if self.stages:
            shown["stages"] = _abridged_items(self.stages, _ending)
        if self.uncaptured:
            shown["uncaptured"] = repr(self.uncaptured)
        for stream in ("stdout", "stderr"):
            shown |= {} if stream in self.uncaptured else self._stream_summary(stream)
        if self.node:
            shown["node"] = repr(self.node)
        if self.sandbox:
            shown["sandbox"] = f"<write={_abridged_items(self.sandbox.write, _abridged_text)}>"
        shown["duration"] = f"{self.duration:.3f}"
        return f"ExecResult({', '.join(f'{name}={value}' for name, value in shown.items())})"

    def _stream_summary(self, stream: str) -> dict[str, str]:
        """A stream's fields for `repr`. Its size is among them unless all of it is visible."""
        head, tail, size = (getattr(self, stream + end) for end in ("", "_tail", "_bytes"))
        shown = {}
        if head or stream == "stdout":
            shown[stream] = _abridged_text(head)
        if tail:
            shown[f"{stream}_tail"] = _abridged_text(tail)
        if size and not (_fits(head) and size == _byte_length(head)):
            shown[f"{stream}_bytes"] = str(size)
        return shown


def _ending(stage: ExecResult[Any]) -> str:
    return f"<{_abridged_text(stage.argv[0])}: {stage.signal or stage.code}>"


def _byte_length(text: str | bytes) -> int:
    return len(text.encode(errors="replace") if isinstance(text, str) else text)


def _fits(text: str | bytes) -> bool:
    return len(text) <= _FIELD_WIDTH and len(repr(text)) <= _FIELD_WIDTH


def _abridged_text(text: str | bytes) -> str:
    """Its `repr`, or its two ends. The dots are outside the quotes, so they cannot be output."""
    if _fits(text):
        return repr(text)
    kept = min(_FIELD_WIDTH, len(text) - 1) // 2
    # An escaped character takes up to ten columns.
    while len(both_ends := f"{text[:kept]!r}...{text[-kept:]!r}") > _FIELD_WIDTH:
        kept -= 1
    return both_ends


def _abridged_items(items: Sequence[Any], show: Callable[[Any], str]) -> str:
    """A tuple's first item, as many more as fit, and a count of the rest."""
    shown: list[str] = []
    for item in items:
        if shown and len(", ".join([*shown, show(item)])) > 2 * _FIELD_WIDTH:
            shown.append(f"...{len(items) - len(shown)} more")
            break
        shown.append(show(item))
    return f"({', '.join(shown)}{',' if len(items) == 1 else ''})"


def _sandbox_from_fields(fields: dict[str, Any]) -> EnforcedSandbox:
    known = {name: fields[name] for name in EnforcedSandbox.__annotations__}
    for name in ("write", "read_only", "hide"):
        known[name] = tuple(map(os.fsdecode, known[name]))
    return EnforcedSandbox(**known)


def result_from_fields(fields: dict[str, Any]) -> ExecResult[Any]:
    """The reverse of `dataclasses.asdict`, for a result that has crossed a socket."""
    nested = {
        "argv": tuple(map(os.fsdecode, fields["argv"])),
        "leftovers": tuple(Leftover(**entry) for entry in fields["leftovers"]),
        "daemons": tuple(Daemon(**entry) for entry in fields["daemons"]),
        "uncaptured": tuple(fields.get("uncaptured", ())),
        "stages": tuple(map(result_from_fields, fields.get("stages", ()))),
        "sandbox": fields.get("sandbox") and _sandbox_from_fields(fields["sandbox"]),
    }
    # A runtime of a later release may send fields that this one does not know.
    known: dict[str, Any] = {
        name: fields[name] for name in fields.keys() & ExecResult.__annotations__
    }
    known.update(nested)
    return ExecResult(**known)
