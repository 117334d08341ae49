"""What the parts of a runtime share."""

import contextlib
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, TypeVar

import trio

from supervisor._common.log_writer import LogWriter
from supervisor._engine import Command, Driver, Outcome, cleanup_error
from supervisor._service.package_log import open_log
from supervisor._service.start_queue import StartQueue
from supervisor._store import AUTOMATIC, Event, Store
from supervisor.errors import ExecError, SupervisorError

T = TypeVar("T")

Log = Callable[..., object]  # (event, **fields)
Guard = Callable[[], None]  # raises to refuse a change; it runs in the store's turn


def unguarded() -> None:
    pass


@dataclass(frozen=True)
class Timings:
    """Seconds. docs/errors.md lists them for users."""

    call: float = 300
    start: float = 30  # to load and activate
    forerunners: float = 15  # to end, before a start that failed beside them is tried again
    fall_back: float = 10  # an automatic rollback, before it gives way to those who wait
    ping: float = 5
    yield_after_cancel: float = 2  # for a handler, from when its commands are gone
    longest_grace: float = 10  # for a command whose call has ended
    dispose: float = 5
    first_back_off: float = 0.1
    longest_back_off: float = 5
    crash_window: float = 60  # also how long a version that was given up on is left alone


async def see_through(
    step: Callable[[], Awaitable[None]], on_interrupt: Callable[[], None] = lambda: None
) -> None:
    """Finish a repeatable step despite cancellation, and Ctrl-C, which no shield keeps out."""
    interrupt = None
    with trio.CancelScope(shield=True):
        while True:
            try:
                await step()
                break
            except KeyboardInterrupt as error:
                interrupt = error
                on_interrupt()
    if interrupt:
        raise interrupt


class Changes:
    """Wakes everyone who waits for some state to change."""

    def __init__(self) -> None:
        self._waiters = trio.lowlevel.ParkingLot()

    def announce(self) -> None:
        self._waiters.unpark_all()

    async def wait(self) -> None:
        await self._waiters.park()

    async def until(self, condition: Callable[[], object]) -> None:
        """No checkpoint falls between the condition holding and the return."""
        while not condition():
            await self._waiters.park()


class Task(Generic[T]):
    """Work that goes on whatever becomes of whoever asked for it."""

    def __init__(self, work: Callable[[], Awaitable[T]], on_done: Callable[[], None]) -> None:
        self._done = trio.Event()
        self._error: Exception | None = None
        # A system task needs no nursery, and is out of reach of the caller's cancellation.
        trio.lowlevel.spawn_system_task(self._run, work, on_done)

    async def _run(self, work: Callable[[], Awaitable[T]], on_done: Callable[[], None]) -> None:
        try:
            self._value = await work()
        except Exception as error:  # even a bug of ours goes to who asked, not to trio
            self._error = error
        self._done.set()
        on_done()

    async def result(self) -> T:
        await self._done.wait()
        if self._error:
            raise self._error
        return self._value


class Tasks:
    """A set of tasks that shutdown waits for."""

    def __init__(self) -> None:
        self._running: set[Task[Any]] = set()
        self._changes = Changes()

    def __len__(self) -> int:
        return len(self._running)

    def start(self, work: Callable[..., Awaitable[T]], *arguments: Any) -> Task[T]:
        def on_done() -> None:
            self._running.remove(task)
            self._changes.announce()

        task = Task(partial(work, *arguments), on_done)
        self._running.add(task)
        return task

    async def those_running_finished(self) -> None:
        """Unlike `finished`, it waits for none that starts meanwhile."""
        awaited = self._running.copy()
        await self._changes.until(lambda: awaited.isdisjoint(self._running))

    async def finished(self) -> None:
        await self._changes.until(lambda: not self._running)


class Services:
    def __init__(self, store: Store, driver: Driver, timings: Timings, log: Log) -> None:
        self.store = store
        self.location = store.location
        self.driver = driver
        self.timings = timings
        self._log = log
        self._package_logs: dict[str, LogWriter] = {}
        self.starts = StartQueue()
        self.mutations = Tasks()
        self.news = Changes()  # of a change in what is served, and of the start of shutdown
        self.closing = False  # no new work is admitted
        self.hurried = False  # promotions that have not swapped are abandoned
        self.disposing = False  # admitted work is over, and the store is about to close
        self.jobs_stopped_at_exit: list[str] = []
        self._store_turn = trio.CapacityLimiter(1)
        self._has_store: trio.lowlevel.Task | None = None
        self.unclean: list[ExecError] = []

    def log(self, event: str, **fields: object) -> None:
        """A log that cannot be written must not leave a change or a shutdown half done."""
        with contextlib.suppress(Exception):
            self._log(event, **fields)

    def package_log(self, package: str) -> LogWriter:
        if package not in self._package_logs:
            self._package_logs[package] = open_log(self.location.log_of(package))
        return self._package_logs[package]

    async def close_package_logs(self) -> None:
        async def close(log: LogWriter) -> None:
            with contextlib.suppress(RuntimeError):  # no thread could be started
                await trio.to_thread.run_sync(log.close)

        async with trio.open_nursery() as nursery:
            for log in self._package_logs.values():
                nursery.start_soon(close, log)

    @contextlib.asynccontextmanager
    async def store_to_itself(self) -> AsyncIterator[None]:
        """No other task reaches the store during the block, so it must wait for none."""
        async with self._store_turn:
            self._has_store = trio.lowlevel.current_task()
            try:
                yield
            finally:
                self._has_store = None

    async def in_store(self, work: Callable[..., T], *arguments: Any, **keywords: Any) -> T:
        """Run blocking work on the store, in order of asking. A thread is never abandoned."""
        job = partial(self._if_in_place, partial(work, *arguments, **keywords))
        has_turn = self._has_store is trio.lowlevel.current_task()
        limiter = trio.CapacityLimiter(1) if has_turn else self._store_turn
        try:
            return await trio.to_thread.run_sync(job, limiter=limiter)
        except (OSError, RuntimeError) as error:  # RuntimeError: no thread could be started
            message = f"Cannot reach the state folder now: {error}. Check the machine's limits."
            raise SupervisorError("UNAVAILABLE", message) from error

    def _if_in_place(self, work: Callable[[], T]) -> T:
        self.store.check_in_place()
        return work()

    async def record(
        self, kind: str, package: str, digest: str | None, guard: Guard = unguarded, **facts: Any
    ) -> Event:
        """`guard` may refuse it, and no other write falls between the two."""

        def write() -> Event:
            guard()
            return self.store.record(kind, package, digest, **facts)

        event = await self.in_store(write)
        facts.pop("details", None)
        self.log(kind, package=package, digest=digest, **facts)
        return event

    def note_stopped_jobs(self, package: str, digest: str, names: list[str]) -> None:
        if names:
            facts: dict[str, Any] = {"actor": AUTOMATIC, "reason": ", ".join(names)}
            self.mutations.start(partial(self.record, "jobs_stopped", package, digest, **facts))
        if self.closing:
            self.jobs_stopped_at_exit += [f"{package}: {name}" for name in names]

    def note_settled(self, command: Command) -> bool:
        """Returns whether all of it is known to be gone."""
        if isinstance(command.end, Outcome) and (error := cleanup_error(command.spec, command.end)):
            self.unclean.append(error)
            return False
        return True

    def raise_unless_all_gone(self) -> None:
        for error in self.unclean:
            pids = error.details["pids"]
            if not pids or any(os.path.exists(f"/proc/{pid}") for pid in pids):
                raise error
