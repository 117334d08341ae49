"""Decides what a caller is told about a command: a result, or an error that carries the result.

Several things can go wrong with one command, so `result_or_raise` ranks them:

1. The program could not be started (`_spawn_error`).
2. One of its processes may still be alive (`cleanup_error`). No option silences this.
3. We stopped it, its output is incomplete or invalid, or `check` rejects its exit (`_failure`).
"""

import errno
import os
import shlex
from typing import Any

from supervisor._common import codes
from supervisor._engine.model.options import DEFAULT_TIMEOUT, Spec
from supervisor._engine.model.outcome import Outcome, command_result
from supervisor._engine.model.pipeline import deciding_stages, pipeline_result, stages_of
from supervisor._engine.model.start_errors import CHECK_LIMITS
from supervisor._keeper.messages import KEEPER_LOST, UNPROVEN, WARDEN_LOST
from supervisor._result import ExecResult
from supervisor.errors import ExecError

_SHOWN_CHARACTERS = 120
_TAIL_SHOWN_CHARACTERS = 500
_NEEDS_OF_SANDBOX = {
    "namespaces": (
        "it namespaces and mounts of its own",
        "Allow user namespaces: set the sysctl user.max_user_namespaces above 0, and on Ubuntu "
        "kernel.apparmor_restrict_unprivileged_userns to 0. A container needs profiles that allow "
        "`unshare` and `mount`. One sandbox cannot be made inside another.",
    ),
    "seccomp": (
        "its seccomp filter",
        "That takes an x86-64 or ARM64 kernel with CONFIG_SECCOMP_FILTER.",
    ),
    "landlock": (
        "its Landlock rules",
        "That takes Linux 6.12 or later, and a container profile that allows Landlock's calls.",
    ),
}


def result_or_raise(spec: Spec, outcome: Outcome) -> ExecResult[Any]:
    """Return the command's result, or raise the `ExecError` that describes its failure."""
    if spec.stages:
        return _pipeline_result_or_raise(spec, outcome)
    if outcome.report.spawn_error:
        raise _spawn_error(spec, *outcome.report.spawn_error)
    result = command_result(spec, outcome)
    if result.ok:
        return result
    error = cleanup_error(spec, outcome) or _failure(spec, outcome, result)
    if error:
        raise error
    return result


def _pipeline_result_or_raise(spec: Spec, outcome: Outcome) -> ExecResult[Any]:
    if error := cleanup_error(spec, outcome):
        raise error
    stages = stages_of(spec, outcome)
    result = pipeline_result(spec, outcome)
    for at, (stage, end) in enumerate(stages):
        if end.report.spawn_error:
            error = _spawn_error(stage, *end.report.spawn_error)
            error.result = result if at else None  # the stages before it have run
            raise error
    for at in deciding_stages(result, outcome):
        if error := _failure(*stages[at], result.stages[at]):
            error.result = result
            raise error
    return result


def cleanup_error(spec: Spec, outcome: Outcome) -> ExecError | None:
    """The error for a command that may have left something alive. It outranks every other."""
    reports = [each.report for each in (*outcome.earlier, outcome)]
    survivors = [pid for report in reports for pid in report.survivors]
    pids = [pid for pid in survivors if pid]
    if survivors:
        message = (
            f"{quoted(spec)} left processes that could not be killed: {pids or 'pids unknown'}. "
            "They belong to another user or are stuck in the kernel; end them by hand."
        )
    elif any(report.reason == UNPROVEN for report in reports):
        message = (
            f"Both the keeper of {quoted(spec)} and the warden were lost, so it may still be "
            "running. Look for it with ps and end it by hand."
        )
    else:
        return None
    result = (pipeline_result if spec.stages else command_result)(spec, outcome)
    return ExecError(codes.EXEC_CLEANUP, message, result, pids=pids)


def observe(spec: Spec, outcome: Outcome) -> ExecResult[Any]:
    """Return the result however the command ended. Raise only if a process may be alive."""
    if error := cleanup_error(spec, outcome):
        raise error
    return command_result(spec, outcome)


def ended_early(spec: Spec, outcome: Outcome, before: str) -> ExecError:
    """The error for a caller who waited for a job to do something, if the job ended first."""
    result = observe(spec, outcome)
    if outcome.report.reason in (KEEPER_LOST, WARDEN_LOST):
        message = f"{quoted(spec)} ended (its keeper or the warden was killed) before it {before}"
        return ExecError(codes.EXEC_FAILED, message, result, keeper_lost=True)
    how = f"{result.ended}, {result.signal or result.code}"
    return ExecError(codes.EXEC_FAILED, f"{quoted(spec)} ended ({how}) before it {before}", result)


