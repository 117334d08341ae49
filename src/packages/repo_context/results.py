"""What the tools return. A class's docstring is its description in the output schema."""

from dataclasses import dataclass
from typing import Literal, NotRequired, TypedDict

from supervisor.sdk import Part

Kind = Literal["file", "directory", "symlink", "other"]


@dataclass(frozen=True)
class Entry:
    """`size` is in bytes, and null for all but a file."""

    name: str
    kind: Kind
    size: int | None
    lossy: bool


@dataclass(frozen=True)
class Repository:
    """`branch` is null on a detached head, and `head` before the first commit."""

    root: str
    branch: str | None
    head: str | None
    lossy: bool


@dataclass(frozen=True)
class Instructions:
    """One AGENTS.md."""

    path: str
    text: str
    clipped: bool
    lossy: bool


@dataclass(frozen=True)
class Description:
    """A folder. Each field says by itself how complete it is."""

    entries: Part[list[Entry]]
    git: Part[Repository]
    instructions: Part[list[Instructions]]


@dataclass(frozen=True)
class Match:
    """A line that matches. `start` and `end` are the byte offsets of its first match in it.

    If a line is `clipped`, `text` is the piece of it from the byte `text_start`.
    """

    path: str
    line: int
    text: str
    start: int
    end: int
    text_start: int
    before: list[str]
    after: list[str]
    clipped: bool
    lossy: bool


# Not a dataclass, so that a result that is not compact has no `text` at all.
class Matches(TypedDict):
    """What a search found, and with which program. Only a compact result has `text`."""

    engine: Literal["ripgrep", "git grep"]
    matches: Part[list[Match]]
    text: NotRequired[str]


@dataclass(frozen=True)
class Files:
    """Paths from the workspace, in order."""

    files: Part[list[str]]


@dataclass(frozen=True)
class Excerpt:
    """`end_line` is the last line in `content`, and `next_line` is null at the end of the file.

    `sha256` is the digest of the whole file's bytes, and is null for a file of over 64 MiB.
    """

    content: Part[str]
    start_line: int
    end_line: int | None
    next_line: int | None
    size: int
    encoding: str
    crlf: bool
    sha256: str | None


# A schema names `Part[list[X]]` after the module of X, and clients may have generated code from
# those names. So these classes keep the module name that they had in the one-file versions.
for _record in (Entry, Instructions, Match):
    _record.__module__ = "supervisor_package_repo_context"
