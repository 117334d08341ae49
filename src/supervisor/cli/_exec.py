"""`supervisor exec`: one command, in this process, with no runtime and no state."""

import contextlib
import os
import signal
import sys
from typing import IO, Any

import click
import trio

from supervisor._common import codes
from supervisor._common.documents import result_document
from supervisor._common.paths import expand_home
from supervisor._engine import Spec, make_spec
from supervisor.cli import _units
from supervisor.cli._foreground import Foreground
from supervisor.cli._invocation import Invocation, command, report_error
from supervisor.cli._text import printable
from supervisor.errors import ExecError, SupervisorError
from supervisor.exec import ExecResult

_TIMED_OUT, _OUR_FAILURE, _CANNOT_RUN, _NOT_FOUND = 124, 125, 126, 127


class _InputFile(click.File):
    def convert(self, value: Any, *where: Any, **named: Any) -> IO[Any]:
        return super().convert(expand_home(value), *where, **named)


@command("exec", context_settings={"allow_interspersed_args": False})
@click.argument("argv", metavar="-- CMD...", nargs=-1, required=True)
@click.option("--timeout", type=_units.time_limit, metavar="TIME", help="Such as 90, 2m or none.")
@click.option(
    "--max-bytes", type=_units.size, metavar="SIZE", help="Of stdout and stderr together."
)
@click.option("--allow-truncated", is_flag=True, help="Overflow and bad UTF-8 are no error.")
@click.option("--check", is_flag=True, help="A non-zero code or a signal is an error.")
@click.option(
    "--linger", type=_units.duration, metavar="TIME", help="For descendants to end alone."
)
@click.option("--grace", type=_units.duration, metavar="TIME", help="From SIGTERM to SIGKILL.")
@click.option("--cwd", type=expand_home, metavar="DIR", help="The folder to run in.")
@click.option("--env", multiple=True, metavar="NAME=VALUE", help="Set a variable.")
@click.option("--unset", multiple=True, metavar="NAME", help="Remove a variable.")
@click.option("--inherit-env/--no-inherit-env", default=True, help="Start from our environment.")
@click.option("--input", "input_file", type=_InputFile("rb"), help="For its stdin; - is ours.")
@click.option(
    "--tail-bytes", type=_units.size, metavar="SIZE", help="Run on past --max-bytes; keep the end."
)
@click.option(
    "--spill", type=expand_home, metavar="FILE", help="Run on, and keep all output in this file."
)
@click.option("--max-spill-bytes", type=_units.size, metavar="SIZE", help="Default: 1GiB.")
@click.option("--merge-stderr", is_flag=True, help="Send stderr to stdout, in order.")
@click.option("--errors", type=click.Choice(["strict", "replace"]), help="Bad UTF-8, with --json.")
@click.option("--pty", is_flag=True, help="Run it on a terminal of its own.")
@click.option("--pty-size", type=int, nargs=2, metavar="ROWS COLUMNS", help="With --pty.")
@click.option("--idle-timeout", type=_units.time_limit, metavar="TIME", help="Without output.")
@click.option("--max-memory", type=_units.size, metavar="SIZE", help="Of its whole tree; sampled.")
@click.option(
    "--network", type=click.Choice(["host", "loopback"]), help="loopback: only its own lo."
)
def exec_command(
    invocation: Invocation,
    argv: tuple[str, ...],
    env: tuple[str, ...],
    unset: tuple[str, ...],
    input_file: IO[bytes] | None,
    **given: Any,
) -> int:
    """Run a command and leave nothing of it behind.

    Output and piped stdin pass through, no limit applies unless you give it, and the exit status
    is that of timeout(1). With --json the output is captured, under the default limits of 60 s and
    1 MiB, and stdin is empty unless --input is given.
    """
    options = {name: value for name, value in given.items() if value is not None}
    options["env"] = dict.fromkeys(unset) | dict(map(_assignment, env))
    if "pty_size" in options and not options["pty"]:
        raise click.UsageError("--pty-size needs --pty.")
    stdio = {0: input_file.fileno()} if input_file else {}
    keyboard = None
    if not invocation.as_json:
        if not sys.stdin.isatty():
            stdio.setdefault(0, 0)
        counted = options.keys() & {"max_bytes", "tail_bytes", "spill"}
        if options["pty"] and not counted:
            keyboard = stdio.pop(0, 0 if _is_interactive() else None)
        elif not (counted or "idle_timeout" in options):
            stdio |= {1: 1, 2: 2}  # the command writes to them itself
        if options["pty"] and sys.stdout.isatty() and all(size := os.get_terminal_size(1)):
            options.setdefault("pty_size", (size.lines, size.columns))
        # A tail needs a head to follow, and to a job `max_bytes` is only the size of its buffer.
        if "tail_bytes" not in options and keyboard is None:
            options.setdefault("max_bytes", sys.maxsize)
        options = {"timeout": None, "text": False} | options
    if options["pty"] and 0 in stdio:
        with open(stdio.pop(0), "rb", closefd=False) as source:
            options["input"] = source.read()  # it must be typed into the terminal
    run = Foreground(stdio, keyboard, relays=not invocation.as_json)
    try:
        spec = make_spec(argv, options)
        result = trio.run(run.run, spec)
    except SupervisorError as error:
        if isinstance(error, ExecError) and error.result and not invocation.as_json:
            _pass_tails_on(spec, error.result)
        if invocation.as_json or not (run.interruption and error.code == codes.EXEC_DISPOSED):
            report_error(error, invocation.as_json)
        if run.interruption:
            return 128 + run.interruption
        return 1 if invocation.as_json else _status_of_error(error)
    invocation.answer(result_document(result), lambda: _tell_of_losses(spec, result))
    if run.interruption:
        return 128 + run.interruption
    return 0 if invocation.as_json else _status_of(result)


