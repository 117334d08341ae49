"""At a starter's first use, its shipped version arrives as an ordinary promotion."""

from functools import partial

from supervisor._service.catalog import Catalog
from supervisor._service.gating import Gating
from supervisor._service.package import Package, stopped_error
from supervisor._service.request import Request
from supervisor._service.services import Services, Task
from supervisor._service.switching import switch_through_gate
from supervisor._store import AUTOMATIC
from supervisor.errors import SupervisorError


class Adoption:
    def __init__(self, services: Services, catalog: Catalog, gating: Gating) -> None:
        self.unchecked = set(catalog.starters)
        self._services = services
        self._starters = catalog.starters
        self._gating = gating
        self._under_way: dict[str, Task[None]] = {}

    async def adopt(self, package: Package) -> None:
        """First uses that come together share one attempt, so they queue no changes up."""
        name, has_incumbent = package.name, package.standing.digest is not None
        is_busy = package.is_changing or package.gate_turn.locked() or name in self._under_way
        if package.standing.stopped or (has_incumbent and is_busy):
            return  # the incumbent serves meanwhile, and a later use asks again
        if name not in self._under_way:
            self._under_way[name] = self._services.mutations.start(self._attempt, package)
        try:
            await self._under_way[name].result()
        except SupervisorError as error:  # a copy for each, since a keyed call adds to its error
            raise SupervisorError(error.code, error.message, **error.details) from None

    async def _attempt(self, package: Package) -> None:
        has_incumbent = package.standing.digest is not None
        # A hold puts an upgrade off. It does not keep a starter from having a version at all.
        request = Request(AUTOMATIC, "shipped", heeds_holds=has_incumbent)
        choose = partial(self._stage_if_due, package, request)
        try:
            await switch_through_gate(self._gating, package, "promoted", choose, request)
        except SupervisorError as error:
            if package.standing.digest is None:
                raise
            self._services.log("upgrade_failed", package=package.name, reason=error.message)
        finally:
            del self._under_way[package.name]
        self.unchecked.discard(package.name)

    async def _stage_if_due(self, package: Package, request: Request) -> str | None:
        in_store, store, name = self._services.in_store, self._services.store, package.name
        starter = self._starters[name]
        if await in_store(starter.awaits_start, store.history):
            raise stopped_error(name)
        if not await in_store(starter.is_due, store.history):
            return None
        if package.standing.digest and await self._gating.awaits_acceptance(name, starter.current):
            return None  # its evidence is in the history, and more would add nothing
        await in_store(request.fence(store, name))
        return await in_store(store.stage, name, await in_store(starter.source), AUTOMATIC)
