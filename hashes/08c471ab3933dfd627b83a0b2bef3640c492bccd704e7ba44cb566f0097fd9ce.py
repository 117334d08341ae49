"""Runs shell commands, and jobs that outlive a call. It says what it stopped and left out."""

import codecs
import contextlib
import os
import re
import shlex
import shutil
import weakref
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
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
_PROGRESS_SECONDS = 1
_POLL_SECONDS = 0.25
_QUIET_SECONDS = 0.75  # a leftover that does nothing for so long is stopped
_LINGER_SECONDS = 10  # and so is one that is still busy so long after the shell's exit
_READ_BYTES = 256 * 1024  # a flood costs about 40% less CPU time than with reads of 1 MiB
_READS_PER_CALL = 64
_LONGEST_CHARACTER = 4

_running = trio.CapacityLimiter(64)
# A command whose output is streamed takes one of the package's 64 places for jobs.
_streamed = trio.CapacityLimiter(32)
_job_commands: weakref.WeakKeyDictionary[Job[str], str] = weakref.WeakKeyDictionary()


@dataclass
class Ran:
    """`output` is the start of stdout and stderr together; `omitted_bytes` later comes `tail`.

    `ok` means that it exited by itself with 0, whatever was left out or stopped. `total_bytes` is
    all that it wrote, including the earlier drawings of redrawn lines, which are not shown.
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


# Starting a shell

_PIECE_CHARACTERS = 30_000  # even in UTF-8, this is under the kernel's 128 KiB for one variable
# A word with no operator, redirection, comment or substitution, except a plain `$name`.
_WORD = r"""(?:[^\s;&|<>()`'"\\$#]|\$\w|\\.|'[^']*+'|"(?:[^"`\\$]|\$\w|\\.)*+")++"""
_SINGLE_PROGRAM = re.compile(
    rf"(?P<cd>[ \t\n]*+(?:cd[ \t]++{_WORD}[ \t]*+&&[ \t]*+)?)"
    rf"(?P<assignments>(?:[A-Za-z_]\w*+=(?:{_WORD})?[ \t]++)*+)"
    rf"(?P<call>(?P<program>[\w./][\w./+-]*+)(?:[ \t]++{_WORD})*+)[ \t\n]*+",
    re.ASCII,
)


@dataclass
class _Launch:
    argv: list[str]
    cwd: Path
    env: dict[str, str | None]


def _launch(ctx: Context, command: str, cwd: str, *, stdin: bool, pty: bool = False) -> _Launch:
    """How to run a script without putting it on a command line, where `pgrep -f` would find it.

    It travels in environment variables, which the shell unsets before it evaluates the script.
    """
    if "\0" in command:
        message = "The command holds a NUL character, which no shell can be given."
        raise SupervisorError("INVALID_ARGUMENT", message)
    # With the space, `eval` cannot take the script for an option. Not every sh accepts `--`.
    script = " " * command.startswith("-") + _exec_single_program(command)
    starts = range(0, len(script) or 1, _PIECE_CHARACTERS)
    pieces = {f"_SH{start}": script[start : start + _PIECE_CHARACTERS] for start in starts}
    # This is one line, so that the script's line numbers are right. Without input, stdin must not
    # be an empty pipe: ripgrep, for one, would search that instead of the folder.
    loader = (
        f"_SH={''.join('$' + name for name in pieces)}; unset {' '.join(pieces)}; "
        f'{"" if stdin else "exec </dev/null; "}eval "$_SH"'
    )
    shell = shutil.which("bash", path=ctx.env.get("PATH")) or "/bin/sh"
    env = {**_unattended(ctx.env, pty=pty), "_SH": None, **pieces}
    return _Launch([shell, "-c", loader], ctx.path(cwd), env)


def _exec_single_program(script: str) -> str:
    """Have the shell replace itself with a lone program, as `bash -c` does and `eval` does not.

    Then the pid, and the signal that ends it, are the program's own. `cd DIR &&` and variable
    assignments may come before it. Any other script is left as it is.
    """
    if not (match := _SINGLE_PROGRAM.fullmatch(script)):
        return script
    cd, assignments, call, program = match.group("cd", "assignments", "call", "program")
    if "PATH=" in assignments:  # the lookup below would not find the same program
        return script
    # For a builtin, a keyword or a function, `command -v` prints a name and not a path. A keyword
    # may be a syntax error, and the inner `eval` keeps that from quoting what is added here.
    return (
        f"{cd}case $(command -v {program}) in "
        f"*/*) {assignments}exec {call};; *) eval {shlex.quote(assignments + call)};; esac"
    )


