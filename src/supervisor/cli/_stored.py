"""`supervisor history`, `show` and `verify`: they read the state folder themselves."""

import re
from datetime import datetime

import click

from supervisor._api import state
from supervisor._common.documents import to_the_second
from supervisor._common.times import epoch_seconds
from supervisor._store import verify
from supervisor.cli import _units
from supervisor.cli._invocation import Invocation, command, complete_package, package_argument
from supervisor.cli._text import (
    first_line,
    print_table,
    short,
    write_content,
)


@command("history")
@package_argument(required=False, metavar="[NAME]")
@click.option("--since", type=_units.moment, metavar="TIME", help="Such as 2h, or 2026-01-31.")
@click.option("--limit", type=click.IntRange(min=1), metavar="N", help="Only the latest N events.")
def history_command(
    invocation: Invocation, package: str | None, since: datetime | float | None, limit: int | None
) -> None:
    """List what has happened to every package, or to one."""
    reply = invocation.query(state.HistoryRequest(package, epoch_seconds(since), limit))
    events = reply.events
    rows = (
        (to_the_second(e.at), e.package, e.kind, short(e.digest), e.actor, _why(e)) for e in events
    )
    headers = ("AT", "PACKAGE", "EVENT", "VERSION", "BY", "REASON")
    nothing = "Nothing has happened " + ("yet." if since is None else "since then.")
    invocation.answer(reply, (lambda: print_table(headers, rows)) if events else nothing)


def _why(event: state.HistoryEvent) -> str:
    facts = event.details
    about = [f"{name} {facts[name]}" for name in ("key", "holder") if name in facts]
    about += [f"{name} {short(facts[name])}" for name in ("evidence", "contract") if name in facts]
    if event.kind in ("held", "renewed"):
        about.append(f"until {to_the_second(facts['expires_at'])}")
        about += [f"taken from {holder}" for holder in facts.get("taken_from", ())]
    about += [f"{how} {' '.join(facts[how])}" for how in ("set", "unset") if facts.get(how)]
    if event.kind == "canary_started":
        about.append(f"{facts['percent']:g}% until {facts['canary_calls']} good calls")
    if "canary" in facts:
        about.append(
            f"failed {facts['failures']} of {facts['calls']} calls, the incumbent "
            f"{facts['incumbent_failures']} of {facts['incumbent_calls']}"
        )
    if event.kind == "resolved":
        about.append(facts["outcome"].replace("_", " "))
    return ": ".join(filter(None, (", ".join(about), first_line(event.reason))))


@command("show")
@click.argument("name", metavar="NAME[@DIGEST]", shell_complete=complete_package)
def show_command(invocation: Invocation, name: str) -> None:
    """Print a version's source. By default, the active one's."""
    reply = invocation.query(state.ShowRequest(name))

    def print_version() -> None:
        write_content(reply.source)
        if reply.lock:  # on stderr, so that stdout is exactly the file of a one-file package
            pins = re.findall(r"^\w[^\s;\\]*", reply.lock, re.MULTILINE)
            invocation.remark(f"Its dependencies are locked to: {', '.join(pins)}")

    invocation.answer(reply, print_version)


@command("verify")
def verify_command(invocation: Invocation) -> None:
    """Check the database, and every version against its digest."""
    report = verify(invocation.location)
    counts = "{events} events, {versions} stored versions and {shipped} shipped".format(**report)
    invocation.answer(report, f"All is whole: {counts}.")
