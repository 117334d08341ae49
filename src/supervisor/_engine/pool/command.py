"""One command, as the host sees it."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from supervisor._engine.model.options import Spec
from supervisor._engine.model.unread import Backlog
from supervisor._engine.model.verdict import Outcome, result_or_raise
from supervisor._result import ExecResult
from supervisor.errors import ExecError

if TYPE_CHECKING:
    from supervisor._engine.host.launcher import Launcher
    from supervisor._engine.streams.spill import Spill


@dataclass(eq=False, slots=True)
class Command:
    """A request to the engine, which sets `end` and then calls `on_settled`, exactly once."""

    spec: Spec
    on_settled: Callable[[], None]
    queue_key: Hashable = None  # waiting commands keep their order in a lane, and lanes take turns
    takes_slot: bool = True
    stdio: Mapping[int, int] = field(default_factory=dict)  # the caller's own, for 0, 1 or 2
    sink: Callable[[int, bytes], None] | None = None  # takes the output in place of the result
    live: "Live | None" = None  # makes it a job
    launcher: "Launcher | None" = None  # has its caller's rights, if the engine's thread may not

    spill: "Spill | None" = field(default=None, init=False)
    keeper_pid: int | None = field(default=None, init=False)
    stop_asked: bool = field(default=False, init=False)
    failed_starts: int = field(default=0, init=False)
    end: Outcome | ExecError | None = field(default=None, init=False)  # an error if it never ran
    # Stands for its kept daemons, which can be stopped and awaited like any running command.
    daemons: "Command | None" = field(default=None, init=False)

    @property
    def stops_when_full(self) -> bool:
        """Whether it may not run on past its limit on output."""
        return self.spec.tail_bytes is None and not self.live

    def result(self) -> ExecResult[Any]:
        """Once it has settled. Raises the `ExecError` that it deserves, if any."""
        if isinstance(self.end, ExecError):
            raise self.end
        assert self.end
        return result_or_raise(self.spec, self.end)


class Live:
    """What a job shows while it runs. `on_change` must not call back into the engine."""

    def __init__(self, backlog: Backlog, on_change: Callable[[], object]) -> None:
        self.backlog = backlog
        self.on_change = on_change
        self.pid: int | None = None
