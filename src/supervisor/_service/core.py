"""A runtime: what it admits, and how it ends. Every door leads here."""

import contextlib
import math
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from types import EllipsisType
from typing import TypeVar

import trio

from supervisor._common import checks, limits
from supervisor._common.names import check_label
from supervisor._engine import Driver
from supervisor._gate import scratch
from supervisor._service.adoption import Adoption
from supervisor._service.call import Answer, CallRequest
from supervisor._service.catalog import Catalog
from supervisor._service.changer import Changer
from supervisor._service.gating import Gating
from supervisor._service.generation import Generation
from supervisor._service.keyed import KeyedCall
from supervisor._service.keys import Keys
from supervisor._service.request import Request
from supervisor._service.services import Changes, Log, Services, Task, Timings, see_through
from supervisor._store import PackageState, Starter, StateFolderLost, Store, holds, shipped
from supervisor._worker import ToolInfo
from supervisor.errors import SupervisorError

T = TypeVar("T")

DRAIN_SECONDS = 10
_STATE_CHECK_SECONDS = 1


class Core:
    def __init__(
        self,
        services: Services,
        package_states: dict[str, PackageState],
        starters: Mapping[str, Starter],
    ) -> None:
        self.services = services
        self._catalog = Catalog(services, package_states, starters)
        self.generations = self._catalog.generations
        self._gating = Gating(services, self._catalog)
        self._changer = Changer(services, self._catalog, self._gating)
        self._adoption = Adoption(services, self._catalog, self._gating)
        self.keys = Keys(services)
        self._calls: set[trio.CancelScope] = set()
        self._calls_of: Counter[str] = Counter()  # by quota: a package's calls, or its starts
        self._calls_changed = Changes()
        self._changes_under_way = 0
        self._drain = trio.CancelScope()
        self._shutdown: Task[None] | None = None
        self.shutdown_begun = trio.Event()
        self.shutdown_failed = False
        self.fatal_error: SupervisorError | None = None  # why it is ending, if nobody asked it to

    def _admit(self) -> None:
        if self.services.closing:
            raise SupervisorError(
                "SHUTTING_DOWN", "The runtime is shutting down and takes no new work. Nothing ran."
            )

    async def change(
        self, mutation: Callable[[Changer], Awaitable[T]], *, is_remedy: bool = False
    ) -> T:
        """Once admitted, a change runs to its end, even if its caller is cancelled.

        A remedy, such as a rollback, is not refused for the flood that it may be needed against.
        """
        await trio.lowlevel.checkpoint_if_cancelled()
        self._admit()
        if self._changes_under_way >= limits.CHANGES and not is_remedy:
            raise SupervisorError(
                "BUSY",
                f"{limits.CHANGES} changes are under way or waiting, which is the limit. Nothing "
                "ran; try again when some have ended.",
            )

        async def counted() -> T:
            try:
                return await mutation(self._changer)
            finally:
                self._changes_under_way -= 1

        self._changes_under_way += 1
        return await self.services.mutations.start(counted).result()

    @contextlib.contextmanager
    def _admitted(
        self, quota: str, what: str, started: float, timeout: float
    ) -> Iterator[trio.CancelScope]:
        """Work that ends at its deadline, or when the drain does. It counts against `quota`."""
        self._admit()
        if self._calls_of[quota] >= limits.CALLS:
            raise SupervisorError(
                "BUSY",
                f"{what} was refused: {limits.CALLS} requests to its package are under way, which "
                "is the limit. Nothing ran; try again when some have ended.",
            )
        self._calls_of[quota] += 1
        scope = trio.CancelScope(deadline=started + timeout)
        self._calls.add(scope)
        try:
            with scope:
                yield scope
        finally:
            self._calls.remove(scope)
            self._calls_of[quota] -= 1
            if not self._calls_of[quota]:  # any name can be asked for
                del self._calls_of[quota]
            self._calls_changed.announce()
        if scope.cancelled_caught and self._drain.cancel_called:
            message = f"{what} was stopped by the runtime's shutdown. Check how far it got."
            raise SupervisorError("SHUTTING_DOWN", message)
        if scope.cancelled_caught:
            raise SupervisorError(
                "CALL_TIMEOUT",
                f"{what} was stopped after {scope.deadline - started:g} s. Check how far it got, "
                "and give it a longer timeout.",
            )

    async def _generation(self, name: str) -> Generation:
        package = self._catalog.known(name)
        if name in self._adoption.unchecked:
            await self._adoption.adopt(package)
        return await package.generation()

    @trio.lowlevel.enable_ki_protection
    async def call(self, request: CallRequest, timeout: float | EllipsisType | None) -> Answer:
        tool = request.tool
        if not isinstance(tool, str) or "." not in tool:
            raise checks.invalid(
                f"{tool!r} does not name a tool. Write PACKAGE.TOOL; `supervisor tools` lists them."
            )
        limit = self.services.timings.call
        if timeout is not ...:
            limit = checks.time_limit("timeout", timeout) or math.inf
        await trio.lowlevel.checkpoint_if_cancelled()
        package, began = tool.partition(".")[0], trio.current_time()

        async def reach() -> Generation:
            generation = await self._generation(package)
            info = generation.tools.get(tool)
            if info is None:
                hint = checks.suggest(tool, generation.tools, "tools")
                raise SupervisorError("NOT_FOUND", f"There is no tool {tool!r}. {hint}")
            if timeout is ... and info.timeout:
                scope.deadline = began + info.timeout
            if scope.cancel_called:  # the wait used the time up, so the tool must not begin
                await trio.lowlevel.checkpoint()
            return generation

        if request.key is None:
            with self._admitted(package, tool, began, limit) as scope:
                generation = await reach()
                value = await generation.call(request)
            return Answer(value, generation.digest, info=generation.tools[tool])
        check_label("key", request.key)
        keyed = KeyedCall(self.keys, request, reach)
        with keyed.explaining(), self._admitted(package, tool, began, limit) as scope:
            return await keyed.run()

    def _starting(self, package: str) -> contextlib.AbstractContextManager[trio.CancelScope]:
        # Counted apart from its calls, or a busy package would drop out of every list of tools.
        what, limit = f"Starting {package}", self.services.timings.call
        return self._admitted(f"starts of {package}", what, trio.current_time(), limit)

    async def start(self, package: str, request: Request) -> str:
        """Let the package serve. Returns its digest once its worker is up."""
        with self._starting(package):  # around both, or the second could be refused as new work
            await trio.lowlevel.checkpoint_if_cancelled()
            with trio.CancelScope(shield=True):  # the change goes on, so its answer is worth having
                await self.change(lambda changer: changer.start(package, request))
            return (await self._generation(package)).digest

    async def tools(self, package: str) -> list[ToolInfo]:
        """Starts the package's worker if need be, since only it can tell."""
        with self._starting(package):
            return list((await self._generation(package)).tools.values())

    async def all_tools(self) -> tuple[list[ToolInfo], dict[str, SupervisorError]]:
        """The tools of every package that serves, and why each other one does not."""
        self._admit()
        tools: list[ToolInfo] = []
        broken: dict[str, SupervisorError] = {}

        async def ask(package: str) -> None:
            try:
                tools.extend(await self.tools(package))
            except SupervisorError as error:
                broken[package] = error

        async with trio.open_nursery() as nursery:
            for package in self._catalog.names():
                nursery.start_soon(ask, package)
        return sorted(tools, key=lambda info: info.name), broken

    @trio.lowlevel.enable_ki_protection
    async def shutdown(self, drain: float = DRAIN_SECONDS) -> None:
        """Returns once no process remains; cancellation does not cut it short."""
        task = self.begin_shutdown(drain)
        try:
            await see_through(task.result, on_interrupt=self.hurry)
        except SupervisorError:
            self.shutdown_failed = True
            raise

    def begin_shutdown(self, drain: float) -> Task[None]:
        """Idempotent, except that a later request may shorten the drain."""
        self._drain.deadline = min(self._drain.deadline, trio.current_time() + drain)
        if self._shutdown is None:
            self.services.closing = True
            self.shutdown_begun.set()
            self.services.news.announce()
            self.services.log("shutting_down", drain=drain)
            self._shutdown = Task(self._shut_down, lambda: None)
        return self._shutdown

    async def wait_shut_down(self) -> None:
        """Until a shutdown that someone else asks for is over, however it went."""
        await self.shutdown_begun.wait()
        with contextlib.suppress(SupervisorError):
            await self.begin_shutdown(math.inf).result()

    async def end_if_state_is_lost(self, drain: float) -> None:
        """Watch the state folder until shutdown. Without it, no client can find this runtime."""
        while not self.services.closing:
            try:
                await self.services.in_store(lambda: None)
            except StateFolderLost as error:
                self.services.log("state_folder_lost", reason=error.message)
                self.fatal_error = error
                self.begin_shutdown(drain)
            except SupervisorError:
                pass  # a shortage, which says nothing of the folder
            await trio.sleep(_STATE_CHECK_SECONDS)

    def hurry(self) -> None:
        """Skip the drain, and abandon the promotions that have not swapped."""
        self.begin_shutdown(drain=0)
        self.services.hurried = True
        self._gating.abandon()
        for generation in list(self.generations):
            if generation.state in ("starting", "ready"):
                generation.dispose()

    async def _shut_down(self) -> None:
        services = self.services
        with self._drain:
            await self._calls_changed.until(lambda: not self._calls)
        for scope in self._calls:
            scope.cancel()
        await self._calls_changed.until(lambda: not self._calls)
        await services.mutations.finished()
        services.disposing = True
        for package in self._catalog.packages.values():
            package.wake()
        generations = list(self.generations)
        for generation in generations:
            generation.dispose()
        for generation in generations:
            await generation.wait_disposed()
        await services.mutations.finished()  # the record of a worker that had just died
        try:
            await services.close_package_logs()
            await services.driver.aclose()
        finally:
            services.store.close()
        services.raise_unless_all_gone()


