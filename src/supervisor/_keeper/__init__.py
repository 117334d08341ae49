"""The warden and its keepers: the processes that start commands and outlive them.

Start reading at `keeper.py`, then `warden.py`. `messages.py` lists what they say to the host, which
is the process that asked for the commands.

They run under `python -I -S` with this folder as a top-level package, so these modules import
only the standard library, and each other by relative name.
"""

import sys

from . import messages
from .messages import KEEPER_LOST, SWEEP_SECONDS, UNPROVEN, WARDEN_LOST, Report, SpawnRequest

# The host imports this package on any system, and these modules fail to load on some.
if sys.platform != "win32":
    from . import linux
    from .tree import best_child_lister, is_running
if sys.platform == "linux":
    from . import wire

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
