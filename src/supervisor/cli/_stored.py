"""`supervisor history`, `show`, `diff` and `verify`: they read the state folder themselves."""

import difflib
import os

import click

from supervisor._api import state
from supervisor._common import codes
from supervisor._common.documents import to_the_second
from supervisor._common.location import Location
from supervisor._common.source import name_for, read_source
from supervisor._store import History, check_known, files, reading, stored_version, verify
from supervisor.cli._invocation import Invocation, command, complete_package, package_argument
from supervisor.cli._text import (
    first_line,
    print_table,
    printable,
    short,
    wants_colour,
    write_content,
)
from supervisor.errors import SupervisorError

_DIFF_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


@command("history")
@package_argument(required=False, metavar="[NAME]")
def history_command(invocation: Invocation, package: str | None) -> None:
    """List what has happened to every package, or to one."""
    reply = invocation.query(state.HistoryRequest(package))
    events = reply.events
    rows = (
        (to_the_second(e.at), e.package, e.kind, short(e.digest), e.actor, _why(e)) for e in events
    )
    headers = ("AT", "PACKAGE", "EVENT", "VERSION", "BY", "REASON")
    invocation.answer(
        reply,
        (lambda: print_table(headers, rows)) if events else "Nothing has happened yet.",
    )


def _why(event: state.HistoryEvent) -> str:
    facts = event.details
    about = [f"{name} {facts[name]}" for name in ("key", "holder") if name in facts]
    about += [f"{name} {short(facts[name])}" for name in ("evidence", "contract") if name in facts]
    if event.kind in ("held", "renewed"):
        about.append(f"until {to_the_second(facts['expires_at'])}")
        about += [f"taken from {holder}" for holder in facts.get("taken_from", ())]
    if event.kind == "resolved":
        about.append(facts["outcome"].replace("_", " "))
    return ": ".join(filter(None, (", ".join(about), first_line(event.reason))))


def _text(source: bytes) -> str:
    return source.decode(errors="surrogateescape")


@command("show")
@click.argument("name", metavar="NAME[@DIGEST]", shell_complete=complete_package)
def show_command(invocation: Invocation, name: str) -> None:
    """Print a version's source. By default, the active one's."""
    reply = invocation.query(state.ShowRequest(name))
    invocation.answer(reply, lambda: write_content(reply.source))


@command("diff")
@click.argument("first", metavar="[OLD] NEW", shell_complete=complete_package)
@click.argument("second", metavar="", required=False)
def diff_command(invocation: Invocation, first: str, second: str | None) -> None:
    """Compare two versions, each a NAME, a NAME@DIGEST or a FILE.

    Given one, it is compared with the active version; a NAME alone, with the version that a
    rollback would return to.
    """
    location = invocation.location
    with reading(location) as database:
        history = History(database)
        old_name, new_name = (first, second) if second else (_baseline(history, first), first)
        old_label, old = _side(location, history, old_name)
        new_label, new = _side(location, history, new_name)
    lines = difflib.unified_diff(_lines(old), _lines(new), old_label, new_label)
    diff = "".join(lines)
    document = {"old": files.digest_of(old), "new": files.digest_of(new), "diff": diff}
    invocation.answer(document, lambda: _print_diff(diff))


def _is_file(name: str) -> bool:
    return name.endswith(".py") or os.sep in name


def _baseline(history: History, name: str) -> str:
    if _is_file(name):
        return name_for(name, None)
    package, at, _ = name.partition("@")
    check_known(history, package)
    if at:
        return package
    if targets := history.rollback_targets(package):
        return f"{package}@{targets[0]}"
    message = f"{package} has no earlier working version to compare with. Name two versions."
    raise SupervisorError(codes.NOT_FOUND, message)


def _side(location: Location, history: History, name: str) -> tuple[str, bytes]:
    if _is_file(name):
        return name, read_source(name)
    package, digest, source = stored_version(location, history, name)
    return f"{package}@{short(digest)}", source


def _lines(source: bytes) -> list[str]:
    *whole, last = _text(source).split("\n")
    unended = [f"{last}\n\\ No newline at end of file\n"] if last else []
    return [f"{line}\n" for line in whole] + unended


def _print_diff(diff: str) -> None:
    if not wants_colour():
        write_content(diff)
        return
    for line in printable(diff).splitlines():
        click.secho(line, fg=_DIFF_COLOURS.get(line[:1]))


@command("verify")
def verify_command(invocation: Invocation) -> None:
    """Check the database, and every version against its digest."""
    report = verify(invocation.location)
    counts = "{events} events, {versions} stored versions and {shipped} shipped".format(**report)
    invocation.answer(report, f"All is whole: {counts}.")
