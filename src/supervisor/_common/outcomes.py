"""What a tool can say about the effect of a keyed call."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from supervisor._common import codes
from supervisor.errors import SupervisorError


@dataclass(frozen=True)
class Receipt:
    """Proof that a key's call took effect: the arguments that it had, and the value to give.

    Make it from the record of whatever did the work, never from a record of having asked.
    """

    arguments: Mapping[str, Any]
    value: Any


class NothingDone(SupervisorError):
    """Raise it from a tool that surely had no effect, so that the call's key is free again."""

    def __init__(self, message: str, **details: Any) -> None:
        super().__init__(codes.TOOL_FAILED, message, **details)
