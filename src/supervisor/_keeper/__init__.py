"""The warden and its keepers: the processes that start commands and outlive them.

They are one small program in C, whose source is in `c/`. Start reading at `keeper.c`, then
`warden.c`. The modules here are the side of the *host*, the process that asked for the commands:
`program` starts the warden, and `wire` and `messages` talk to it and to the keepers.

Import `linux`, `procfs`, `program` and `wire` as whole modules. They are not imported here, because
a worker needs none of them, and they fail to load on other systems.
"""

from supervisor._keeper.messages import KEEPER_LOST, UNPROVEN, WARDEN_LOST, Report

__all__ = ["KEEPER_LOST", "UNPROVEN", "WARDEN_LOST", "Report"]
