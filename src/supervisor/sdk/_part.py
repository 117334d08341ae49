"""A result field that says how complete it is."""

from dataclasses import dataclass
from typing import Generic, Literal, TypeVar

T = TypeVar("T")

State = Literal["signaled", "failed", "host_limited", "clipped", "lossy", "complete"]


@dataclass(frozen=True)
class Part(Generic[T]):
    """A value, and how complete it is."""

    state: State
    value: T | None = None
    detail: str | None = None
