"""Finds the generation that is to serve a package's name.

A starter, which ships with the project, gets its shipped version at its first use. That happens as
an ordinary promotion, so the gate and holds apply to it.
"""

import contextlib

from supervisor._common.tasks import BackgroundTask
from supervisor._engine import host_environment
from supervisor._service.environments import Asker
from supervisor._service.lifecycle import Deadline
from supervisor._service.packages.catalog import Catalog
from supervisor._service.packages.package import Package, stopped_error
from supervisor._service.packages.promotion import Promotion
from supervisor._service.packages.trial import Trial
from supervisor._service.storage import ChangeTerms
from supervisor._service.workers import Generation
from supervisor._store import AUTOMATIC, Starter
from supervisor.errors import SupervisorError


class Router:
    def __init__(self, catalog: Catalog) -> None:
        self.catalog = catalog
        self._host = catalog.host
        self._unchecked_starters = set(catalog.starters)
        self._installing: dict[str, BackgroundTask[None]] = {}

    async def generation_of(self, name: str) -> Generation:
        """The active generation, started if need be. It is still active when this returns."""
        package = self.catalog.get_active(name)
        if name in self._unchecked_starters:
            await self._install_starter(package)
        return await package.generation()

    def trial_of(self, name: str) -> Trial | None:
        """Of a package that exists."""
        package = self.catalog.packages[name]
        if package.trial and not package.trial.running:
            self.catalog.judge(package)  # the last runtime may have ended before it could
        # During a swap, the trial is over but has not yet been cleared away.
        return package.trial if package.state.canary else None

    def admit_start(self, name: str) -> contextlib.AbstractContextManager[None]:
        """For work that waits for a package's worker, and calls no tool."""
        # Counted apart from its calls, or a busy package would drop out of every list of tools.
        deadline = Deadline(self._host.timings.call)
        return self._host.lifecycle.admit_call(f"Starting {name}", f"starts of {name}", deadline)

    async def _install_starter(self, package: Package) -> None:
        """First uses that come together share one attempt, so that they queue up no changes."""
        name, has_version = package.name, package.state.digest is not None
        is_busy = (
            package.change_lock.locked() or package.gate_lock.locked() or name in self._installing
        )
        if package.state.stopped or (has_version and is_busy):
            return  # the version that it has serves meanwhile, and a later use asks again
        if name not in self._installing:
            self._installing[name] = self._host.lifecycle.changes.start(self._attempt, package)
        try:
            await self._installing[name].result()
        except SupervisorError as error:  # a copy for each, since a keyed call adds to its error
            raise SupervisorError(error.code, error.message, **error.details) from None

    async def _attempt(self, package: Package) -> None:
        try:
            await StarterInstaller(self.catalog, package).run(Asker(host_environment()))
        except SupervisorError as error:
            if package.state.digest is None:
                raise
            self._host.store.log("upgrade_failed", package=package.name, reason=error.message)
        finally:
            del self._installing[package.name]
        self._unchecked_starters.discard(package.name)


class StarterInstaller(Promotion):
    def __init__(self, catalog: Catalog, package: Package) -> None:
        # A hold puts an upgrade off. It does not keep a starter from having a version at all.
        terms = ChangeTerms(AUTOMATIC, "shipped", heeds_holds=package.state.digest is not None)
        super().__init__(package, catalog.gate, terms)
        self._starter: Starter = catalog.starters[package.name]

    async def choose_version(self) -> str | None:
        store, starter, name = self.store, self._starter, self.package.name
        if await store.run(starter.awaits_start, store.history):
            raise stopped_error(name)
        if not await store.run(starter.is_due, store.history):
            return None
        if self.package.state.digest and await self.gate.awaits_acceptance(name, starter.current):
            return None  # its evidence is in the history, and more would add nothing
        await store.check_holds(name, self.terms)
        source = await store.run(starter.source)
        return await store.run(store.blocking.stage, name, source, AUTOMATIC)
