"""Finds a repository, and runs git in it so that its configuration cannot change the output.

The tools use plumbing commands where they can, since those ignore most settings. The settings that
remain are overridden here.
"""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import trio

from supervisor.errors import SupervisorError
from supervisor.sdk import Context, PartBuilder

from ._shared.limits import MIB
from ._shared.read_only import (
    GIT,
    OUTPUT_BYTES,
    common_folder,
    is_about_configuration,
    is_about_unlisted_folder,
    run_read_only,
)
from ._shared.spelling import did_you_mean, similar_paths

LISTING_BYTES = 128 * MIB  # the output limit for a list of every file
HUGE_BYTES = 64 * MIB  # a larger file counts as binary, and is not loaded to be diffed
DIFF_OPTIONS = ("-M", "--relative", "--no-ext-diff", "--no-textconv")
NO_SUBMODULES = "--ignore-submodules=dirty"  # git compares their commits, but does not enter them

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
    top: Path | None = None  # the repository's root, if it has a working tree
    git_dir: Path | None = None
    variables: dict[str, str] = field(default_factory=dict)

    async def run(
        self,
        part: PartBuilder,
        *arguments: str,
        may_miss: bool = False,
        limit: int = OUTPUT_BYTES,
        input: bytes | None = None,
    ) -> bytes:
        """`may_miss` is for a query that answers "there is none" with the exit code 1."""
        return await run_read_only(
            self.ctx,
            part,
            [*_COMMAND, *arguments],
            cwd=self.root,
            variables=_VARIABLES | self.variables,
            ok_codes=(0, 1) if may_miss else (0,),
            max_bytes=limit,
            is_failure=_is_failure,
            input=input,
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

    async def empty_object(self, part: PartBuilder, kind: str) -> str:
        """The hash of the empty "tree" or "blob"."""
        return os.fsdecode(await self.run(part, "hash-object", "-t", kind, "--stdin")).strip()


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
    git_dir = await find_git_dir(git, part)
    if part.broken:
        return git
    probe = PartBuilder()
    output = await git.run(probe, "rev-parse", "--show-toplevel")
    if probe.broken:
        # A bare repository has no working tree, but its history can be read.
        if not (probe.result and b"must be run in a work tree" in probe.result.stderr):
            part.note(probe.state, probe.build(None).detail or "")
        return git
    top = Path(os.fsdecode(output.removesuffix(b"\n")))
    if top in ctx.workspace.parents:
        return Git(ctx, ctx.workspace, bytes(ctx.workspace.relative_to(top)) + b"/", top, git_dir)
    return Git(ctx, ctx.path(top), b"", top, git_dir)


async def find_git_dir(git: Git, part: PartBuilder) -> Path:
    """`part` fails if there is none, or if it has been pointed at another configuration."""
    output = await git.run(part, "rev-parse", "--absolute-git-dir")
    git_dir = Path(os.fsdecode(output.removesuffix(b"\n")))
    if not part.broken:
        common_folder(part, git_dir)
    return git_dir


def huge_files(part: PartBuilder, root: Path, names: Iterable[bytes]) -> list[bytes]:
    """This blocks, so use a thread."""
    huge = []
    for name in names:
        try:
            if os.lstat(root / os.fsdecode(name)).st_size > HUGE_BYTES:
                huge.append(name)
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError as error:  # git would report the file as deleted, with no warning
            part.note("failed", f"Cannot look at {os.fsdecode(name)!r}: {error.strerror}.")
    return huge
