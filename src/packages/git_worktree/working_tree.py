"""Reads the parts of a snapshot. Each has its own builder, so that one can fail by itself."""

import itertools
import os
import re
from collections.abc import Iterator
from pathlib import Path

import trio

from supervisor.sdk import Part, PartBuilder

from .git import DIFF_OPTIONS, HUGE_BYTES, Git
from .results import Branch, Change, Commit, FileStat, decode_change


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


async def _status(git: Git, part: PartBuilder, untracked: str) -> Iterator[tuple[bytes, ...]]:
    """Each change's letters, path and original path."""
    options = ("--find-renames", "--ignore-submodules=none", f"--untracked-files={untracked}")
    output = await git.run(part, "status", "--porcelain=v1", "-z", *options, "--", ".")
    records = part.split(output, rb"(?:([RC].|.[RC])|([^RC]{2})) ([^\0]+)\0(?(1)([^\0]+)\0)")
    return (
        (moved or letters, path.removeprefix(git.prefix), original.removeprefix(git.prefix))
        for moved, letters, path, original in records
    )


async def read_changes(git: Git, limit: int) -> Part[list[Change]]:
    part = PartBuilder()
    records = part.clip(await _status(git, part, "all"), limit, "max_changes")
    return part.build([decode_change(part, *record) for record in records])


async def read_diff_stat(git: Git, limit: int) -> Part[list[FileStat]]:
    part = PartBuilder()
    base = await git.head(part)
    if base is None:
        base = os.fsdecode(await git.run(part, "hash-object", "-t", "tree", "--stdin")).strip()
    if part.broken:
        return part.build(None)
    # `git diff` would rewrite the index, even with optional locks off.
    diff = ("diff-index", *DIFF_OPTIONS, "-z")
    # Huge files are left out of the diff, since git would hash all of one only to call it binary.
    names = await git.run(part, *diff, "--no-renames", "--name-only", base, "--")
    huge = await trio.to_thread.run_sync(_huge_files, part, git.root, names)
    skipped = [f":(exclude,literal){os.fsdecode(name)}" for name in huge]
    output = await git.run(part, *diff, "--numstat", base, "--", ".", *skipped)
    records: Iterator[tuple[bytes, ...]] = itertools.chain(
        part.split(output, rb"(\d{1,18}|-)\t(\d{1,18}|-)\t(?:\0([^\0]+)\0)?([^\0]+)\0"),
        [(b"-", b"-", b"", name) for name in huge],
    )
    if huge or b"-\t-\t" in output:
        # With a stale index, `diff-index` lists a binary file that was only touched. `status`
        # compares the content, so it tells which of them have changed.
        changes = await _status(git, part, "no")
        changed = await trio.to_thread.run_sync(lambda: {path for _, path, _ in changes})
        records = (record for record in records if record[0] != b"-" or record[3] in changed)
    stats = []
    for added, deleted, *paths in part.clip(records, limit, "max_changes"):
        (original, path), lossy = part.decode(*paths)
        plus, minus = (None, None) if b"-" in (added, deleted) else (int(added), int(deleted))
        stats.append(FileStat(path, original or None, plus, minus, lossy))
    return part.build(stats)


def _huge_files(part: PartBuilder, root: Path, names: bytes) -> list[bytes]:
    huge = []
    for (name,) in part.split(names, rb"([^\0]+)\0"):
        try:
            if os.lstat(root / os.fsdecode(name)).st_size > HUGE_BYTES:
                huge.append(name)
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError as error:  # git would report the file as deleted, with no warning
            part.note("failed", f"Cannot look at {os.fsdecode(name)!r}: {error.strerror}.")
    return huge
