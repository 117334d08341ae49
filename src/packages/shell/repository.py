"""What a confined command may change of the workspace's repository: all but what makes git run.

An earlier command may have written anything in the workspace. So a `.git` file counts only if the
folder that it names, which lies outside, names the workspace in turn.
"""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

import trio

from supervisor.sdk import Context

from ._shared.git_places import HOOKS, places_of_git

_LOOK_SECONDS = 0.5
_MOST_BYTES = 1024 * 1024
_IN_A_GIT_FOLDER = ("config", "config.worktree", "hooks", "modules", "commondir", "gitdir")

# What git has said, by the state of its configuration then. Nothing is forgotten, since a command
# could keep git from answering by damaging the repository.
_said_by_git: dict[object, list[tuple[Path, str]]] = {}


async def paths_of_git(ctx: Context) -> tuple[list[Path], list[Path]]:
    """The folders outside the workspace that git must write, and the paths to keep read-only."""
    undo_redirection(ctx)
    dot_git = ctx.workspace / ".git"
    common = dot_git if dot_git.is_dir() and not dot_git.is_symlink() else _linked_folder(dot_git)
    writable = [ctx.workspace, common] if common else [ctx.workspace]
    if (state := _state_of((common or dot_git) / "config")) not in _said_by_git:
        _said_by_git[state] = await places_of_git(ctx, ctx.workspace)

    protected = [] if common == dot_git else [dot_git]
    protected += _fixed_places(common) if common else []
    for place, what in (each for places in _said_by_git.values() for each in places):
        # Or the command could make it. To git, an empty folder is the same as none.
        if what == HOOKS and any(map(_resolved(place, ".").is_relative_to, writable)):
            with contextlib.suppress(OSError):
                place.mkdir(parents=True, exist_ok=True)
        # Hooks that lie in the workspace's own folder are left, or nothing could be written.
        if not ctx.workspace.is_relative_to(_resolved(place, ".")):
            protected.append(_resolved(place, ".") if place.name == ".." else place)
    existing = [path for path in dict.fromkeys(protected) if os.path.exists(path)]
    return [each for each in writable if not each.is_relative_to(ctx.workspace)], existing


def _linked_folder(dot_git: Path) -> Path | None:
    """The folder with the objects of a linked worktree, or of a workspace that is a submodule."""
    workspace = dot_git.parent
    own = _resolved(workspace, _text(dot_git).removeprefix("gitdir: "))
    if own.is_relative_to(workspace):
        return None
    if own.parent.name == "worktrees" and _resolved(own, _text(own / "gitdir")) == dot_git:
        return own.parents[1]
    named = re.search(r"^\s*worktree = (.+)$", _text(own / "config"), re.MULTILINE)
    return own if named and _resolved(own, named[1]) == workspace else None


def _fixed_places(common: Path) -> Iterator[Path]:
    has_worktree_config = "worktreeconfig" in _text(common / "config").lower()
    with contextlib.suppress(OSError):
        (common / "hooks").mkdir(exist_ok=True)
    for folder in (common, *sorted(common.glob("worktrees/*/"))):
        if has_worktree_config and not os.path.lexists(folder / "config.worktree"):
            with contextlib.suppress(OSError):
                (folder / "config.worktree").touch(exist_ok=False)
        yield from (folder / name for name in _IN_A_GIT_FOLDER)


def undo_redirection(ctx: Context) -> list[str]:
    """Returns a note if it did. A file that does not exist cannot be kept read-only."""
    if not ctx.settings.sandbox:
        return []
    dot_git = ctx.workspace / ".git"
    pointer = (_linked_folder(dot_git) or dot_git) / "commondir"
    if dot_git.is_symlink() or not os.path.lexists(pointer):
        return []
    with contextlib.suppress(FileNotFoundError):  # another call was quicker
        os.chmod(pointer.parent, pointer.parent.stat().st_mode | 0o700)
        pointer.rename(pointer.with_name(f"commondir.refused-{os.urandom(4).hex()}"))
    return [f"{pointer} was moved aside, since it would give git other hooks and configuration."]


async def keep_undoing_redirection(ctx: Context) -> None:
    """While a job runs, and once more when it has ended."""
    while True:
        try:
            await trio.sleep(_LOOK_SECONDS)
        finally:
            with contextlib.suppress(OSError):  # the next command will fail for it
                for note in undo_redirection(ctx):
                    ctx.log.warning(note)


def _state_of(path: Path) -> object:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns, status.st_size


def _text(path: Path) -> str:
    """Empty unless it can be read at once. It may be a named pipe."""
    try:
        with open(
            path, "rb", 0, opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)
        ) as file:
            return os.fsdecode(file.read(_MOST_BYTES) or b"").rstrip("\r\n").replace("\0", "")
    except OSError:
        return ""


def _resolved(base: Path, path: str) -> Path:
    return Path(os.path.realpath(base / path))
