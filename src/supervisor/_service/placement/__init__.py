"""Generations that run on the nodes of a fleet.

The head is an ordinary runtime with the only store, so a promotion is still one commit and a key
still has one record. Only the making of a generation differs. A `FleetGeneration` has a *replica*
on each node, which is an ordinary `LocalGeneration` there. The head sends each call to one replica,
so no node ever decides which version is active.

    registry      makes the generations, and tells `status` and `ps` of the nodes
    generation    starts replicas, and acts on their failures. Start reading here.
    verdicts      when those are a failure of the whole
    calls         sends a call to the right replica
    replicas      a generation's replicas, and their restarts
    sites, site   the head's view of the nodes, and of one replica on one of them
    node          the other end: what an agent does for a runtime
    output        sends what a node's workers print
    messages      what the two ends say
"""

from supervisor._service.placement.node import NODE_HANDLERS
from supervisor._service.placement.registry import FleetRegistry

__all__ = ["NODE_HANDLERS", "FleetRegistry"]
