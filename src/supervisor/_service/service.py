"""A runtime: it puts the parts together, hands each request to its handler, and shuts down.

Requests arrive from the socket or from a `Runtime` in the same process, and all of them pass
through `RuntimeService.handle`. The parts, each of which uses only those above it:

    storage, lifecycle   the store, and what work is accepted
    environments/        locks, and the virtual environments that are built from them
    observing/           the record of calls, and traces
    workers/             generations: running instances of a version, and their commands
    placement/           generations that run on the nodes of a fleet
    packages/            which generation serves each name; promotion, canaries, the gate, recovery
    calls/, holds        running a tool, with or without a key; claims on packages

All of it runs in one trio thread, so state changes only at an `await`.
"""

import contextlib
import math
import os
from collections.abc import AsyncIterator, Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, cast

import trio

from supervisor import _queries
from supervisor._api import Done, ReplyT, Request, calls, monitoring, runtime, state
from supervisor._common import checks, codes, limits
from supervisor._common.folder import remove_tree
from supervisor._common.tasks import BackgroundTask, finish_uncancellable
from supervisor._engine import Driver
from supervisor._gate import scratch
from supervisor._queries.monitoring import Load, metrics_of
from supervisor._service.calls import CallOperations
from supervisor._service.handlers import (
    Caller,
    OnProgress,
    RequestContext,
    RunsAs,
    handlers_of,
    implements,
)
from supervisor._service.holds import HoldOperations
from supervisor._service.lifecycle import Timings
from supervisor._service.observing import Recorder
from supervisor._service.packages import (
    ApplyOperations,
    Catalog,
    ContractOperations,
    Gate,
    PackageOperations,
    Router,
    SettingsOperations,
)
from supervisor._service.storage import AsyncStore, Log
from supervisor._service.workers import GenerationRegistry, RuntimeHost
from supervisor._store import (
    PackageState,
    Starter,
    StateFolderLost,
    Store,
    Summary,
    call_record,
    holds,
    http_files,
    shipped,
)
from supervisor._store import fleet as fleet_files
from supervisor.errors import SupervisorError

if TYPE_CHECKING:
    from supervisor._fleet import Nodes

_STATE_CHECK_SECONDS = 1


