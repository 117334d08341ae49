"""`supervisor contract`, `check` and `accept`."""

from typing import Any

import click

from supervisor._common import extras
from supervisor._common.documents import Document
from supervisor._gate import describe
from supervisor._store import History, contracts, reading
from supervisor.cli import _units
from supervisor.cli._invocation import (
    Invocation,
    change_options,
    command,
    package_argument,
    token_option,
)
from supervisor.cli._text import short, write_content
from supervisor.cli._versions import name_option, source_text, version_from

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
    rules: Document = {"needs_acceptance": require_acceptance, "approve": approve}
    if timeout is not None:
        rules["timeout"] = timeout
    contract = {"source": source_text(file), "controls": list(map(_control, controls))}
    answer = invocation.ask(
        "Running the controls", "set_contract", package=package, **contract, rules=rules, **terms
    )
    verb = "is now" if answer["changed"] else "is already"
    lines = [f"The contract of {package} {verb} {short(answer['contract'])}: {_terms(answer)}."]
    if answer["changes"]:
        lines.append(describe(answer["changes"]))
    if not answer["tests"]:
        lines.append("It seems to define no test, and without one no version can pass.")
    if advice := extras.missing("gate"):
        lines.append(advice)
    invocation.answer(answer, "\n".join(lines))


def _control(text: str) -> list[str]:
    file, _, test = text.partition("::")
    if not (file and test):
        raise click.UsageError(f"--control takes BAD_FILE::TEST, not {text!r}.")
    return [source_text(file), test]


def _terms(contract: Document) -> str:
    acceptance = ", acceptance required" if contract["needs_acceptance"] else ""
    return f"{len(contract['controls'])} control(s), {contract['timeout']:g} s a run{acceptance}"


@command("show")
@package_argument()
def _show(invocation: Invocation, package: str) -> None:
    """Print the contract of NAME."""
    with reading(invocation.location) as database:
        contract = contracts.required(History(database), package)
    source = contracts.read_file(invocation.location, contract.digest)
    document = {"package": package, **contract.as_json()}
    document["source"] = source.decode(errors="surrogateescape")

    def print_contract() -> None:
        lines = [f"The contract of {package} is {short(contract.digest)}: {_terms(document)}."]
        lines += [f"  {short(control.digest)}::{control.test}" for control in contract.controls]
        invocation.remark("\n".join(lines))  # so that stdout is the file, exactly
        write_content(document["source"])

    invocation.answer(document, print_contract)


@command("remove")
@package_argument()
@_approve_option
@change_options
def _remove(invocation: Invocation, package: str, **terms: Any) -> None:
    """Let versions of NAME be promoted untested again."""
    answer = invocation.ask("Removing the contract", "remove_contract", package=package, **terms)
    invocation.answer(answer, f"Removed the contract of {package}.\n{describe(answer['changes'])}")


contract_command = click.Group(
    "contract",
    [_set, _show, _remove],
    help="Set, show or remove the tests that a version must pass.",
)


@command("check")
@click.argument("target", metavar="FILE|NAME@DIGEST", type=click.Path())
@name_option
@token_option
def check_command(invocation: Invocation, target: str, name: str | None, **terms: Any) -> None:
    """Run a version through its contract, and promote nothing."""
    version = version_from(target, name)
    answer = invocation.ask(f"Checking {version['package']}", "check", **version, **terms)
    named, evidence = f"{answer['package']}@{short(answer['digest'])}", short(answer["evidence"])
    then = f"accept {evidence}" if answer["awaits_acceptance"] else f"promote {named}"
    invocation.answer(
        answer,
        f"{named} passed {len(answer['tests'])} test(s), which caught {answer['controls']} "
        f"control(s). Evidence {evidence}. Next: supervisor {then}",
    )


@command("accept")
@click.argument("evidence")
@change_options
def accept_command(invocation: Invocation, **terms: Any) -> None:
    """Accept a version's pass, where its contract asks for that.

    EVIDENCE is the id that `check` or a refused `promote` printed.
    """
    answer = invocation.ask("Accepting", "accept", **terms)
    named = f"{answer['package']}@{short(answer['digest'])}"
    invocation.answer(answer, f"Accepted {named}. Next: supervisor promote {named}")
