"""`supervisor calls` and `metrics`. Neither starts a runtime."""

import contextlib
import json
import sys
import time
from collections.abc import Iterable
from datetime import datetime
from typing import NoReturn

import click

from supervisor._api import monitoring as api
from supervisor._client import NoRuntime
from supervisor._common.documents import Document, to_the_second
from supervisor._common.times import epoch_seconds
from supervisor._queries import monitoring
from supervisor._store import call_record
from supervisor.cli import _units
from supervisor.cli._invocation import Invocation, command, package_argument
from supervisor.cli._text import duration_text, print_table, short, write_content

_ROWS = 100
_COMMANDS_SHOWN = 5
_FOLLOW_SECONDS = 0.1
_HEADERS = ("AT", "TOOL", "VERSION", "BY", "TOOK", "OUTCOME", "COMMANDS")
_HEADERS_WITH_NODE = (*_HEADERS[:3], "NODE", *_HEADERS[3:])


@command("calls")
@package_argument(required=False, metavar="[NAME]")
@click.option("--since", type=_units.moment, metavar="TIME", help="Such as 2h, or 2026-01-31.")
@click.option("--failed", is_flag=True, help="Only the calls that failed.")
@click.option("--limit", type=click.IntRange(min=1), metavar="N", help="Only the latest N calls.")
@click.option("-f", "--follow", is_flag=True, help="Go on printing calls as they end.")
def calls_command(
    invocation: Invocation,
    package: str | None,
    since: datetime | float | None,
    failed: bool,
    limit: int | None,
    follow: bool,
) -> None:
    """List the calls of every package, of one, or of one tool.

    The table has the latest 100, unless you give --since or --limit. --json has them all.
    """
    if follow and invocation.as_json:
        raise click.UsageError("--follow never ends, so it has no one document for --json.")
    is_cut_to_fit = limit is None and since is None and not invocation.as_json
    limit = _ROWS if is_cut_to_fit else limit
    request = api.CallsRequest(package, epoch_seconds(since), failed, limit)
    if follow:
        _follow(invocation, request)
    reply = monitoring.calls_as_json(invocation.location, request)
    calls, dropped = reply["calls"], reply["dropped"]
    nothing = "No such call is recorded." if package or since or failed else "No call is recorded."
    invocation.answer(reply, (lambda: _print(calls)) if calls else nothing)
    if is_cut_to_fit and len(calls) == _ROWS:
        invocation.remark(f"These are the latest {_ROWS}. For more, give --since or --limit.")
    if dropped and not invocation.as_json:
        invocation.remark(f"So far, {dropped} call(s) could not be recorded.")


def _follow(invocation: Invocation, request: api.CallsRequest) -> NoReturn:
    location = invocation.location
    wanted, limit = monitoring.search_for(location, request)
    entries, position = call_record.find(location, wanted, limit)
    widths = _print(map(monitoring.shown, entries))
    while True:
        sys.stdout.flush()
        time.sleep(_FOLLOW_SECONDS)
        entries, position = call_record.entries_after(location, position)
        widths = _print(map(monitoring.shown, filter(wanted.admits, entries)), widths)


def _print(calls: Iterable[Document], widths: list[int] | None = None) -> list[int]:
    """If a table without the column of nodes comes to need it, a new table begins."""
    records = list(map(api.RecordedCall.from_json, calls))
    had_nodes = len(widths or ()) == len(_HEADERS_WITH_NODE)
    if not had_nodes and all(call.node is None for call in records):
        return print_table(_HEADERS, map(_row, records), continues=widths)
    rows = (_row(call, call.node) for call in records)
    return print_table(_HEADERS_WITH_NODE, rows, continues=widths if had_nodes else None)


def _row(call: api.RecordedCall, *node: str | None) -> tuple[str | None, ...]:
    outcome = "replayed" if call.replayed else "ok"
    if call.error is not None:  # a tool can raise any code, and none may read as a success
        outcome = repr(call.error) if call.error.strip() in ("", "ok", "replayed") else call.error
    commands = list(map(_command, call.commands[:_COMMANDS_SHOWN]))
    if more := len(call.commands) - len(commands) + call.commands_left_out:
        commands.append(f"and {more} more")
    last = ", ".join(commands) or "-"
    if call.arguments:
        last += f"  {json.dumps(call.arguments, ensure_ascii=False)}"
    at, took = to_the_second(call.at), duration_text(call.duration)
    return at, call.tool, short(call.digest), *node, call.caller, took, outcome, last


def _command(command: api.RecordedCommand) -> str:
    if command.ended == "exited":
        return f"{command.program} (exit {command.code})" if command.code else command.program
    return f"{command.program} ({(command.ended or 'outlived the call').replace('_', ' ')})"


@command("metrics")
def metrics_command(invocation: Invocation) -> None:
    """Print metrics of calls, queues and versions, for Prometheus."""
    reply = None
    with contextlib.suppress(NoRuntime), invocation.connect(if_running=True) as client:
        reply = invocation.ask_of(client, "Reading the metrics", api.MetricsRequest())
    metrics = reply or invocation.query(api.MetricsRequest())
    invocation.answer(metrics, lambda: write_content(metrics.text))
