"""Reads the parts of a snapshot. Each has its own builder, so that one can fail by itself.

Those that look at files must be given a stand-in, and the submodules that are dirty.
"""

import itertools
import os
import re
from collections.abc import Iterable, Iterator

import trio

from supervisor.sdk import Part, PartBuilder

from .git import DIFF_OPTIONS, NO_SUBMODULES, Git, huge_files
from .results import Branch, Change, Commit, FileStat, decode_change, with_missing

_Record = tuple[bytes, ...]


async def read_branch(git: Git) -> Part[Branch]:
    part = PartBuilder()
    ref = (await git.run(part, "symbolic-ref", "--quiet", "HEAD", may_miss=True)).rstrip(b"\n")
    head = await git.object_id(part, "HEAD")
    if part.broken:
        return part.build(None)
    upstream = track = b""
    if ref and head:
        layout = "--format=%(upstream:short) %(upstream:track)"
        output = await git.run(part, "for-each-ref", layout, os.fsdecode(ref))
        upstream, track = next(part.split(output, rb"(\S*) (.*?)\n"), (b"", b""))
    ahead = behind = None
    if upstream and track != b"[gone]":
        counts = dict(re.findall(rb"(\w+) (\d{1,18})", track))
        ahead, behind = int(counts.get(b"ahead", 0)), int(counts.get(b"behind", 0))
    (name, tracked), lossy = part.decode(ref.removeprefix(b"refs/heads/"), upstream)
    return part.build(Branch(name or None, head, not ref, tracked or None, ahead, behind, lossy))


async def read_commits(git: Git, limit: int) -> Part[list[Commit]]:
    part = PartBuilder()
    commits = []
    if head := await git.head(part):
        layout = "--format=%s%x00%an%x00%aI%x00"
        output = await git.run(part, "rev-list", f"--max-count={limit + 1}", layout, head, "--")
        records = part.split(output, rb"commit (\w+)\n([^\0]*)\0([^\0]*)\0([^\0]*)\0\n")
        for record in part.clip(records, limit, "log_limit"):
            (commit, subject, author, date), lossy = part.decode(*record)
            commits.append(Commit(commit, subject, author, date, lossy))
    return part.build(commits)


async def _status(git: Git, part: PartBuilder, untracked: str) -> Iterator[_Record]:
    """Each change's letters, path and original path."""
    options = ("--find-renames", NO_SUBMODULES, f"--untracked-files={untracked}")
    output = await git.run(part, "status", "--porcelain=v1", "-z", *options, "--", ".")
    records = part.split(output, rb"(?:([RC].|.[RC])|([^RC]{2})) ([^\0]+)\0(?(1)([^\0]+)\0)")
    return (
        (moved or letters, path.removeprefix(git.prefix), original.removeprefix(git.prefix))
        for moved, letters, path, original in records
    )


def _with_dirty(records: Iterable[_Record], dirty: list[bytes]) -> Iterable[_Record]:
    """Gives each dirty submodule its "M". As in git, the tracked files come first."""
    if not dirty:
        return records
    marked = set(dirty)
    tracked, untracked = [], []
    for letters, path, original in records:
        if letters == b"??":
            untracked.append((letters, path, original))
        else:
            tracked.append((letters[:1] + b"M" if path in marked else letters, path, original))
    extra = [(b" M", name, b"") for name in dirty]
    return [*with_missing(tracked, extra, lambda record: record[1]), *untracked]


async def read_changes(git: Git, limit: int, dirty: list[bytes]) -> Part[list[Change]]:
    part = PartBuilder()
    records = part.clip(_with_dirty(await _status(git, part, "all"), dirty), limit, "max_changes")
    return part.build([decode_change(part, *record) for record in records])


async def read_diff_stat(git: Git, limit: int, dirty: list[bytes]) -> Part[list[FileStat]]:
    part = PartBuilder()
    base = await git.head(part) or await git.empty_object(part, "tree")
    if part.broken:
        return part.build(None)
    diff = ("diff-index", *DIFF_OPTIONS, NO_SUBMODULES, "-z")
    # Huge files are left out of the diff, since git would hash all of one only to call it binary.
    listing = await git.run(part, *diff, "--no-renames", "--name-only", base, "--")
    names = (name for (name,) in part.split(listing, rb"([^\0]+)\0"))
    huge = await trio.to_thread.run_sync(huge_files, part, git.root, names)
    skipped = [f":(exclude,literal){os.fsdecode(name)}" for name in huge]
    output = await git.run(part, *diff, "--numstat", base, "--", ".", *skipped)
    records: Iterable[_Record] = itertools.chain(
        part.split(output, rb"(\d{1,18}|-)\t(\d{1,18}|-)\t(?:\0([^\0]+)\0)?([^\0]+)\0"),
        [(b"-", b"-", b"", name) for name in huge],
    )
    if huge or b"-\t-\t" in output:
        # With a stale index, `diff-index` lists a binary file that was only touched. `status`
        # compares the content, so it tells which of them have changed.
        changes = await _status(git, part, "no")
        changed = await trio.to_thread.run_sync(lambda: {path for _, path, _ in changes})
        records = (record for record in records if record[0] != b"-" or record[3] in changed)
    unmoved: list[_Record] = [(b"0", b"0", b"", name) for name in dirty]
    records = with_missing(records, unmoved, lambda record: record[3])
    stats = []
    for added, deleted, *paths in part.clip(records, limit, "max_changes"):
        (original, path), lossy = part.decode(*paths)
        plus, minus = (None, None) if b"-" in (added, deleted) else (int(added), int(deleted))
        stats.append(FileStat(path, original or None, plus, minus, lossy))
    return part.build(stats)
