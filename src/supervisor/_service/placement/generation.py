"""A generation with a replica on each node, and what it does when they fail.

**A candidate or a canary** must not make any node worse off. It is tried on one node, and then on
the others. It fails as a whole if it fails on a node that serves the incumbent.

**The active version** is ready as soon as one replica is. A replica that fails is started again on
its node, and the others take its calls meanwhile. `verdicts.py` says when the whole has failed.

Nothing here waits for a node that is unreachable. The lease ends whatever runs there.
"""

import math

import trio

from supervisor._api import relaying
from supervisor._common import codes
from supervisor._service.placement import messages, verdicts
from supervisor._service.placement.calls import FleetCalls
from supervisor._service.placement.replicas import Place, Replicas
from supervisor._service.placement.site import Replica, Site
from supervisor._service.placement.sites import Sites
from supervisor._service.placement.verdicts import is_versions_fault, on_node
from supervisor._service.workers import (
    Failure,
    Generation,
    Move,
    NeededOn,
    OnChange,
    StartPriority,
    ToolCall,
)
from supervisor._store import Settings
from supervisor._worker import protocol
from supervisor.errors import SupervisorError


class FleetGeneration(Generation):
    def __init__(
        self,
        sites: Sites,
        package: str,
        digest: str,
        settings: Settings,
        priority: StartPriority,
        on_change: OnChange,
        needed_on: NeededOn | None,
    ) -> None:
        super().__init__(package, digest, settings, priority, on_change)
        self.replicas = Replicas(sites, self._on_replica_changed)
        self._sites = sites
        self._host = sites.host
        self._needed_on = needed_on  # until it is swapped in
        self._calls = FleetCalls(
            self, sites, self.replicas, self._changed, self._dispose_if_drained
        )
        self._stopped_jobs: list[str] = []
        self._last_job_start = -math.inf  # on the replicas that have ended
        self._is_past_first_node = needed_on is None
        self._first_sites: list[Site] = []  # where it was tried alone; one, unless it fell silent
        trio.lowlevel.spawn_system_task(self._live, name=f"generation of {package}")

    def runs_on(self, node: str) -> bool:
        site = self._sites.named(node)
        place = self.replicas.places.get(site) if site else None
        if self.state == "starting":  # it has not yet shown where it runs
            return not (place and place.cannot_start)
        # A node that has just joined serves nothing yet. One that is restarting a worker does.
        return place is not None and place.has_been_ready and not place.cannot_start

    def job_names(self) -> list[str]:
        names = list(self._stopped_jobs)
        for replica in self.replicas:
            doubt = "" if replica.site.session.state == "ready" else " (may still be running)"
            names += [f"{name} on {replica.site.name}{doubt}" for name in replica.jobs.names]
        return sorted(names)

    @property
    def has_running_jobs(self) -> bool:
        return any(replica.jobs.are_running for replica in self.replicas)

    @property
    def last_job_start(self) -> float:
        return max([self._last_job_start, *(each.last_job_start for each in self.replicas)])

    # What its package does with it.

    async def ping(self) -> None:
        # A node may have joined or returned since this became ready.
        await self._changed.until(lambda: not self.can_swap_in or self._has_been_tried())
        if not self.can_swap_in:
            return
        begin, is_canary = self._sites.begin, self.state == "canary"
        deciding = self._deciding_places(self.replicas.usable_places())
        pings = {
            each: begin(each.site, messages.Ping(each.task.number, is_canary), "a ping")
            for each in self.replicas.taking_calls()
            if each.site in deciding
        }
        await self._sites.wait_while_reachable(pings.values())
        await self._sites.wait_while_reachable(
            replica.task for replica, ping in pings.items() if ping.value is False
        )
        failures = [
            on_node(replica.site, verdicts.SILENT)
            for replica, ping in pings.items()
            if ping.error and ping.error.code != codes.NODE_LOST
        ]
        places = self.replicas.usable_places()
        is_down = all(place.failure for place in places.values())
        # It may have failed on a node that did not serve the incumbent then, but does now.
        failures += [
            on_node(site, place.failure)
            for site, place in places.items()
            if place.failure and (is_down or self._is_needed_on(site))
        ]
        if failures and self.state == "canary":  # it goes on, but may not take over
            message = f"The canary of {self.package} is down, so nothing was changed"
            raise SupervisorError(codes.UNAVAILABLE, f"{message}: {failures[0].cause}")
        if failures and self.state == "ready":
            self.dispose(failures[0])

    def swap_in(self) -> None:
        self._needed_on = None
        super().swap_in()

    def retire(self) -> None:
        for replica in self.replicas:
            replica.task.tell(messages.Retired())
        super().retire()

    def _move(self, move: Move) -> None:
        super()._move(move)
        self._sites.changed.notify()  # `status` shows only the workers of an active generation

    def dispose(self, failure: Failure | None = None) -> None:
        if self.state not in ("disposing", "disposed"):
            self.failure = self.failure or failure
            self._move("end")

    def _dispose_if_drained(self) -> None:
        if self.state == "draining" and not (self._reservations or self._calls.started):
            self.dispose()

    async def call(self, wanted: ToolCall, step: protocol.Step = "run") -> bytes:
        return await self._calls.run(wanted, step)

    def has_call_older_than(self, moment: float) -> bool:
        return next(iter(self._calls.started.values()), math.inf) <= moment

    # Its own life.

    async def _live(self) -> None:
        self._sites.watchers.append(self._changed.notify)
        try:
            await self._keep_replicas(await self._load())
        except SupervisorError as error:
            self.dispose(Failure("host", error.message, error.code))
        await self._changed.until(lambda: self.state == "disposing")
        for replica in self.replicas:
            replica.task.cancel()
        await self._sites.wait_while_reachable([replica.task for replica in self.replicas])
        self._sites.watchers.remove(self._changed.notify)
        self._host.note_stopped_jobs(self.package, self.digest, self.job_names())
        self._move("gone")
        self._on_change(self)

    async def _load(self) -> messages.Version:
        data = await self._host.run(self._host.load, self.package, self.digest)
        has_served = await self._host.has_served(self.package, self.digest)
        return messages.Version(self.package, self.digest, data, has_served)

    async def _keep_replicas(self, version: messages.Version) -> None:
        while self.state not in ("draining", "disposing"):
            now, places = trio.current_time(), self.replicas.usable_places()
            if failure := self._failure_of_whole(places):
                self._fail(failure)
                return
            version.has_served |= self.state == "active"
            for site in self._sites_to_start_on(places, now):
                self._start_replica(site, places[site], version)
            if self.state == "starting" and self.replicas.taking_calls() and self._has_been_tried():
                self._move("ready")
                self._on_change(self)
                continue
            with trio.move_on_at(self.replicas.next_start_after(now)):
                await self._changed.wait()

    def _start_replica(self, site: Site, place: Place, version: messages.Version) -> None:
        if self.state == "active" and place.failure and not place.cannot_start:
            self._host.recorder.count_restart(self.package)
        if not self._is_past_first_node:
            self._first_sites.append(site)
        priority = self.priority if self.state == "starting" else StartPriority.USE
        request = messages.StartReplica(site.task.number, version, self.settings, priority)
        self.replicas.start(site, request)

    def _sites_to_start_on(self, places: dict[Site, Place], now: float) -> list[Site]:
        if self.state == "starting":  # each node gets one try, so that there will be a verdict
            empty = [site for site, place in places.items() if not (place.replica or place.failure)]
        elif self._host.lifecycle.disposing:
            empty = []
        else:
            empty = [s for s, p in places.items() if not p.replica and now >= p.next_start]
        if self._is_past_first_node:
            return empty
        if any(place.replica for place in places.values()):
            return []
        return sorted(empty, key=lambda site: not self._is_needed_on(site))[:1]

    def _is_needed_on(self, site: Site) -> bool:
        return self._needed_on is not None and self._needed_on(site.name)

    def _deciding_places(self, places: dict[Site, Place]) -> dict[Site, Place]:
        """Those of the nodes that serve the incumbent, or all if none does."""
        return {site: each for site, each in places.items() if self._is_needed_on(site)} or places

    def _has_been_tried(self) -> bool:
        """On every node that has a say. The active version waits for none."""
        places = self._deciding_places(self.replicas.usable_places()) if self._needed_on else {}
        return all(
            each.failure or (each.replica and each.replica.ready) for each in places.values()
        )

    def _on_replica_changed(self, replica: Replica) -> None:
        if replica.ready and not replica.is_gone:
            replica.on_announcement = self.announce
            if self.is_wrapped and not replica.is_ending:  # it has none of the subscriptions
                self.announce({"method": relaying.REPLACED, "params": {}}, None)
            self._is_past_first_node = True
            if not self.tools:
                self.tools, self.declared_keys = replica.ready.tools, replica.ready.declared_keys
                self.settings = self.settings.with_secret_keys(replica.ready.secret_keys)
        if replica.is_gone:
            self._note_end(replica)
        self._changed.notify()
        self._sites.changed.notify()

    def _note_end(self, replica: Replica) -> None:
        host, site, failure = self._host, replica.site, replica.failure
        self._last_job_start = max(self._last_job_start, replica.last_job_start)
        jobs = [f"{name} on {site.name}" for name in replica.jobs.names]
        if self.state == "disposing":
            self._stopped_jobs += jobs
        if self.state in ("disposing", "disposed"):
            return
        host.note_stopped_jobs(self.package, self.digest, jobs)
        if failure is None:
            return
        self._is_past_first_node = True
        facts = {"package": self.package, "digest": self.digest, "reason": failure.cause}
        host.log("worker_lost", node=site.name, **facts)
        # At once, so that no swap can come between. A canary outlives a fault of the machine.
        is_excused = self.state == "canary" and not is_versions_fault(failure)
        if self.state != "draining" and self._is_needed_on(site) and not is_excused:
            self._fail(on_node(site, failure))

    # When the whole has failed.

    def _failure_of_whole(self, places: dict[Site, Place]) -> Failure | None:
        sites = self._sites
        if not self._is_past_first_node and (lost := verdicts.takes_nodes_down(self._first_sites)):
            return lost
        if self.state == "starting":
            return verdicts.failed_start(sites, places, is_candidate=self._needed_on is not None)
        failure = verdicts.down_everywhere(sites, places)
        return failure or verdicts.keeps_crashing(sites, places, self.replicas)

    def _fail(self, failure: Failure) -> None:
        """Its calls on healthy nodes may finish, and its package need not wait for them."""
        if self.state not in ("active", "canary"):
            self.dispose(failure)
            return
        self.failure = failure
        self.retire()
        self._on_change(self)
