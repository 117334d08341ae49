"""`supervisor export` and `apply`."""

from typing import Any

import click

from supervisor._api import descriptions as api
from supervisor._common.paths import absolute_folder
from supervisor.cli._invocation import Invocation, change_options, command
from supervisor.cli._text import short

_folder_argument = click.argument("folder", metavar="DIR", type=click.Path())


@command("export")
@_folder_argument
def export_command(invocation: Invocation, folder: str) -> None:
    """Write each package's version and contract to DIR, for `apply`.

    It is fit to commit, and holds no setting or secret.
    """
    reply = invocation.query(api.ExportRequest(absolute_folder(folder)))
    lines = [f"  {name}@{short(digest)}" for name, digest in reply.packages.items()]
    heading = f"Exported {len(lines)} package(s) to {reply.path}."
    invocation.answer(reply, "\n".join([heading, *lines]))


@command("apply")
@_folder_argument
@click.option("--dry-run", is_flag=True, help="Only show the plan.")
@click.option("--prune", is_flag=True, help="Remove the packages that DIR lacks.")
@click.option("--approve", is_flag=True, help="Allow contracts to be replaced or removed.")
@change_options
def apply_command(invocation: Invocation, folder: str, **terms: Any) -> None:
    """Switch to the versions and contracts in DIR, all or none.

    This runs their code, so review DIR as you would any program.
    """
    reply = invocation.ask("Applying", api.ApplyRequest(absolute_folder(folder), **terms))
    lines = [line for change in reply.changes for line in _described(change, reply.dry_run)]
    heading = "This would change:" if reply.dry_run else "Applied:"
    invocation.answer(reply, "\n".join([heading, *lines]) if lines else "Nothing needs to change.")


def _described(change: api.Change, is_plan: bool) -> list[str]:
    if change.digest is None:
        version = f"removed (was {short(change.previous)})"
    elif change.digest == change.previous:
        version = f"stays at {short(change.digest)}"
    else:
        was = f"was {short(change.previous)}" if change.previous else "new"
        version = f"{short(change.digest)} ({was})"
    line = f"  {change.package}: {version}"
    line += f", contract {change.contract}" if change.contract else ""
    line += "; needs --approve" if is_plan and change.needs_approval else ""
    return [line, *(f"  {each}" for each in str(change.contract_changes or "").splitlines())]
