"""The side of a job that runs beside its engine.

The public `Job` calls these methods by name through a link. The link is a `LocalJob` under trio, a
`ThreadedJob` for blocking and asyncio callers, and a socket for a tool in a worker. The methods
wait only through `_until` and `_call_blocking`, so they need no particular event loop.
"""

import errno
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from supervisor._common import codes
from supervisor._common.checks import invalid
from supervisor._common.limits import UNREAD_INPUT_BYTES
from supervisor._engine.model.options import Spec
from supervisor._engine.model.outcome import Outcome
from supervisor._engine.model.start_errors import CHECK_LIMITS
from supervisor._engine.model.unread import UnreadOutput
from supervisor._engine.model.verdict import ended_early, quoted, result_or_raise
from supervisor._engine.pool.command import Command, RunningJobState
from supervisor.errors import ExecError, SupervisorError

if TYPE_CHECKING:
    from supervisor._engine.host.processes import Ports
    from supervisor._engine.pool.engine import Engine
    from supervisor._engine.pool.keeper_link import KeeperLink

T = TypeVar("T")

_SIGNAL_RETRY_SECONDS = 0.01
_PORT_POLL_SECONDS = 0.02
_LONGEST_PORT_POLL_SECONDS = 0.25
# How long a wait for any port goes on while a hidden process may be listening already.
_LONGEST_DOUBT_SECONDS = 30
# How long a start or a read waits for the job's spill file to catch up.
_SPILL_LAG_SECONDS = 1
# Many programs close their streams just before they exit. A caller should hear of that as the end
# of the job, so a stream counts as closed only if the program is still running this much later.
_EXIT_SECONDS = 0.1


