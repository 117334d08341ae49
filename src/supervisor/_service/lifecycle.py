"""What work the runtime accepts, and how far its shutdown has got.

Shutdown must answer everything that was accepted, so all work that needs the store's lock or a
worker passes through here, as one of two kinds. A *change*, such as a promotion, runs to its end
once it is accepted, whatever becomes of its caller. A *call* belongs to its caller: it ends at its
deadline, when the caller is cancelled, or when the drain at shutdown runs out.
"""

import contextlib
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

import trio

from supervisor._common import codes, limits
from supervisor._common.tasks import Notifier, TaskSet
from supervisor.errors import SupervisorError

T = TypeVar("T")


@dataclass(frozen=True)
class Timings:
    """The runtime's time limits, in seconds. The manual lists them for users."""

    call: float = 300
    start: float = 30  # for a worker to load its package and run `activate`
    lingering: float = 15  # for old processes to end, before a start that failed is tried again
    fall_back: float = 10  # for an automatic rollback, before it gives way to those who wait
    canary_start: float = 5  # that a call waits for a canary, before it goes to the incumbent
    ping: float = 5
    yield_after_cancel: float = 2  # for a cancelled tool to end, once its commands are gone
    longest_grace: float = 10  # for a command whose call has ended
    dispose: float = 5
    first_back_off: float = 0.1
    longest_back_off: float = 5
    crash_window: float = 60  # also how long a version that was given up on is left alone


class Deadline:
    """A call's time limit. It can be replaced while the call runs, by the tool's own."""

    def __init__(self, seconds: float) -> None:
        self._began = trio.current_time()
        self.tool_runs_on = False  # the call has ended, but its tool could not be stopped yet
        self.scope = trio.CancelScope(deadline=self._began + seconds)

    @property
    def elapsed(self) -> float:
        return trio.current_time() - self._began

    @property
    def seconds(self) -> float:
        return self.scope.deadline - self._began

    @seconds.setter
    def seconds(self, seconds: float) -> None:
        self.scope.deadline = self._began + seconds


class Lifecycle:
    def __init__(self) -> None:
        self.closing = False  # no new work is accepted
        self.forced = False  # promotions that have not yet swapped versions are abandoned
        self.disposing = False  # all accepted work is over, and the store is about to close
        # Shutdown waits for these: the changes that were asked for, and the runtime's own.
        self.changes = TaskSet()
        self.catalog_changed = Notifier()  # also notified when shutdown begins
        self._requested_changes = 0
        self._calls: set[Deadline] = set()
        self._calls_by_quota: Counter[str] = Counter()
        self._call_ended = Notifier()
        self._drain = trio.CancelScope()

    def refuse_if_closing(self) -> None:
        if self.closing:
            raise SupervisorError(
                codes.SHUTTING_DOWN,
                "The runtime is shutting down and takes no new work. Nothing ran.",
            )

    async def run_change(
        self, change: Callable[..., Awaitable[T]], *arguments: Any, bypass_limit: bool = False
    ) -> T:
        """`bypass_limit` is for a remedy, such as a rollback, that a flood must not keep out."""
        await trio.lowlevel.checkpoint_if_cancelled()
        self.refuse_if_closing()
        if self._requested_changes >= limits.CHANGES and not bypass_limit:
            raise SupervisorError(
                codes.BUSY,
                f"{limits.CHANGES} changes are under way or waiting, which is the limit. Nothing "
                "ran; try again when some have ended.",
            )

        async def counted() -> T:
            try:
                return await change(*arguments)
            finally:
                self._requested_changes -= 1

        self._requested_changes += 1
        return await self.changes.start(counted).result()

    @contextlib.contextmanager
    def admit_call(self, what: str, quota: str, deadline: Deadline) -> Iterator[None]:
        """Run the block as a call. Only so many calls with the same `quota` may run at once."""
        self.refuse_if_closing()
        if self._calls_by_quota[quota] >= limits.CALLS:
            raise SupervisorError(
                codes.BUSY,
                f"{what} was refused: {limits.CALLS} requests to its package are under way, which "
                "is the limit. Nothing ran; try again when some have ended.",
            )
        self._calls_by_quota[quota] += 1
        self._calls.add(deadline)
        try:
            with deadline.scope:
                yield
        finally:
            self._calls.remove(deadline)
            self._calls_by_quota[quota] -= 1
            if not self._calls_by_quota[quota]:  # any name can be asked for, so none may pile up
                del self._calls_by_quota[quota]
            self._call_ended.notify()
        if deadline.scope.cancelled_caught and deadline.tool_runs_on:
            code, when = codes.CALL_TIMEOUT, f"after {deadline.seconds:g} s"
            if self._drain.cancel_called:
                code, when = codes.SHUTTING_DOWN, "by the runtime's shutdown"
            raise SupervisorError(
                code,
                f"{what} was given up {when}. Its commands are gone, but a plain `def` cannot be "
                "interrupted, so it may run on until the other calls in its worker have ended.",
                still_running=True,
            )
        if deadline.scope.cancelled_caught and self._drain.cancel_called:
            message = f"{what} was stopped by the runtime's shutdown. Check how far it got."
            raise SupervisorError(codes.SHUTTING_DOWN, message)
        if deadline.scope.cancelled_caught:
            raise SupervisorError(
                codes.CALL_TIMEOUT,
                f"{what} was stopped after {deadline.seconds:g} s. Check how far it got, and give "
                "it a longer timeout.",
            )

    def calls_by_quota(self) -> dict[str, int]:
        return dict(self._calls_by_quota)

    def begin_closing(self, drain: float) -> None:
        """Calls get `drain` seconds to finish. Asking again can shorten that, but not extend it."""
        self._drain.deadline = min(self._drain.deadline, trio.current_time() + drain)
        self.closing = True
        self.catalog_changed.notify()

    async def finish_accepted_work(self) -> None:
        with self._drain:
            await self._call_ended.until(lambda: not self._calls)
        for deadline in self._calls:
            deadline.scope.cancel()
        await self._call_ended.until(lambda: not self._calls)
        await self.changes.wait_until_empty()
        self.disposing = True