def _is_interactive() -> bool:
    """In the background, to touch the terminal would stop this process."""
    with contextlib.suppress(OSError):
        return os.isatty(1) and os.tcgetpgrp(0) == os.getpgrp()
    return False


def _assignment(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise click.BadParameter(f"{text!r} is not NAME=VALUE.", param_hint="--env")
    return name, value


def _pass_tails_on(spec: Spec, result: ExecResult[Any]) -> None:
    if spec.tail_bytes is None:
        return
    tails = len(result.stdout_tail) + len(result.stderr_tail)
    left_out = result.stdout_bytes + result.stderr_bytes - spec.max_bytes - tails
    if left_out > 0:
        print(f"\nsupervisor: {left_out} bytes were left out here", file=sys.stderr, flush=True)
    for stream, tail in ((sys.stdout, result.stdout_tail), (sys.stderr, result.stderr_tail)):
        stream.buffer.write(tail)
        stream.flush()


def _tell_of_losses(spec: Spec, result: ExecResult[Any]) -> None:
    _pass_tails_on(spec, result)
    overflowed = result.stdout_bytes + result.stderr_bytes > spec.max_bytes
    if spec.tail_bytes is None and result.truncated and overflowed:
        print("supervisor: the output was cut at --max-bytes", file=sys.stderr)
    if result.spill_truncated:
        print("supervisor: the spill file holds only the start of the output", file=sys.stderr)
    if result.memory_unknown:
        note = "supervisor: /proc hid some of its processes, so --max-memory could not be enforced"
        print(note, file=sys.stderr)
    if result.leftovers and result.ended in ("exited", "signaled"):
        names = ", ".join(f"{each.name} ({each.pid})" for each in result.leftovers[:10])
        more = " and more" if len(result.leftovers) > 10 else ""
        note = f"supervisor: stopped what it left running: {names}{more}"
        print(printable(note, one_line=True), file=sys.stderr)


def _status_of(result: ExecResult[Any]) -> int:
    if result.signal is None:
        return _OUR_FAILURE if result.code is None else result.code
    name, plus, offset = result.signal.partition("+")
    return 128 + int(getattr(signal, name, 0)) + (int(offset) if plus else 0)


def _status_of_error(error: SupervisorError) -> int:
    if error.code in (codes.EXEC_TIMEOUT, codes.EXEC_IDLE_TIMEOUT):
        return _TIMED_OUT
    if error.code == codes.EXEC_FAILED and isinstance(error, ExecError) and error.result:
        return _status_of(error.result)
    of_the_program = error.details.keys() == {"errno"}  # not of its folder, spill or network
    if error.code == codes.EXEC_SPAWN and of_the_program and error.details["errno"]:
        return _NOT_FOUND if error.details["errno"] == "ENOENT" else _CANNOT_RUN
    return _OUR_FAILURE
