"""Finds the submodules that have uncommitted work, each through a stand-in of its own."""

import os
import re

from supervisor.sdk import PartBuilder

from .git import LISTING_BYTES, NO_SUBMODULES, Git, find_git_dir
from .stand_in import open_stand_in


async def dirty_submodules(tree: Git, part: PartBuilder, *pathspecs: str) -> list[bytes]:
    """Their paths, in order. `tree` is a stand-in."""
    listing = ("ls-files", "-v", "--stage", "-z", "--", *pathspecs)
    index = await tree.run(part, *listing, limit=LISTING_BYTES)
    names = sorted(set(re.findall(rb"\x00H 160000 [^\t]*\t([^\0]*)", b"\0" + index)))
    return [name for name in names if not part.broken and await _is_dirty(tree, part, name)]


async def _is_dirty(parent: Git, part: PartBuilder, name: bytes) -> bool:
    folder = parent.root / os.fsdecode(name)
    # Each step must lead strictly down, or a symlink or an odd name could make the visits endless.
    is_below = folder != parent.root and os.path.realpath(folder) == str(folder)
    if not (is_below and folder.is_relative_to(parent.root) and os.path.exists(folder / ".git")):
        return False
    git = Git(parent.ctx, folder, top=folder, variables={"GIT_DIR": str(folder / ".git")})
    git.git_dir = await find_git_dir(git, part)
    if part.broken:
        return False
    async with open_stand_in(git, part) as tree:
        if tree is None:
            return False
        changes = await tree.run(part, "status", "--porcelain", "--no-renames", NO_SUBMODULES)
        return bool(changes or await dirty_submodules(tree, part))
