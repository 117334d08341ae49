"""One command, as the host sees it."""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from supervisor._engine.model.options import Spec
from supervisor._engine.model.unread import UnreadOutput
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
    queue_key: Hashable = None  # see `CommandQueue`
    takes_slot: bool = True
    stdio: Mapping[int, int] = field(default_factory=dict)  # the caller's own, for 0, 1 or 2
    sink: Callable[[int, bytes], None] | None = None  # takes the output in place of the result
    job_state: "RunningJobState | None" = None  # makes it a job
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
        return self.spec.tail_bytes is None and not self.job_state

    def result(self) -> ExecResult[Any]:
        """Once it has settled. Raises the `ExecError` that it deserves, if any."""
        if isinstance(self.end, ExecError):
            raise self.end
        assert self.end
        return result_or_raise(self.spec, self.end)


class RunningJobState:
    """What a job shows while it runs. `on_change` must not call back into the engine."""

    def __init__(self, unread: UnreadOutput, on_change: Callable[[], object]) -> None:
        self.unread = unread
        self.on_change = on_change
        self.pid: int | None = None


class CommandQueue:
    """Commands keep their order within a commands, and lanes take turns."""

    def __init__(self) -> None:
        self._by_key: OrderedDict[Hashable, OrderedDict[Command, None]] = OrderedDict()
        self.length = 0

    def __iter__(self) -> Iterator[Command]:
        return (command for commands in self._by_key.values() for command in commands)

    def first(self) -> Command:
        return next(iter(next(iter(self._by_key.values()))))

    def first_of_each_key(self) -> Iterator[Command]:
        return (next(iter(commands)) for commands in self._by_key.values())

    def length_of(self, queue_key: Hashable) -> int:
        return len(self._by_key.get(queue_key, ()))

    def add(self, command: Command, *, in_front: bool = False) -> None:
        commands = self._by_key.setdefault(command.queue_key, OrderedDict())
        commands[command] = None
        self.length += 1
        if in_front:
            commands.move_to_end(command, last=False)
            self._by_key.move_to_end(command.queue_key, last=False)

    def remove(self, command: Command, *, served: bool = False) -> None:
        commands = self._by_key[command.queue_key]
        del commands[command]
        self.length -= 1
        if not commands:
            del self._by_key[command.queue_key]
        elif served:
            self._by_key.move_to_end(command.queue_key)
