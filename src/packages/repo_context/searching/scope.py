"""Which files a call covers, before any of them is opened."""

from dataclasses import dataclass, field
from pathlib import Path

import trio

from supervisor.sdk import Context, PartBuilder

from .._shared.limits import MIB
from .globs import Globs

LISTING_BYTES = 64 * MIB  # the output limit for a list of files


@dataclass(frozen=True)
class Scope:
    """What `find` and `search` have in common: their globs, and what they have noted so far."""

    ctx: Context
    scratch: Path  # a temporary folder
    globs: Globs
    part: PartBuilder = field(default_factory=PartBuilder, init=False)
    named: set[bytes] = field(default_factory=set, init=False)  # the files asked for by name

    async def admitted(self, folder: Path, files: list[bytes]) -> list[bytes]:
        """Those of a folder's files that the globs admit, as paths from the workspace."""
        return await trio.to_thread.run_sync(self.globs.select, folder, files)
