"""Looks at a git repository without changing it, fetching, or running what it configures.

The tools are here, and the rest is in these modules:

- `results`: what the tools return.
- `git`: finds the repository, and runs git in it.
- `stand_in`: lets git read a working tree without the repository's configuration.
- `submodules`: finds the submodules that have uncommitted work.
- `working_tree`: reads each part of a snapshot.
- `comparing`: does the work of `compare`.
- `operands`: checks the revisions and paths that `compare` is given.
"""

from collections.abc import Awaitable, Callable
from typing import Any

import trio

from supervisor.sdk import Context, PartBuilder, tool

from ._shared.limits import MIB, MOST_RECORDS, check_range
from .comparing import Request, compare_commits, compare_uncommitted
from .git import open_repository
from .operands import path_in_repository
from .results import Comparison, Snapshot
from .stand_in import open_stand_in
from .submodules import dirty_submodules
from .working_tree import read_branch, read_changes, read_commits, read_diff_stat

_MOST_DIFF_BYTES = 2 * MIB


@tool(read_only=True)
async def snapshot(
    ctx: Context, repo: str = ".", log_limit: int = 10, max_changes: int = 200
) -> Snapshot:
    """Show a git repository's branch, uncommitted changes and latest commits.

    `repo` is any folder of the repository. Paths in the result are relative to its root.
    `changes` has the two letters of `git status --short`, index then working tree: "M " is staged,
    " M" unstaged, "??" untracked, "UU" a conflict. `diff_stat` counts the lines by which tracked
    files differ from HEAD. `max_changes` limits both, and `log_limit` limits `commits`.

    Each field is {state, value, detail}. Only the state "complete" means that nothing is missing
    or replaced; otherwise `detail` says what is.
    """
    check_range("log_limit", log_limit, 0, MOST_RECORDS)
    check_range("max_changes", max_changes, 0, MOST_RECORDS)
    setup = PartBuilder()
    git = await open_repository(ctx, repo, setup)
    if setup.broken:
        return Snapshot(setup.build(None), setup.build(None), setup.build(None), setup.build(None))
    parts: dict[str, Any] = {}

    async def fill(name: str, read: Callable[..., Awaitable[object]], *arguments: object) -> None:
        parts[name] = await read(*arguments)

    async def fill_from_files() -> None:
        async with open_stand_in(git, setup) as tree, trio.open_nursery() as nursery:
            dirty = await dirty_submodules(tree, setup) if tree else []
            if setup.broken:
                parts["changes"] = parts["diff_stat"] = setup.build(None)
            else:
                nursery.start_soon(fill, "changes", read_changes, tree, max_changes, dirty)
                nursery.start_soon(fill, "diff_stat", read_diff_stat, tree, max_changes, dirty)

    async with trio.open_nursery() as nursery:
        nursery.start_soon(fill, "branch", read_branch, git)
        nursery.start_soon(fill, "commits", read_commits, git, log_limit)
        nursery.start_soon(fill_from_files)
    return Snapshot(**parts)


@tool(read_only=True)
async def compare(
    ctx: Context,
    base: str = "HEAD",
    head: str | None = None,
    repo: str = ".",
    paths: list[str] | None = None,
    context_lines: int = 3,
    max_bytes: int = 100_000,
    max_files: int = 1000,
) -> Comparison:
    """Show the uncommitted work, or what differs between two commits, as a diff.

    `base` and `head` each name one commit: a branch, a tag, a hash, "HEAD~2". Without `head`, the
    files as they are now are compared with `base`: staged, unstaged and new ones, unless ignored.
    `paths` narrows the comparison to files or folders; they are literal and, like the paths in the
    result, relative to the repository's root. `files` has the status A, M, D, R (renamed) or T
    (changed type), up to `max_files`. `diff` is a unified diff of up to `max_bytes`.

    Each of the two is {state, value, detail}. Only the state "complete" means that nothing is
    missing or replaced; otherwise `detail` says what is.
    """
    check_range("context_lines", context_lines, 0, 1_000_000)
    check_range("max_bytes", max_bytes, 0, _MOST_DIFF_BYTES)
    check_range("max_files", max_files, 0, MOST_RECORDS)
    files = PartBuilder()
    git = await open_repository(ctx, repo, files)
    relative = [path_in_repository(git, path) for path in paths or ["."]]
    request = Request(relative, context_lines, max_bytes, max_files, files)
    if files.broken:
        return request.failure()
    if head is None:
        return await compare_uncommitted(git, request, base)
    return await compare_commits(git, request, base, head)
