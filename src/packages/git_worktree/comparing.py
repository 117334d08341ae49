"""Compares a commit with another, or with the working tree."""

import os
from dataclasses import dataclass, field
from pathlib import PurePosixPath

import trio

from supervisor.sdk import PartBuilder

from .git import DIFF_OPTIONS, LISTING_BYTES, NO_SUBMODULES, Git, huge_files
from .operands import absent_paths, literal_pathspec, resolve_commit
from .results import Comparison, decode_change, with_missing
from .stand_in import open_stand_in
from .submodules import dirty_submodules

_Change = tuple[bytes, bytes, bytes]  # the status, the path and the original path


@dataclass(frozen=True)
class Request:
    """The arguments of one comparison, and what its two parts have noted so far."""

    paths: list[str]  # from the repository's root
    context_lines: int
    max_bytes: int
    max_files: int
    files: PartBuilder
    diff: PartBuilder = field(default_factory=PartBuilder)

    @property
    def pathspecs(self) -> list[str]:
        return [literal_pathspec(path) for path in self.paths]

    def leave_out(self, why: str) -> None:
        for part in (self.files, self.diff):
            part.note("clipped", why)

    def failure(self, base: str | None = None, head: str | None = None) -> Comparison:
        """Until the comparison starts, whatever goes wrong is noted in `files`."""
        return Comparison(base, head, self.files.build(None), self.files.build(None))


async def compare_commits(git: Git, request: Request, base: str, head: str) -> Comparison:
    old = await resolve_commit(git, request.files, base)
    new = await resolve_commit(git, request.files, head)
    if old is None or new is None:
        return request.failure(old, new)
    for path, hint in await absent_paths(git, [old, new], request.paths):
        request.leave_out(f"{path!r} is in neither commit, so it was not compared. {hint}")
    command = ["diff-tree", "-r", *DIFF_OPTIONS, "--ignore-submodules=none", old, new]
    return await _compare(git, request, command, (old, new), [])


async def compare_uncommitted(git: Git, request: Request, base: str) -> Comparison:
    part = request.files
    is_unborn = base == "HEAD" and await git.head(part) is None
    old = None if is_unborn else await resolve_commit(git, part, base)
    start = old or await git.empty_object(part, "tree")
    async with open_stand_in(git, part) as tree:
        if tree is None:
            return request.failure(old)
        await _add_untracked(tree, request)
        await _note_dirty_submodules(tree, request)
        huge = await _huge_changes(tree, request, start)
        if part.broken:
            return request.failure(old)
        await _note_absent_paths(tree, request, start)
        # Unlike `diff-index`, this drops a file whose content is the same after all.
        command = ["diff", *DIFF_OPTIONS, NO_SUBMODULES, start]
        return await _compare(tree, request, command, (old, None), huge)


async def _add_untracked(tree: Git, request: Request) -> None:
    """Enters each new file in the stand-in's index, so that git reads it from the working tree."""
    part = request.files
    await tree.run(part, "update-index", "-q", "--unmerged", "--ignore-submodules", "--refresh")
    listing = ("ls-files", "-z", "--others", "--exclude-standard", "--", *request.pathspecs)
    output = await tree.run(part, *listing)
    # Unlike `git add`, this stores nothing. An entry with no recorded time always counts as stale.
    entry = b"100644 %s\t%s" % ((await tree.empty_object(part, "blob")).encode(), tree.prefix)
    entries = []
    for (name,) in part.split(output, rb"([^\0]+)\0"):
        if name.endswith(b"/"):
            request.leave_out(f"{os.fsdecode(name)!r} is another repository. Give it as repo.")
        else:
            entries.append(entry + name + b"\0")
    if entries and not part.broken:
        await tree.run(part, "update-index", "-z", "--index-info", input=b"".join(entries))


async def _note_dirty_submodules(tree: Git, request: Request) -> None:
    for name in await dirty_submodules(tree, request.files, *request.pathspecs):
        why = f"The submodule {os.fsdecode(name)!r} has uncommitted work. Give it as repo."
        request.leave_out(why)


async def _huge_changes(tree: Git, request: Request, start: str) -> list[_Change]:
    """git would hash all of such a file, only to call it binary."""
    part = request.files
    listing = ("diff-index", "--relative", NO_SUBMODULES, "--name-status", "-z", start)
    output = await tree.run(part, *listing, "--", *request.pathspecs)
    status = {name: letter for letter, name in part.split(output, rb"(.)\0([^\0]+)\0")}
    huge = await trio.to_thread.run_sync(huge_files, part, tree.root, status)
    for name in huge:
        request.diff.note("clipped", f"{os.fsdecode(name)!r} is over 64 MiB, and was left out.")
    return [(status[name], name, b"") for name in huge]


async def _note_absent_paths(tree: Git, request: Request, start: str) -> None:
    if request.paths == ["."]:
        return
    listing = await tree.run(request.files, "ls-files", "-z", limit=LISTING_BYTES)
    present = await trio.to_thread.run_sync(_with_folders, listing)
    for path, hint in await absent_paths(tree, [start], request.paths, present):
        request.leave_out(f"{path!r} is ignored or does not exist, so it was not compared. {hint}")


def _with_folders(listing: bytes) -> set[str]:
    files = set(os.fsdecode(listing).split("\0"))
    folders = {file.rpartition("/")[0] for file in files}
    return files | folders | {str(above) for f in folders for above in PurePosixPath(f).parents}


async def _compare(
    git: Git,
    request: Request,
    command: list[str],
    commits: tuple[str | None, str | None],
    huge: list[_Change],
) -> Comparison:
    files, diff = request.files, request.diff
    skipped = [f":(exclude,literal){os.fsdecode(name)}" for _, name, _ in huge]
    paths = ("--", *request.pathspecs, *skipped)

    output = await git.run(files, *command, "--name-status", "-z", *paths)
    records = files.split(output, rb"(?:([RC])\d*\0([^\0]+)|([^RC])\d*)\0([^\0]+)\0")
    found = ((moved or status, path, original) for moved, original, status, path in records)
    kept = files.clip(with_missing(found, huge, lambda c: c[1]), request.max_files, "max_files")
    changes = [decode_change(files, *change) for change in kept]

    output = await git.run(diff, *command, "--patch", f"--unified={request.context_lines}", *paths)
    whole_lines = b"".join(lines for (lines,) in diff.split(output, rb"(.*\n)"))
    (text,), _ = diff.decode(diff.clip_text(whole_lines, request.max_bytes, "max_bytes"))
    return Comparison(*commits, files.build(changes), diff.build(text))
