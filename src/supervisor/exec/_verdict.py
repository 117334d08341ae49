"""Turns what was observed of a command into its result, or into the error that it deserves."""

import errno
import os
import shlex
import signal
from dataclasses import dataclass
from typing import Any, cast

from supervisor.errors import ExecError
from supervisor.exec._capture import decode_prefix
from supervisor.exec._guard.messages import KEEPER_LOST, UNPROVEN, WARDEN_LOST, Report
from supervisor.exec._options import Spec
from supervisor.exec._result import Ended, ExecResult, Leftover

_SHOWN_CHARACTERS = 120
_STDERR_SHOWN_CHARACTERS = 500


@dataclass(slots=True)
class Outcome:
    """The raw facts of a command that reached a keeper."""

    report: Report
    stdout: bytearray
    stderr: bytearray
    stdout_bytes: int
    stderr_bytes: int
    overflowed: bool
    pipe_held: bool


def conclude(spec: Spec, outcome: Outcome) -> ExecResult[Any]:
    """The command's result, or else raises its `ExecError`."""
    if outcome.report.spawn_error:
        raise _spawn_error(spec, *outcome.report.spawn_error)
    result = _result(spec, outcome)
    if result.ok:
        return result
    error = cleanup_error(spec, outcome) or _failure(spec, outcome.report, result)
    if error:
        raise error
    return result


def cleanup_error(spec: Spec, outcome: Outcome) -> ExecError | None:
    """The error for a command that may have left something alive. It outranks every other."""
    pids = [pid for pid in outcome.report.survivors if pid]
    if outcome.report.survivors:
        message = (
            f"{_shown(spec)} left processes that could not be killed: {pids or 'pids unknown'}. "
            "They belong to another user or are stuck in the kernel; end them by hand."
        )
    elif outcome.report.reason == UNPROVEN:
        message = (
            f"Both the keeper of {_shown(spec)} and the warden were lost, so it may still be "
            "running. Look for it with ps and end it by hand."
        )
    else:
        return None
    return ExecError("EXEC_CLEANUP", message, _result(spec, outcome), pids=pids)


def signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"SIGRTMIN{number - signal.SIGRTMIN:+d}"


def _result(spec: Spec, outcome: Outcome) -> ExecResult[Any]:
    report = outcome.report
    status = None if report.status is None else os.waitstatus_to_exitcode(report.status)
    killed_by = signal_name(-status) if status is not None and status < 0 else None
    ended: Ended
    if report.reason in (KEEPER_LOST, WARDEN_LOST, UNPROVEN):
        ended = "stopped"
    elif report.reason:
        ended = cast(Ended, report.reason)
    elif outcome.overflowed:
        ended = "output_limit"
    else:
        ended = "signaled" if killed_by else "exited"

    held = report.output_held or outcome.pipe_held
    stdout: Any
    stderr: Any
    invalid = False
    if spec.text:
        whole = ended in ("exited", "signaled") and not held
        stdout, bad_stdout = decode_prefix(outcome.stdout, whole=whole)
        stderr, bad_stderr = decode_prefix(outcome.stderr, whole=whole)
        invalid = bad_stdout or bad_stderr
    else:
        stdout, stderr = bytes(outcome.stdout), bytes(outcome.stderr)
    truncated = invalid or outcome.overflowed
    return ExecResult(
        argv=tuple(os.fsdecode(b"\0".join(spec.argv)).split("\0")),
        ok=ended == "exited" and status == 0 and not (truncated or held or report.survivors),
        ended=ended,
        code=None if killed_by else status,
        signal=killed_by,
        stdout=stdout,
        stderr=stderr,
        truncated=truncated,
        output_limit_exceeded=outcome.overflowed,
        invalid_utf8=invalid,
        output_held=held,
        leftovers=tuple([Leftover(*entry) for entry in report.leftovers]),
        stdout_bytes=outcome.stdout_bytes,
        stderr_bytes=outcome.stderr_bytes,
        duration=report.duration,
        cpu_time=report.cpu_time,
        max_rss=report.max_rss,
    )


