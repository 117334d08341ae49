"""Runs shell commands, and jobs that outlive a call. It says what it stopped and left out."""

import codecs
import shutil
from dataclasses import dataclass
from typing import Any

import trio

from supervisor.errors import ExecError, SupervisorError
from supervisor.exec import ExecResult, Job, Leftover
from supervisor.sdk import Context, tool

_NO_LIMIT = float("inf")
_STOPPED_SHOWN = 20
_MOST_BYTES = 1024 * 1024  # escaped as JSON, twice this still fits in a result
_LONGEST_WAIT_SECONDS = 240
_WRITE_SECONDS = 10


@dataclass
class Ran:
    """`output` is the start of stdout and stderr together; `omitted_bytes` later comes `tail`.

    `ok` means that it exited by itself with 0, whatever was left out or stopped.
    """

    ok: bool
    ended: str
    code: int | None
    signal: str | None
    output: str
    omitted_bytes: int
    tail: str
    total_bytes: int
    lossy: bool
    stopped: list[Leftover]
    notes: list[str]


@dataclass
class JobState:
    """`ended`, `code` and `signal` are null while it runs. `running` is null if it is not known."""

    name: str
    command: str
    pid: int
    running: bool | None
    ended: str | None
    code: int | None
    signal: str | None
    ports: list[int]
    stopped: list[Leftover]
    notes: list[str]


@dataclass
class Read:
    """Pass `cursor` to the next read. `dropped_bytes` before `output` are no longer kept."""

    output: str
    cursor: int
    dropped_bytes: int
    more: bool
    lossy: bool
    job: JobState


def _argv(ctx: Context, command: str) -> list[str]:
    return [shutil.which("bash", path=ctx.env.get("PATH")) or "/bin/sh", "-c", "--", command]


def _check_range(name: str, value: float, least: float, most: float) -> None:
    if not least <= value <= most:
        message = f"{name} must be from {least:g} to {most:.0f}, not {value}."
        raise SupervisorError("INVALID_ARGUMENT", message)


@tool(timeout=_NO_LIMIT)
async def run(
    ctx: Context,
    command: str,
    cwd: str = ".",
    timeout: float | None = 120,
    input: str | None = None,
    head_bytes: int = 8192,
    tail_bytes: int = 24576,
) -> Ran:
    """Run a command in bash (or sh) to its end, and give its exit code and output.

    Long output keeps its first `head_bytes` and last `tail_bytes`. Whatever the command leaves
    running is stopped, so use `start_job` for a server or a watcher. `timeout` is in seconds; a
    command that runs into it is stopped, and `ended` says so. Read `notes`: it tells what was
    stopped or left out. `cwd` is inside the workspace, but the command itself can go anywhere.
    """
    _check_range("head_bytes", head_bytes, 0, _MOST_BYTES)
    _check_range("tail_bytes", tail_bytes, 0, _MOST_BYTES)
    try:
        result = await ctx.exec(
            _argv(ctx, command),
            cwd=ctx.path(cwd),
            timeout=timeout,
            input=input,
            max_bytes=head_bytes,
            tail_bytes=tail_bytes,
            merge_stderr=True,
            text=False,
        )
    except ExecError as error:
        if error.code != "EXEC_TIMEOUT" or error.result is None:
            raise
        result = error.result
    return _describe(result, timeout)


def _describe(result: ExecResult[bytes], timeout: float | None) -> Ran:
    head, tail = result.stdout, result.stdout_tail
    if len(head) + len(tail) == result.stdout_bytes:
        head, tail = head + tail, b""
    else:
        head, tail = _whole_characters(head, tail)
    omitted = result.stdout_bytes - len(head) - len(tail)
    output, tail_text = head.decode(errors="replace"), tail.decode(errors="replace")
    lossy = (output.encode(), tail_text.encode()) != (head, tail)

    notes = _notes_on_leftovers(result, "To keep one running, give it to start_job, without `&`.")
    if result.ended == "timeout":
        notes.insert(0, f"It was stopped after {timeout:g} s. Raise timeout, or use start_job.")
    if result.output_held:
        notes.append("Another process still held its output at the end, so more might have come.")
    if omitted:
        notes.append(
            f"{omitted} bytes between `output` and `tail` were left out. To see them, raise "
            "head_bytes or tail_bytes, or redirect the output to a file."
        )
    if lossy:
        notes.append("Bytes that are not UTF-8 text were replaced with U+FFFD.")
    return Ran(
        ok=result.ended == "exited" and result.code == 0,
        ended=result.ended,
        code=result.code,
        signal=result.signal,
        output=output,
        omitted_bytes=omitted,
        tail=tail_text,
        total_bytes=result.stdout_bytes,
        lossy=lossy,
        stopped=list(result.leftovers[:_STOPPED_SHOWN]),
        notes=notes,
    )


