"""Lists the files that the ignore files and the globs admit, with either engine."""

import os
import shutil
from collections.abc import Awaitable, Callable
from pathlib import Path

import trio

from supervisor.sdk import Context

from .._shared.read_only import GIT, trusted_path
from ..commands import run_program, split_names
from .ignore_rules import IgnoreRules, as_empty_repository, check_ignored, in_repository
from .scope import LISTING_BYTES, Scope

# Gives a folder's files, or `None` if the ignore files leave nothing of it, whatever the globs.
Lister = Callable[[Path, IgnoreRules], Awaitable[list[bytes] | None]]


def has_ripgrep(ctx: Context) -> bool:
    return shutil.which("rg", path=trusted_path(ctx)) is not None


async def list_roots(scope: Scope, lister: Lister, roots: list[Path]) -> list[bytes]:
    """The files in `roots`, sorted, as paths from the workspace."""
    files: list[bytes] = []
    for root in roots:
        if root.is_dir():
            files += await _list_folder(scope, lister, root)
        else:
            scope.named.add(bytes(root.relative_to(scope.ctx.workspace)))
    files += await scope.admitted(scope.ctx.workspace, list(scope.named))
    return await trio.to_thread.run_sync(sorted, dict.fromkeys(files))


async def _list_folder(scope: Scope, lister: Lister, folder: Path) -> list[bytes]:
    """A folder that the caller names is listed even if it, or all that it holds, is ignored."""
    named = folder != scope.ctx.workspace
    tries: list[IgnoreRules] = ["all"]
    if not os.path.exists(folder / ".git") and (named or in_repository(folder)):
        ignored, _ = await check_ignored(scope, folder)
        tries = ["own"] if ignored else ["all", "own"]
    if named:
        tries.append("none")
    for rules in tries:
        files = await lister(folder, rules)
        if files is not None or scope.part.broken:
            return files or []
    return []


def ripgrep_walk(folder: Path, rules: IgnoreRules) -> list[str]:
    """The start of a command that goes through the folder's files."""
    walk = ["rg", "--no-config", "--null", "--hidden", "--glob=!.git", "--no-ignore-messages"]
    walk += {"all": [], "own": ["--no-ignore-parent"], "none": ["--no-ignore"]}[rules]
    # In a repository this option would bring in the ignore files of the folders above it.
    return walk if in_repository(folder) else [*walk, "--no-require-git"]


async def ripgrep_files(scope: Scope, folder: Path, walk: list[str]) -> list[bytes]:
    output = await run_program(scope.ctx, scope.part, folder, *walk, "--files", limit=LISTING_BYTES)
    return split_names(scope.part, output)


async def git_files(scope: Scope, folder: Path, rules: IgnoreRules, narrow: bool) -> list[bytes]:
    """With `narrow`, git leaves out some of the files that the globs would not admit."""
    variables = (
        (await check_ignored(scope, folder))[1]
        if rules == "all"
        else as_empty_repository(scope, folder)
    )
    # With no index all files are "others", and a submodule is a name that ends in a slash.
    variables["GIT_INDEX_FILE"] = str(scope.scratch / "no-index")
    argv = [*GIT, "ls-files", "-z", "--others"]
    argv += [] if rules == "none" else ["--exclude-standard"]
    argv += ["--", *scope.globs.as_pathspecs(folder)] if narrow else []
    listing = await run_program(
        scope.ctx, scope.part, folder, *argv, limit=LISTING_BYTES, variables=variables
    )
    files = split_names(scope.part, listing)
    for nested in [name for name in files if name.endswith(b"/")] if b"/\0" in listing else []:
        files.remove(nested)
        if nested != b"./":
            below = folder / os.fsdecode(nested)
            names = await git_files(scope, below, "none" if rules == "none" else "all", narrow)
            files += [nested + name for name in names]
    return files
