"""`supervisor start`, `stop`, `remove` and `gc`."""

from typing import Any

import click

from supervisor._api import packages
from supervisor.cli._invocation import (
    Invocation,
    change_options,
    command,
    expect_option,
    package_argument,
)
from supervisor.cli._text import short


@command("start")
@package_argument()
@change_options
def start_command(invocation: Invocation, package: str, **terms: Any) -> None:
    """Let a stopped or unavailable package serve again."""
    reply = invocation.ask(f"Starting {package}", packages.StartRequest(package, **terms))
    invocation.answer(reply, f"Started {package}@{short(reply.digest)}.")


@command("stop")
@package_argument()
@change_options
def stop_command(invocation: Invocation, package: str, **terms: Any) -> None:
    """Refuse a package's calls until `start`. Those under way finish."""
    reply = invocation.ask(f"Stopping {package}", packages.StopRequest(package, **terms))
    invocation.answer(reply, f"Stopped {package}.")


@command("remove")
@package_argument()
@expect_option
@change_options
def remove_command(invocation: Invocation, package: str, **terms: Any) -> None:
    """Take a package out of service. Its history stays."""
    reply = invocation.ask(f"Removing {package}", packages.RemoveRequest(package, **terms))
    undo = f" To undo it: supervisor promote {package}@{short(reply.digest)}"
    invocation.answer(reply, f"Removed {package}.{undo if reply.digest else ''}")


@command("gc")
@click.option("--dry-run", is_flag=True, help="Only say what would go.")
def gc_command(invocation: Invocation, dry_run: bool) -> None:
    """Delete the stored versions that nothing can need.

    It keeps what is active, still running, a rollback target, staged in the last day, in the
    gate, or awaiting acceptance or accepted, and the environments of those. Of keyed calls done
    over 30 days ago it drops the values, and keeps the keys. It also deletes the saved output of
    jobs that ended over 7 days ago.
    """
    reply = invocation.ask("Collecting", packages.GcRequest(dry_run))
    verb = "Would remove" if dry_run else "Removed"
    lines = [f"{verb} {each.package}@{short(each.digest)}" for each in reply.removed]
    summary = f"{verb} {len(reply.files)} file(s)." if reply.files else "No file to remove."
    if reply.environments:
        lines.append(f"{verb} {len(reply.environments)} environment(s).")
    if reply.values:
        lines.append(f"{verb} the values of {reply.values} old keyed call(s).")
    invocation.answer(reply, "\n".join([*lines, summary]))