def _notes_on_leftovers(result: ExecResult[Any], advice: str) -> list[str]:
    notes = []
    if result.leftovers and result.ended in ("exited", "signaled"):
        names = ", ".join(dict.fromkeys(each.name for each in result.leftovers[:_STOPPED_SHOWN]))
        notes.append(f"It left processes running, and they were stopped: {names}. {advice}")
    if len(result.leftovers) > _STOPPED_SHOWN:
        notes.append(f"More were stopped than the {_STOPPED_SHOWN} in `stopped`.")
    return notes


def _whole_characters(head: bytes, tail: bytes) -> tuple[bytes, bytes]:
    """A character that the cut has split is left out, and is not bad text."""
    unfinished = codecs.getincrementaldecoder("utf-8")("ignore")
    unfinished.decode(head[-3:])
    start = next((i for i, byte in enumerate(tail[:3]) if byte & 0xC0 != 0x80), len(tail[:3]))
    return head[: len(head) - len(unfinished.getstate()[0])], tail[start:]


def _job(ctx: Context, name: str) -> Job[str]:
    if job := ctx.jobs.get(name):
        return job
    known = ", ".join(map(repr, ctx.jobs)) or "none"
    raise SupervisorError(
        "NOT_FOUND",
        f"There is no job {name!r}; the jobs are: {known}. Jobs end when the runtime does, or when "
        "this package is stopped or replaced; `supervisor history shell` tells of those.",
    )


async def _state(name: str, job: Job[str]) -> JobState:
    state = JobState(name, job.argv[-1], job.pid, True, None, None, None, [], [], [])
    ports = await job.listening_ports()
    try:
        end = await job.poll()
    except ExecError as error:  # one job that cannot be killed must not hide the others
        if error.code != "EXEC_CLEANUP":
            raise
        state.running, state.notes = None, [str(error)]
        return state
    if end is None:
        state.ports = ports
    else:
        state.running, state.ended = False, end.ended
        state.code, state.signal = end.code, end.signal
        state.stopped = list(end.leftovers[:_STOPPED_SHOWN])
        state.notes = _notes_on_leftovers(end, "A job ends with its command, so leave out the `&`.")
    return state


@tool
async def start_job(
    ctx: Context, name: str, command: str, cwd: str = ".", pty: bool = False
) -> JobState:
    """Start a command that goes on after this call, such as a dev server, under a name you choose.

    Run it in the foreground, without `&`: the job ends when the command does. `pty` gives it a
    terminal, for prompts and REPLs. Its last 1 MiB of output is kept for `read_job`. It is stopped
    by `stop_job`, when this package is stopped or replaced, and when the runtime ends.
    """
    job = await ctx.start_job(name, _argv(ctx, command), cwd=ctx.path(cwd), pty=pty)
    return await _state(name, job)


@tool(read_only=True)
async def list_jobs(ctx: Context) -> list[JobState]:
    """List the jobs, with the TCP ports that each listens on, or how it ended."""
    return [await _state(name, job) for name, job in ctx.jobs.items()]


@tool(read_only=True)
async def read_job(
    ctx: Context, name: str, cursor: int = 0, max_bytes: int = 32768, wait: float = 0
) -> Read:
    """Read a job's output from `cursor`, which is 0 or what the last read gave.

    With nothing new, it waits up to `wait` seconds for some. `more` says that there is more to read
    right now.
    """
    _check_range("max_bytes", max_bytes, 1, _MOST_BYTES)
    _check_range("wait", wait, 0, _LONGEST_WAIT_SECONDS)
    job = _job(ctx, name)
    piece = await job.read_from(cursor, max_bytes=max_bytes, wait=wait)
    # The state first: once it says that the job is over, `more` is final.
    state = await _state(name, job)
    ahead = await job.read_from(piece.cursor, max_bytes=1)
    more = ahead.cursor > piece.cursor
    return Read(piece.data, piece.cursor, piece.dropped, more, piece.invalid_utf8, state)


@tool
async def write_job(ctx: Context, name: str, text: str = "", close: bool = False) -> JobState:
    """Write to a job's stdin, as it is: end a line with a newline. `close` then closes stdin."""
    job = _job(ctx, name)
    with trio.move_on_after(_WRITE_SECONDS) as clock:
        if text:
            await job.write(text)
    if close:
        await job.close_stdin()
    if clock.cancelled_caught:
        raise SupervisorError(
            "EXEC_TIMEOUT",
            f"{name!r} is not reading its stdin. The text is queued, so do not write it again.",
        )
    return await _state(name, job)


@tool
async def stop_job(ctx: Context, name: str) -> JobState:
    """Stop a job and all that it started. Its output can still be read."""
    job = _job(ctx, name)
    await job.stop()
    return await _state(name, job)
