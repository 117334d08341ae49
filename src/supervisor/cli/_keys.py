"""`supervisor operations` and `resolve`."""

import json

import click

from supervisor._api import calls
from supervisor._common.checks import invalid
from supervisor._common.documents import to_the_second
from supervisor.cli._invocation import Invocation, command, reason_option
from supervisor.cli._text import print_table

_ARGUMENTS_SHOWN = 200


@command("operations")
def operations_command(invocation: Invocation) -> None:
    """List the keyed calls whose outcome is not known."""
    reply = invocation.query(calls.OperationsRequest())
    rows = (
        (
            each.key,
            each.tool,
            to_the_second(each.at),
            ": ".join(filter(None, (each.state, each.reason))),
            _abridged(json.dumps(each.arguments, ensure_ascii=False)),
        )
        for each in reply.operations
    )
    headers = ("KEY", "TOOL", "SINCE", "STATE", "ARGUMENTS")
    invocation.answer(
        reply,
        (lambda: print_table(headers, rows)) if reply.operations else "Every outcome is known.",
    )


def _abridged(text: str) -> str:
    return text if len(text) <= _ARGUMENTS_SHOWN else f"{text[:_ARGUMENTS_SHOWN]}... (see --json)"


@command("resolve")
@click.argument("key")
@click.option("--done", is_flag=True, help="It took effect: repeats give the value.")
@click.option("--value", metavar="JSON", help="With --done: what repeats give. Default: null.")
@click.option("--not-done", is_flag=True, help="It had no effect: a repeat runs the tool.")
@reason_option
def resolve_command(
    invocation: Invocation,
    key: str,
    done: bool,
    value: str | None,
    not_done: bool,
    reason: str | None,
) -> None:
    """Record what you found out about a keyed call."""
    if done == not_done or (not_done and value is not None):
        raise click.UsageError("Say what became of it: --done [--value JSON], or --not-done.")
    try:
        given = None if value is None else json.loads(value)
    except (ValueError, RecursionError) as error:
        raise invalid(f"--value is not JSON: {error}. Write a text like '\"booked\"'.") from None
    reply = invocation.ask("Resolving", calls.ResolveRequest(key, done, given, reason))
    then = "done: a repeat gives its value" if done else "not done: a repeat runs the tool"
    invocation.answer(reply, f"Recorded {key} as {then}.")
