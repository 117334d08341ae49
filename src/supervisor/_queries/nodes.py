"""A fleet and its nodes, as the head last wrote them down."""

from typing import NamedTuple

from supervisor._api.state import FleetStatus, NodeStatus
from supervisor._common.location import Location
from supervisor._common.locks import Holder
from supervisor._store import fleet
from supervisor.errors import SupervisorError


class FleetView(NamedTuple):
    fleet: FleetStatus
    nodes: list[NodeStatus]


def fleet_view(location: Location, runtime: Holder | None) -> FleetView | None:
    """`None` unless this runtime has written a view, and it is whole."""
    if not (document := runtime and fleet.read_view(location, runtime.pid)):
        return None
    try:
        nodes = list(map(NodeStatus.from_json, document["nodes"]))
        view = FleetView(FleetStatus.from_json(document["fleet"]), nodes)
        for record in (view.fleet, *nodes):
            record.check_types()
    except (KeyError, TypeError, SupervisorError):
        return None
    return view
