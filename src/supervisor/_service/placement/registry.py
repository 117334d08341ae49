"""The generations of a runtime that has a fleet, and what `status`, `ps` and the log say of it."""

import contextlib
import math
from typing import Any

import trio

from supervisor._api import state
from supervisor._api.runtime import GenerationEntry
from supervisor._common.tasks import Notifier
from supervisor._fleet import Node, Nodes
from supervisor._service.environments import Asker
from supervisor._service.placement import messages
from supervisor._service.placement.generation import FleetGeneration
from supervisor._service.placement.sites import Sites
from supervisor._service.workers import (
    Generation,
    GenerationRegistry,
    NeededOn,
    OnChange,
    RuntimeHost,
    StartPriority,
)
from supervisor._store import Settings, fleet
from supervisor.errors import SupervisorError

_LONGEST_FLUSH_SECONDS = 2
_RETRY_SECONDS = 1


class FleetRegistry(GenerationRegistry[RuntimeHost]):
    def __init__(self, host: RuntimeHost, nodes: Nodes) -> None:
        super().__init__(host)
        self._sites = Sites(host, nodes)
        self._survivor: SupervisorError | None = None
        self._written: dict[str, Any] | None = None
        self._logged: dict[str | None, tuple[str, str | None]] = {None: ("ready", None)}
        self._view_changed = Notifier()
        self._is_closed = False
        self._publisher_ended = trio.Event()
        trio.lowlevel.spawn_system_task(self._publish, name="view of the fleet")

    def _new_generation(
        self,
        package: str,
        digest: str,
        settings: Settings,
        priority: StartPriority,
        on_change: OnChange,
        needed_on: NeededOn | None,
    ) -> Generation:
        return FleetGeneration(
            self._sites, package, digest, settings, priority, on_change, needed_on
        )

    def _fleet_generations(self) -> list[FleetGeneration]:
        return [each for each in self if isinstance(each, FleetGeneration)]

    def check_node(self, name: str) -> None:
        self._sites.nodes.named(name)

    # Environments. The head needs its own too, for the gate.

    async def build_environment(self, version: bytes, asker: Asker) -> None:
        """A node that fails here fails to start the version too, which is where that is judged."""
        await super().build_environment(version, asker)
        asker.report("Installing on the nodes")
        begin = self._sites.begin
        builds = [
            begin(site, messages.BuildEnvironment(site.task.number, version), "a build")
            for site in self._sites.usable()
        ]
        await self._sites.wait_while_reachable(builds)

    def abandon_builds(self, after: float) -> None:
        super().abandon_builds(after)
        earlier = self._sites.drain
        self._sites.drain = after if earlier is None else min(earlier, after)
        self._tell_all(messages.ShutdownBegun(after))

    def collect_environments(self, keep: set[str], *, dry_run: bool) -> list[str]:
        if not dry_run:
            trio.from_thread.run_sync(self._tell_all, messages.CollectEnvironments(keep))
        return super().collect_environments(keep, dry_run=dry_run)

    def _tell_all(self, order: object) -> None:
        for site in self._sites:
            site.task.tell(order)

    # The end.

    async def dispose_all(self) -> None:
        """Unlike a promotion, it waits out the lease of a node that is unreachable."""
        await super().dispose_all()
        self._survivor = await self._sites.aclose()
        self._is_closed = True
        self._sites.changed.notify()
        await self._publisher_ended.wait()
        with contextlib.suppress(SupervisorError):  # the next runtime then waits, to no harm
            await self.host.store.run(fleet.release_leases, self.host.location)

    def raise_unless_all_gone(self) -> None:
        super().raise_unless_all_gone()
        if self._survivor:
            raise self._survivor

    # One view.

    async def describe(self) -> list[GenerationEntry]:
        """A node that does not answer is shown with no processes, since they are not known."""
        asked = {
            site: self._sites.begin(site, messages.Describe(site.task.number), "a listing")
            for site in self._sites.usable()
        }
        await self._sites.wait_while_reachable(asked.values())
        entries = []
        for generation in self._fleet_generations():
            for replica in generation.replicas:
                task = asked.get(replica.site)
                seen = ((task and task.value) or {}).get(replica.task.number)
                shown = seen.state if seen else "unknown"
                if shown == "canary":  # as a node calls every replica that takes calls
                    shown = generation.state
                entries.append(
                    GenerationEntry(
                        package=generation.package,
                        digest=generation.digest,
                        state=shown,
                        age=seen.age if seen else generation.age,
                        worker_pid=seen and seen.worker_pid,
                        keeper_pid=seen and seen.keeper_pid,
                        calls=seen.calls if seen else [],
                        jobs=seen.jobs if seen else [],
                        node=replica.site.name,
                    )
                )
        return entries

    async def flush(self) -> None:
        with trio.move_on_after(_LONGEST_FLUSH_SECONDS):
            await self._view_changed.until(lambda: self._is_closed or self._written == self._view())

    async def _publish(self) -> None:
        """`status` asks nothing of the runtime, so the view is kept in a file."""
        retry_at = math.inf
        while not self._is_closed:
            view = self._view()
            if view == self._written and trio.current_time() < retry_at:
                with trio.move_on_at(retry_at):
                    await self._sites.changed.wait()
                continue
            self._log_changes(view)
            try:
                await self.host.store.run(fleet.write_view, self.host.location, view)
                retry_at = math.inf
            except SupervisorError:  # a full disk must not stop the fleet
                retry_at = trio.current_time() + _RETRY_SECONDS
            self._written = view
            self._view_changed.notify()
        self._view_changed.notify()
        self._publisher_ended.set()

    def _view(self) -> dict[str, Any]:
        nodes = self._sites.nodes
        whole = state.FleetStatus(nodes.cluster.address, nodes.lease, nodes.cluster.problem)
        listed = sorted(nodes, key=lambda node: node.name)
        return {"fleet": whole.to_json(), "nodes": [self._status_of(n).to_json() for n in listed]}

    def _status_of(self, node: Node) -> state.NodeStatus:
        site = self._sites.of(node)
        if site is None or site.session.has_ended:
            return state.NodeStatus(node.name, node.state, node.reason, {}, {})
        if site.problem and node.state == "ready":
            return state.NodeStatus(node.name, "failed", site.problem, {}, {})
        workers, problems = {}, {}
        for generation in self._fleet_generations():
            place = generation.replicas.places.get(site) if generation.state == "active" else None
            if place and place.failure:
                problems[generation.package] = place.failure.cause
            elif place and place.replica and (ready := place.replica.ready) and ready.worker_pid:
                workers[generation.package] = ready.worker_pid
        condition = node.state if site.has_answered or node.state != "ready" else "starting"
        return state.NodeStatus(node.name, condition, node.reason, workers, problems)

    def _log_changes(self, view: dict[str, Any]) -> None:
        problem = view["fleet"]["problem"]
        now = {node["name"]: (node["state"], node["reason"]) for node in view["nodes"]}
        now[None] = ("unavailable" if problem else "ready", problem)
        for name, (condition, reason) in now.items():
            if (condition, reason) != self._logged.get(name) and condition != "starting":
                event = f"node_{condition}" if name else f"ray_{condition}"
                self.host.log(event, node=name, reason=reason)
        self._logged = now