# Keeping commands from waiting for a person

# An editor that succeeded would make `git rebase -i` or `crontab -e` seem to have done its work.
_NO_EDITOR = (
    "sh -c 'echo No editor can open here. To accept the text as it is, put EDITOR=true before "
    "the command. Git ignores core.editor here, but also takes GIT_EDITOR=true. >&2; exit 1'"
)
# Git's variables override its configuration files without changing what `git config` reports.
# Each passes the work on to the next more general variable, so a script can set any of them.
_EDITORS = {
    "EDITOR": _NO_EDITOR,
    "GIT_EDITOR": r"""sh -c 'eval "${VISUAL:-${EDITOR:-false}}" \"\$@\"' editor""",
    "GIT_SEQUENCE_EDITOR": r"""sh -c 'eval "$(git var GIT_EDITOR)" \"\$@\"' editor""",
    "VISUAL": None,
    "GH_EDITOR": None,
    "HGEDITOR": None,
    "KUBE_EDITOR": None,
    "SUDO_EDITOR": None,
    "SVN_EDITOR": None,
    "SYSTEMD_EDITOR": None,
}
_NO_PROMPTS = {
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_ASKPASS": "",  # unset, git would run core.askPass
    "GCM_INTERACTIVE": "never",
    "SSH_ASKPASS": "false",  # unset, ssh would open its default dialog
    "GPG_TTY": None,  # it names the terminal of whoever started the runtime
    "DEBIAN_FRONTEND": "noninteractive",
}
# In the background, these would be stopped as leftovers after every commit. Neither has a variable
# of its own, so they go in the one by which `git -c` passes settings to its children.
_GIT_IN_FOREGROUND = "'gc.autoDetach=false' 'maintenance.autoDetach=false'"


def _unattended(inherited: Mapping[str, str], *, pty: bool) -> dict[str, str | None]:
    """Changes to the environment. With a terminal, the caller can answer prompts and editors."""
    env: dict[str, str | None] = {name: None for name in inherited if name.endswith("PAGER")}
    env["PAGER"] = env["GIT_PAGER"] = "cat"
    git_settings = inherited.get("GIT_CONFIG_PARAMETERS", "")
    env["GIT_CONFIG_PARAMETERS"] = f"{git_settings} {_GIT_IN_FOREGROUND}".lstrip()
    if pty:
        return env
    for name, value in _EDITORS.items():
        if inherited.get(name) not in ("true", ":"):  # the caller has already chosen not to wait
            env[name] = value
    return env | _NO_PROMPTS


# Keeping output

# Showing one drawing too many is better than losing text, and text from a CRLF file often has a
# carriage return inside a line. So one carriage return is not enough to call a line redrawn.

# An escape code: a control sequence, a title or link, or a short one. Its end may be yet to come.
_ESCAPE = rb"(?:\x1b(?:\[[0-?]*+[ -/]*+[@-~]?|\][^\a\x1b\r\n]*+\a?|[ -/]*+[0-~]?))"
_REDRAW = rb"\r(?=%b*+[^\r\n])" % _ESCAPE
_ERASING_REDRAW = rb"(?:%b\x1b\[[02]?K|\x1b\[2K%b)" % (_REDRAW, _REDRAW)
# Values from CRLF files with separators between them, as from `paste` or `echo $(cat file)`. A
# bar that pads its number has the same padding in its first drawing, or else has a percent sign.
_JOINED_VALUES = _ESCAPE + rb"""*+\S[^\r\n]*+\r(?:[ \t]++\S|[,;:)\]}"'])(?![^\r\n]*%)"""
# A line that is redrawn twice, or erased and redrawn, up to the start of its last drawing.
_OVERDRAWN = re.compile(
    rb"^(?!%b)(?=(?:.*?%b){2}|.*?%b).*%b" % (_JOINED_VALUES, _REDRAW, _ERASING_REDRAW, _REDRAW),
    re.MULTILINE,
)
_EARLIER_DRAWINGS = b"\r.\r"  # before a drawing, this makes _OVERDRAWN match and is itself left out
_LONGEST_DRAWING = 64 * 1024