class RuntimeService:
    def __init__(
        self,
        generations: GenerationRegistry[RuntimeHost],
        states: Mapping[str, PackageState],
        starters: Mapping[str, Starter],
    ) -> None:
        self._generations, self._host = generations, generations.host
        self.store = store = self._host.store
        self.lifecycle = lifecycle = self._host.lifecycle
        self.shutdown_begun = trio.Event()
        self.shutdown_failed = False
        self.fatal_error: SupervisorError | None = None  # why it is ending, if nobody asked it to
        self._shutdown: BackgroundTask[None] | None = None
        self._gate = Gate(self._host)
        self._catalog = catalog = Catalog(self._generations, self._gate, states, starters)
        self._holds = HoldOperations(store, lifecycle)
        router = Router(catalog)
        self._handlers = handlers_of(
            self,
            self._holds,
            CallOperations(self._host, router),
            PackageOperations(catalog, router),
            ContractOperations(catalog),
            SettingsOperations(catalog),
            ApplyOperations(catalog),
        )

    @property
    def jobs_stopped_at_exit(self) -> list[str]:
        return self._host.jobs_stopped_at_exit

    @trio.lowlevel.enable_ki_protection
    async def handle(
        self, request: Request[ReplyT], caller: Caller, on_progress: OnProgress | None = None
    ) -> ReplyT:
        context = RequestContext(caller, on_progress)
        handler = self._handlers.get(type(request))
        if handler is None:
            if isinstance(request, monitoring.CallsRequest | state.StatusRequest):
                await self._host.recorder.flush()  # a caller expects to see its own last call
            if isinstance(request, state.StatusRequest):
                await self._generations.flush()
            return await self._query(partial(_queries.answer, self.store.location, request))
        if handler.runs_as is RunsAs.PLAIN:
            reply = await handler.method(request, context)
        else:
            is_remedy = handler.runs_as is RunsAs.REMEDY
            reply = await self.lifecycle.run_change(
                handler.method, request, context, bypass_limit=is_remedy
            )
        return cast(ReplyT, reply)

    async def _query(self, query: Callable[[], ReplyT]) -> ReplyT:
        """On a connection of its own to the database, as from the command line."""
        try:
            return await trio.to_thread.run_sync(query)
        except (OSError, RuntimeError) as error:  # RuntimeError: no thread could be started
            raise SupervisorError(
                codes.UNAVAILABLE, f"Cannot read the state folder: {error}."
            ) from None

    async def forget(self, caller: Caller) -> None:
        """The caller has left, so undo what depended on its staying."""
        await self._holds.withdraw_offers(caller)

    @implements(runtime.ProcessesRequest)
    async def _list_processes(self, _: object, __: RequestContext) -> runtime.ProcessList:
        return runtime.ProcessList(os.getpid(), await self._generations.describe())

    @implements(monitoring.MetricsRequest)
    async def _metrics(self, _: object, __: RequestContext) -> monitoring.Metrics:
        host, lifecycle = self._host, self.lifecycle
        load = Load(lifecycle.calls_by_quota(), *host.driver.engine.load(), len(lifecycle.changes))
        summary = Summary.from_json(host.recorder.summary.to_json())
        # Prometheus takes a count that falls for a reset, so a kill must not lose what it has seen.
        await host.recorder.flush()
        await self._generations.flush()
        return await self._query(partial(metrics_of, self.store.location, summary, load))

    @implements(runtime.WatchRequest)
    async def _watch(self, _: object, context: RequestContext) -> Done:
        while not self.lifecycle.closing:
            if context.on_progress:
                context.on_progress(calls.Progress())
            await self.lifecycle.catalog_changed.wait()
        if error := self.fatal_error:  # nobody meant it to end, so a client may start another
            raise SupervisorError(error.code, error.message)
        return Done()

    # Shutdown.

    @implements(runtime.ShutdownRequest)
    async def _shut_down_for_good(
        self, request: runtime.ShutdownRequest, _: RequestContext
    ) -> runtime.ShutDown:
        """Unlike a signal, it also lets clients start runtimes of their own again."""
        drain = checks.seconds("drain", request.drain)
        # Once the store is closing, the lock and the marker may soon be a later `serve`'s.
        if not self.lifecycle.disposing:
            self.store.blocking.unmark_served()
        await self.begin_shutdown(drain).result()
        return runtime.ShutDown(os.getpid(), self.jobs_stopped_at_exit)

    @trio.lowlevel.enable_ki_protection
    async def shutdown(self, drain: float = runtime.DRAIN_SECONDS) -> None:
        """Returns once no process remains. Cancellation does not cut it short; Ctrl-C forces it."""
        task = self.begin_shutdown(drain)
        try:
            await finish_uncancellable(task.result, on_interrupt=self.force_shutdown)
        except SupervisorError:
            self.shutdown_failed = True
            raise

    def begin_shutdown(self, drain: float) -> BackgroundTask[None]:
        """It may be called again, to shorten the drain or to get the same task."""
        self.lifecycle.begin_closing(drain)
        self._generations.abandon_builds(after=drain)  # a build could take an hour
        if self._shutdown is None:
            self.shutdown_begun.set()
            self.store.log("shutting_down", drain=drain)
            self._shutdown = BackgroundTask(self._shut_down, lambda: None)
        return self._shutdown

    def force_shutdown(self) -> None:
        """Skip the drain, and abandon the promotions that have not yet swapped versions."""
        self.begin_shutdown(drain=0)
        self.lifecycle.forced = True
        self._gate.abandon()
        for generation in self._generations:
            if generation.state in ("starting", "ready"):
                generation.dispose()

    async def wait_shut_down(self) -> None:
        """Until a shutdown that someone else asks for is over, however it went."""
        await self.shutdown_begun.wait()
        with contextlib.suppress(SupervisorError):
            await self.begin_shutdown(math.inf).result()

    async def end_if_state_is_lost(self, drain: float) -> None:
        """Watch the state folder until shutdown. Without it, no client can find this runtime."""
        while not self.lifecycle.closing:
            try:
                await self.store.run(self.store.blocking.check_in_place)
            except StateFolderLost as error:
                if self.lifecycle.disposing:  # our own shutdown has removed the socket meanwhile
                    return
                self.store.log("state_folder_lost", reason=error.message)
                self.fatal_error = error
                self.begin_shutdown(drain)
            except SupervisorError:
                pass  # a shortage, which says nothing of the folder
            await trio.sleep(_STATE_CHECK_SECONDS)

    async def _shut_down(self) -> None:
        await self.lifecycle.finish_accepted_work()
        for package in self._catalog.packages.values():
            package.changed.notify()  # which ends its wait for a restart
        await self._generations.dispose_all()
        await self.lifecycle.changes.wait_until_empty()  # the record of a worker that had just died
        try:
            await self._host.aclose()
        finally:
            self.store.blocking.close()
        self._generations.raise_unless_all_gone()


