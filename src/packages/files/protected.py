"""The places in the workspace that are never written: git's own files, and a runtime's state.

Whoever can write a hook, git's configuration or the state can have a program run later, outside
any sandbox. Some of these places are known by their name, some by what they hold, and some only
git can point out.
"""

import os
import re
from pathlib import Path
from typing import NoReturn

from supervisor.errors import SupervisorError
from supervisor.sdk import Context

from ._shared.git_places import places_of_git
from ._shared.spelling import fold_name

# A file system from Windows ignores trailing dots and spaces, and has a short name for each file.
_GIT_NAME = re.compile(r"(\.git|git~1)[. ]*", re.IGNORECASE)
_MARKERS = {
    ("HEAD", "objects", "refs"): "a git folder",
    ("HEAD", "commondir"): "a git folder",
    ("state.db", "presence"): "a runtime's state folder",
}


async def writable_path(ctx: Context, path: str) -> Path:
    """The path from the workspace, with symlinks resolved. It refuses what git points out."""
    target = ctx.path(path)
    relative = target.relative_to(ctx.workspace)
    if not relative.parts or path.endswith(("/", "/.")):
        raise SupervisorError("INVALID_ARGUMENT", f"{path!r} names a folder. Name a file.")
    as_given = Path(path.removeprefix(f"{ctx.workspace}/"))
    if any(map(_GIT_NAME.fullmatch, (*as_given.parts, *relative.parts))):
        _refuse(path, "part of .git")
    for folder in (ctx.workspace / parent for parent in relative.parents):
        # The workspace may be a part of a repository whose root is above it.
        if folder == ctx.workspace or os.path.lexists(folder / ".git"):
            dot_git = folder / ".git"
            places = await places_of_git(ctx, folder, dot_git if os.path.isdir(dot_git) else None)
            for place, what in [(dot_git, "part of .git"), *places]:
                if _is_within(target, place) and not _is_within(folder, place):
                    _refuse(path, what)
    return relative


def check_folder(descriptor: int, path: Path) -> None:
    """Refuses a folder that its entries show to be protected, whatever its name."""
    for names, what in _MARKERS.items():
        if all(os.access(n, os.F_OK, dir_fd=descriptor, follow_symlinks=False) for n in names):
            _refuse(str(path), what)


def _refuse(path: str, what: str) -> NoReturn:
    raise SupervisorError("INVALID_ARGUMENT", f"{path!r} is {what}, which is never written.")


def _is_within(path: Path, place: Path) -> bool:
    return Path(fold_name(str(path))).is_relative_to(fold_name(os.path.realpath(place)))
