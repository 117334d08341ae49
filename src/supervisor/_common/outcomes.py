"""What can be known about the effect of a call."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from supervisor._common import codes
from supervisor.errors import SupervisorError


@dataclass(frozen=True)
class Receipt:
    """Proof that a keyed call took effect, as a `reconcile` lookup returns it.

    Make it from the record of the service that did the work, never from your own record of having
    asked for it.

    ```python
    async def lookup(ctx: Context, key: str) -> Receipt | None:
        booking = await find_booking(key)
        return Receipt({"slot": booking.slot}, booking.number) if booking else None
    ```

    Attributes:
        arguments: The arguments with which the work was done. Defaults may be left out. If they
            differ from those of the call, its outcome stays unknown.
        value: What the tool would have returned. It is stored, and repeats of the call give it.
    """

    arguments: Mapping[str, Any]
    value: Any


class NothingDone(SupervisorError):
    """Raise this from a tool that certainly had no effect, so that its call's key is free again.

    The caller gets `TOOL_FAILED`. It does not free the key if it is raised together with another
    exception, from a `reconcile` lookup, or after an earlier attempt whose outcome is unknown.

    Args:
        message: What went wrong, for the caller.
        **details: JSON values, which the caller finds in the error's `details`.
    """

    def __init__(self, message: str, **details: Any) -> None:
        super().__init__(codes.TOOL_FAILED, message, **details)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.message,), vars(self)


class ArgumentsRefused(SupervisorError):
    """The arguments did not fit the tool's signature, so the tool did not run."""


class NotBegun(SupervisorError):
    """The call reached no worker, so the tool did not run."""
