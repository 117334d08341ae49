"""`supervisor contract`, `check` and `accept`."""

from typing import Any

import click

from supervisor._api import contracts as api
from supervisor._common import extras
from supervisor._common.source import read_source
from supervisor._common.version_source import read_version
from supervisor.cli import _units
from supervisor.cli._invocation import (
    Invocation,
    change_options,
    command,
    package_argument,
    token_option,
)
from supervisor.cli._text import short, write_content
from supervisor.cli._versions import name_option, upgrade_option, version_from

_approve_option = click.option(
    "--approve", is_flag=True, help="Go ahead, although it changes what is tested."
)


@command("set")
@package_argument()
@click.argument("file", type=click.Path())
@click.option(
    "--control",
    "controls",
    multiple=True,
    metavar="BAD_FILE::TEST",
    help="A known-bad version, and the test that must catch it. Repeatable.",
)
@click.option("--require-acceptance", is_flag=True, help="A person must also `accept` each pass.")
@click.option("--timeout", type=_units.duration, metavar="TIME", help="For one run. Default: 2m.")
@_approve_option
@change_options
def _set(
    invocation: Invocation,
    package: str,
    file: str,
    controls: tuple[str, ...],
    require_acceptance: bool,
    timeout: float | None,
    approve: bool,
    **terms: Any,
) -> None:
    """Make every promotion of NAME pass the pytest file FILE."""
    given = {} if timeout is None else {"timeout": timeout}
    rules = api.ContractRules(require_acceptance, approve=approve, **given)
    sources = read_source(file), list(map(_control, controls))
    reply = invocation.ask(
        "Running the controls", api.SetContractRequest(package, *sources, rules, **terms)
    )
    verb = "is now" if reply.changed else "is already"
    lines = [f"The contract of {package} {verb} {short(reply.contract)}: {_terms(reply)}."]
    if reply.changes:
        lines.append(str(reply.changes))
    if not reply.tests:
        lines.append("It seems to define no test, and without one no version can pass.")
    if advice := extras.missing("gate"):
        lines.append(advice)
    invocation.answer(reply, "\n".join(lines))


def _control(text: str) -> tuple[bytes, str]:
    file, _, test = text.partition("::")
    if not (file and test):
        raise click.UsageError(f"--control takes BAD_FILE::TEST, not {text!r}.")
    return read_version(file)[0], test


def _terms(contract: api.ContractTerms) -> str:
    acceptance = ", acceptance required" if contract.needs_acceptance else ""
    return f"{len(contract.controls)} control(s), {contract.timeout:g} s a run{acceptance}"


@command("show")
@package_argument()
def _show(invocation: Invocation, package: str) -> None:
    """Print the contract of NAME."""
    reply = invocation.query(api.GetContractRequest(package))

    def print_contract() -> None:
        lines = [f"The contract of {package} is {short(reply.contract)}: {_terms(reply)}."]
        lines += [f"  {short(control.digest)}::{control.test}" for control in reply.controls]
        invocation.remark("\n".join(lines))  # so that stdout is the file, exactly
        write_content(reply.source)

    invocation.answer(reply, print_contract)


@command("remove")
@package_argument()
@_approve_option
@change_options
def _remove(invocation: Invocation, package: str, **terms: Any) -> None:
    """Let versions of NAME be promoted untested again."""
    reply = invocation.ask("Removing the contract", api.RemoveContractRequest(package, **terms))
    invocation.answer(reply, f"Removed the contract of {package}.\n{reply.changes}")


contract_command = click.Group(
    "contract",
    [_set, _show, _remove],
    help="Set, show or remove the tests that a version must pass.",
)


@command("check")
@click.argument("target", metavar="PATH|NAME@DIGEST", type=click.Path())
@name_option
@upgrade_option
@token_option
def check_command(invocation: Invocation, target: str, name: str | None, **terms: Any) -> None:
    """Run a version through its contract, and promote nothing."""
    request = api.CheckRequest(*version_from(invocation, target, name, terms["upgrade"]), **terms)
    reply = invocation.ask(f"Checking {request.package}", request)
    named, evidence = f"{reply.package}@{short(reply.digest)}", short(reply.evidence)
    then = f"accept {evidence}" if reply.awaits_acceptance else f"promote {named}"
    invocation.answer(
        reply,
        f"{named} passed {len(reply.tests)} test(s), which caught {reply.controls} "
        f"control(s). Evidence {evidence}. Next: supervisor {then}",
    )


@command("accept")
@click.argument("evidence")
@change_options
def accept_command(invocation: Invocation, **terms: Any) -> None:
    """Accept a version's pass, where its contract asks for that.

    EVIDENCE is the id that `check` or a refused `promote` printed.
    """
    reply = invocation.ask("Accepting", api.AcceptRequest(**terms))
    named = f"{reply.package}@{short(reply.digest)}"
    invocation.answer(reply, f"Accepted {named}. Next: supervisor promote {named}")
