"""The places in the workspace that are never written: git's own files, and a runtime's state.

Whoever can write a hook, git's configuration or the state can have a program run later, outside
any sandbox. Some of these places are known by their name, some by what they hold, and some only
git can point out.
"""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NoReturn

from supervisor.errors import ExecError, SupervisorError
from supervisor.sdk import Context

from ._shared.read_only import trusted_path
from ._shared.spelling import fold_name

# A file system from Windows ignores trailing dots and spaces, and has a short name for each file.
_GIT_NAME = re.compile(r"(\.git|git~1)[. ]*", re.IGNORECASE)
_MARKERS = {
    ("HEAD", "objects", "refs"): "a git folder",
    ("HEAD", "commondir"): "a git folder",
    ("state.db", "presence"): "a runtime's state folder",
}
_INCLUDE = re.compile(r"include(if\..*)?\.path")
_KEPT_VARIABLES = ("GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM")
_GIT_SECONDS = 10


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
            for place, what in await _places_of_git(ctx, folder):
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


async def _places_of_git(ctx: Context, folder: Path) -> list[tuple[Path, str]]:
    places = [(folder / ".git", "part of .git")]
    found = await _ask_git(ctx, folder, "rev-parse", "--show-cdup", "--git-path", "hooks")
    root = folder
    if found:
        up, _, hooks = found.removesuffix("\n").rpartition("\n")
        root = folder / up
        places.append((folder / hooks, "among git's hooks"))
        with contextlib.suppress(OSError), os.scandir(folder / hooks) as entries:
            places += [(Path(each), "a git hook") for each in entries if each.is_symlink()]
    listing = await _ask_git(ctx, folder, "config", "--list", "--show-origin", "--null")
    files = set(_configuration_files(listing, root, ctx.env.get("HOME", "")))
    return places + [(file, "part of git's configuration") for file in files]


def _configuration_files(listing: str, root: Path, home: str) -> Iterator[Path]:
    for origin, key, value in re.findall(r"([^\0]*)\0([^\0\n]*)\n?([^\0]*)\0", listing):
        if origin.startswith("file:"):
            file = root / origin.removeprefix("file:")
            yield file
            if _INCLUDE.fullmatch(key):  # it may not exist yet, or apply only on another branch
                yield file.parent / (home + value[1:] if value.startswith("~/") else value)


async def _ask_git(ctx: Context, folder: Path, *arguments: str) -> str:
    """Its output, which is empty if there is no git or no repository."""
    inherited = [n for n in ctx.env if n.startswith("GIT_") and n not in _KEPT_VARIABLES]
    try:
        # Another user's repository has hooks too, and these commands run nothing that it names.
        result = await ctx.exec(
            ["git", "-c", "safe.directory=*", *arguments],
            cwd=folder,
            env={**dict.fromkeys(inherited), "LC_ALL": "C", "PATH": trusted_path(ctx)},
            timeout=_GIT_SECONDS,
            text=False,
        )
    except ExecError as error:
        if error.code == "EXEC_SPAWN" and error.details.get("errno") == "ENOENT":
            return ""
        raise
    if result.ok:
        return os.fsdecode(result.stdout)
    if b"not a git repository" in result.stderr:
        return ""
    said = result.stderr.decode(errors="replace").strip()[:500] or result.ended
    message = f"Nothing is written until git can say where its hooks are. It failed: {said}"
    raise SupervisorError("UNAVAILABLE", message)
