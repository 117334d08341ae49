"""A Ray cluster for tests, on one machine and with no route out.

    PYTHONPATH=tests python -m support.cluster -- COMMAND...

COMMAND runs on the head, where `ray.init()` needs no arguments, and may use this package to inspect
the nodes and to break them. A machine is named "head", "n1", "n2" and so on.

Even with usage statistics off, Ray asks cloud metadata addresses and probes a public one. So never
start Ray, or a driver, anywhere else.

| file | its job |
|---|---|
| `__main__.py` | makes the head's namespaces, and is their pid 1 |
| `node.py` | is pid 1 of a node |
| `ray_tool.py` | runs `ray start` without its probes, and asks Ray which nodes it has |
| `control.py` | starts and breaks machines |
| `head.py`, `probe.py` | `supervisor serve --ray` for a test, and a package for it to serve |
| `inspection.py`, `layout.py`, `network.py` | their processes, folders and addresses |
"""

from .control import (
    cut,
    heal,
    kill_gcs,
    kill_raylet,
    members,
    power_off,
    restart_ray,
    restore,
    send_signal,
    start_node,
    wait_until,
)
from .inspection import actors, guests, processes, running
from .layout import HEAD, has_token, is_inside, local, local_of, nodes, shared
from .network import RAY_ADDRESS, address_of, routes_out

__all__ = [
    "HEAD",
    "RAY_ADDRESS",
    "actors",
    "address_of",
    "cut",
    "guests",
    "has_token",
    "heal",
    "is_inside",
    "kill_gcs",
    "kill_raylet",
    "local",
    "local_of",
    "members",
    "nodes",
    "power_off",
    "processes",
    "restart_ray",
    "restore",
    "routes_out",
    "running",
    "send_signal",
    "shared",
    "start_node",
    "wait_until",
]