@contextlib.asynccontextmanager
async def open_service(
    open_store: Callable[[], Store],
    *,
    timings: Timings | None = None,
    starters: Mapping[str, Starter] | None = None,
    log: Log = lambda *_, **__: None,
    environments: str | None = None,
    project: str | None = None,
    record_arguments: bool = False,
    fleet: "Nodes | None" = None,
    on_demand: bool = False,
) -> AsyncIterator[RuntimeService]:
    """Leaving the block shuts the runtime down, whatever the reason for leaving.

    Tests pass a store that fails on cue, other timings, and other starters. `environments` is a
    folder to use in place of the state folder's own, so that short-lived runtimes can share one.
    `project` is where uv's settings are looked for, in place of the workspace. With a `fleet`, the
    workers run on its nodes. `on_demand` tells packages that it will end with its last client.
    """
    starters = shipped() if starters is None else starters
    driver = Driver(limits.RUNNING_COMMANDS, limits.WAITING_COMMANDS)
    try:
        store, states, summary = await trio.to_thread.run_sync(_take_over, open_store, fleet)
    except BaseException:
        await driver.aclose()
        raise
    environments = environments or store.location.environments
    project = project or store.location.workspace
    async_store = AsyncStore(store, log)
    recorder = Recorder(async_store, summary, with_arguments=record_arguments)
    host = RuntimeHost(async_store, driver, timings or Timings(), recorder, environments, project)
    host.on_demand = on_demand
    if fleet:
        from supervisor._service.placement import FleetRegistry

        service = RuntimeService(FleetRegistry(host, fleet), states, starters)
    else:
        service = RuntimeService(GenerationRegistry(host), states, starters)
    try:
        yield service
    finally:
        if not service.shutdown_failed:
            # A shutdown that has begun keeps the drain that it was given.
            await service.shutdown(math.inf if service.lifecycle.closing else runtime.DRAIN_SECONDS)


def _take_over(
    open_store: Callable[[], Store], fleet: "Nodes | None"
) -> tuple[Store, dict[str, PackageState], Summary]:
    """Open the store, and clear up after the last runtime in case that was killed."""
    store = open_store()
    try:
        fleet_files.take_over_leases(store.location, fleet.hold_back if fleet else None)
        holds.withdraw_offers(store)
        http_files.remove_address(store.location)
        scratch.remove_abandoned(store.location)
        remove_tree(store.location.unpacked)
        states = {name: store.history.state_of(name) for name in store.history.packages()}
        return store, states, call_record.read_summary(store.location)
    except BaseException:
        store.close()
        raise
