"""The replicas of one generation, and how each node has fared with them. It judges no version."""

import math
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass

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
    back_off: float = 0
    next_start: float = 0


class Replicas:
    """`on_change` is called for a replica that has become ready, changed its jobs or ended."""

    def __init__(self, sites: Sites, on_change: Callable[[Replica], None]) -> None:
        self.places: dict[Site, Place] = {}
        self.crashes: deque[tuple[float, str]] = deque()  # when and where, within the window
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

    def next_start(self) -> float:
        """When the next back-off ends."""
        now = time.monotonic()
        due = (place.next_start for place in self.places.values() if place.next_start > now)
        return min(due, default=math.inf)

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
                place.failure, place.cannot_start = None, False
        self._on_change(replica)

    def _note_end(self, place: Place, replica: Replica) -> None:
        now, timings, failure = time.monotonic(), self._timings, replica.failure
        place.replica, place.failure = None, failure
        place.cannot_start = failure is not None and not replica.ready
        if now - replica.began > timings.crash_window:
            place.back_off = 0
        # Calls wait for a restart, but not for a node that has failed to start the version.
        longest = timings.crash_window if place.cannot_start else timings.longest_back_off
        place.back_off = min(2 * place.back_off or timings.first_back_off, longest)
        place.next_start = now + place.back_off
        if failure and failure.kind == "crash":
            self.crashes.append((now, replica.site.name))
        while self.crashes and self.crashes[0][0] < now - timings.crash_window:
            self.crashes.popleft()
