"""`supervisor exec`: one command, in this process, with no runtime and no state."""

import contextlib
import os
import signal
import sys
from functools import partial
from typing import IO, TYPE_CHECKING, Any

import click

from supervisor._common import codes
from supervisor._common.documents import result_document
from supervisor._common.paths import expand_home
from supervisor._engine import Spec, make_spec
from supervisor.cli import _units
from supervisor.cli._fleet_options import FleetChoice, fleet_options
from supervisor.cli._invocation import Invocation, command, report_error
from supervisor.cli._sandbox_options import sandbox_options, take_sandbox
from supervisor.cli._text import printable
from supervisor.errors import ExecError, SupervisorError
from supervisor.exec import ExecResult, Leftover

if TYPE_CHECKING:
    from supervisor.cli._node_relay import NodeRelay

_TIMED_OUT, _OUR_FAILURE, _CANNOT_RUN, _NOT_FOUND = 124, 125, 126, 127
# The other options need this process to read the command's output or to watch it.
_FOR_FOREGROUND = {"timeout", "linger", "grace", "cwd", "env", "inherit_env", "merge_stderr"}
_FOR_FOREGROUND |= {"network", "sandbox", "stop_signal", "check"}


class _InputFile(click.File):
    def convert(self, value: Any, *where: Any, **named: Any) -> IO[Any]:
        return super().convert(expand_home(value), *where, **named)


def _signal(text: str) -> int | str:
    """As kill(1) takes it: 15, TERM or SIGTERM."""
    return int(text) if text.isdecimal() else f"SIG{text.upper().removeprefix('SIG')}"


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
@click.option(
    "--grace", type=_units.duration, metavar="TIME", help="From the stop signal to SIGKILL."
)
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
@sandbox_options
@click.option("--stop-signal", type=_signal, metavar="NAME", help="In place of SIGTERM.")
@click.option("--foreground", is_flag=True, help="Leave it our terminal, and pass signals on.")
@fleet_options("Run it on a node of this Ray cluster.")
@click.option("--node", metavar="NAME", help="With --ray. Default: any node.")
def exec_command(
    invocation: Invocation,
    argv: tuple[str, ...],
    env: tuple[str, ...],
    unset: tuple[str, ...],
    input_file: IO[bytes] | None,
    foreground: bool,
    ray: str | None,
    lease: float | None,
    allow_unauthenticated: bool,
    node: str | None,
    **given: Any,
) -> int:
    """Run a command and leave nothing of it behind.

    Output and piped stdin pass through, no limit applies unless you give it, and the exit status
    is that of timeout(1). With --json the output is captured, under the default limits of 60 s and
    1 MiB, and stdin is empty unless --input is given.
    """
    given["sandbox"] = take_sandbox(given, invocation.option("state"))
    options = {name: value for name, value in given.items() if value is not None}
    options["env"] = dict.fromkeys(unset) | dict(map(_assignment, env))
    if "pty_size" in options and not options["pty"]:
        raise click.UsageError("--pty-size needs --pty.")
    fleet = FleetChoice.of(ray, lease, allow_unauthenticated)
    if node is not None and not fleet:
        raise click.UsageError("--node goes with --ray ADDRESS.")
    if foreground and fleet:
        raise click.UsageError("--foreground does not go with --ray: our terminal is not there.")
    if foreground:
        return _run_in_foreground(invocation, argv, options, input_file)
    from supervisor.cli._relay import Relay, terminal_size

    stdin: IO[bytes] | str | None = input_file
    keyboard, follows_size = None, False
    if not invocation.as_json:
        if not (stdin or sys.stdin.isatty()):
            stdin = sys.stdin.buffer if options["pty"] else "inherit"
        counted = options.keys() & {"max_bytes", "tail_bytes", "spill"}
        if options["pty"] and not (counted or fleet):
            keyboard = (input_file or sys.stdin).fileno() if stdin or _is_interactive() else None
            stdin = None
        elif not (counted or options["pty"] or "idle_timeout" in options):
            # The command writes to them itself.
            options |= {
                "stdout": "inherit",
                "stderr": None if options["merge_stderr"] else "inherit",
            }
        follows_size = options["pty"] and "pty_size" not in options
        if follows_size and (size := terminal_size()):
            options["pty_size"] = size
        # A tail needs a head to follow, and to a job `max_bytes` is only the size of its buffer.
        if "tail_bytes" not in options and keyboard is None:
            options.setdefault("max_bytes", sys.maxsize)
        options = {"timeout": None, "text": False} | options
    if options["pty"] and stdin:
        options["input"] = (input_file or sys.stdin.buffer).read()  # to be typed into the terminal
    else:
        options["stdin"] = stdin
    run: Relay | NodeRelay
    if fleet:
        from supervisor.cli import _node_relay

        run = _node_relay.NodeRelay(fleet, node, relays=not invocation.as_json)
    else:
        run = Relay(keyboard, relays=not invocation.as_json, follows_size=follows_size)
    try:
        if isinstance(run, Relay):
            passed = _inherited_descriptors()
            spec = make_spec(argv, options | {"pass_fds": passed})
            given_away = [
                fd for fd, name in enumerate(("stdin", "stdout")) if options.get(name) == "inherit"
            ]
            on_began = partial(_let_go_of, given_away + passed)
            result = run.run(spec._replace(shell_fallback=True), on_began)
        else:
            # To refuse bad options before joining. The sandbox's paths are the node's.
            spec = make_spec(argv, options | {"sandbox": None}, base_cwd=b"/")
            result = run.run(argv, options)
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


