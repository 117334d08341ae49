"""Finds the command that was asked for, and turns its failures into output and an exit status."""

import contextlib
import importlib
import os
import signal
import sys
from types import FrameType
from typing import NoReturn

import click

from supervisor._common import checks, codes
from supervisor._common.locale import undo_locale_coercion
from supervisor._version import VERSION
from supervisor.cli._invocation import Interrupted, location_options, report_error
from supervisor.errors import SupervisorError

# Each module is imported only when one of its commands is used.
_SECTIONS = {
    "Run": {"exec": "_exec", "call": "_calls", "tools": "_calls"},
    "Change": {
        "new": "_new",
        "stage": "_versions",
        "promote": "_versions",
        "wrap": "_wrap",
        "rollback": "_versions",
        "export": "_descriptions",
        "apply": "_descriptions",
        "config": "_config",
        "start": "_packages",
        "stop": "_packages",
        "remove": "_packages",
        "gc": "_packages",
    },
    "Safeguard": {
        "contract": "_gate",
        "check": "_gate",
        "accept": "_gate",
        "operations": "_keys",
        "resolve": "_keys",
        "hold": "_holds",
        "renew": "_holds",
        "release": "_holds",
        "backup": "_backup",
    },
    "Look": {
        "status": "_status",
        "ps": "_ps",
        "calls": "_monitoring",
        "metrics": "_monitoring",
        "logs": "_logs",
        "history": "_stored",
        "show": "_stored",
        "diff": "_diff",
        "verify": "_stored",
        "doctor": "_doctor",
    },
    "Serve": {"serve": "_serve", "shutdown": "_serve", "mcp": "_mcp", "completion": "_completion"},
}
_MODULES = {name: module for section in _SECTIONS.values() for name, module in section.items()}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            if not ctx.resilient_parsing:
                hint = checks.suggest(cmd_name, _MODULES, "commands")
                ctx.fail(f"There is no command {cmd_name!r}. {hint}")
            return None
        checks.require_linux()
        module = importlib.import_module(f"supervisor.cli.{_MODULES[cmd_name]}")
        command: click.Command = getattr(module, f"{cmd_name}_command")
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, names in _SECTIONS.items():
            commands = [(name, self.get_command(ctx, name)) for name in names]
            with formatter.section(title):
                formatter.write_dl([(n, c.get_short_help_str(66)) for n, c in commands if c])


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(VERSION, message="supervisor %(version)s")
@location_options
def _supervisor(workspace: str | None, state: str | None) -> None:
    """Run programs and tool packages, and leave no process behind."""


def _interrupt(number: int, _frame: FrameType | None) -> NoReturn:
    raise Interrupted(number)


def main() -> NoReturn:
    _fill_closed_streams()
    undo_locale_coercion()
    arguments = sys.argv[1:]
    # Looked for here too, since a usage error comes before the options are parsed.
    as_json = "--json" in arguments[: [*arguments, "--"].index("--")]
    try:
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, _interrupt)
        status = _run(arguments, as_json)
        sys.stdout.flush()
        os._exit(status)  # the interpreter's teardown takes time, and has nothing to save
    except Interrupted as interruption:
        os._exit(128 + interruption.number)
    except BrokenPipeError:
        os._exit(128 + signal.SIGPIPE)
    except OSError as error:
        _report_system_error(error, as_json)
        os._exit(1)


def _fill_closed_streams() -> None:
    """Or the next socket or pipe to be opened would become one of them."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115


def _run(arguments: list[str], as_json: bool) -> int:
    try:
        return _supervisor.main(arguments, "supervisor", standalone_mode=False) or 0
    except click.ClickException as error:
        if as_json:
            report_error(SupervisorError(codes.INVALID_ARGUMENT, error.format_message()), as_json)
        else:
            error.show()
        return 2
    except SupervisorError as error:
        report_error(error, as_json)
        return 1
    except Interrupted as interruption:
        if as_json and interruption.number != signal.SIGPIPE:
            message = f"Interrupted by {signal.Signals(interruption.number).name}."
            report_error(SupervisorError(codes.INTERRUPTED, message), as_json)
        raise


def _report_system_error(error: OSError, as_json: bool) -> None:
    where = f" ({error.filename})" if error.filename else ""
    failure = SupervisorError(codes.UNAVAILABLE, f"Cannot read or write: {error.strerror}{where}.")
    with contextlib.suppress(OSError):
        try:
            report_error(failure, as_json)
        except OSError:  # stdout is what has failed
            report_error(failure, as_json=False)