def _failure(spec: Spec, report: Report, result: ExecResult[Any]) -> ExecError | None:
    if report.reason in (KEEPER_LOST, WARDEN_LOST):
        code = "EXEC_KEEPER_LOST"
        lost = "its keeper" if report.reason == KEEPER_LOST else "the warden"
        what = f"was stopped because {lost} was killed. Check how far it got before you repeat it."
    elif result.ended == "timeout":
        code = "EXEC_TIMEOUT"
        what = f"was stopped after its timeout of {spec.timeout:g} s. Give it a longer one."
    elif result.ended in ("disposed", "stopped"):
        code, what = "EXEC_DISPOSED", "was stopped because its owner is closing."
    elif result.output_limit_exceeded and not spec.allow_truncated:
        code = "EXEC_OUTPUT_LIMIT"
        what = (
            f"wrote more than {spec.max_bytes} bytes. Raise max_bytes, or set allow_truncated "
            "to take the prefix."
        )
    elif result.invalid_utf8 and not spec.allow_truncated:
        code = "EXEC_INVALID_UTF8"
        what = (
            "wrote bytes that are not UTF-8. Set text=False to take bytes, or allow_truncated "
            "to take the valid prefix."
        )
    elif spec.check and report.reason is None and result.code != 0:
        code = "EXEC_FAILED"
        what = f"was killed by {result.signal}" if result.signal else f"exited with {result.code}"
        what += _last_words(result.stderr)
    else:
        return None
    return ExecError(code, f"{_shown(spec)} {what}", result)


def _last_words(stderr: str | bytes) -> str:
    tail = stderr[-_STDERR_SHOWN_CHARACTERS:].strip()
    text = tail if isinstance(tail, str) else tail.decode(errors="replace")
    return f": {text}" if text else "."


def _readable(data: bytes) -> str:
    text = data[: 4 * _SHOWN_CHARACTERS].decode(errors="replace")
    return text if len(text) <= _SHOWN_CHARACTERS else text[:_SHOWN_CHARACTERS] + "…"


def _shown(spec: Spec) -> str:
    line = shlex.join([_readable(argument) for argument in spec.argv[:_SHOWN_CHARACTERS]])
    return f"`{_readable(line.encode())}`"


def _spawn_error(spec: Spec, number: int, step: str, path: bytes) -> ExecError:
    name = path.decode(errors="replace")
    if step == "cwd":
        why = f"cannot enter the folder {name!r}: {os.strerror(number)}."
    elif step == "search":
        why = "no such program is on the command's PATH. Install it, or give its path."
        if b" " in path:
            why += " Each argument must be an item of its own in argv."
    elif step == "interpreter":
        why = f"{name!r} exists, but its interpreter does not. Check its #! line, also for CRLF."
    elif number == errno.E2BIG:
        why = _too_big(spec)
    elif number == errno.ENOEXEC:
        why = f"{name!r} is not a program for this machine. A script needs a #! line."
    elif number == errno.ETXTBSY:
        why = f"{name!r} is still open for writing. Close it first."
    else:
        why = f"{os.strerror(number)}."
    message = f"Cannot run {_readable(spec.argv[0])!r}: {why}"
    facts: dict[str, Any] = {"cwd": name} if step == "cwd" else {}
    return ExecError("EXEC_SPAWN", message, errno=errno.errorcode.get(number), **facts)


def _too_big(spec: Spec) -> str:
    variables = [len(name) + 1 + len(value) for name, value in spec.env.items()]
    sizes = [*map(len, spec.argv), *variables]
    one_limit = 32 * os.sysconf("SC_PAGE_SIZE")
    if max(sizes) >= one_limit:
        what = "an environment variable" if max(sizes) in variables else "an argument"
        problem = f"{what} is {max(sizes)} bytes, and each must be under {one_limit}"
    else:
        # Each string also costs its final NUL and a pointer.
        total = sum(sizes) + 9 * len(sizes)
        limit = os.sysconf("SC_ARG_MAX")
        problem = f"its arguments and environment take {total} bytes, and the limit is {limit}"
    return f"{problem}. Pass the data as input or in a file."
