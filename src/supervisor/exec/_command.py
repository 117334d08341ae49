"""One command, as the host sees it."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field

from supervisor.errors import ExecError
from supervisor.exec._options import Spec
from supervisor.exec._verdict import Outcome


@dataclass(eq=False, slots=True)
class Command:
    """A request to the engine, which sets `end` and then calls `on_settled`, exactly once."""

    spec: Spec
    on_settled: Callable[[], None]
    lane: Hashable = None  # waiting commands keep their order in a lane, and lanes take turns
    takes_slot: bool = True
    stdio: Mapping[int, int] = field(default_factory=dict)  # the caller's own, for 0, 1 or 2
    sink: Callable[[int, bytes], None] | None = None  # takes the output in place of the result

    keeper_pid: int | None = field(default=None, init=False)
    failed_starts: int = field(default=0, init=False)
    end: Outcome | ExecError | None = field(default=None, init=False)  # an error if it never ran
