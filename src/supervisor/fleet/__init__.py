"""Run commands and packages on the machines of a Ray cluster, and leave no process behind there.

This module is for trio. `supervisor.fleet.blocking` and `supervisor.fleet.aio` offer the same to
other code. All of them need the `ray` extra.
"""

from supervisor.fleet._fleet import Fleet, Node, open_fleet

__all__ = ["Fleet", "Node", "open_fleet"]