@contextlib.asynccontextmanager
async def open_core(
    open_store: Callable[[], Store],
    *,
    timings: Timings | None = None,
    starters: Mapping[str, Starter] | None = None,
    log: Log = lambda *_, **__: None,
) -> AsyncIterator[Core]:
    """Leaving the block shuts the runtime down, whatever the reason for leaving."""

    def prepare() -> tuple[Store, dict[str, PackageState]]:
        store = open_store()
        try:
            holds.withdraw_offers(store)  # their clients went with the last runtime
            scratch.remove_abandoned(store.location)
            return store, {name: store.history.state_of(name) for name in store.history.packages()}
        except BaseException:
            store.close()
            raise

    if starters is None:
        starters = shipped()
    driver = Driver(limits.RUNNING_COMMANDS, limits.WAITING_COMMANDS)
    try:
        store, package_states = await trio.to_thread.run_sync(prepare)
    except BaseException:
        await driver.aclose()
        raise
    driver.engine.kept_open.append(store.presence.fd)
    core = Core(Services(store, driver, timings or Timings(), log), package_states, starters)
    try:
        yield core
    finally:
        if not core.shutdown_failed:
            # A shutdown that has begun keeps the drain that it was given.
            await core.shutdown(math.inf if core.services.closing else DRAIN_SECONDS)
