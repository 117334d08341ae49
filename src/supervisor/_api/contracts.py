"""Contracts: the tests that a version must pass before it is promoted."""

import os
from collections.abc import Sequence
from typing import Any

from supervisor._api.base import Request, Requester, method
from supervisor._api.records import Record, optional
from supervisor._common.checks import invalid
from supervisor._common.source import read_source

_DEFAULT_TIMEOUT_SECONDS = 120


class ControlInfo(Record):
    """A known-bad version, and the test that must catch it."""

    test: str
    digest: str


class ContractChanges(Record):
    """The tests that differ between two contracts, by name, and a sentence for any other change."""

    added: list[str]
    changed: list[str]
    dropped: list[str]
    other: list[str]

    def __str__(self) -> str:
        tests = {"added": self.added, "changed": self.changed, "dropped": self.dropped}
        lines = [f"{how}: {name}" for how, names in tests.items() for name in names]
        lines = [*lines, *self.other] or ["no test is added, changed or dropped"]
        return "\n".join(f"  {line}" for line in lines)


class ContractTerms(Record):
    package: str
    contract: str  # the digest of its file
    controls: list[ControlInfo]
    needs_acceptance: bool
    timeout: float


class ContractSet(ContractTerms):
    """The contract that is now in force, its tests' names, and how it differs from the last."""

    changed: bool
    changes: ContractChanges | None
    tests: list[str]


class ContractRules(Record):
    needs_acceptance: bool = False
    timeout: float = _DEFAULT_TIMEOUT_SECONDS
    approve: bool = False

    def __post_init__(self) -> None:
        self.check_types()


class SetContractRequest(Request[ContractSet], op="set_contract"):
    package: str
    source: bytes
    controls: list[tuple[bytes, str]]  # each known-bad source, and the test that must catch it
    rules: ContractRules
    reason: str | None = None
    token: str | None = None


class StoredContract(ContractTerms):
    """The contract that is in force, with its source."""

    source: str


class GetContractRequest(Request[StoredContract], op="get_contract"):
    package: str


class ContractRemoved(Record):
    """The digest of the contract that was removed, and what is no longer tested."""

    package: str
    contract: str
    changes: ContractChanges


class RemoveContractRequest(Request[ContractRemoved], op="remove_contract"):
    package: str
    approve: bool = False
    reason: str | None = None
    token: str | None = None


class CheckedTest(Record):
    """One test of a contract, and how it ended."""

    name: str
    outcome: str
    message: str


class Evidence(Record):
    """The report of a version that passed its contract. `evidence` is the id to `accept`."""

    evidence: str
    package: str
    digest: str
    contract: str
    controls: int
    at: str
    passed: bool
    problem: str | None
    tests: list[CheckedTest]
    awaits_acceptance: bool


class CheckRequest(Request[Evidence], op="check"):
    """Stages and checks `source` if that is given, and else checks the staged `digest`."""

    package: str
    digest: str = ""
    source: bytes | None = None
    token: str | None = None
    upgrade: bool = optional(default=False)


class Accepted(Record):
    """A version whose pass a person has accepted."""

    package: str
    digest: str
    evidence: str
    contract: str


class AcceptRequest(Request[Accepted], op="accept"):
    evidence: str
    reason: str | None = None
    token: str | None = None


class ContractMethods(Requester):
    @method
    async def set_contract(
        self,
        package: str,
        path: str | os.PathLike[str],
        *,
        controls: Sequence[tuple[str | os.PathLike[str], str]] = (),
        require_acceptance: bool = False,
        timeout: float = _DEFAULT_TIMEOUT_SECONDS,
        approve: bool = False,
        reason: str | None = None,
        token: str | None = None,
    ) -> ContractSet:
        """Make every promotion of the package pass the pytest file at `path`.

        Each of `controls` pairs the path of a known-bad version with the name of the test that must
        catch it. With `require_acceptance`, a person must also `accept` each pass. `timeout` is for
        one run of pytest. To replace a contract you must `approve`, or get `APPROVAL_REQUIRED`.
        """
        rules = ContractRules(require_acceptance, timeout, approve)
        sources = await self._read_files(lambda: (read_source(path), _read_controls(controls)))
        return await self._request(SetContractRequest(package, *sources, rules, reason, token))

    @method
    async def get_contract(self, package: str) -> StoredContract:
        """Return the package's contract, or raise `NOT_FOUND`."""
        return await self._request(GetContractRequest(package))

    @method
    async def remove_contract(
        self,
        package: str,
        *,
        approve: bool = False,
        reason: str | None = None,
        token: str | None = None,
    ) -> ContractRemoved:
        """Let versions be promoted untested again. You must `approve`, or get an error."""
        return await self._request(RemoveContractRequest(package, approve, reason, token))

    @method
    async def check(self, package: str, digest: str, *, token: str | None = None) -> Evidence:
        """Run a staged version through its contract, and promote nothing.

        Raises `GATE_FAILED` if the version does not pass.
        """
        return await self._request(CheckRequest(package, digest, token=token))

    @method
    async def accept(
        self, evidence: str, *, reason: str | None = None, token: str | None = None
    ) -> Accepted:
        """Accept a version's pass, where its contract asks for that. `evidence` is its id."""
        return await self._request(AcceptRequest(evidence, reason, token))


def _read_controls(controls: Any) -> list[tuple[bytes, str]]:
    from supervisor._common.version_source import read_version  # on use, for a quick import

    match controls:
        case [*pairs] if all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in pairs):
            return [(read_version(path)[0], test) for path, test in pairs]
    raise invalid("controls must be a list of pairs, each a file's path and a test's name.")
