"""The options of `supervisor exec` and `wrap` that confine a command."""

from typing import Any

import click

from supervisor.cli._invocation import Function
from supervisor.exec import Sandbox

_PATHS = {
    "--write": "With --sandbox: let it write here.",
    "--read-only": "With --sandbox: keep this as it is.",
    "--hide": "With --sandbox: make this look empty.",
}


def sandbox_options(function: Function) -> Function:
    for flag, text in reversed(_PATHS.items()):
        function = click.option(flag, multiple=True, metavar="PATH", help=text)(function)
    text = "Confine it, so that it writes only to a private /tmp."
    return click.option("--sandbox", is_flag=True, help=text)(function)


def take_sandbox(given: dict[str, Any], state: str | None) -> Sandbox | None:
    """Remove these options from `given`. `state` is the folder that --state names, if any."""
    write, read_only, hide = (given.pop(name) for name in ("write", "read_only", "hide"))
    if given.pop("sandbox"):
        return Sandbox(write, read_only, (*hide, state) if state else hide, None)
    if write or read_only or hide:
        raise click.UsageError("--write, --read-only and --hide need --sandbox.")
    return None
