"""Looks at a git repository without changing it, fetching, or running what it configures."""

import contextlib
import itertools
import os
import re
import unicodedata
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import trio

from supervisor.errors import SupervisorError
from supervisor.exec import ExecResult
from supervisor.sdk import Context, Part, PartBuilder, tool

_MIB = 1024 * 1024
_HOST_BYTES = 8 * _MIB
_INDEX_BYTES = 128 * _MIB
_MOST_RECORDS = 20_000
_MOST_DIFF_BYTES = 2 * _MIB
_HUGE_BYTES = 64 * _MIB  # a larger file counts as binary, and is not loaded to be diffed
_NAMES_SHOWN = 5
_SECONDS = 30

# The user's configuration stays, for safe.directory, ignore rules and line endings. What would
# change the output is avoided by plumbing commands, or overridden here and by options.
_KEPT_VARIABLES = ("GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM")
_VARIABLES = {
    "GIT_OPTIONAL_LOCKS": "0",
    "GIT_NO_LAZY_FETCH": "1",
    "GIT_ALLOW_PROTOCOL": "",  # for a git that does not know the one above
    "GIT_TERMINAL_PROMPT": "0",
    "LC_ALL": "C",
}
_SETTINGS = (
    "core.fsmonitor=",
    "core.hooksPath=/dev/null",
    "core.abbrev=auto",
    "core.quotePath=false",
    "i18n.logOutputEncoding=UTF-8",
    f"core.bigFileThreshold={_HUGE_BYTES}",
    "diff.suppressBlankEmpty=false",
    "diff.orderFile=/dev/null",
    "diff.renameLimit=1000",
    "status.renameLimit=1000",
)
_GIT = ("git", "--no-pager", *(word for setting in _SETTINGS for word in ("-c", setting)))
_DIFF = ("-M", "--relative", "--ignore-submodules=none", "--no-ext-diff", "--no-textconv")
_DIFF_TREE = ("diff-tree", "-r", *_DIFF)


@dataclass(frozen=True)
class Branch:
    """`name` is null on a detached head, and `head` before the first commit."""

    name: str | None
    head: str | None
    detached: bool
    upstream: str | None
    ahead: int | None
    behind: int | None
    lossy: bool


@dataclass(frozen=True)
class Change:
    """`status` is in git's letters. `original_path` is where a renamed file came from."""

    path: str
    status: str
    original_path: str | None
    lossy: bool


@dataclass(frozen=True)
class Commit:
    """`date` is the author's, in ISO 8601."""

    hash: str
    subject: str
    author: str
    date: str
    lossy: bool


@dataclass(frozen=True)
class FileStat:
    """Lines added and deleted; both are null for a binary file."""

    path: str
    original_path: str | None
    added: int | None
    deleted: int | None
    lossy: bool


@dataclass(frozen=True)
class Snapshot:
    """The state of a working tree. Each field says by itself how complete it is."""

    branch: Part[Branch]
    changes: Part[list[Change]]
    commits: Part[list[Commit]]
    diff_stat: Part[list[FileStat]]


