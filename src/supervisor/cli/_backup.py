"""`supervisor backup`."""

import click

from supervisor._store import back_up
from supervisor.cli._invocation import Invocation, command


@command("backup")
@click.argument("folder", metavar="DIR", type=click.Path())
def backup_command(invocation: Invocation, folder: str) -> None:
    """Copy the state folder to DIR, even while a runtime serves.

    DIR must be new or empty. To use the copy, name it with --state.
    """
    report = back_up(invocation.location, folder)
    summary = "Backed up {events} event(s) and {versions} version(s) to {path}.".format(**report)
    invocation.answer(report, summary)
