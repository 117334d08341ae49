"""Contracts, evidence and acceptance, all derived from the history.

A pass or an acceptance is valid only for its version and the contract that was in force. It lapses
when a contract is set or removed, or when that version fails the gate.
"""

import contextlib
import dataclasses
from typing import Any

from supervisor._common import codes
from supervisor._common.checks import invalid
from supervisor._common.location import Location
from supervisor._store import files
from supervisor._store.history import SWITCHES, Event, History
from supervisor.errors import SupervisorError

VERDICTS = ("gate_passed", "gate_failed")


@dataclasses.dataclass(frozen=True, order=True)
class Control:
    """A known-bad version, and the test that must catch it."""

    test: str
    digest: str


@dataclasses.dataclass(frozen=True)
class Contract:
    digest: str  # of the pytest file
    controls: tuple[Control, ...]
    needs_acceptance: bool
    timeout: float
    # The id of the event that set it. Earlier evidence does not count, even for the same file.
    since: int = dataclasses.field(default=0, compare=False)

    def as_json(self) -> dict[str, Any]:
        return {
            "contract": self.digest,
            "controls": [dataclasses.asdict(control) for control in self.controls],
            "needs_acceptance": self.needs_acceptance,
            "timeout": self.timeout,
        }


def _contract_from(event: Event) -> Contract:
    terms = event.details
    with contextlib.suppress(KeyError, TypeError, ValueError):
        controls = tuple(Control(**control) for control in terms["controls"])
        digest, timeout = terms["contract"], float(terms["timeout"])
        if all(map(files.is_digest, (digest, *(control.digest for control in controls)))):
            return Contract(digest, controls, terms["needs_acceptance"], timeout, event.id)
    raise SupervisorError(
        codes.STATE_CORRUPT,
        f"The record of the contract of {event.package}, event {event.id}, is garbled. Restore the "
        "state folder from a backup.",
    )


def current(history: History, package: str) -> Contract | None:
    event = history.last(package, "contract_set", "contract_removed")
    return _contract_from(event) if event and event.kind == "contract_set" else None


def required(history: History, package: str) -> Contract:
    if contract := current(history, package):
        return contract
    message = f"{package} has no contract. Give it one: supervisor contract set {package} FILE"
    raise SupervisorError(codes.NOT_FOUND, message)


def read_file(location: Location, digest: str) -> bytes:
    return files.read(location.contracts, digest, "Set the contract again to mend it.")


def files_in_force(history: History) -> set[str]:
    digests: set[str] = set()
    for contract in filter(None, (current(history, package) for package in history.packages())):
        digests |= {contract.digest, *(control.digest for control in contract.controls)}
    return digests


def find_evidence(history: History, prefix: str) -> Event:
    if not files.is_digest_prefix(prefix):
        raise invalid(f"{prefix!r} names no evidence. Give the id that `check` printed.")
    found = [
        event
        for event in history.mentioning(prefix.lower(), *VERDICTS)
        if event.details["evidence"].startswith(prefix.lower())
    ]
    if len(found) > 1:
        raise invalid(f"{prefix!r} fits several pieces of evidence. Give more of the id.")
    if not found:
        message = f"There is no evidence {prefix}. `supervisor check FILE` makes some."
        raise SupervisorError(codes.NOT_FOUND, message)
    return found[0]


def why_outdated(history: History, event: Event) -> str | None:
    """For a pass or an acceptance: why it is no longer valid, or `None` if it still is."""
    contract = current(history, event.package)
    # `apply` tests a version under a contract that is not yet in force, and may never be.
    is_other = contract and event.details.get("contract", contract.digest) != contract.digest
    if contract is None or contract.since > event.id or is_other:
        return f"the contract of {event.package} has changed since"
    failure = history.last(event.package, "gate_failed", digest=event.digest)
    if failure and failure.id >= event.id:
        return "that version failed the gate" + (" since" if failure.id > event.id else "")
    return None


def awaits_acceptance(history: History, package: str, digest: str) -> bool:
    """Whether the version has passed the gate, and only a person's acceptance is missing."""
    return (
        _needs_acceptance(history, package)
        and _is_valid(history, history.last(package, "gate_passed", digest=digest))
        and not _is_valid(history, history.last(package, "accepted", digest=digest))
    )


def has_passed(history: History, package: str, digest: str) -> bool:
    """Whether the version has a pass under the contract in force, and any acceptance it needs."""
    is_valid = _is_valid(history, history.last(package, "gate_passed", digest=digest))
    return is_valid and not awaits_acceptance(history, package, digest)


def is_under_review(history: History, package: str, digest: str) -> bool:
    """Whether `gc` must keep the version, because it has been accepted or may yet be.

    Unlike `awaits_acceptance`, this stays true after the acceptance, and ends when the version is
    promoted or rejected.
    """
    event = history.last(package, "gate_passed", "accepted", "rejected", *SWITCHES, digest=digest)
    if event and event.kind == "gate_passed":
        return _is_valid(history, event) and _needs_acceptance(history, package)
    return event is not None and event.kind == "accepted" and _is_valid(history, event)


def _needs_acceptance(history: History, package: str) -> bool:
    contract = current(history, package)
    return contract is not None and contract.needs_acceptance


def _is_valid(history: History, event: Event | None) -> bool:
    return event is not None and why_outdated(history, event) is None
