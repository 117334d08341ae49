"""A generation with a replica on each node, and the rules for what their failures mean.

**A candidate or a canary** must not make any node worse off. It is tried on one node, and then on
the others. It fails as a whole if it fails on a node that serves the incumbent.

**The active version** is ready as soon as one replica is. A replica that fails is started again on
its node, and the others take its calls meanwhile. One bad machine must not roll a version back, so
the generation itself fails only when most of the nodes have had the same trouble.

Nothing here waits for a node that is unreachable. The lease ends whatever runs there.
"""

import dataclasses
import math
import time
from collections.abc import Collection

import trio

from supervisor._common import codes
from supervisor._service.placement import messages
from supervisor._service.placement.calls import FleetCalls
from supervisor._service.placement.replicas import Place, Replicas
from supervisor._service.placement.site import Replica, Site
from supervisor._service.placement.sites import Sites
from supervisor._service.workers import (
    CRASHES_TO_CONDEMN,
    Failure,
    Generation,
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
        self._last_job_start = -math.inf
        self._last_crash: Failure | None = None
        self._is_past_first_node = needed_on is None
        trio.lowlevel.spawn_system_task(self._live, name=f"generation of {package}")

    def runs_on(self, node: str) -> bool:
        places = (place for site, place in self.replicas.places.items() if site.name == node)
        # A node that has just joined serves nothing yet. One that is restarting a worker does.
        return any(
            self.state == "starting" or place.failure or (place.replica and place.replica.ready)
            for place in places
            if not place.cannot_start
        )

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
        return self._last_job_start

    # What its package does with it.

    async def ping(self) -> None:
        if not self.can_swap_in:
            return
        notify = self._sites.notify
        pings = {
            each: each.site.session.begin(messages.Ping(each.task.number), "a ping", on_end=notify)
            for each in self.replicas.taking_calls()
        }
        await self._sites.wait_while_reachable(pings.values())
        await self._sites.wait_while_reachable(
            replica.task for replica, ping in pings.items() if ping.value is False
        )
        for replica, ping in pings.items():
            if ping.error and ping.error.code != codes.NODE_LOST and self.can_swap_in:
                if self.state == "canary":
                    raise ping.error
                failure = Failure("start", "its worker stopped answering", timed_out=True)
                self._fail(_on(replica.site, failure))
        # A canary goes on beside a node that cannot run it for now, but may not take over there.
        for site, place in self.replicas.usable_places().items():
            if place.failure and self.can_swap_in and self._is_needed_on(site):
                cause = _on(site, place.failure).cause
                message = f"The canary of {self.package} is down, so nothing was changed: {cause}"
                raise SupervisorError(codes.UNAVAILABLE, message)

    def swap_in(self) -> None:
        self._needed_on = None
        super().swap_in()
        self._sites.notify()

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
        self._sites.notify()

    async def _load(self) -> messages.Version:
        data = await self._host.run(self._host.load, self.package, self.digest)
        has_served = await self._host.has_served(self.package, self.digest)
        return messages.Version(self.package, self.digest, data, has_served)

    async def _keep_replicas(self, version: messages.Version) -> None:
        while self.state not in ("draining", "disposing"):
            state, places = self.state, self.replicas.usable_places()
            if failure := self._failure_of_whole(places):
                self._fail(failure)
                return
            version.has_served |= state == "active"
            for site in self._sites_to_start_on(places):
                priority = self.priority if state == "starting" else StartPriority.USE
                request = messages.StartReplica(site.task.number, version, self.settings, priority)
                self.replicas.start(site, request)
            if state == "starting" and self._has_started(places):
                self._move("ready")
                self._on_change(self)
                continue
            with trio.move_on_after(max(self.replicas.next_start() - time.monotonic(), 0)):
                await self._changed.wait()

    def _sites_to_start_on(self, places: dict[Site, Place]) -> list[Site]:
        if self.state == "starting":  # each node gets one try, so that there will be a verdict
            empty = [site for site, place in places.items() if not (place.replica or place.failure)]
        elif self._host.lifecycle.disposing:
            empty = []
        else:
            now = time.monotonic()
            empty = [s for s, p in places.items() if not p.replica and now >= p.next_start]
        if self._is_past_first_node:
            return empty
        if any(place.replica for place in places.values()):
            return []
        return sorted(empty, key=lambda site: not self._is_needed_on(site))[:1]

    def _is_needed_on(self, site: Site) -> bool:
        return self._needed_on is not None and self._needed_on(site.name)

    def _has_started(self, places: dict[Site, Place]) -> bool:
        awaited: Collection[Site] = ()
        if self._needed_on:
            awaited = list(filter(self._is_needed_on, places)) or places
        return bool(self.replicas.taking_calls()) and all(
            places[site].failure or ((replica := places[site].replica) and replica.ready)
            for site in awaited
        )

    def _on_replica_changed(self, replica: Replica) -> None:
        if replica.ready and not replica.is_gone:
            self._is_past_first_node = True
            self._last_job_start = max(self._last_job_start, replica.last_job_start)
            if not self.tools:
                self.tools, self.declared_keys = replica.ready.tools, replica.ready.declared_keys
                self.settings = self.settings.with_secret_keys(replica.ready.secret_keys)
        if replica.is_gone:
            self._note_end(replica)
        self._sites.notify()

    def _note_end(self, replica: Replica) -> None:
        host, site, failure = self._host, replica.site, replica.failure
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
        if failure.kind == "crash":
            self._last_crash = _on(site, failure)
        if self.state == "active" and replica.ready:
            host.recorder.count_restart(self.package)
        # At once, so that no swap can come between. A canary outlives a fault of the machine.
        is_excused = self.state == "canary" and not _is_versions_fault(failure)
        if self.state != "draining" and self._is_needed_on(site) and not is_excused:
            self._fail(_on(site, failure))

    # When the whole has failed.

    def _failure_of_whole(self, places: dict[Site, Place]) -> Failure | None:
        failures = {site: place.failure for site, place in places.items() if place.failure}
        own = [
            _on(site, failure)
            for site, failure in failures.items()
            if _is_versions_fault(failure)
            and (self.state == "starting" or places[site].cannot_start)
        ]
        if len(failures) == len(places) and own and (self._needed_on or self._is_most(len(own))):
            return own[0]
        if self.state == "starting":
            return self._why_no_node(failures) if len(failures) == len(places) else None
        crashes = self.replicas.crashes
        nodes = {name for _, name in crashes}
        if self._last_crash and len(crashes) >= CRASHES_TO_CONDEMN and self._is_most(len(nodes)):
            window = self._host.timings.crash_window
            verdict = f"it crashed {len(crashes)} times in {window:g} s, on {len(nodes)} nodes"
            return dataclasses.replace(self._last_crash, verdict=verdict)
        return None

    def _is_most(self, count: int) -> bool:
        """One node alone is enough only in a fleet that has no other, not even a lost one."""
        is_majority = 2 * count > len(self._sites.usable())
        return is_majority and (count > 1 or len(list(self._sites.nodes)) == 1)

    def _why_no_node(self, failures: dict[Site, Failure]) -> Failure | None:
        """No usable node has started it, and the version is not to blame."""
        sites = self._sites
        if not failures and any(map(sites.may_soon_be_usable, sites.nodes)):
            return None
        reasons = [_on(site, failure).cause for site, failure in failures.items()]
        failed = {site.name for site in failures}
        reasons += [sites.why_unusable(node) for node in sites.nodes if node.name not in failed]
        code = next((failure.code for failure in failures.values()), codes.UNAVAILABLE)
        return Failure("host", sites.nodes.why_none(reasons), code)

    def _fail(self, failure: Failure) -> None:
        """Its calls on healthy nodes may finish, and its package need not wait for them."""
        if self.state not in ("active", "canary"):
            self.dispose(failure)
            return
        self.failure = failure
        self.retire()
        self._on_change(self)


def _is_versions_fault(failure: Failure) -> bool:
    return failure.kind not in ("host", "crowded")


def _on(site: Site, failure: Failure) -> Failure:
    return dataclasses.replace(failure, cause=f"on {site.name}, {failure.cause}")
