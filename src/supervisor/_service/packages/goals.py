"""What a description asks of each package, and how that differs from what the package has.

Nothing here changes anything. `applying.py` carries the goals out.
"""

from dataclasses import dataclass
from functools import partial

import trio

from supervisor._api.contracts import ContractChanges
from supervisor._api.descriptions import Change
from supervisor._common import codes
from supervisor._common.documents import Document
from supervisor._service.packages.catalog import Catalog
from supervisor._service.packages.contracts import differences_between
from supervisor._service.storage import AsyncStore, ChangeTerms
from supervisor._store import Contract, NewEvent, Starter, contracts, descriptions
from supervisor.errors import SupervisorError


@dataclass
class Goal:
    """What one package is to become. With no `source`, it is removed and keeps its contract."""

    name: str
    source: descriptions.Entry | Starter | None
    # These two are set by `compare_contracts`.
    old_contract: Contract | None = None
    differences: Document | None = None  # only if a contract is replaced or removed

    @property
    def digest(self) -> str | None:
        if isinstance(self.source, Starter):
            return self.source.current
        return self.source.digest if self.source else None

    @property
    def contract(self) -> Contract | None:
        if isinstance(self.source, Starter):
            return None
        return self.source.contract if self.source else self.old_contract

    @property
    def contract_change(self) -> str | None:
        if self.contract == self.old_contract:
            return None
        if self.contract is None:
            return "removed"
        return "replaced" if self.old_contract else "set"

    async def read_files(self) -> tuple[bytes, list[bytes]]:
        """Its version, and then its contract and controls.

        They are read anew for each use, so that a large description is never all in memory.
        """
        assert self.source
        if isinstance(self.source, Starter):
            return await trio.to_thread.run_sync(self.source.source), []
        return await trio.to_thread.run_sync(self.source.read_files)

    async def compare_contracts(self, store: AsyncStore) -> None:
        old = self.old_contract = await store.run(contracts.current, store.history, self.name)
        self.differences = None
        if old and self.contract_change:
            source = b""
            if self.contract:
                _, (source, *_) = await self.read_files()
            self.differences = await differences_between(store, old, self.contract, source)

    def change_from(self, previous: str | None) -> Change | None:
        """What must change if `previous` is the active version."""
        if self.digest == previous and not self.contract_change:
            return None
        differences = ContractChanges.from_json(self.differences) if self.differences else None
        # Nobody can accept a pass under a contract that is not yet in force, so the approval does.
        new_contract = self.contract if self.contract_change else None
        accepts = bool(new_contract and new_contract.needs_acceptance and self.digest != previous)
        needs_approval = accepts or differences is not None
        return Change(
            self.name, self.digest, previous, self.contract_change, differences, needs_approval
        )

    def contract_events(self, terms: ChangeTerms) -> list[NewEvent]:
        if not self.contract_change:
            return []
        if self.contract:
            kind, details = "contract_set", self.contract.as_json()
        else:
            assert self.old_contract
            kind, details = "contract_removed", {"contract": self.old_contract.digest}
        return [terms.event(kind, self.name, None, details=details | {"changes": self.differences})]


async def goals_of(
    catalog: Catalog, entries: dict[str, descriptions.Entry], *, prune: bool
) -> list[Goal]:
    """In the order of their names."""
    store = catalog.host.store
    goals = {name: Goal(name, entry) for name, entry in entries.items()}
    describe = partial(descriptions.describe, store.history, catalog.starters)
    present = await store.run(describe) if prune else {}
    for name in present.keys() - entries:
        # As on a new machine: a starter has its shipped version, unless that needs a `start`.
        starter = catalog.starters.get(name)
        if starter and starter.opt_in and not await store.run(store.history.last, name, "started"):
            starter = None
        goals[name] = Goal(name, starter)
    return [goals[name] for name in sorted(goals)]


def refuse_unapproved(plan: list[Change]) -> None:
    if reasons := [_why_approval(change) for change in plan if change.needs_approval]:
        raise SupervisorError(
            codes.APPROVAL_REQUIRED,
            "\n".join([*reasons, "Nothing was changed. If you mean it, repeat it with --approve."]),
            changes=[change.to_json() for change in plan],
        )


def _why_approval(change: Change) -> str:
    if change.contract_changes is None:
        return f"The new contract of {change.package} wants a person to accept its version."
    verb = "remove" if change.contract == "removed" else "replace"
    return f"This would {verb} the contract of {change.package}:\n{change.contract_changes}"
