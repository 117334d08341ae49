"""What the tools return. A class's docstring is its description in the output schema."""

import heapq
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TypeVar

from supervisor.sdk import Part, PartBuilder

Record = TypeVar("Record")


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
    """`base` and `head` are the commits that were compared; null if git could not tell.

    `head` is also null for the working tree, and `base` before the first commit.
    """

    base: str | None
    head: str | None
    files: Part[list[Change]]
    diff: Part[str]


# A schema names `Part[list[X]]` after the module of X, and clients may have generated code from
# those names. So these classes keep the module name that they had in the one-file versions.
for _record in (Change, Commit, FileStat):
    _record.__module__ = "supervisor_package_git_worktree"


def decode_change(part: PartBuilder, *fields: bytes) -> Change:
    (status, path, original), lossy = part.decode(*fields)
    return Change(path, status, original or None, lossy)


def with_missing(
    records: Iterable[Record], extra: list[Record], path: Callable[[Record], bytes]
) -> Iterable[Record]:
    """Puts among the records, in order, each extra one whose path they do not have."""
    if not extra:
        return records
    records = list(records)
    present = set(map(path, records))
    return heapq.merge(records, [each for each in extra if path(each) not in present], key=path)
