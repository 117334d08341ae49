"""The replicas of one generation, and how each node has fared with them. It judges no version."""

import math
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import trio

from supervisor._service.placement import messages
from supervisor._service.placement.site import Replica, Site
from supervisor._service.placement.sites import Sites
from supervisor._service.workers import Failure


@dataclass
class Place:
    """A generation's standing on one site."""

    replica: Replica | None = None  # the one that takes its calls, or will
    failure: Failure | None = None  # of the last one, until another is ready
    cannot_start: bool = False  # that last one was never ready
    has_been_ready: bool = False
    back_off: float = 0
    next_start: float = -math.inf  # on trio's clock


class Crash(NamedTuple):
    at: float
    site: Site
    failure: Failure


class Replicas:
    """`on_change` is called for a replica that has become ready, been set aside or ended."""

    def __init__(self, sites: Sites, on_change: Callable[[Replica], None]) -> None:
        self.places: dict[Site, Place] = {}
        self._crashes: deque[Crash] = deque()
        self._sites = sites
        self._timings = sites.host.timings
        self._on_change = on_change
        self._alive: dict[Replica, None] = {}  # with those that are ending

    def __iter__(self) -> Iterator[Replica]:
        return iter(list(self._alive))

    def usable_places(self) -> dict[Site, Place]:
        self.places = {s: place for s, place in self.places.items() if not s.session.has_ended}
        return {site: self.places.setdefault(site, Place()) for site in self._sites.usable()}

    def taking_calls(self) -> list[Replica]:
        return [each for each in self._alive if each.takes_calls]

    def start(self, site: Site, request: messages.StartReplica) -> None:
        replica = self.places[site].replica = Replica(site, request, self._note_change)
        self._alive[replica] = None

    def next_start_after(self, now: float) -> float:
        """When the next back-off ends."""
        due = (place.next_start for place in self.places.values() if place.next_start > now)
        return min(due, default=math.inf)

    def recent_crashes(self) -> list[Crash]:
        oldest = trio.current_time() - self._timings.crash_window
        while self._crashes and self._crashes[0].at < oldest:
            self._crashes.popleft()
        return list(self._crashes)

    def _note_change(self, replica: Replica) -> None:
        if replica.is_gone:
            del self._alive[replica]
        place = self.places.get(replica.site)
        if place and place.replica is replica:
            if replica.is_gone:
                self._note_end(place, replica)
            elif replica.is_set_aside:
                place.replica = None  # so its successor starts at once, beside it
            elif replica.ready:
                place.failure, place.cannot_start, place.has_been_ready = None, False, True
        self._on_change(replica)

    def _note_end(self, place: Place, replica: Replica) -> None:
        now, timings, failure = trio.current_time(), self._timings, replica.failure
        place.replica, place.failure = None, failure
        place.cannot_start = failure is not None and not replica.ready
        if now - replica.began > timings.crash_window:
            place.back_off = 0
        # Calls wait for a restart, but not for a node that has failed to start the version.
        longest = timings.crash_window if place.cannot_start else timings.longest_back_off
        place.back_off = min(2 * place.back_off or timings.first_back_off, longest)
        place.next_start = now + place.back_off
        if failure and failure.kind == "crash":
            self._crashes.append(Crash(now, replica.site, failure))
