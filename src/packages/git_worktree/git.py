"""Finds a repository, and runs git in it so that its configuration cannot change the output.

The tools use plumbing commands where they can, since those ignore most settings. The settings that
remain are overridden here.
"""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path

import trio

from supervisor.errors import SupervisorError
from supervisor.sdk import Context, PartBuilder

from ._shared.limits import MIB
from ._shared.read_only import (
    GIT,
    OUTPUT_BYTES,
    is_about_configuration,
    is_about_unlisted_folder,
    run_read_only,
)
from ._shared.spelling import did_you_mean, similar_paths

LISTING_BYTES = 128 * MIB  # the output limit for a list of every file
HUGE_BYTES = 64 * MIB  # a larger file counts as binary, and is not loaded to be diffed
DIFF_OPTIONS = ("-M", "--relative", "--ignore-submodules=none", "--no-ext-diff", "--no-textconv")

_VARIABLES = {"GIT_TERMINAL_PROMPT": "0", "LC_ALL": "C"}
_SETTINGS = (
    "core.abbrev=auto",
    "core.quotePath=false",
    "i18n.logOutputEncoding=UTF-8",
    f"core.bigFileThreshold={HUGE_BYTES}",
    "diff.suppressBlankEmpty=false",
    "diff.orderFile=/dev/null",
    "diff.renameLimit=1000",
    "status.renameLimit=1000",
)
_COMMAND = (*GIT, *(word for setting in _SETTINGS for word in ("-c", setting)))


@dataclass
class Git:
    """Runs git in one repository."""

    ctx: Context
    root: Path  # the repository's root, or the workspace if that lies inside the repository
    prefix: bytes = b""  # the path from the repository's root to `root`
    filters: set[str] = field(default_factory=set)  # the filters to turn off, as "filter.NAME"

    async def run(
        self, part: PartBuilder, *arguments: str, may_miss: bool = False, limit: int = OUTPUT_BYTES
    ) -> bytes:
        """`may_miss` is for a query that answers "there is none" with the exit code 1."""
        # Filters are turned off through variables, since `-c` cannot spell a name that has "=".
        keys = [
            f"{name}.{key}" for name in self.filters for key in ("clean", "process", "required")
        ]
        variables = _VARIABLES | {"GIT_CONFIG_COUNT": str(len(keys))}
        for number, key in enumerate(keys):
            variables |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": ""}
        return await run_read_only(
            self.ctx,
            part,
            [*_COMMAND, *arguments],
            cwd=self.root,
            variables=variables,
            ok_codes=(0, 1) if may_miss else (0,),
            max_bytes=limit,
            is_failure=_is_failure,
        )

    async def object_id(self, part: PartBuilder, revision: str) -> str | None:
        verify = ("rev-parse", "--quiet", "--verify", "--end-of-options", revision)
        found = re.fullmatch(rb"([0-9a-f]+)\n", await self.run(part, *verify, may_miss=True))
        return found[1].decode() if found and not part.broken else None

    async def head(self, part: PartBuilder) -> str | None:
        """The hash of HEAD, or `None` before the first commit."""
        head = await self.object_id(part, "HEAD")
        if head is None and not part.broken:
            await self.run(part, "symbolic-ref", "HEAD")  # fails if the branch's ref is damaged
        return head


def _is_failure(line: str, code: int) -> bool:
    """The exit code 1 means "there is none" only if git has no complaint."""
    unread = is_about_unlisted_folder(line) or line.endswith("Permission denied")
    return (unread or code == 1) and not is_about_configuration(line)


async def open_repository(ctx: Context, repo: str, part: PartBuilder) -> Git:
    """The repository that holds the folder `repo`. If git fails, that is noted in `part`."""
    git = Git(ctx, ctx.path(repo))
    if not os.path.isdir(git.root):
        near = await trio.to_thread.run_sync(similar_paths, ctx, git.root, os.path.isdir)
        hint = did_you_mean(near) if near else "Name one of a repository."
        raise SupervisorError("NOT_FOUND", f"{repo!r} is not a folder. {hint}")
    probe = PartBuilder()
    output = await git.run(probe, "rev-parse", "--show-toplevel")
    if probe.broken:
        # A bare repository has no working tree, but its history can be read.
        if not (probe.result and b"must be run in a work tree" in probe.result.stderr):
            part.note(probe.state, probe.build(None).detail or "")
        return git
    top = Path(os.fsdecode(output.removesuffix(b"\n")))
    if top in ctx.workspace.parents:
        return Git(ctx, ctx.workspace, bytes(ctx.workspace.relative_to(top)) + b"/")
    return Git(ctx, ctx.path(top))


async def disable_filters(git: Git, part: PartBuilder, folder: Path) -> None:
    """Finds every filter that is configured here or in a submodule, for `git.run` to turn off.

    git runs a file's clean filter in order to compare it, and has no option to prevent that.
    """
    there = ("-C", str(folder))
    query = ("config", "-z", "--name-only", "--get-regexp", r"^filter\..*\.")
    keys = await git.run(part, *there, *query, may_miss=True)
    git.filters.update(os.fsdecode(name) for (name,) in part.split(keys, rb"([^\0]*)\.[^\0]*\0"))
    index = await git.run(part, *there, "ls-files", "--stage", "-z", limit=LISTING_BYTES)
    for name in set(re.findall(rb"\x00160000 [^\t]*\t([^\0]*)", b"\0" + index)):
        submodule = folder / os.fsdecode(name)
        # If a submodule's .git is not a repository, git uses the parent repository, which lists the
        # submodule as "./". Following that would never end.
        if (
            submodule != folder
            and os.path.exists(submodule / ".git")
            and not submodule.is_symlink()
        ):
            await disable_filters(git, part, submodule)
