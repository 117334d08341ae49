"""`supervisor start`, `stop`, `remove` and `gc`."""

from typing import Any

import click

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
    answer = invocation.ask(f"Starting {package}", "start", package=package, **terms)
    invocation.answer(answer, f"Started {package}@{short(answer['digest'])}.")


@command("stop")
@package_argument()
@change_options
def stop_command(invocation: Invocation, package: str, **terms: Any) -> None:
    """Refuse a package's calls until `start`. Those under way finish."""
    answer = invocation.ask(f"Stopping {package}", "stop", package=package, **terms)
    invocation.answer(answer, f"Stopped {package}.")


@command("remove")
@package_argument()
@expect_option
@change_options
def remove_command(invocation: Invocation, package: str, **terms: Any) -> None:
    """Take a package out of service. Its history stays."""
    answer = invocation.ask(f"Removing {package}", "remove", package=package, **terms)
    undo = f" To undo it: supervisor promote {package}@{short(answer['digest'])}"
    invocation.answer(answer, f"Removed {package}.{undo if answer['digest'] else ''}")


@command("gc")
@click.option("--dry-run", is_flag=True, help="Only say what would go.")
def gc_command(invocation: Invocation, dry_run: bool) -> None:
    """Delete the stored versions that nothing can need.

    It keeps what is active, still running, a rollback target, staged in the last day, in the
    gate, or awaiting acceptance or accepted. Of keyed calls done over 30 days ago it drops the
    values, and keeps the keys.
    """
    answer = invocation.ask("Collecting", "gc", dry_run=dry_run)
    verb = "Would remove" if dry_run else "Removed"
    lines = [f"{verb} {each['package']}@{short(each['digest'])}" for each in answer["removed"]]
    summary = f"{verb} {len(answer['files'])} file(s)." if answer["files"] else "No file to remove."
    if answer.get("values"):
        lines.append(f"{verb} the values of {answer['values']} old keyed call(s).")
    invocation.answer(answer, "\n".join([*lines, summary]))