def _run_in_foreground(
    invocation: Invocation, argv: tuple[str, ...], options: dict[str, Any], stdin: IO[bytes] | None
) -> int:
    from supervisor.cli import _foreground

    given = {name for name, value in options.items() if value is not False}
    if clashes := sorted(given - _FOR_FOREGROUND) + ["json"] * invocation.as_json:
        raise click.UsageError(
            f"--{clashes[0].replace('_', '-')} does not go with --foreground, which leaves the "
            "command to itself."
        )
    try:
        if options.keys() & {"cwd", "sandbox"}:
            spec = make_spec(argv, {"timeout": None} | options)
        else:  # it inherits our folder, which need not have a path, and PWD stays as it is
            env = dict(os.environ if options["inherit_env"] else {}) | options["env"]
            as_it_is = {"cwd": "/", "env": env, "inherit_env": False}
            spec = make_spec(argv, {"timeout": None} | options | as_it_is)._replace(cwd=b"")
        on_began = partial(_let_go_of, [0, 1, *_inherited_descriptors()])
        result = _foreground.run(spec, stdin, on_began)
    except SupervisorError as error:
        report_error(error, as_json=False)
        return _status_of_error(error)
    with contextlib.suppress(OSError):  # its status matters more than the note
        _tell_of_leftovers(result.leftovers)
    if result.signal:
        _foreground.die_of(_status_of(result) - 128)
    return _status_of(result)


def _inherited_descriptors() -> list[int]:
    """Those that our parent left open for us. All that Python opens is close-on-exec."""
    inherited = []
    with contextlib.suppress(FileNotFoundError):  # the engine will say that /proc is missing
        for fd in map(int, os.listdir("/proc/self/fd")):
            with contextlib.suppress(OSError):  # the listing's own
                if fd > 2 and os.get_inheritable(fd):
                    inherited.append(fd)
    return inherited


def _let_go_of(fds: list[int]) -> None:
    """Or a pipe or a lock that the command closes would stay open through our copy."""
    with contextlib.suppress(OSError), open(os.devnull, "r+b") as null:
        for fd in fds:
            os.dup2(null.fileno(), fd)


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
    if result.ended in ("exited", "signaled"):
        _tell_of_leftovers(result.leftovers)


def _tell_of_leftovers(leftovers: tuple[Leftover, ...]) -> None:
    if leftovers:
        names = ", ".join(f"{each.name} ({each.pid})" for each in leftovers[:10])
        more = " and more" if len(leftovers) > 10 else ""
        note = f"supervisor: stopped what it left running: {names}{more}"
        print(printable(note, one_line=True), file=sys.stderr, flush=True)


def _status_of(result: ExecResult[Any]) -> int:
    if result.signal is None:
        return _OUR_FAILURE if result.code is None else result.code
    if result.signal in signal.Signals.__members__:
        return 128 + signal.Signals[result.signal]
    return 128 + signal.SIGRTMIN + int(result.signal.removeprefix("SIGRTMIN"))


def _status_of_error(error: SupervisorError) -> int:
    if error.code in (codes.EXEC_TIMEOUT, codes.EXEC_IDLE_TIMEOUT):
        return _TIMED_OUT
    if error.code == codes.EXEC_FAILED and isinstance(error, ExecError) and error.result:
        return _status_of(error.result)
    # Not of its folder, spill, network or sandbox.
    of_the_program = error.details.keys() - {"node"} == {"errno"}
    if error.code == codes.EXEC_SPAWN and of_the_program and error.details["errno"]:
        return _NOT_FOUND if error.details["errno"] == "ENOENT" else _CANNOT_RUN
    return _OUR_FAILURE
