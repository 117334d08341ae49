"""A command as the engine sees it, and the queue in which it waits for its turn."""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from supervisor._common import codes
from supervisor._engine.model.options import Spec
from supervisor._engine.model.outcome import Outcome
from supervisor._engine.model.verdict import cleanup_error, result_or_raise
from supervisor._result import ExecResult
from supervisor.errors import ExecError

if TYPE_CHECKING:
    from supervisor._engine.host.network import SharedNetwork
    from supervisor._engine.model.unread import UnreadOutput
    from supervisor._engine.streams.files import CommandFiles


class Command:
    """A request to the engine. When it is over, the engine sets `end` and calls `on_settled`."""

    # These defaults are on the class, so that a plain command spends no time on setting them.
    files: "CommandFiles | None" = None
    stages: tuple["Command", ...] = ()  # of a pipeline, as far as they have been queued
    network: "SharedNetwork | None" = None  # its owner's, which `network="shared"` joins
    flags = 0  # for its keeper, beyond those that its spec implies
    # Called in the middle of a step. It is given the pipe to the next stage, if there is one.
    on_began: Callable[..., None] | None = None
    keeper_pid: int | None = None
    stop_asked = False
    failed_starts = 0
    end: Outcome | ExecError | None = None  # an error if there is no report on it
    # Stands for its kept daemons, which can be stopped and awaited like any running command.
    daemons: "Command | None" = None

    def __init__(
        self,
        spec: Spec,
        on_settled: Callable[[], None],
        queue_key: Hashable = None,
        takes_slot: bool = True,
        stdio: Mapping[int, int] | None = None,
        sink: Callable[[int, bytes], None] | None = None,
        job_state: "RunningJobState | None" = None,
    ) -> None:
        self.spec = spec
        self.on_settled = on_settled
        self.queue_key = queue_key  # see `CommandQueue`
        self.takes_slot = takes_slot  # whether it counts towards `max_running`
        self.stdio = {} if stdio is None else stdio  # descriptors for 0, 1 and 2
        self.sink = sink  # takes the output in place of the result
        self.job_state = job_state  # set only for a job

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


def raise_unless_gone(commands: list[Command]) -> None:
    """Raise `EXEC_CLEANUP` if a process may be alive, even for a caller who wants no result."""
    for command in commands:
        end = command.end
        error = cleanup_error(command.spec, end) if isinstance(end, Outcome) else end
        if error and error.code == codes.EXEC_CLEANUP:
            raise error


class RunningJobState:
    """What a job shows while it runs. `on_change` must not call back into the engine."""

    def __init__(
        self, stdout: "UnreadOutput", stderr: "UnreadOutput", on_change: Callable[[], object]
    ) -> None:
        self.outputs = (stdout, stderr)
        self.unread = stdout  # only this one can hold the job back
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