def _last_drawings(data: bytes | bytearray) -> bytes:
    # The search is much slower than these checks, and most output has no redraws.
    if b"\r" not in data or data.count(b"\r") == data.count(b"\r\n"):
        return bytes(data)
    return _OVERDRAWN.sub(b"", data)


class _RedrawFilter:
    """Leaves only the last drawing of each line, however the stream is cut into pieces."""

    def __init__(self) -> None:
        self._line = bytearray()  # unfinished, so a redraw may yet replace it
        self._line_is_plain = False  # too long to be a drawing, so it is not held back

    def feed(self, data: bytes) -> bytes:
        """Take the next piece, and return the output that can no longer change."""
        settled = b""
        if end := data.rfind(b"\n") + 1:
            start = data.find(b"\n") if self._line_is_plain else 0
            lines = b"".join([self._line, memoryview(data)[start:end]])
            settled = data[:start] + _last_drawings(lines)
            self._line, self._line_is_plain = bytearray(), False
        if self._line_is_plain:
            return data
        self._line += data[end:]
        if len(self._line) > 2 * _LONGEST_DRAWING:
            drawing = self.unsettled()
            if len(drawing) > _LONGEST_DRAWING:
                self._line, self._line_is_plain = bytearray(), True
                return settled + drawing
            self._line = bytearray(_EARLIER_DRAWINGS + drawing)
        return settled

    def unsettled(self) -> bytes:
        """The unfinished last line, as it is drawn now."""
        return _last_drawings(self._line)


class _Output:
    """The start and the end of a command's output, without redraws, and what is missing between."""

    def __init__(self, head_bytes: int, tail_bytes: int) -> None:
        self._head_bytes, self._tail_bytes = head_bytes, tail_bytes
        self._redraws = _RedrawFilter()
        self.head, self.tail = bytearray(), bytearray()
        self.missing = 0
        self.total = 0
        self.latest = b""

    def add(self, data: bytes) -> None:
        self.total += len(data)
        self.latest = (self.latest + data[-200:])[-200:]
        self._keep(self._redraws.feed(data))

    def skip(self, count: int) -> None:
        """Account for bytes that were written and never seen here."""
        if count:
            self.flush()
            self.total += count
            self.missing += len(self.tail) + count
            self.tail.clear()

    def flush(self) -> None:
        """Keep the unfinished last line as it is."""
        self._keep(self._redraws.unsettled())
        self._redraws = _RedrawFilter()

    def _keep(self, data: bytes) -> None:
        room = 0 if self.missing else self._head_bytes - len(self.head)
        self.head += data[:room]
        rest = memoryview(data)[room:]
        self.missing += max(len(self.tail) + len(rest) - self._tail_bytes, 0)
        if self._tail_bytes:
            self.tail += rest[-self._tail_bytes :]
            del self.tail[: -self._tail_bytes]


def _note_on_redraws(count: int) -> str:
    return (
        f"Lines that were redrawn with a carriage return are shown as last drawn, without {count} "
        "earlier bytes. To see those, pipe the command through `tr '\\r' '\\n'`."
    )


# Letting leftovers finish


async def _stop_leftovers_when_quiet(
    job: Job[Any], deadline: float = _NO_LIMIT, bytes_read: Callable[[], int] = lambda: 0
) -> None:
    """Once the shell has exited, stop what it left as soon as that makes no progress.

    A writer such as the `tee` of `exec > >(tee log)` can be far behind the shell. The job's own
    `linger` bounds the wait for one that never finishes.
    """
    with contextlib.suppress(ProcessLookupError):
        while True:
            os.getsid(job.pid)
            await trio.sleep(_POLL_SECONDS)
    with trio.move_on_at(deadline):
        before = None
        while True:
            busy, written = _session_activity(job.pid)
            now = (written, bytes_read())
            if now == before and not busy:
                break
            before = now
            await trio.sleep(_QUIET_SECONDS)
    # Whoever asks for the job's result hears of a failure.
    with contextlib.suppress(SupervisorError):
        await job.stop()


