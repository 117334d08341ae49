"""What a confined command may change of the workspace's repository: all but what makes git run.

An earlier command may have written anything in the workspace. So a `.git` file counts only if the
folder that it names, which lies outside, names the workspace in turn.
"""

import contextlib
import os
import re
import stat
from collections.abc import Iterator
from pathlib import Path

import trio

from supervisor.errors import SupervisorError
from supervisor.sdk import Context

from ._shared.git_places import HOOKS, places_of_git

_LOOK_SECONDS = 0.5
_MOST_BYTES = 1024 * 1024
_MOST_WORKTREES = 20  # each takes about three of a sandbox's 200 paths
_IN_A_GIT_FOLDER = ("config", "config.worktree", "hooks", "modules", "commondir", "gitdir")

# By workspace. Nothing is forgotten, since a command could keep git from answering.
_said_by_git: dict[Path, set[tuple[Path, str]]] = {}
# The folders on the way to a protected path. A command cannot move one, but can change its mode.
_folders_on_the_way: set[Path] = set()


async def paths_of_git(ctx: Context) -> tuple[list[Path], list[Path]]:
    """The folders that git must write besides the workspace, and the paths to keep read-only."""
    undo_redirection(ctx)
    dot_git = ctx.workspace / ".git"
    common = dot_git if dot_git.is_dir() and not dot_git.is_symlink() else _linked_folder(dot_git)
    writable, protected = [ctx.workspace], [] if common == dot_git else [dot_git]
    if common:
        writable.append(common)
        worktrees = _worktrees(common)
        if len(worktrees) > _MOST_WORKTREES:
            protected.append(common / "worktrees")
            worktrees = [folder for folder in worktrees if folder == _named_folder(dot_git)]
            writable += worktrees
        protected += _fixed_places(common, worktrees)

    for place, what in await _places_ever_named(ctx, common):
        # Or the command could make it. To git, an empty folder is the same as none.
        if what == HOOKS and any(map(_resolved(place).is_relative_to, writable)):
            with contextlib.suppress(OSError):
                place.mkdir(parents=True, exist_ok=True)
        # Hooks that lie in the workspace's own folder are left, or nothing could be written.
        if not ctx.workspace.is_relative_to(_resolved(place)):
            protected.append(_resolved(place) if place.name == ".." else place)
    existing = list(filter(_may_exist, dict.fromkeys(protected)))
    above = {_resolved(up) for path in existing for up in (*path.parents, *_resolved(path).parents)}
    _folders_on_the_way.update(up for up in above if any(map(up.is_relative_to, writable)))
    return [each for each in writable if not each.is_relative_to(ctx.workspace)], existing


async def _places_ever_named(ctx: Context, common: Path | None) -> list[tuple[Path, str]]:
    """Git is asked each time, since the user may add a hook or change any of its files."""
    try:
        places = await places_of_git(ctx, ctx.workspace, common)
    except SupervisorError:
        if ctx.workspace not in _said_by_git:
            raise
        places = []  # a command must still be able to repair what an earlier one broke
    _said_by_git.setdefault(ctx.workspace, set()).update(places)
    return sorted(_said_by_git[ctx.workspace])


def _named_folder(dot_git: Path) -> Path:
    return _resolved(dot_git.parent / _text(dot_git).removeprefix("gitdir: "))


def _linked_folder(dot_git: Path) -> Path | None:
    """The folder with the objects of a linked worktree, or of a workspace that is a submodule."""
    workspace, own = dot_git.parent, _named_folder(dot_git)
    if own.is_relative_to(workspace):
        return None
    if own.parent.name == "worktrees" and _resolved(own / _text(own / "gitdir")) == dot_git:
        return own.parents[1] if os.path.isfile(own.parents[1] / "config") else None
    named = re.search(r"^\s*worktree = (.+)$", _text(own / "config"), re.MULTILINE)
    return own if named and _resolved(own / named[1]) == workspace else None


def _worktrees(common: Path) -> list[Path]:
    """Unlike a glob, this fails if it may not look."""
    try:
        return sorted(filter(Path.is_dir, (common / "worktrees").iterdir()))
    except (FileNotFoundError, NotADirectoryError):
        return []


def _fixed_places(common: Path, worktrees: list[Path]) -> Iterator[Path]:
    has_worktree_config = "worktreeconfig" in _text(common / "config").lower()
    with contextlib.suppress(OSError):
        (common / "hooks").mkdir(exist_ok=True)
    for folder in (common, *worktrees):
        if has_worktree_config and not os.path.lexists(folder / "config.worktree"):
            with contextlib.suppress(OSError):
                (folder / "config.worktree").touch(exist_ok=False)
        yield from (folder / name for name in _IN_A_GIT_FOLDER)


def _may_exist(path: Path) -> bool:
    """A command could shut a folder so that the next finds nothing in it to protect."""
    try:
        path.stat()
    except OSError as error:
        return isinstance(error, PermissionError)
    return True


def _reopen_folders(*others: Path) -> None:
    needed = stat.S_IRUSR | stat.S_IXUSR
    for folder in sorted(_folders_on_the_way.union(others)):  # each after its parent
        with contextlib.suppress(OSError):
            if (mode := folder.lstat().st_mode) & needed != needed:
                folder.chmod(mode | needed)


def undo_redirection(ctx: Context) -> list[str]:
    """Moves a planted `commondir` aside, and returns a note if it did.

    A file that does not exist cannot be kept read-only. A shut folder would hide it, so those are
    opened first.
    """
    if not ctx.settings.sandbox:
        return []
    dot_git = ctx.workspace / ".git"
    _reopen_folders(ctx.workspace, dot_git)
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


def _text(path: Path) -> str:
    """Empty unless it can be read at once. It may be a named pipe."""
    try:
        with open(
            path, "rb", 0, opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)
        ) as file:
            return os.fsdecode(file.read(_MOST_BYTES) or b"").rstrip("\r\n").replace("\0", "")
    except OSError:
        return ""


def _resolved(path: Path) -> Path:
    return Path(os.path.realpath(path))
