"""Looks at a git repository without changing it, fetching, or running what it configures.

The tools are here, and the rest is in these modules:

- `results`: what the tools return.
- `git`: finds the repository, and runs git in it.
- `working_tree`: reads each part of a snapshot.
- `operands`: checks the revisions and paths that `compare` is given.
"""

from collections.abc import Awaitable, Callable
from typing import Any

import trio

from supervisor.sdk import Context, PartBuilder, tool

from ._shared.limits import MIB, MOST_RECORDS, check_range
from .git import DIFF_OPTIONS, disable_filters, open_repository
from .operands import absent_paths, literal_pathspec, path_in_repository, resolve_commit
from .results import Comparison, Snapshot, decode_change
from .working_tree import read_branch, read_changes, read_commits, read_diff_stat

_MOST_DIFF_BYTES = 2 * MIB
_DIFF_TREE = ("diff-tree", "-r", *DIFF_OPTIONS)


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
    # If the setup fails, the working tree is not read, since a filter could still run.
    setup = PartBuilder()
    git = await open_repository(ctx, repo, setup)
    parts: dict[str, Any] = {}

    async def fill(name: str, read: Callable[..., Awaitable[object]], *arguments: int) -> None:
        parts[name] = await read(git, *arguments)

    async with trio.open_nursery() as nursery:
        nursery.start_soon(fill, "branch", read_branch)
        nursery.start_soon(fill, "commits", read_commits, log_limit)
        if not setup.broken:
            await disable_filters(git, setup, git.root)
        if setup.broken:
            parts["changes"] = parts["diff_stat"] = setup.build(None)
        else:
            nursery.start_soon(fill, "changes", read_changes, max_changes)
            nursery.start_soon(fill, "diff_stat", read_diff_stat, max_changes)
    return Snapshot(**parts)


@tool(read_only=True)
async def compare(
    ctx: Context,
    base: str,
    head: str,
    repo: str = ".",
    paths: list[str] | None = None,
    context_lines: int = 3,
    max_bytes: int = 100_000,
    max_files: int = 1000,
) -> Comparison:
    """Show what differs between two commits, as `git diff BASE HEAD` does.

    `base` and `head` each name one commit: a branch, a tag, a hash, "HEAD~2". `paths` narrows the
    comparison to files or folders; they are literal and, like the paths in the result, relative to
    the repository's root. `files` has the status A, M, D, R (renamed) or T (changed type), up to
    `max_files`. `diff` is a unified diff of up to `max_bytes`.

    Each of the two is {state, value, detail}. Only the state "complete" means that nothing is
    missing or replaced; otherwise `detail` says what is.
    """
    check_range("context_lines", context_lines, 0, 1_000_000)
    check_range("max_bytes", max_bytes, 0, _MOST_DIFF_BYTES)
    check_range("max_files", max_files, 0, MOST_RECORDS)
    files, diff = PartBuilder(), PartBuilder()
    git = await open_repository(ctx, repo, files)
    relative = [path_in_repository(git, path) for path in paths or ["."]]
    old, new = await resolve_commit(git, files, base), await resolve_commit(git, files, head)
    if old is None or new is None:
        return Comparison(old, new, files.build(None), files.build(None))
    for path, hint in await absent_paths(git, (old, new), relative):
        for part in (files, diff):
            part.note("clipped", f"{path!r} is in neither commit, so it was not compared. {hint}")
    operands = (old, new, "--", *map(literal_pathspec, relative))

    output = await git.run(files, *_DIFF_TREE, "--name-status", "-z", *operands)
    records = files.split(output, rb"(?:([RC])\d*\0([^\0]+)|([^RC])\d*)\0([^\0]+)\0")
    changes = [
        decode_change(files, moved or status, path, original)
        for moved, original, status, path in files.clip(records, max_files, "max_files")
    ]

    output = await git.run(diff, *_DIFF_TREE, "--patch", f"--unified={context_lines}", *operands)
    whole_lines = b"".join(lines for (lines,) in diff.split(output, rb"(.*\n)"))
    (text,), _ = diff.decode(diff.clip_text(whole_lines, max_bytes, "max_bytes"))
    return Comparison(old, new, files.build(changes), diff.build(text))
