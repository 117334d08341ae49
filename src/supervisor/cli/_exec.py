"""`supervisor exec`: one command, in this process, with no runtime and no state."""

import contextlib
import os
import select
import signal
import sys
from typing import IO, Any

import click
import trio

from supervisor._documents import result_document
from supervisor.cli import _units
from supervisor.cli._invocation import Invocation, command, report_error
from supervisor.cli._text import printable
from supervisor.errors import ExecError, SupervisorError
from supervisor.exec import ExecResult
from supervisor.exec._driver import Driver
from supervisor.exec._options import Spec, make_spec

_TIMED_OUT, _OUR_FAILURE, _CANNOT_RUN, _NOT_FOUND = 124, 125, 126, 127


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
@click.option("--cwd", metavar="DIR", help="The folder to run in.")
@click.option("--env", multiple=True, metavar="NAME=VALUE", help="Set a variable.")
@click.option("--unset", multiple=True, metavar="NAME", help="Remove a variable.")
@click.option("--inherit-env/--no-inherit-env", default=True, help="Start from our environment.")
@click.option("--input", "input_file", type=click.File("rb"), help="For its stdin; - is ours.")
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
    stdio = {0: input_file.fileno()} if input_file else {}
    if not invocation.as_json:
        if "max_bytes" not in options:
            stdio |= {1: 1, 2: 2}  # the command writes to them itself
        if not sys.stdin.isatty():
            stdio.setdefault(0, 0)
        options = {"timeout": None, "max_bytes": sys.maxsize, "text": False} | options
    run = _Run(stdio, relays=not invocation.as_json)
    try:
        result = trio.run(run.run, make_spec(argv, options))
    except SupervisorError as error:
        if invocation.as_json or not (run.interruption and error.code == "EXEC_DISPOSED"):
            report_error(error, invocation.as_json)
        if run.interruption:
            return 128 + run.interruption
        return 1 if invocation.as_json else _status_of_error(error)
    invocation.answer(result_document(result), lambda: _tell_of_losses(result))
    if run.interruption:
        return 128 + run.interruption
    return 0 if invocation.as_json else _status_of(result)


def _assignment(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise click.BadParameter(f"{text!r} is not NAME=VALUE.", param_hint="--env")
    return name, value


class _Run:
    """One command, stopped by a signal to us or by our own reader going away."""

    def __init__(self, stdio: dict[int, int], *, relays: bool) -> None:
        self.interruption: int | None = None
        self._stdio = stdio
        self._relays = relays
        self._relaying = trio.CancelScope()
        self._write_error: SupervisorError | None = None

    async def run(self, spec: Spec) -> ExecResult[Any]:
        driver = Driver(max_running=1, max_waiting=None)
        # Unbounded, yet it never holds more than max_bytes.
        chunks, unwritten = trio.open_memory_channel[tuple[int, bytes]](float("inf"))
        sink = (lambda *chunk: chunks.send_nowait(chunk)) if self._relays else None
        numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
        heeded = [number for number in numbers if signal.getsignal(number) != signal.SIG_IGN]
        end: ExecResult[Any] | SupervisorError
        with trio.open_signal_receiver(signal.SIGQUIT, *heeded) as signals:
            async with trio.open_nursery() as watcher:
                watcher.start_soon(self._heed, signals, driver)
                async with trio.open_nursery() as writer:
                    writer.start_soon(self._relay, unwritten, driver)
                    try:
                        end = await driver.run(spec, self._stdio, sink)
                    except SupervisorError as error:
                        end = error
                    chunks.close()
                await driver.aclose()
                watcher.cancel_scope.cancel()
        if self._write_error and not (isinstance(end, ExecError) and end.code == "EXEC_CLEANUP"):
            raise self._write_error
        if isinstance(end, SupervisorError):
            raise end
        return end

    async def _heed(self, signals: Any, driver: Driver) -> None:
        async for number in signals:
            self._stop(number, driver)
            # What a trap prints is still passed on, but a reader that has stalled is left.
            self._relaying.deadline = trio.current_time() + 3

    def _stop(self, number: int | None, driver: Driver) -> None:
        self.interruption = self.interruption or number
        if not driver.engine.closing:
            driver.engine.close()

    async def _relay(
        self, unwritten: trio.MemoryReceiveChannel[tuple[int, bytes]], driver: Driver
    ) -> None:
        with self._relaying:
            async for stream, chunk in unwritten:
                try:
                    await trio.to_thread.run_sync(_write, stream + 1, chunk, abandon_on_cancel=True)
                except BrokenPipeError:
                    self._stop(signal.SIGPIPE, driver)
                    return
                except OSError as error:
                    message = f"Cannot pass the command's output on: {error.strerror}."
                    self._write_error = SupervisorError("UNAVAILABLE", message)
                    self._stop(None, driver)
                    return


def _write(fd: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        select.select([], [fd], [])
        with contextlib.suppress(BlockingIOError):
            rest = rest[os.write(fd, rest) :]


def _tell_of_losses(result: ExecResult[Any]) -> None:
    if result.truncated:
        print("supervisor: the output was cut at --max-bytes", file=sys.stderr)
    if result.leftovers and result.ended in ("exited", "signaled"):
        names = ", ".join(f"{each.name} ({each.pid})" for each in result.leftovers[:10])
        more = " and more" if len(result.leftovers) > 10 else ""
        print(
            printable(f"supervisor: stopped what it left running: {names}{more}"), file=sys.stderr
        )


def _status_of(result: ExecResult[Any]) -> int:
    if result.signal is None:
        return _OUR_FAILURE if result.code is None else result.code
    name, plus, offset = result.signal.partition("+")
    return 128 + int(getattr(signal, name, 0)) + (int(offset) if plus else 0)


def _status_of_error(error: SupervisorError) -> int:
    if error.code == "EXEC_TIMEOUT":
        return _TIMED_OUT
    if error.code == "EXEC_FAILED" and isinstance(error, ExecError) and error.result:
        return _status_of(error.result)
    if error.code == "EXEC_SPAWN" and error.details.get("errno") and "cwd" not in error.details:
        return _NOT_FOUND if error.details["errno"] == "ENOENT" else _CANNOT_RUN
    return _OUR_FAILURE
