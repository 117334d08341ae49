"""Asks git where its hooks and its configuration are. Whoever writes those can run programs."""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

from supervisor.errors import ExecError, SupervisorError
from supervisor.sdk import Context

from .read_only import trusted_environment

HOOKS = "among git's hooks"

_INCLUDE = re.compile(r"include(if\..*)?\.path")
_GIT_SECONDS = 10


async def places_of_git(
    ctx: Context, folder: Path, git_dir: Path | None = None
) -> list[tuple[Path, str]]:
    """Each with a description for a message. They need not exist.

    `git_dir` has the configuration of the repository whose root is `folder`. It counts even if git
    disowns it, as for a damaged `HEAD`, since whoever did the damage can undo it.
    """
    found = await _ask_git(ctx, folder, "rev-parse", "--show-cdup", "--git-path", "hooks")
    up, _, hooks = found.removesuffix("\n").rpartition("\n")
    config = ["config"]
    if git_dir and (up or not found):
        config = ["--git-dir=/dev/null", "-c", f"include.path={git_dir}/config", "config"]
        query = ("--type=path", f"--default={git_dir}/hooks", "core.hooksPath")
        up, hooks = "", (await _ask_git(ctx, folder, *config, *query)).removesuffix("\n")
    root, places = folder / up, []
    if hooks:
        places.append((folder / hooks, HOOKS))
        with contextlib.suppress(OSError), os.scandir(folder / hooks) as entries:
            places += [(Path(each), "a git hook") for each in entries if each.is_symlink()]
    listing = await _ask_git(ctx, folder, *config, "--list", "--show-origin", "--null")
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
    try:
        # Another user's repository has hooks too, and these commands run nothing that it names.
        result = await ctx.exec(
            ["git", "-c", "safe.directory=*", *arguments],
            cwd=folder,
            env={**trusted_environment(ctx), "LC_ALL": "C"},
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
    message = f"Nothing is done until git can say where its hooks are. It failed: {said}"
    raise SupervisorError("UNAVAILABLE", message)
