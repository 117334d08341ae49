"""What comes with every change that an operator asks for."""

from dataclasses import dataclass
from functools import partial
from typing import Any

from supervisor._common import checks
from supervisor._service.services import Guard, unguarded
from supervisor._store import Store, holds


@dataclass(frozen=True)
class Request:
    """Who asks and why, the version that they take to be active, and their hold's token."""

    actor: str
    reason: str | None = None
    expect: str | None = None
    token: str | None = None
    heeds_holds: bool = True  # the runtime's own changes may not

    def __post_init__(self) -> None:
        for name in ("reason", "expect", "token"):
            if not isinstance(value := getattr(self, name), str | None):
                raise checks.invalid(f"{name} must be a string, not {type(value).__name__}.")

    @property
    def facts(self) -> dict[str, Any]:
        return {"actor": self.actor, "reason": self.reason}

    def fence(self, store: Store, package: str) -> Guard:
        """It raises `HELD` or `FENCED`, unless the change may be made at that moment."""
        if not self.heeds_holds:
            return unguarded
        return partial(holds.check_fence, store.database, package, self.token)
