"""What all calls so far add up to: the figures of `status` and `metrics`, and a canary's counts.

The runtime adds each call as it ends. A reader adds the same entries from the record, so both come
to the same figures. `add` runs for every call, and must stay cheap.
"""

import bisect
import re
import time
from collections import Counter, deque
from typing import Any, NamedTuple, Self

from supervisor._store.canaries import Canary, Counts

Entry = dict[str, Any]

DURATION_BOUNDS = (0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10, 60, 300)
KEPT_SECONDS = 7 * 24 * 60 * 60  # in the record, and so among a package's latest calls
RECENT_CALLS = 1000
RECENT_SECONDS = 60 * 60
# A tool can raise any code. Odd ones are counted as one, and so are new ones past this many a tool.
_MOST_OUTCOMES = 50
_CODE = re.compile(r"[\w.-]{1,64}", re.ASCII)
_OTHER = "other"
# Nodes may come and go under new names. Past this many, the least recently used is dropped.
MOST_NODES = 1024
# So that a canary is compared with how the incumbent does now, and not with its whole past.
_BASELINE_CALLS = 200
_DIGEST_KEPT = 12


class Recent(NamedTuple):
    calls: int
    failures: int
    median: float | None
    p95: float | None


class Summary:
    """The keys of `commands` and `events` are pairs, which begin with the package."""

    def __init__(self) -> None:
        self.commands: Counter[tuple[str, str]] = Counter()  # by how they ended
        self.events: Counter[tuple[str, str]] = Counter()  # "leftovers" and "restarts"
        self.dropped = 0
        self.outcomes: dict[str, Counter[str]] = {}  # for each tool
        self.node_outcomes: dict[str, Counter[str]] = {}  # the most recently used node is last
        # For each tool: a count for each bound, one for the longer calls, and the sum of all.
        self.durations: dict[str, list[float]] = {}
        # For each package: start, duration, whether it failed, and the version to weigh it against.
        self._recent: dict[str, deque[tuple[float, float, bool, str]]] = {}
        self._trials: dict[str, tuple[int, Counts]] = {}  # by package, with the canary's id

    def add(self, entry: Entry) -> None:
        error, duration = entry["error"], entry["duration"]
        # An unknown tool counts as its package, or as nothing.
        tool: str = entry["counts_as" if "counts_as" in entry else "tool"]
        package = tool.partition(".")[0]
        if (outcomes := self.outcomes.get(tool)) is None:
            outcomes = self.outcomes[tool] = Counter()
            self.durations[tool] = [0] * (len(DURATION_BOUNDS) + 2)
        outcomes["ok" if error is None else _outcome(error, outcomes)] += 1
        buckets = self.durations[tool]
        buckets[bisect.bisect_left(DURATION_BOUNDS, duration)] += 1
        buckets[-1] += duration
        if (recent := self._recent.get(package)) is None:
            recent = self._recent[package] = deque(maxlen=RECENT_CALLS)
        version = "" if "is_excused" in entry else (entry["digest"] or "")[:_DIGEST_KEPT]
        recent.append((entry["at"], duration, error is not None, version))
        if "tally" in entry:
            for ended, count in entry["tally"].items():
                self.commands[package, ended] += count
        if "leftovers" in entry:
            self.events[package, "leftovers"] += entry["leftovers"]
        if "trial" in entry:
            canary_id, *change = entry["trial"]
            self._trials[package] = canary_id, self._trial(package, canary_id) + Counts(*change)
        if "node" in entry:
            self._add_to_node(entry["node"], error)

    def _add_to_node(self, node: str | None, error: str | None) -> None:
        if node is None:
            return
        outcomes = self.node_outcomes[node] = self.node_outcomes.pop(node, Counter())
        outcomes["ok" if error is None else _outcome(error, outcomes)] += 1
        if len(self.node_outcomes) > MOST_NODES:
            del self.node_outcomes[next(iter(self.node_outcomes))]

    def counts_of(self, package: str, canary: Canary) -> Counts:
        return canary.before + self._trial(package, canary.id)

    def _trial(self, package: str, canary_id: int) -> Counts:
        """The calls of both versions since this canary was started."""
        known_id, counts = self._trials.get(package, (None, Counts()))
        return counts if known_id == canary_id else Counts()

    def baseline(self, package: str, digest: str) -> Counts:
        """The latest calls of this version, as the incumbent's."""
        calls = self._recent.get(package, ())
        failed = [each[2] for each in calls if each[3] == digest[:_DIGEST_KEPT]][-_BASELINE_CALLS:]
        return Counts(incumbent_calls=len(failed), incumbent_failures=sum(failed))

    def recent(self, package: str) -> Recent:
        since = time.time() - RECENT_SECONDS
        calls = [each for each in self._recent.get(package, ()) if each[0] >= since]
        if not calls:
            return Recent(0, 0, None, None)
        durations = sorted(each[1] for each in calls)
        median, p95 = (durations[len(durations) * percent // 100] for percent in (50, 95))
        return Recent(len(calls), sum(each[2] for each in calls), median, p95)

    def to_json(self) -> dict[str, Any]:
        """A copy, which later calls do not change."""
        since = time.time() - KEPT_SECONDS
        recent = {name: [*calls] for name, calls in self._recent.items() if calls[-1][0] >= since}
        saved: dict[str, Any] = {
            "commands": list(self.commands.items()),
            "events": list(self.events.items()),
            "dropped": self.dropped,
            "outcomes": {tool: dict(counts) for tool, counts in self.outcomes.items()},
            "durations": {tool: buckets.copy() for tool, buckets in self.durations.items()},
            "recent": recent,
            "trials": {name: (id, *counts.values()) for name, (id, counts) in self._trials.items()},
        }
        if self.node_outcomes:
            saved["nodes"] = [(node, dict(counts)) for node, counts in self.node_outcomes.items()]
        return saved

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Self:
        summary = cls()
        summary.commands.update({tuple(labels): count for labels, count in saved["commands"]})
        summary.events.update({tuple(labels): count for labels, count in saved["events"]})
        summary.dropped, summary.durations = saved["dropped"], saved["durations"]
        summary.outcomes = {tool: Counter(counts) for tool, counts in saved["outcomes"].items()}
        summary.node_outcomes = {node: Counter(counts) for node, counts in saved.get("nodes", ())}
        for package, calls in saved["recent"].items():
            summary._recent[package] = deque(calls, RECENT_CALLS)
        for package, (canary_id, *counts) in saved["trials"].items():
            summary._trials[package] = canary_id, Counts(*counts)
        return summary


def _outcome(error: str, known: Counter[str]) -> str:
    """The label of a failure, which must not pass for a success."""
    has_room = error in known or len(known) < _MOST_OUTCOMES
    return error if has_room and error != "ok" and _CODE.fullmatch(error) else _OTHER