class EngineJob(ABC):
    """`on_change` is called when a condition that `_until` waits for may have come true."""

    def __init__(self, spec: Spec, on_change: Callable[[], object]) -> None:
        self._spec = spec
        drops = spec.tail_bytes is not None
        size = spec.tail_bytes or 0 if drops else spec.max_bytes
        stdout = UnreadOutput(size, drops=drops, encoding=spec.other_encoding)
        stderr = UnreadOutput(size, drops=True, encoding=spec.other_encoding)
        self._state = RunningJobState(stdout, stderr, on_change)
        self.command = Command(spec, self._on_command_end, takes_slot=False, job_state=self._state)

    @property
    @abstractmethod
    def _engine(self) -> "Engine": ...

    @abstractmethod
    async def _until(self, condition: Callable[[], object], seconds: float = math.inf) -> None:
        """Wait until the condition holds, the job is over or the time is up."""

    @abstractmethod
    async def _call_blocking(self, function: Callable[[], T]) -> T: ...

    def _now(self) -> float:
        return time.monotonic()

    def _keeper(self) -> "KeeperLink | None":
        return None if self.over else self._engine.keeper_of(self.command)

    def _on_command_end(self) -> None:
        end = self.command.end
        for unread in self._state.outputs:
            unread.close()
            if self._spec.text and isinstance(end, Outcome) and not end.whole:
                unread.drop_split_character()

    @property
    def pid(self) -> int:
        return self._state.pid or 0

    @property
    def over(self) -> bool:
        return self.command.end is not None

    async def started(self) -> int:
        await self._until(lambda: self.pid)
        if not self.pid:
            result_or_raise(self._spec, self._outcome())  # raises the cause, if it is known
            raise ExecError(codes.EXEC_KEEPER_LOST, f"{quoted(self._spec)} was lost as it started.")
        await self._wait_for_spill()
        return self.pid

    async def _wait_for_spill(self) -> None:
        """Wait briefly, so that the spill file has what the caller has read and nothing older."""
        spill = self.command.files and self.command.files.spill
        if spill and spill.written_bytes < (wanted := spill.queued_bytes):
            await self._until(lambda: spill.written_bytes >= wanted, _SPILL_LAG_SECONDS)

    def _outcome(self) -> Outcome:
        if isinstance(self.command.end, ExecError):
            raise self.command.end
        assert self.command.end
        return self.command.end

    async def read(
        self, stream: int, cursor: int, limit: int, wait: float | None, until_closed: bool
    ) -> tuple[bytes, int, bool]:
        """Return some output, its offset in the stream, and whether it is the last.

        It is the last when the job is over or, with `until_closed`, has closed the stream.
        """
        unread = self._state.outputs[stream]
        if cursor > unread.end:
            raise invalid(f"The cursor {cursor} is past the output's end, {unread.end}.")

        def closed_at() -> float | None:
            return unread.closed_at if until_closed else None

        def look() -> tuple[bytes, int]:
            found = unread.read(cursor, limit, text=self._spec.text, complete=is_complete())
            if (keeper := self._keeper()) and keeper.current:
                keeper.current.resume_if_room()
            return found

        def is_complete() -> bool:
            return self.over or is_closed

        is_closed = False
        deadline = self._now() + (math.inf if wait is None else wait)
        data, start = look()
        if not data and wait != 0:
            await self._until(lambda: look()[0] or closed_at(), max(deadline - self._now(), 0))
            if not look()[0] and (since := closed_at()):
                is_closed = await self._runs_on(since, deadline)
            data, start = look()
        if data:
            await self._wait_for_spill()
        return data, start, is_complete() and start + len(data) == unread.end

    async def _runs_on(self, closed_at: float, deadline: float = math.inf) -> bool:
        """Whether the program outlives a stream that it closed. If not, wait for its end."""
        from supervisor._keeper import procfs

        pause = max(closed_at + _EXIT_SECONDS - time.monotonic(), 0)
        await self._until(lambda: False, min(pause, max(deadline - self._now(), 0)))
        may_run_on = not self.over and self._now() < deadline
        if may_run_on and procfs.is_running(self.pid, if_unknown=True):
            return True
        await self._until(lambda: False, max(deadline - self._now(), 0))
        return False

    def _stdin(self) -> Any:
        keeper = self._keeper()
        return keeper and keeper.current and keeper.current.stdin

    async def write(self, data: bytes) -> None:
        if self._spec.streams and not self._spec.streams.stdio[0].is_read:
            raise invalid(
                f"The stdin of {quoted(self._spec)} is redirected, so nothing was written."
            )
        if stdin := self._stdin():
            if stdin.ending:
                raise invalid(
                    f"The stdin of {quoted(self._spec)} is closed, so nothing was written."
                )
            if stdin.queued_bytes > UNREAD_INPUT_BYTES:
                raise ExecError(
                    codes.BUSY,
                    f"{quoted(self._spec)} has not yet read {stdin.queued_bytes} bytes of earlier "
                    "input, so nothing was written. Try again when it has.",
                )
            stdin.write(data)
            await self._until(lambda: stdin.drained or stdin.broken_at)
            if stdin.drained and not stdin.broken_at:
                return
            if stdin.broken_at and await self._runs_on(stdin.broken_at):
                message = f"{quoted(self._spec)} has closed its stdin, and is still running."
                raise ExecError(codes.EXEC_FAILED, message, closed="stdin")
        raise ended_early(self._spec, await self.wait(), "had taken this input.")

    async def close_stdin(self) -> None:
        if stdin := self._stdin():
            stdin.end()

    async def signal(self, number: int) -> None:
        while (keeper := self._keeper()) and not keeper.signal(number):
            await self._until(lambda: False, _SIGNAL_RETRY_SECONDS)

    async def wait(self) -> Outcome:
        await self._until(lambda: False)
        return self._outcome()

    async def stop(self) -> Outcome:
        if not self.over:
            self._engine.stop([self.command], "stopped")
        return await self.wait()

    async def poll(self) -> Outcome | None:
        return self._outcome() if self.over else None

    async def ports(self) -> list[int]:
        found = await self._look_for_ports()
        if found.in_doubt():
            raise self._ports_unknown(found)
        return found.certain

    async def _look_for_ports(self) -> "Ports":
        from supervisor._engine.host.processes import Ports, listening_ports

        if self.over or (keeper_pid := self.command.keeper_pid) is None:
            return Ports([], [], [])
        look = partial(listening_ports, keeper_pid, network=self._spec.network)
        try:
            found = await self._call_blocking(look)
        except (OSError, RuntimeError) as error:  # RuntimeError: no thread could be started
            message = f"Cannot look for the ports of {quoted(self._spec)}: {error}. {CHECK_LIMITS}"
            name = errno.errorcode.get(getattr(error, "errno", errno.EAGAIN))
            raise SupervisorError(codes.UNAVAILABLE, message, errno=name) from None
        # If the job ended meanwhile, these ports may belong to its keeper's next command.
        return Ports([], [], []) if self.command.keeper_pid is None else found

    def _ports_unknown(self, found: "Ports", port: int | None = None) -> SupervisorError:
        question = "The ports of"
        if port and found.possible:
            question = f"Something listens on port {port}, but whether it is"
        return SupervisorError(
            codes.UNAVAILABLE,
            f"{question} {quoted(self._spec)} cannot be told: /proc hides the sockets of its "
            f"processes {found.hidden_pids}, which are not dumpable or are another user's. It is "
            "still running; wait for a line of its output, or connect to it.",
            pids=found.hidden_pids,
            ports=found.certain,
        )

    async def wait_for_port(self, port: int | None, limit: float | None) -> int | None:
        deadline = self._now() + (limit or math.inf)
        pause = _PORT_POLL_SECONDS
        doubt_ends = math.inf
        while True:
            now = self._now()
            last_look = self.over or now >= deadline
            found = await self._look_for_ports()
            for listening in found.certain:
                if port in (None, listening):
                    return listening
            if not found.in_doubt(port):
                doubt_ends = math.inf
            elif last_look or now >= doubt_ends:
                raise self._ports_unknown(found, port)
            else:
                # Look at least once more, since a visible process may have opened it just now.
                patience = 0 if port and found.possible else limit or _LONGEST_DOUBT_SECONDS
                doubt_ends = min(doubt_ends, now + patience)
            if last_look:
                return None
            await self._until(lambda: False, max(min(deadline - self._now(), pause), 0))
            pause = min(1.5 * pause, _LONGEST_PORT_POLL_SECONDS)