@dataclass(frozen=True)
class Comparison:
    """`base` and `head` are the commits that were compared; null if git could not tell."""

    base: str | None
    head: str | None
    files: Part[list[Change]]
    diff: Part[str]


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
    _check_range("log_limit", log_limit, _MOST_RECORDS)
    _check_range("max_changes", max_changes, _MOST_RECORDS)
    guard = PartBuilder()
    git = await _open(ctx, repo, guard)
    parts: dict[str, Any] = {}

    async def fill(name: str, read: Callable[..., Awaitable[object]], *arguments: int) -> None:
        parts[name] = await read(git, *arguments)

    async with trio.open_nursery() as nursery:
        nursery.start_soon(fill, "branch", _branch)
        nursery.start_soon(fill, "commits", _commits, log_limit)
        if not guard.broken:
            await _disable_filters(git, guard, git.root)
        if guard.broken:
            parts["changes"] = parts["diff_stat"] = guard.build(None)
        else:
            nursery.start_soon(fill, "changes", _changes, max_changes)
            nursery.start_soon(fill, "diff_stat", _diff_stat, max_changes)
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
    _check_range("context_lines", context_lines, 1_000_000)
    _check_range("max_bytes", max_bytes, _MOST_DIFF_BYTES)
    _check_range("max_files", max_files, _MOST_RECORDS)
    files, diff = PartBuilder(), PartBuilder()
    git = await _open(ctx, repo, files)
    relative = [_in_repository(git, path) for path in paths or ["."]]
    old, new = await _resolve(git, files, base), await _resolve(git, files, head)
    if old is None or new is None:
        return Comparison(old, new, files.build(None), files.build(None))
    for path, hint in await _absent_paths(git, (old, new), relative):
        for part in (files, diff):
            part.note("clipped", f"{path!r} is in neither commit, so it was not compared. {hint}")
    operands = (old, new, "--", *map(_pathspec, relative))

    output = await git.run(files, *_DIFF_TREE, "--name-status", "-z", *operands)
    records = files.split(output, rb"(?:([RC])\d*\0([^\0]+)|([^RC])\d*)\0([^\0]+)\0")
    changes = [
        _change(files, moved or status, path, original)
        for moved, original, status, path in files.clip(records, max_files, "max_files")
    ]

    output = await git.run(diff, *_DIFF_TREE, "--patch", f"--unified={context_lines}", *operands)
    whole_lines = b"".join(lines for (lines,) in diff.split(output, rb"(.*\n)"))
    (text,), _ = diff.decode(diff.clip_text(whole_lines, max_bytes, "max_bytes"))
    return Comparison(old, new, files.build(changes), diff.build(text))


@dataclass
class _Git:
    ctx: Context
    root: Path  # the repository's; or the workspace, if that is only a folder of it
    prefix: bytes = b""  # from the repository's root to `root`
    filters: set[str] = field(default_factory=set)

    async def run(
        self, part: PartBuilder, *arguments: str, may_miss: bool = False, limit: int = _HOST_BYTES
    ) -> bytes:
        """`may_miss` is for a query that answers "there is none" with the exit code 1."""
        env: dict[str, str | None] = {
            name: None
            for name in self.ctx.env
            if name.startswith("GIT_") and name not in _KEPT_VARIABLES
        }
        # Not by `-c`, which cannot spell a name with "=" in it.
        keys = [
            f"{name}.{key}" for name in self.filters for key in ("clean", "process", "required")
        ]
        for number, key in enumerate(keys):
            env |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": ""}
        ok_codes = (0, 1) if may_miss else (0,)
        output = await part.run(
            self.ctx,
            [*_GIT, *arguments],
            ok_codes=ok_codes,
            cwd=self.root,
            env=env | _VARIABLES | {"GIT_CONFIG_COUNT": str(len(keys))},
            timeout=_SECONDS,
            max_bytes=limit,
        )
        if part.result and part.result.code in ok_codes:
            _note_complaints(part, part.result)
        return output

    async def object_id(self, part: PartBuilder, revision: str) -> str | None:
        verify = ("rev-parse", "--quiet", "--verify", "--end-of-options", revision)
        found = re.fullmatch(rb"([0-9a-f]+)\n", await self.run(part, *verify, may_miss=True))
        return found[1].decode() if found and not part.broken else None

    async def head(self, part: PartBuilder) -> str | None:
        """`None` before the first commit."""
        head = await self.object_id(part, "HEAD")
        if head is None and not part.broken:
            await self.run(part, "symbolic-ref", "HEAD")  # fails if the branch's ref is damaged
        return head


def _note_complaints(part: PartBuilder, result: ExecResult[bytes]) -> None:
    """git only warns of what it could not look at, and "none" with a complaint is not an answer."""
    for line in result.stderr[-_MIB:].decode(errors="replace").splitlines():
        unseen = "could not open directory" in line or line.endswith("Permission denied")
        # That warning is about a configuration file, and is usual under another user's HOME.
        if (unseen or result.code == 1) and "warning: unable to access" not in line:
            part.note("failed", f"git said: {line[:500]}")


