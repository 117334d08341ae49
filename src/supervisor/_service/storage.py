"""The store, as trio tasks use it: each use runs in a thread, and they run one at a time."""

import contextlib
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import trio

from supervisor._common import codes
from supervisor._store import Event, NewEvent, Statement, Store, holds
from supervisor.errors import SupervisorError

T = TypeVar("T")

Log = Callable[..., object]  # called as log(event, **fields)


@dataclass(frozen=True)
class ChangeTerms:
    """Who asks for a change and why, the version that they expect, and their hold's token."""

    actor: str
    reason: str | None = None
    token: str | None = None
    expect: str | None = None
    heeds_holds: bool = True  # an automatic rollback does not
    heeds_holds_after: int | None = None  # if given, only those taken after this event

    def event(
        self,
        kind: str,
        package: str,
        digest: str | None,
        previous: str | None = None,
        details: Mapping[str, Any] | None = None,
    ) -> NewEvent:
        return NewEvent(kind, package, digest, self.actor, previous, self.reason, details)


class AsyncStore:
    """`blocking` and `history` block, so pass their methods to `run`."""

    def __init__(self, store: Store, log: Log) -> None:
        self.blocking = store
        self.history = store.history
        self.location = store.location
        self._log = log
        self._limiter = trio.CapacityLimiter(1)
        self._exclusive_user: trio.lowlevel.Task | None = None

    def log(self, event: str, **fields: object) -> None:
        """A log that cannot be written must not leave a change or a shutdown half done."""
        with contextlib.suppress(Exception):
            self._log(event, **fields)

    async def run(self, work: Callable[..., T], *arguments: Any, **keywords: Any) -> T:
        """Run blocking work on the store, in order of asking. Once begun, it is not abandoned."""
        job = partial(self._if_in_place, partial(work, *arguments, **keywords))
        has_limiter = self._exclusive_user is trio.lowlevel.current_task()
        limiter = trio.CapacityLimiter(1) if has_limiter else self._limiter
        try:
            return await trio.to_thread.run_sync(job, limiter=limiter)
        except (OSError, RuntimeError) as error:  # RuntimeError: no thread could be started
            message = f"Cannot reach the state folder now: {error}. Check the machine's limits."
            raise SupervisorError(codes.UNAVAILABLE, message) from error

    def _if_in_place(self, work: Callable[[], T]) -> T:
        self.blocking.check_in_place()
        return work()

    @contextlib.asynccontextmanager
    async def exclusive(self) -> AsyncIterator[None]:
        """Keep every other task from the store. The block must not wait for any of them."""
        async with self._limiter:
            self._exclusive_user = trio.lowlevel.current_task()
            try:
                yield
            finally:
                self._exclusive_user = None

    async def check_holds(self, package: str, terms: ChangeTerms) -> None:
        """Raise `HELD` or `FENCED`, unless a change on these terms may be made now."""
        await self.run(self.check_holds_blocking, package, terms)

    def check_holds_blocking(self, package: str, terms: ChangeTerms) -> None:
        if terms.heeds_holds_after is not None:
            latest = self.history.last(package, "held")
            if latest is None or latest.id < terms.heeds_holds_after:
                return
        if terms.heeds_holds:
            holds.check_fence(self.blocking.database, package, terms.token)

    async def record(
        self,
        kind: str,
        package: str,
        digest: str | None,
        guard: Callable[[], None] | None = None,
        also: Sequence[Statement] = (),
        **facts: Any,
    ) -> Event:
        [event] = await self.record_all([NewEvent(kind, package, digest, **facts)], also, guard)
        return event

    async def record_all(
        self,
        events: Sequence[NewEvent],
        also: Sequence[Statement] = (),
        guard: Callable[[], None] | None = None,
    ) -> list[Event]:
        """Add all of these events to the history or none, and log them.

        `guard` may raise to refuse them. No other write falls between the two.
        """

        def write() -> list[Event]:
            if guard:
                guard()
            return self.blocking.record_all(events, also)

        recorded = await self.run(write)
        for event in events:
            facts = {"previous": event.previous, "actor": event.actor, "reason": event.reason}
            self.log(event.kind, package=event.package, digest=event.digest, **facts)
        return recorded

    async def record_changes(
        self, events: Sequence[NewEvent], terms: ChangeTerms, also: Sequence[Statement] = ()
    ) -> list[Event]:
        """As `record_all`, for the events of one package, unless a hold forbids the change."""
        guard = partial(self.check_holds_blocking, events[0].package, terms)
        return await self.record_all(events, also, guard)

    async def record_change(
        self, kind: str, package: str, digest: str | None, terms: ChangeTerms, **facts: Any
    ) -> Event:
        """As `record`, unless a hold forbids the change."""
        guard = partial(self.check_holds_blocking, package, terms)
        facts |= {"actor": terms.actor, "reason": terms.reason}
        return await self.record(kind, package, digest, guard, **facts)
