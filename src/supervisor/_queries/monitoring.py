"""What the record of calls has to tell: the calls themselves, and metrics for Prometheus."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from supervisor._api import monitoring as api
from supervisor._common import checks, locks
from supervisor._common.documents import Document
from supervisor._common.location import Location
from supervisor._queries.nodes import FleetView, fleet_view
from supervisor._store import (
    DURATION_BOUNDS,
    Entry,
    History,
    PackageState,
    Summary,
    as_timestamp,
    call_record,
    check_known,
    package_states,
    reading,
)
from supervisor._version import VERSION

if TYPE_CHECKING:
    from prometheus_client import Metric


_SHOWN = [*api.RecordedCall.__annotations__]


def calls(location: Location, request: api.CallsRequest) -> api.RecordedCalls:
    return api.RecordedCalls.from_json(calls_as_json(location, request))


def calls_as_json(location: Location, request: api.CallsRequest) -> Document:
    """For a long answer, making records and converting them back would double the time."""
    entries, _ = call_record.find(location, *search_for(location, request))
    summary, _ = call_record.saved_summary(location)
    return {"calls": list(map(shown, entries)), "dropped": summary.dropped}


def search_for(
    location: Location, request: api.CallsRequest
) -> tuple[call_record.Filter, int | None]:
    """The checked request, as a filter and a limit."""
    limit = None if request.limit is None else checks.count("limit", request.limit, minimum=1)
    if request.package is not None:
        with reading(location) as database:
            check_known(History(database), request.package.partition(".")[0])
    return call_record.Filter(request.package, request.since or 0, request.failed), limit


def shown(entry: Entry) -> Document:
    """The JSON form of its `RecordedCall`."""
    call = {name: entry[name] for name in _SHOWN if name in entry}
    call["at"], call["duration"] = as_timestamp(entry["at"]), round(entry["duration"], 6)
    return call


class Load(NamedTuple):
    """What only a live runtime knows. With none, all of it is zero."""

    calls: Mapping[str, int] = {}  # under way, by package
    running_commands: int = 0
    waiting_commands: int = 0
    changes: int = 0


def metrics(location: Location, _: api.MetricsRequest) -> api.Metrics:
    return metrics_of(location, call_record.read_summary(location), Load())


def metrics_of(location: Location, summary: Summary, load: Load) -> api.Metrics:
    from prometheus_client import CollectorRegistry, generate_latest
    from prometheus_client.registry import Collector

    with reading(location) as database:
        states = package_states(History(database))
    runtime = locks.holder(location.lock)
    is_up = runtime is not None
    families = [*_counters(summary, states), _durations(summary), *_gauges(states, load, is_up)]
    if summary.node_outcomes:
        families.append(_node_calls(summary))
    if view := fleet_view(location, runtime):
        families += _fleet_gauges(view)

    class Snapshot(Collector):
        def collect(self) -> Iterable["Metric"]:
            return families

    registry = CollectorRegistry()
    registry.register(Snapshot())
    return api.Metrics(generate_latest(registry).decode())


def _family(kind: Any, name: str, meaning: str, labels: str, values: Mapping[Any, float]) -> Any:
    """The keys of `values` are tuples, with a value for each of the labels."""
    family = kind(f"supervisor_{name}", meaning, labels=labels.split())
    for label_values, value in sorted(values.items()):
        family.add_metric(label_values, value)
    return family


def _tool_labels(name: str) -> tuple[str, str]:
    """A call of an unknown tool has only its package's name, or not even that."""
    return name.partition(".")[0], name if "." in name else ""