def _check_range(name: str, value: int, most: int) -> None:
    if not 0 <= value <= most:
        raise SupervisorError("INVALID_ARGUMENT", f"{name} must be from 0 to {most}, not {value}.")


async def _open(ctx: Context, repo: str, part: PartBuilder) -> _Git:
    git = _Git(ctx, ctx.path(repo))
    if not os.path.isdir(git.root):
        near = await trio.to_thread.run_sync(_near_folders, ctx, git.root)
        hint = _offer(near) if near else "Name one of a repository."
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
        return _Git(ctx, ctx.workspace, bytes(ctx.workspace.relative_to(top)) + b"/")
    return _Git(ctx, ctx.path(top))


def _fold(name: str) -> str:
    """The same for names that differ only in case, or in how their accents are composed."""
    return unicodedata.normalize("NFD", name).casefold()


def _offer(names: list[str]) -> str:
    # Escaped too, since two spellings of an accent look the same.
    shown = [repr(name) if name.isascii() else f"{name!r} ({name!a})" for name in names]
    return f"Did you mean {' or '.join(shown)}? Case and the form of an accent must match."


def _near_folders(ctx: Context, missing: Path) -> list[str]:
    paths = [Path()]
    for wanted in map(_fold, missing.relative_to(ctx.workspace).parts):
        folders, paths = paths, []
        for folder in folders:
            with contextlib.suppress(OSError, SupervisorError):
                names = os.listdir(ctx.path(folder))
                paths += [folder / name for name in names if _fold(name) == wanted]
        paths = sorted(paths)[:_NAMES_SHOWN]
    return [str(path) for path in paths if os.path.isdir(ctx.workspace / path)]


def _in_repository(git: _Git, path: str) -> str:
    """The path from the repository's root.

    Only history is read, so symlinks are followed only as far as the repository.
    """
    from_home = os.path.expanduser(path) != path and not os.path.lexists(git.root / path)
    given = Path(os.path.normpath(os.path.expanduser(path) if from_home else git.root / path))
    if given.is_relative_to(git.root):
        return str(given.relative_to(git.root))
    for start in (*reversed(given.parents[:-1]), given):
        with contextlib.suppress(SupervisorError, ValueError):
            return str(git.ctx.path(start).relative_to(git.root) / given.relative_to(start))
    git.ctx.path(given)
    raise SupervisorError("INVALID_ARGUMENT", f"{path!r} is not a path in {str(git.root)!r}.")


def _pathspec(path: str) -> str:
    return f":(literal){path}"


async def _absent_paths(
    git: _Git, commits: tuple[str, str], paths: list[str]
) -> list[tuple[str, str]]:
    """Each path that neither commit has, with advice. git would show it as unchanged."""

    async def names(part: PartBuilder, *arguments: str) -> set[str]:
        found: set[str] = set()
        for commit in commits:
            listing = ("ls-tree", "-t", "-z", "--name-only", commit, *arguments)
            found.update(os.fsdecode(await git.run(part, *listing, limit=_INDEX_BYTES)).split("\0"))
        return found

    if not (paths := [path for path in paths if path != "."]):
        return []
    probe = PartBuilder()
    present = await names(probe, "--", *map(_pathspec, paths))
    absent = [path for path in paths if path not in present]
    if not absent or probe.broken:  # if the trees cannot be read, the comparison says so
        return []
    near: dict[str, list[str]] = {_fold(path): [] for path in absent}
    for name in await names(probe, "-r"):
        near.get(_fold(name), []).append(name)
    usual = f"Paths are literal, and start at {str(git.root)!r}."
    offers = {key: _offer(sorted(found)[:_NAMES_SHOWN]) for key, found in near.items() if found}
    return [(path, offers.get(_fold(path), usual)) for path in absent]


