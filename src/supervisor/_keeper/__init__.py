"""The warden and its keepers: the processes that start commands and outlive them.

They run under `python -I -S` with this folder as a top-level package, so these modules import
only the standard library, and each other by relative name.
"""

from . import linux, messages, wire
from .messages import KEEPER_LOST, SWEEP_SECONDS, UNPROVEN, WARDEN_LOST, Report, SpawnRequest
from .tree import best_child_lister, is_running

__all__ = [
    "KEEPER_LOST",
    "SWEEP_SECONDS",
    "UNPROVEN",
    "WARDEN_LOST",
    "Report",
    "SpawnRequest",
    "best_child_lister",
    "is_running",
    "linux",
    "messages",
    "wire",
]
