"""The warden and its keepers: the processes that start commands and outlive them.

They are one small program in C, whose source is in `c/`. Start reading at `keeper.c`, then
`warden.c`. The modules here are the side of the *host*, the process that asked for the commands:
`program` starts the warden, and `wire` and `messages` talk to it and to the keepers.
"""

import sys

from supervisor._keeper import messages
from supervisor._keeper.messages import KEEPER_LOST, UNPROVEN, WARDEN_LOST, Report

# The host imports this package on any system, and these modules fail to load on some.
if sys.platform != "win32":
    from supervisor._keeper import linux
    from supervisor._keeper.procfs import best_child_lister, is_running
if sys.platform == "linux":
    from supervisor._keeper import program, wire

__all__ = [
    "KEEPER_LOST",
    "UNPROVEN",
    "WARDEN_LOST",
    "Report",
    "best_child_lister",
    "is_running",
    "linux",
    "messages",
    "program",
    "wire",
]