async def _resolve(git: _Git, part: PartBuilder, revision: str) -> str | None:
    # In two steps, since ":/text" would take a suffix as more text.
    named = await git.object_id(part, revision)
    commit = named and await git.object_id(part, f"{named}^{{commit}}")
    if commit is None and not part.broken:
        message = f"{revision!r} names no commit. Give one branch, tag or hash, not a range."
        raise SupervisorError("NOT_FOUND", message)
    return commit


async def _disable_filters(git: _Git, part: PartBuilder, folder: Path) -> None:
    """To compare a file git runs its clean filter, also in submodules, and has no switch for it."""
    there = ("-C", str(folder))
    query = ("config", "-z", "--name-only", "--get-regexp", r"^filter\..*\.")
    keys = await git.run(part, *there, *query, may_miss=True)
    git.filters.update(os.fsdecode(name) for (name,) in part.split(keys, rb"([^\0]*)\.[^\0]*\0"))
    index = await git.run(part, *there, "ls-files", "--stage", "-z", limit=_INDEX_BYTES)
    for name in set(re.findall(rb"\x00160000 [^\t]*\t([^\0]*)", b"\0" + index)):
        submodule = folder / os.fsdecode(name)
        # Where a submodule's .git is no repository, the one above answers, and lists it as "./".
        if (
            submodule != folder
            and os.path.exists(submodule / ".git")
            and not submodule.is_symlink()
        ):
            await _disable_filters(git, part, submodule)


async def _branch(git: _Git) -> Part[Branch]:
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


async def _commits(git: _Git, limit: int) -> Part[list[Commit]]:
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


async def _status(git: _Git, part: PartBuilder, untracked: str) -> Iterator[tuple[bytes, ...]]:
    """Each change's letters, path and original path."""
    options = ("--find-renames", "--ignore-submodules=none", f"--untracked-files={untracked}")
    output = await git.run(part, "status", "--porcelain=v1", "-z", *options, "--", ".")
    records = part.split(output, rb"(?:([RC].|.[RC])|([^RC]{2})) ([^\0]+)\0(?(1)([^\0]+)\0)")
    return (
        (moved or letters, path.removeprefix(git.prefix), original.removeprefix(git.prefix))
        for moved, letters, path, original in records
    )


def _change(part: PartBuilder, *fields: bytes) -> Change:
    (status, path, original), lossy = part.decode(*fields)
    return Change(path, status, original or None, lossy)


async def _changes(git: _Git, limit: int) -> Part[list[Change]]:
    part = PartBuilder()
    records = part.clip(await _status(git, part, "all"), limit, "max_changes")
    return part.build([_change(part, *record) for record in records])


async def _diff_stat(git: _Git, limit: int) -> Part[list[FileStat]]:
    part = PartBuilder()
    base = await git.head(part)
    if base is None:
        base = os.fsdecode(await git.run(part, "hash-object", "-t", "tree", "--stdin")).strip()
    if part.broken:
        return part.build(None)
    # Not `git diff`, which rewrites the index even with optional locks off.
    diff = ("diff-index", *_DIFF, "-z")
    # git would hash the whole of a huge file before it called it binary.
    names = await git.run(part, *diff, "--no-renames", "--name-only", base, "--")
    huge = await trio.to_thread.run_sync(_huge_files, part, git.root, names)
    skipped = [f":(exclude,literal){os.fsdecode(name)}" for name in huge]
    output = await git.run(part, *diff, "--numstat", base, "--", ".", *skipped)
    records: Iterator[tuple[bytes, ...]] = itertools.chain(
        part.split(output, rb"(\d{1,18}|-)\t(\d{1,18}|-)\t(?:\0([^\0]+)\0)?([^\0]+)\0"),
        [(b"-", b"-", b"", name) for name in huge],
    )
    if huge or b"-\t-\t" in output:
        # With a stale index it lists a binary file that was only touched; `status` looks inside.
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
            if os.lstat(root / os.fsdecode(name)).st_size > _HUGE_BYTES:
                huge.append(name)
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError as error:  # git would call it deleted, and say nothing
            part.note("failed", f"Cannot look at {os.fsdecode(name)!r}: {error.strerror}.")
    return huge