def _failure(spec: Spec, outcome: Outcome, result: ExecResult[Any]) -> ExecError | None:
    report = outcome.report
    accepts_partial = spec.tail_bytes is not None or spec.spill or outcome.streamed
    accepts_bad_text = spec.allow_truncated or accepts_partial or spec.errors == "replace"
    if report.reason in (KEEPER_LOST, WARDEN_LOST):
        code = codes.EXEC_KEEPER_LOST
        lost = "its keeper" if report.reason == KEEPER_LOST else "the warden"
        what = f"was stopped because {lost} was killed. Check how far it got before you repeat it."
    elif result.ended == "timeout":
        code = codes.EXEC_TIMEOUT
        what = _ran_out_of_time(spec, outcome)
    elif result.ended == "idle_timeout":
        code = codes.EXEC_IDLE_TIMEOUT
        what = f"was stopped after {spec.idle_timeout:g} s without output. Raise idle_timeout."
    elif result.ended == "memory_limit":
        code = codes.EXEC_MEMORY_LIMIT
        how = "was stopped for using" if report.reason else "has ended, and turns out to have used"
        what = f"{how} more than {spec.max_memory} bytes. Raise max_memory."
    elif result.ended == "disposed" or (result.ended == "stopped" and not outcome.streamed):
        code, what = codes.EXEC_DISPOSED, "was stopped because its owner is closing."
    elif outcome.limit_reached and spec.spill and not spec.allow_truncated:
        code = codes.EXEC_OUTPUT_LIMIT
        what = (
            f"wrote more than its spill file could take (at most {spec.max_spill_bytes} bytes). "
            "Raise max_spill_bytes, check the disk, or set allow_truncated."
        )
    elif outcome.limit_reached and not spec.allow_truncated:
        code = codes.EXEC_OUTPUT_LIMIT
        what = (
            f"wrote more than {spec.max_bytes} bytes. Raise max_bytes, or set allow_truncated "
            "to take the prefix."
        )
    elif result.invalid_utf8 and not accepts_bad_text:
        code = codes.EXEC_INVALID_UTF8
        what = (
            f"wrote bytes that are not {spec.encoding.upper()}. Set encoding, or text=False to "
            "take bytes, or allow_truncated to take the valid prefix."
        )
    elif spec.check and report.reason is None and result.code != 0:
        code = codes.EXEC_FAILED
        what = f"was killed by {result.signal}" if result.signal else f"exited with {result.code}"
        if spec.merge_stderr or spec.pty:
            what += _output_tail(result.stdout_tail or result.stdout)
        else:
            what += _output_tail(result.stderr_tail or result.stderr)
    else:
        return None
    return ExecError(code, f"{quoted(spec)} {what}", result)


def _ran_out_of_time(spec: Spec, outcome: Outcome) -> str:
    what = f"ran past its own timeout of {spec.timeout:g} s"
    if outcome.stalled == "tee":
        return f"{what}, and this process's own output was not being read."
    if outcome.stalled:
        return f"{what}, and its spill file had stalled. Check that file's disk or server."
    default = f", which is {DEFAULT_TIMEOUT:g} s by default" * (spec.timeout == DEFAULT_TIMEOUT)
    return (
        f"{what} and was stopped. Raise the command's `timeout` option{default}; a timeout of a "
        "tool or call around it is separate."
    )


def _output_tail(output: str | bytes) -> str:
    tail = output[-_TAIL_SHOWN_CHARACTERS:].strip()
    text = tail if isinstance(tail, str) else tail.decode(errors="replace")
    return f": {text}" if text else "."


def _readable(data: bytes) -> str:
    text = data[: 4 * _SHOWN_CHARACTERS].decode(errors="replace")
    return text if len(text) <= _SHOWN_CHARACTERS else text[:_SHOWN_CHARACTERS] + "…"


def quoted(spec: Spec) -> str:
    """The command line, shortened and quoted for an error message."""
    argvs = spec.stages or [spec.argv]
    line = " | ".join(shlex.join(map(_readable, argv[:_SHOWN_CHARACTERS])) for argv in argvs)
    return f"`{_readable(line.encode())}`"


def _spawn_error(spec: Spec, number: int, step: str, path: bytes) -> ExecError:
    name = path.decode(errors="replace")
    if step in _NEEDS_OF_SANDBOX:
        return _cannot_confine(spec, number, step)
    if step == "mount":
        why = f"its sandbox cannot mount {name!r}: {os.strerror(number)}."
    elif step == "cwd":
        why = f"cannot enter the folder {name!r}: {os.strerror(number)}."
    elif step == "network":
        why = (
            f"the kernel refused it a network of its own ({os.strerror(number)}). An ordinary user "
            "needs user namespaces to be allowed."
        )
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
    elif number in (errno.EAGAIN, errno.EMFILE):
        why = f"{os.strerror(number)}. {CHECK_LIMITS}"
    else:
        why = f"{os.strerror(number)}."
    if spec.sandbox and number == errno.ENOENT and step in ("cwd", "exec", "interpreter"):
        why += " If its sandbox hides that, add it to `read_only`."
    message = f"Cannot run {_readable(spec.argv[0])!r}: {why}"
    facts: dict[str, Any] = {"cwd": name} if step == "cwd" else {}
    if step == "mount":
        facts |= {"sandbox": "path", "path": name}
    if step == "network":
        facts["network"] = spec.network
    return ExecError(codes.EXEC_SPAWN, message, errno=errno.errorcode.get(number), **facts)


def _cannot_confine(spec: Spec, number: int, step: str) -> ExecError:
    is_short = number in (errno.EMFILE, errno.ENFILE, errno.ENOMEM)
    what, advice = _NEEDS_OF_SANDBOX[step]
    return ExecError(
        codes.EXEC_SPAWN if is_short else codes.UNSUPPORTED_PLATFORM,
        f"Cannot confine {_readable(spec.argv[0])!r}, so it did not run: the kernel refused {what} "
        f"({os.strerror(number)}). {CHECK_LIMITS if is_short else advice}",
        errno=errno.errorcode.get(number),
        sandbox=step,
    )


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
