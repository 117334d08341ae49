"""The nodes of a fleet: how the head reaches them, and how long they may work for it.

    head ──socket──▶ Ray driver ──Ray──▶ actor ──socket──▶ agent ──▶ keepers

Ray finds the nodes, puts an actor on each, and carries a stream of bytes to it. It knows nothing of
commands or packages. Those are the business of the two ends:

- `nodes` has the head's list of nodes, and chooses among them. Start reading there.
- `session` is the head's end of one connection, and `agent` is the node's. They share `link`.
  `session` explains the lease.
- `commands` and `node_commands` are the ends of `fleet.exec`. `streams` and `node_streams` relay
  the caller's descriptors for it. Packages are in `_service/placement`.
- `ray_cluster` starts the driver, a child process that runs `ray_driver`. Only that process imports
  Ray. It sends `ray_actor` to each node.
"""

from supervisor._fleet.agent import Agent, NodeTask
from supervisor._fleet.commands import CommandQueue, FleetCommand, fleet_is_closed
from supervisor._fleet.node_commands import CommandRunner
from supervisor._fleet.nodes import Cluster, Member, Node, Nodes, least_busy, open_nodes
from supervisor._fleet.ray_cluster import open_ray_nodes
from supervisor._fleet.session import RemoteTask, Session

__all__ = [
    "Agent",
    "Cluster",
    "CommandQueue",
    "CommandRunner",
    "FleetCommand",
    "Member",
    "Node",
    "NodeTask",
    "Nodes",
    "RemoteTask",
    "Session",
    "fleet_is_closed",
    "least_busy",
    "open_nodes",
    "open_ray_nodes",
]
