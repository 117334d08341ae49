"""`supervisor backup`."""

import click

from supervisor._api import state
from supervisor.cli._invocation import Invocation, command


@command("backup")
@click.argument("folder", metavar="DIR", type=click.Path())
def backup_command(invocation: Invocation, folder: str) -> None:
    """Copy the state folder to DIR, even while a runtime serves.

    DIR must be new or empty. To use the copy, name it with --state.
    """
    reply = invocation.query(state.BackupRequest(folder))
    counts = f"{reply.events} event(s) and {reply.versions} version(s)"
    invocation.answer(reply, f"Backed up {counts} to {reply.path}.")
