"""A command as the engine sees it, and the queue in which it waits for its turn."""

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
    """A request to the engine. When it is over, the engine sets `end` and calls `on_settled`."""

    spec: Spec
    on_settled: Callable[[], None]
    queue_key: Hashable = None  # see `CommandQueue`
    takes_slot: bool = True  # whether it counts towards `max_running`
    stdio: Mapping[int, int] = field(default_factory=dict)  # the caller's descriptors for 0, 1, 2
    sink: Callable[[int, bytes], None] | None = None  # takes the output in place of the result
    job_state: "RunningJobState | None" = None  # set only for a job
    launcher: "Launcher | None" = None  # set if its caller is not on the engine's thread

    spill: "Spill | None" = field(default=None, init=False)
    keeper_pid: int | None = field(default=None, init=False)
    stop_asked: bool = field(default=False, init=False)
    failed_starts: int = field(default=0, init=False)
    end: Outcome | ExecError | None = field(default=None, init=False)  # an error if it never ran
    # Stands for its kept daemons, which can be stopped and awaited like any running command.
    daemons: "Command | None" = field(default=None, init=False)

    @property
    def stops_when_full(self) -> bool:
        """Whether reaching its limit on output stops it."""
        return self.spec.tail_bytes is None and not self.job_state

    def result(self) -> ExecResult[Any]:
        """Once `end` is set, return the command's result or raise its `ExecError`."""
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
    """Commands with the same `queue_key` keep their order, and the keys take turns.

    The runtime uses a package's name as the key, so that a busy package cannot starve the others.
    """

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
        """With `served`, the command's key also goes behind all the other keys."""
        commands = self._by_key[command.queue_key]
        del commands[command]
        self.length -= 1
        if not commands:
            del self._by_key[command.queue_key]
        elif served:
            self._by_key.move_to_end(command.queue_key)
