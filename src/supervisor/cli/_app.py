"""Finds the command that was asked for, and turns its failures into output and an exit status."""

import importlib
import os
import signal
import sys
from types import FrameType
from typing import NoReturn

import click

from supervisor import _checks
from supervisor._version import VERSION
from supervisor.cli._invocation import location_options, report_error
from supervisor.errors import SupervisorError

# Each module is imported only when one of its commands is used.
_SECTIONS = {
    "Run": {"exec": "_exec", "call": "_calls", "tools": "_calls"},
    "Change": {
        "new": "_new",
        "stage": "_versions",
        "promote": "_versions",
        "rollback": "_versions",
        "start": "_packages",
        "stop": "_packages",
        "remove": "_packages",
        "gc": "_packages",
    },
    "Look": {
        "status": "_status",
        "ps": "_ps",
        "logs": "_logs",
        "history": "_stored",
        "show": "_stored",
        "diff": "_stored",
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
                hint = _checks.suggest(cmd_name, _MODULES, "commands")
                ctx.fail(f"There is no command {cmd_name!r}. {hint}")
            return None
        _checks.require_linux()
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


class _Interrupted(BaseException):
    """Unwinds through every clean-up. Unlike KeyboardInterrupt, click lets it pass."""


def _interrupt(number: int, _frame: FrameType | None) -> NoReturn:
    raise _Interrupted(number)


def main() -> NoReturn:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _interrupt)
    arguments = sys.argv[1:]
    # Looked for here too, since a usage error comes before the options are parsed.
    as_json = "--json" in arguments[: [*arguments, "--"].index("--")]
    try:
        try:
            status = _run(arguments, as_json)
        finally:
            sys.stdout.flush()
    except BrokenPipeError:
        os._exit(128 + signal.SIGPIPE)
    sys.exit(status)


def _run(arguments: list[str], as_json: bool) -> int:
    try:
        return _supervisor.main(arguments, "supervisor", standalone_mode=False) or 0
    except click.ClickException as error:
        if as_json:
            report_error(SupervisorError("INVALID_ARGUMENT", error.format_message()), as_json)
        else:
            error.show()
        return 2
    except SupervisorError as error:
        report_error(error, as_json)
        return 1
    except _Interrupted as interruption:
        number: int = interruption.args[0]
        if as_json:
            message = f"Interrupted by {signal.Signals(number).name}."
            report_error(SupervisorError("INTERRUPTED", message), as_json)
        return 128 + number