def _counters(summary: Summary, packages: Iterable[str]) -> Iterator["Metric"]:
    from prometheus_client.core import CounterMetricFamily

    def events(kind: str) -> dict[tuple[str], int]:
        return {(package,): summary.events[package, kind] for package in packages}

    ended = {
        (*_tool_labels(tool), outcome): count
        for tool, outcomes in summary.outcomes.items()
        for outcome, count in outcomes.items()
    }
    for name, meaning, labels, values in (
        ("calls", "Calls that have ended.", "package tool outcome", ended),
        ("commands", "Programs that ended within a call.", "package ended", summary.commands),
        ("leftovers", "Processes that those programs left behind.", "package", events("leftovers")),
        ("worker_restarts", "Times that its worker was lost.", "package", events("restarts")),
        ("call_records_dropped", "Calls that could not be recorded.", "", {(): summary.dropped}),
    ):
        yield _family(CounterMetricFamily, name, meaning, labels, values)


def _durations(summary: Summary) -> "Metric":
    from prometheus_client.core import HistogramMetricFamily

    name, meaning = "supervisor_call_duration_seconds", "How long calls took, with their waits."
    family = HistogramMetricFamily(name, meaning, labels=["package", "tool"])
    bounds = [*(str(float(bound)) for bound in DURATION_BOUNDS), "+Inf"]
    for tool, (*counts, total) in sorted(summary.durations.items()):
        buckets = list(zip(bounds, itertools.accumulate(counts), strict=True))
        family.add_metric(_tool_labels(tool), buckets, total)
    return family


def _gauges(states: Mapping[str, PackageState], load: Load, is_up: bool) -> Iterator["Metric"]:
    from prometheus_client.core import GaugeMetricFamily

    versions = {
        (name, digest, role): 1
        for name, state in states.items()
        for digest, role in zip(state.serving, ("active", "canary"), strict=False)
    }
    available = {(name,): not (each.stopped or each.unavailable) for name, each in states.items()}
    under_way = {(name,): load.calls.get(name, 0) for name in states}
    for name, meaning, labels, values in (
        ("runtime_up", "Whether a runtime is running.", "", {(): is_up}),
        ("build_info", "The release that gave these metrics.", "release", {(VERSION,): 1}),
        ("version_info", "The versions that get calls.", "package digest role", versions),
        ("package_available", "Whether it is neither stopped nor given up.", "package", available),
        ("calls_in_progress", "Calls that have not yet ended.", "package", under_way),
        ("commands_running", "Commands that have a slot.", "", {(): load.running_commands}),
        ("commands_waiting", "Commands that wait for a slot.", "", {(): load.waiting_commands}),
        ("changes_in_progress", "Changes that run or wait.", "", {(): load.changes}),
    ):
        yield _family(GaugeMetricFamily, name, meaning, labels, values)


def _label(text: str) -> str:
    """Prometheus's library escapes all else, but fails on a lone surrogate."""
    return text.encode(errors="backslashreplace").decode()


def _node_calls(summary: Summary) -> Any:
    from prometheus_client.core import CounterMetricFamily

    ended = {
        (_label(node), outcome): count
        for node, outcomes in summary.node_outcomes.items()
        for outcome, count in outcomes.items()
    }
    meaning = "Calls that have ended, by their node."
    return _family(CounterMetricFamily, "node_calls", meaning, "node outcome", ended)


def _fleet_gauges(view: FleetView) -> Iterator["Metric"]:
    from prometheus_client.core import GaugeMetricFamily

    nodes = {_label(node.name): node for node in view.nodes}
    ready = {(name,): node.state == "ready" for name, node in nodes.items()}
    states = {(name, _label(node.state)): 1 for name, node in nodes.items()}
    workers = {(name,): len(node.workers) for name, node in nodes.items()}
    problems = {(name,): len(node.problems) for name, node in nodes.items()}
    for name, meaning, labels, values in (
        ("fleet_up", "Whether Ray answers.", "", {(): view.fleet.problem is None}),
        ("node_up", "Whether the node is ready.", "node", ready),
        ("node_info", "The state of each node.", "node state", states),
        ("node_workers", "Packages that have an active worker there.", "node", workers),
        ("node_problems", "Packages whose calls it does not take.", "node", problems),
    ):
        yield _family(GaugeMetricFamily, name, meaning, labels, values)
