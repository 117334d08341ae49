"""`supervisor wrap`."""

import math
import os
from typing import Any

import click

from supervisor._api import packages
from supervisor._common.server_files import wrapping_version
from supervisor._common.wrapping import NETWORKS, REVISIONS, Wrap
from supervisor.cli import _units
from supervisor.cli._invocation import (
    Invocation,
    change_options,
    command,
    expect_option,
    package_argument,
)
from supervisor.cli._sandbox_options import sandbox_options, take_sandbox
from supervisor.cli._versions import canary_options, switched, upgrade_option


def _seconds(text: str) -> float:
    return _units.time_limit(text) or math.inf


@command("wrap")
@package_argument()
@click.argument("argv", metavar="-- CMD...", nargs=-1, required=True)
@click.option("--from", "source", metavar="PATH", help="The server's file or folder, to store.")
@click.option(
    "--with", "requirements", multiple=True, metavar="REQUIREMENT", help="For Python, to lock."
)
@click.option("--revision", type=click.Choice(REVISIONS), help="Speak only this to the server.")
@click.option("--timeout", type=_seconds, metavar="TIME", help="For a call. Default: 300s.")
@click.option("--network", type=click.Choice(NETWORKS), default="host", help="As for exec.")
@sandbox_options
@upgrade_option
@expect_option
@change_options
@canary_options
def wrap_command(
    invocation: Invocation,
    package: str,
    argv: tuple[str, ...],
    source: str | None,
    requirements: tuple[str, ...],
    **terms: Any,
) -> None:
    """Promote an MCP server that speaks over stdio as a package.

    CMD runs in the stored copy of PATH, or without one in the workspace. `python` is that of the
    package's environment, and the package's settings are its variables.
    """
    options = {name: terms.pop(name) for name in ("revision", "timeout", "network")}
    if sandbox := take_sandbox(terms, None):
        workspace = invocation.location.workspace
        for name in ("write", "read_only", "hide"):
            options[name] = [_from_workspace(path, workspace) for path in getattr(sandbox, name)]
    wrap = Wrap(list(argv), sandbox=bool(sandbox), **options)
    version, invocation.left_out = wrapping_version(wrap, source, list(requirements))
    request = packages.PromoteRequest(package, source=version, **terms)
    reply = invocation.ask(f"Starting {package}", request)
    invocation.answer(reply, switched("Promoted", reply))


def _from_workspace(path: str, workspace: str) -> str:
    """So that the version means the same in another workspace."""
    if path.startswith("~"):
        return path
    absolute = os.path.abspath(path)
    is_inside = os.path.commonpath([absolute, workspace]) == workspace
    return os.path.relpath(absolute, workspace) if is_inside else absolute