def _session_activity(session: int) -> tuple[bool, int]:
    """Whether any of its processes is working now, and how much they have written, anywhere."""
    import psutil

    busy, written = False, 0
    # AttributeError: the kernel keeps no I/O counters. OSError: no descriptor is free.
    unknown = (psutil.Error, OSError, AttributeError)
    with contextlib.suppress(OSError):
        for pid in psutil.pids():
            with contextlib.suppress(*unknown):
                if os.getsid(pid) == session:
                    process = psutil.Process(pid)
                    busy |= process.status() in (psutil.STATUS_RUNNING, psutil.STATUS_DISK_SLEEP)
                    written += process.io_counters().write_chars
    return busy, written


# The tools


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
    Nobody is there to answer: an editor or a password prompt fails at once.
    """
    _check_range("head_bytes", head_bytes, 0, _MOST_BYTES)
    _check_range("tail_bytes", tail_bytes, 0, _MOST_BYTES)
    launch = _launch(ctx, command, cwd, stdin=input is not None)
    output = _Output(head_bytes, tail_bytes)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(_report_progress, ctx, output)
        async with _running:
            result = await _run_streamed(ctx, launch, timeout, input, output)
            result = result or await _run_buffered(ctx, launch, timeout, input, output)
        nursery.cancel_scope.cancel()
    return _describe(result, output, timeout)


async def _report_progress(ctx: Context, output: _Output) -> None:
    started = trio.current_time()
    while True:
        await trio.sleep(_PROGRESS_SECONDS)
        last_line = output.latest.decode(errors="ignore").strip().splitlines()[-1:]
        await ctx.progress(": ".join([f"{trio.current_time() - started:.0f} s", *last_line]))


async def _run_streamed(
    ctx: Context, launch: _Launch, timeout: float | None, input: str | None, output: _Output
) -> ExecResult[bytes] | None:
    """Run it as a job, which can be read and stopped while it runs. `None` if there is no room."""
    if not _streamed.available_tokens:
        return None
    _streamed.acquire_nowait()
    try:
        async with ctx.start(
            launch.argv,
            cwd=launch.cwd,
            env=launch.env,
            timeout=timeout,
            input=input,
            linger=_LINGER_SECONDS,
            text=False,
        ) as job:
            await _follow(job, trio.current_time() + (timeout or _NO_LIMIT), output)
            return await job.wait()
    except ExecError as error:
        return None if error.code == "BUSY" else _result_of_timeout(error)
    finally:
        _streamed.release()


async def _follow(job: Job[bytes], deadline: float, output: _Output) -> None:
    async with trio.open_nursery() as nursery:
        nursery.start_soon(_stop_leftovers_when_quiet, job, deadline, lambda: output.total)
        ended = False
        while not ended:
            piece = await job.read_from(output.total, max_bytes=_READ_BYTES, wait=None)
            output.skip(piece.dropped)
            output.add(piece.data)
            ended = piece.ended
        nursery.cancel_scope.cancel()


async def _run_buffered(
    ctx: Context, launch: _Launch, timeout: float | None, input: str | None, output: _Output
) -> ExecResult[bytes]:
    """Run it as a plain command, which waits for its turn where a job would be refused.

    Only the two ends of its output are seen, and its leftovers get a fixed time.
    """
    try:
        result = await ctx.exec(
            launch.argv,
            cwd=launch.cwd,
            env=launch.env,
            timeout=timeout,
            input=input,
            linger=_QUIET_SECONDS,
            max_bytes=_MOST_BYTES,
            tail_bytes=_MOST_BYTES,
            merge_stderr=True,
            text=False,
        )
    except ExecError as error:
        result = _result_of_timeout(error)
    output.add(result.stdout)
    output.skip(result.stdout_bytes - len(result.stdout) - len(result.stdout_tail))
    output.add(result.stdout_tail)
    return result


def _result_of_timeout(error: ExecError) -> ExecResult[bytes]:
    if error.code != "EXEC_TIMEOUT" or error.result is None:
        raise error
    return error.result


def _describe(result: ExecResult[bytes], seen: _Output, timeout: float | None) -> Ran:
    seen.flush()
    head, tail = bytes(seen.head), bytes(seen.tail)
    without_redraws = len(head) + seen.missing + len(tail)
    head, tail = _whole_characters(head, tail) if seen.missing else (head + tail, b"")
    omitted = without_redraws - len(head) - len(tail)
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
    if overdrawn := seen.total - without_redraws:
        notes.append(_note_on_redraws(overdrawn))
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


def _jobs(ctx: Context) -> dict[str, Job[str]]:
    """The jobs, except one whose `start_job` has yet to record its command."""
    return {name: job for name, job in ctx.jobs.items() if job in _job_commands}


def _job(ctx: Context, name: str) -> Job[str]:
    jobs = _jobs(ctx)
    if name in jobs:
        return jobs[name]
    known = ", ".join(map(repr, jobs)) or "none"
    raise SupervisorError(
        "NOT_FOUND",
        f"There is no job {name!r}; the jobs are: {known}. Jobs end when the runtime does, or when "
        "this package is stopped or replaced; `supervisor history shell` tells of those.",
    )


async def _state(name: str, job: Job[str]) -> JobState:
    state = JobState(name, _job_commands[job], job.pid, True, None, None, None, [], [], [])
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
    launch = _launch(ctx, command, cwd, stdin=True, pty=pty)
    job = await _start_when_room(ctx, name, launch, pty)
    _job_commands[job] = command
    # A system task, since the job outlives this call and its nurseries.
    trio.lowlevel.spawn_system_task(_stop_leftovers_when_quiet, job)
    return await _state(name, job)


async def _start_when_room(ctx: Context, name: str, launch: _Launch, pty: bool) -> Job[str]:
    """Only other jobs make it `BUSY`. It waits for a place that `run` has borrowed."""
    while True:
        borrowed = _streamed.borrowed_tokens
        try:
            return await ctx.start_job(
                name, launch.argv, cwd=launch.cwd, env=launch.env, pty=pty, linger=_LINGER_SECONDS
            )
        except ExecError as error:
            if error.code != "BUSY" or not (borrowed or _streamed.borrowed_tokens):
                raise
        await trio.sleep(_POLL_SECONDS)


@tool(read_only=True)
async def list_jobs(ctx: Context) -> list[JobState]:
    """List the jobs, with the TCP ports that each listens on, or how it ended."""
    return [await _state(name, job) for name, job in _jobs(ctx).items()]


@tool(read_only=True)
async def read_job(
    ctx: Context, name: str, cursor: int = 0, max_bytes: int = 32768, wait: float = 0
) -> Read:
    """Read a job's output from `cursor`, which is 0 or what the last read gave.

    With nothing new, it waits up to `wait` seconds for some. `more` says that there is more to read
    right now. Of a line that is redrawn, as a progress bar is, it gives only the latest drawing.
    """
    _check_range("max_bytes", max_bytes, 1, _MOST_BYTES)
    _check_range("wait", wait, 0, _LONGEST_WAIT_SECONDS)
    job = _job(ctx, name)
    piece = await job.read_from(cursor, max_bytes=max_bytes, wait=wait)
    dropped, cursor, lossy = piece.dropped, piece.cursor, piece.invalid_utf8
    total = len(piece.data.encode())
    redraws = _RedrawFilter()
    settled = redraws.feed(piece.data.encode())
    shown = settled + redraws.unsettled()
    # Redraws have made room, so fill it. A read may give one whole character, whatever its limit.
    for _ in range(_READS_PER_CALL):
        room = max_bytes - len(shown)
        if len(shown) == total or room < _LONGEST_CHARACTER:
            break
        piece = await job.read_from(cursor, max_bytes=room)
        if piece.dropped or not piece.data:
            break
        cursor, lossy = piece.cursor, lossy or piece.invalid_utf8
        total += len(piece.data.encode())
        settled += redraws.feed(piece.data.encode())
        shown = settled + redraws.unsettled()
    # The state first: once it says that the job is over, `more` is final.
    state = await _state(name, job)
    if overdrawn := total - len(shown):
        state.notes.append(_note_on_redraws(overdrawn))
    ahead = await job.read_from(cursor, max_bytes=1)
    return Read(shown.decode(), cursor, dropped, ahead.cursor > cursor, lossy, state)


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
