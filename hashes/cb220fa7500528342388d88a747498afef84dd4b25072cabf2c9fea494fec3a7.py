"""Looks around the workspace: what is in a folder, where a text occurs, what a file says."""

import base64
import codecs
import contextlib
import fnmatch
import heapq
import itertools
import json
import os
import re
import shutil
import stat
import tempfile
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial, reduce
from pathlib import Path
from typing import Any, BinaryIO, Literal

import trio

from supervisor.errors import SupervisorError
from supervisor.sdk import Context, Part, PartBuilder, tool

_MIB = 1024 * 1024
_HOST_BYTES = 8 * _MIB
_LISTING_BYTES = 64 * _MIB
_MOST_RECORDS = 20_000
_MOST_TEXT_BYTES = 2 * _MIB
_MOST_SKIPPED_BYTES = 1024 * _MIB
_MOST_SEARCHED_BYTES = 128 * _MIB  # git grep holds a whole file in memory, and ripgrep a whole line
_INSTRUCTIONS_BYTES = 100_000
_LINE_BYTES = 2000
_GLOB_CHARACTERS = 500
_SNIFFED_BYTES = 8000
_FILES_AT_ONCE = 400  # even the longest paths fit in one command line
_SMALL_LISTING_BYTES = 16 * 1024  # about as many names
_FILES_IN_A_SCREEN = 12_500
_NAMES_SHOWN = 5
_SECONDS = 30

_GIT = ("git", "--no-pager", "-c", "core.fsmonitor=", "-c", "core.hooksPath=/dev/null")
_KEPT_VARIABLES = ("GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM")
_VARIABLES = {
    "GIT_OPTIONAL_LOCKS": "0",
    "GIT_NO_LAZY_FETCH": "1",
    "GIT_ALLOW_PROTOCOL": "",  # for a git that does not know the one above
    "LC_ALL": "C.UTF-8",  # or git grep would ignore case in ASCII alone
    "LANGUAGE": "",
}

# UTF-32's mark begins with UTF-16's, so it is tried first.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}
# What cannot be transcoded becomes a byte that is not UTF-8, so that it is later marked as lossy.
codecs.register_error("repo_context", lambda error: ("\udcff", getattr(error, "end", 0)))

# Which ignore files count: all, only those in the folder and below it, or none.
_Rules = Literal["all", "own", "none"]
_Place = tuple[bytes, int]  # a path and a line number
_Glob = tuple[str, ...]  # for each name in a path from the workspace, an fnmatch pattern or "**"

Kind = Literal["file", "directory", "symlink", "other"]
_KINDS: dict[int, Kind] = {stat.S_IFREG: "file", stat.S_IFDIR: "directory", stat.S_IFLNK: "symlink"}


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


@dataclass(frozen=True)
class Matches:
    """What a search found, and with which program."""

    engine: Literal["ripgrep", "git grep"]
    matches: Part[list[Match]]


@dataclass(frozen=True)
class Excerpt:
    """`end_line` is the last line in `content`, and `next_line` is null at the end of the file."""

    content: Part[str]
    start_line: int
    end_line: int | None
    next_line: int | None
    size: int
    encoding: str
    crlf: bool


@tool(read_only=True)
async def describe(ctx: Context, path: str = ".", max_entries: int = 200) -> Description:
    """Show a folder's entries, its git repository, and the AGENTS.md files that apply to it.

    `path` is relative to the workspace; a file stands for its folder. `entries` is sorted by name,
    up to `max_entries`. `git` is null outside a repository. `instructions` has each AGENTS.md from
    the workspace's root down to the folder, so the most specific comes last.

    Each field is {state, value, detail}. Only the state "complete" means that nothing is missing
    or replaced; otherwise `detail` says what is.
    """
    _check_range("max_entries", max_entries, 0, _MOST_RECORDS)
    target = await _existing(ctx, path)
    folder = target if target.is_dir() else target.parent
    return Description(
        await trio.to_thread.run_sync(_entries, folder, max_entries),
        await _repository(ctx, folder),
        await trio.to_thread.run_sync(_instructions, ctx, folder),
    )


@tool(read_only=True)
async def search(
    ctx: Context,
    query: str,
    paths: list[str] | None = None,
    globs: list[str] | None = None,
    regex: bool = False,
    case_sensitive: bool = True,
    context_lines: int = 0,
    max_matches: int = 100,
) -> Matches:
    """Find the lines of the workspace's text files that hold `query`, in order of path and line.

    `query` is literal text, or with `regex` a Perl-style pattern, and matches within one line.
    `paths` names files or folders to search. In folders, ignored files, binary files and symlinks
    are passed over. `globs` keeps only some files: "*.py", "src/**/*.{c,h}", or "!tests" to leave
    out. A glob with a slash starts at the workspace, or is an absolute path. `context_lines` fills
    each match's `before` and `after`.

    `matches` is {state, value, detail}. Only the state "complete" means that nothing is missing or
    replaced, so only then does an empty list show that there is no match; otherwise read `detail`.
    """
    _check_range("context_lines", context_lines, 0, 100)
    _check_range("max_matches", max_matches, 0, _MOST_RECORDS)
    if not query or "\n" in query or "\0" in query:
        raise SupervisorError("INVALID_ARGUMENT", "The query must be one line of text, not empty.")
    roots = [await _existing(ctx, path) for path in paths or ["."]]
    if any(".git" in root.relative_to(ctx.workspace).parts for root in roots):
        raise SupervisorError("INVALID_ARGUMENT", ".git is not searched. Use read for its files.")
    wanted = _Globs(ctx, globs or [])
    has_ripgrep = shutil.which("rg", path=ctx.env.get("PATH", os.defpath))
    with tempfile.TemporaryDirectory(prefix="repo_context-") as scratch:
        job = _Job(
            ctx, Path(scratch), query, regex, case_sensitive, context_lines, max_matches, wanted
        )
        engine = _Ripgrep(job) if has_ripgrep else _GitGrep(job)
        if regex:
            await _check_pattern(job, engine)
        found = await _find(job, engine, await _candidates(job, engine, roots))
    matches = await trio.to_thread.run_sync(_matches, job, found)
    return Matches("ripgrep" if has_ripgrep else "git grep", job.part.build(matches))


@tool(read_only=True)
async def read(
    ctx: Context,
    path: str,
    start_line: int = 1,
    end_line: int | None = None,
    max_bytes: int = 100_000,
) -> Excerpt:
    """Read a text file of the workspace, or its lines from `start_line` to `end_line`, inclusive.

    Lines count from 1. At most `max_bytes` come back; to go on, call again with `next_line` as
    `start_line`. A byte order mark is dropped, UTF-16 is decoded, and CRLF becomes LF; `encoding`
    and `crlf` tell what the file has.

    `content` is {state, value, detail}. Only the state "complete" means that all the lines asked
    for are there, with nothing replaced; otherwise `detail` says what is not.
    """
    _check_range("start_line", start_line, 1, 2**53)
    if end_line is not None:
        _check_range("end_line", end_line, start_line, 2**53)
    _check_range("max_bytes", max_bytes, 1, _MOST_TEXT_BYTES)
    file = await _existing(ctx, path)
    try:
        return await trio.to_thread.run_sync(_excerpt, file, start_line, end_line, max_bytes)
    except OSError as error:
        message = f"Cannot read {path!r}: {error.strerror}."
        raise SupervisorError("INVALID_ARGUMENT", message) from None


def _check_range(name: str, value: int, least: int, most: int) -> None:
    if not least <= value <= most:
        message = f"{name} must be from {least} to {most}, not {value}."
        raise SupervisorError("INVALID_ARGUMENT", message)


async def _existing(ctx: Context, path: str) -> Path:
    resolved = ctx.path(path)
    try:
        mode = resolved.stat().st_mode
    except OSError as error:
        hint = f"Paths start at {str(ctx.workspace)!r}."
        if near := await trio.to_thread.run_sync(_near_paths, ctx, resolved):
            # Escaped too, since two spellings of an accent look the same.
            shown = [repr(name) if name.isascii() else f"{name!r} ({name!a})" for name in near]
            hint = f"Did you mean {' or '.join(shown)}? Case and the form of an accent must match."
        message = f"Cannot find {path!r}: {error.strerror}. {hint}"
        raise SupervisorError("NOT_FOUND", message) from None
    if not (stat.S_ISREG(mode) or stat.S_ISDIR(mode)):
        message = f"{path!r} is a pipe, a socket or a device. Name a regular file or a folder."
        raise SupervisorError("INVALID_ARGUMENT", message)
    return resolved


def _near_paths(ctx: Context, missing: Path) -> list[str]:
    """The paths that differ from `missing` only in case, or in how their accents are composed."""

    def fold(name: str) -> str:
        return unicodedata.normalize("NFD", name).casefold()

    paths = [Path()]
    for wanted in map(fold, missing.relative_to(ctx.workspace).parts):
        folders, paths = paths, []
        for folder in folders:
            with contextlib.suppress(OSError, SupervisorError):
                names = os.listdir(ctx.path(folder))
                paths += [folder / name for name in names if fold(name) == wanted]
        paths = sorted(paths)[:_NAMES_SHOWN]
    return [str(path) for path in paths if os.path.exists(ctx.workspace / path)]


async def _run(
    ctx: Context,
    part: PartBuilder,
    folder: Path,
    *argv: str,
    limit: int = _HOST_BYTES,
    variables: Mapping[str, str] | None = None,
    **options: Any,
) -> bytes:
    """For all the commands here, the exit code 1 with no complaint means "there is none"."""
    inherited = [n for n in ctx.env if n.startswith("GIT_") and n not in _KEPT_VARIABLES]
    env = dict.fromkeys(inherited) | _VARIABLES | dict(variables or {})
    output = await part.run(
        ctx,
        argv,
        ok_codes=(0, 1),
        cwd=folder,
        env=env,
        timeout=_SECONDS,
        max_bytes=limit,
        **options,
    )
    if part.result and part.result.code in (0, 1):
        for line in part.result.stderr[-_MIB:].decode(errors="replace").splitlines():
            # git only warns of a folder that it could not list.
            unlisted = "could not open directory" in line
            if unlisted or (part.result.code == 1 and "warning: unable to access" not in line):
                part.note("failed", f"{argv[0]} said: {line[:500]}")
    return output


def _found_no_repository(part: PartBuilder) -> bool:
    return part.result is not None and b"not a git repository (or any" in part.result.stderr


# Reading. These functions block, so they run in threads.


def _open(path: Path | bytes) -> BinaryIO:
    if not stat.S_ISREG(os.lstat(path).st_mode):
        raise OSError(0, "it is not a regular file")
    # The flags hold if it is replaced by a pipe or a symlink just now.
    return open(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW), "rb")


def _encoding(head: bytes) -> str:
    return next((name for mark, name in _MARKS.items() if head.startswith(mark)), "utf-8")


def _chunks(file: BinaryIO, encoding: str) -> Iterator[bytes]:
    """The file from its start, as UTF-8 with no mark. Bytes that were not text still are not."""
    file.seek(len(codecs.BOM_UTF8) if encoding == "utf-8-sig" else 0)
    chunks: Iterator[bytes] = iter(partial(file.read, _MIB), b"")
    if not encoding.startswith("utf-8"):
        texts = codecs.iterdecode(chunks, encoding, "repo_context")
        chunks = (text.encode(errors="surrogateescape") for text in texts)
    for chunk in chunks:
        trio.from_thread.check_cancelled()
        yield chunk


def _after_lines(text: bytes, count: int) -> bytes:
    return text.split(b"\n", count)[-1] if text.count(b"\n") >= count else b""


def _excerpt(path: Path, start: int, end: int | None, max_bytes: int) -> Excerpt:
    part = PartBuilder()
    raw = b""
    with _open(path) as file:
        size, encoding = os.fstat(file.fileno()).st_size, _encoding(file.read(4))
        to_skip = start - 1
        for chunk in _chunks(file, encoding):
            ends = chunk.count(b"\n")
            if ends >= to_skip:
                raw += _after_lines(chunk, to_skip)
            to_skip = max(0, to_skip - ends)
            if len(raw) > 2 * max_bytes + 2:  # more than the limit, even if all of it is CRLF
                break
            if to_skip and file.tell() > _MOST_SKIPPED_BYTES:
                part.note("clipped", f"Line {start} is not in the file's first GiB.")
                return Excerpt(part.build(None), start, None, None, size, encoding, False)
        unread = file.tell() < size
    text = raw.replace(b"\r\n", b"\n")
    beyond = b"" if end is None else _after_lines(text, end - start + 1)
    kept = part.clip_text(text[: len(text) - len(beyond)], max_bytes, "max_bytes")
    lines = kept.count(b"\n") + (bool(text) and not kept.endswith(b"\n"))
    goes_on = unread or bool(_after_lines(text, lines))
    (content,), _ = part.decode(kept.replace(b"\0", b"\xff"))  # NUL is UTF-8, but is not text
    return Excerpt(
        part.build(content),
        start,
        start + lines - 1 if lines else None,
        start + lines if goes_on else None,
        size,
        encoding,
        crlf=len(text) < len(raw),
    )


# describe


def _entries(folder: Path, limit: int) -> Part[list[Entry]]:
    part = PartBuilder()
    entries = []
    try:
        with os.scandir(bytes(folder)) as scan:
            first = heapq.nsmallest(limit + 1, scan, key=lambda entry: entry.name)
        for entry in part.clip(first, limit, "max_entries"):
            try:
                facts = entry.stat(follow_symlinks=False)
            except FileNotFoundError:
                continue
            kind = _KINDS.get(stat.S_IFMT(facts.st_mode), "other")
            (name,), lossy = part.decode(entry.name)
            entries.append(Entry(name, kind, facts.st_size if kind == "file" else None, lossy))
    except OSError as error:
        part.note("failed", f"Cannot list the folder: {error.strerror}.")
    return part.build(entries)


async def _repository(ctx: Context, folder: Path) -> Part[Repository]:
    part = PartBuilder()
    git = partial(_run, ctx, part, folder, *_GIT)
    top = await git("rev-parse", "--show-toplevel")
    if _found_no_repository(part):
        return Part("complete")
    ref = await git("symbolic-ref", "--quiet", "HEAD")
    head = await git("rev-parse", "--quiet", "--verify", "HEAD")
    if part.broken or not top:
        part.note("failed", "git did not describe the repository.")
        return part.build(None)
    relative = os.path.relpath(top.removesuffix(b"\n"), bytes(ctx.workspace))
    names = relative, ref.strip().removeprefix(b"refs/heads/"), head.strip()
    (root, branch, commit), lossy = part.decode(*names)
    return part.build(Repository(root, branch or None, commit or None, lossy))


def _instructions(ctx: Context, folder: Path) -> Part[list[Instructions]]:
    part = PartBuilder()
    found = []
    relative = folder.relative_to(ctx.workspace)
    for level in (*reversed(relative.parents), relative):
        file = level / "AGENTS.md"
        try:
            content = _excerpt(ctx.path(file), 1, None, _INSTRUCTIONS_BYTES).content
        except FileNotFoundError:
            continue
        except (OSError, SupervisorError) as error:
            why = error.strerror if isinstance(error, OSError) else "it leads outside the workspace"
            part.note("failed", f"Cannot read {str(file)!r}: {why}.")
            continue
        if content.detail:
            part.note(content.state, f"{str(file)!r}: {content.detail}")
        (name,), lossy = part.decode(bytes(file))
        text, clipped = content.value or "", content.state == "clipped"
        # Clipping outranks lossiness in the state, but a record tells both.
        lossy |= content.state == "lossy" or (clipped and "\ufffd" in text)
        found.append(Instructions(name, text, clipped, lossy))
    return part.build(found)


# search. It has three steps. The engine, ripgrep or git grep, does the first and the last:
#
# 1. Find the candidates: a folder's files, by its ignore files. In a large folder the engine also
#    screens them, in one parallel run that keeps only the files that match or that it cannot judge,
#    such as UTF-16. A screen may keep too many files but never too few. If it fails, all are kept.
# 2. Open the candidates in order, a batch at a time (`_triage`). Python decides which are binary,
#    too large or in another encoding, so both engines agree and no file is passed over in silence.
# 3. Match the lines of that batch, and stop when there are enough.


@dataclass(frozen=True)
class _Job:
    ctx: Context
    scratch: Path
    query: str
    regex: bool
    case_sensitive: bool
    context_lines: int
    max_matches: int
    globs: "_Globs"
    part: PartBuilder = field(default_factory=PartBuilder)
    named: set[bytes] = field(default_factory=set)  # the files that were asked for by name
    not_utf8: list[str] = field(default_factory=list)  # the files that could not be compared
    respelled: list[str] = field(default_factory=list)  # those that compose an accent differently

    @cached_property
    def needs_utf8(self) -> bool:
        """Whether the answer can depend on what a character outside ASCII is."""
        if not (self.regex and self.query.isascii()):
            return not self.query.isascii()
        without_ascii_escapes = re.sub(r"\\[\Wdrt_]", "_", self.query)
        return bool(re.search(r"[.\\]|\[[:^]", without_ascii_escapes))

    @cached_property
    def required_words(self) -> list[list[str]]:
        """For each alternative of the query, ASCII words that all its matches hold, in lower case.

        It may leave words out, and it gives none for syntax that it does not know.
        """
        pattern = _compose(self.query if self.regex else _escape_regex(self.query))
        # Each piece that is not plain text becomes a dot: first the escapes, such as \w and \(.
        pattern = re.sub(r"\\[\WbBdDsSwW]", ".", pattern)
        pattern = re.sub(r"\[(?!\^?\])[^\[\]\\]+\]", ".", pattern)
        if re.search(r"[\\\[\]]|\{(?![\d,]+\})|\((?:\*|\?(?!:|i\)))", pattern):
            return [[]]
        groups = 1
        while groups:
            pattern, groups = re.subn(r"\([^()]*\)", ".", pattern)
        pattern = re.sub(r"[^|](?:[*+?]|\{[\d,]+\})+", ".", pattern)  # it may be absent or repeated
        return [re.findall(r"[a-z0-9_]+", choice.lower()) for choice in pattern.split("|")]

    @property
    def is_anchored(self) -> bool:
        """Whether UTF-8's byte order mark could stand in the way of a match."""
        return self.regex and any(sign in self.query for sign in ("^", r"\A", "(?<"))

    @cached_property
    def accented(self) -> list[str]:
        """The literal pieces of the query that Unicode can spell in more than one way."""
        if not self.regex:
            return [self.query] if _compose(self.query) != _decompose(self.query) else []
        pieces = []
        for letter in set(_compose(self.query)):
            used = [form for form in (letter, _decompose(letter)) if form in self.query]
            if len(used) == 1:  # two if it has one form only, or if the pattern has both
                pieces += used
        return pieces

    @cached_property
    def other_accents(self) -> str:
        """Characters for the screen to look for: any other spelling of the query has one."""
        characters: set[str] = set()
        for piece in self.accented:
            for letter in _compose(piece):
                characters.update(_decompose(letter)[1:])
                if piece != _compose(piece) and not letter.isascii():
                    characters.add(letter)
        return "".join(sorted(characters))


_compose = partial(unicodedata.normalize, "NFC")
_decompose = partial(unicodedata.normalize, "NFD")


@dataclass
class _Found:
    lines: dict[_Place, bytes] = field(default_factory=dict)
    spans: dict[_Place, tuple[int, int]] = field(default_factory=dict)


class _Globs:
    """As in an ignore file, one with no slash matches at any depth, and a folder's its content."""

    def __init__(self, ctx: Context, globs: list[str]) -> None:
        self._ctx = ctx
        self._keep: list[_Glob] = []
        self._drop: list[_Glob] = []
        self._outside: list[str] = []
        self._admitted_any = False
        root = f"{ctx.workspace}/"
        for given in globs:
            glob = given.removeprefix("!")
            if glob.startswith(root):  # a bracket in the workspace's own path is no wildcard
                glob = _escape_glob(root) + glob.removeprefix(root)
            for choice in self._without_braces(glob):
                self._add(choice, keep=not given.startswith("!"))

    def _without_braces(self, glob: str) -> Iterator[str]:
        if len(self._keep) + len(self._drop) > 2000 or not 0 < len(glob) <= _GLOB_CHARACTERS:
            message = f"Give up to 1000 globs, each of 1 to {_GLOB_CHARACTERS} characters."
            raise SupervisorError("INVALID_ARGUMENT", message)
        if braces := re.search(r"(?<!\\)\{([^{}]*)\}", glob):
            choices = braces[1].split(",")
            if len(choices) == 1:  # "*.{py}", or a name that has braces in it
                choices.append(rf"\{{{braces[1]}\}}")
            for choice in choices:
                yield from self._without_braces(
                    glob[: braces.start()] + choice + glob[braces.end() :]
                )
        else:
            yield glob

    def _add(self, glob: str, keep: bool) -> None:
        """A glob counts as it is written, and also with its start taken for a path on disk."""
        anchored = glob if "/" in glob.rstrip("/") else f"**/{glob}"
        anchored += "*" if glob.endswith("/") else ""  # only a folder has something in it
        names = anchored.split("/")
        plain = itertools.takewhile(re.compile(r"(\\.|[^*?\[\\])*").fullmatch, names)
        start = [re.sub(r"\\(.)", r"\1", name) for name in plain]
        # "/app/x" means the workspace's own folder "app", if it has one.
        from_root = start[:1] == [""] and os.path.lexists(self._ctx.workspace.joinpath(*start))
        if keep:
            resolved = self._resolve(names, start)
            is_path = start[:1] != [""] or os.path.exists("/".join(start[:2]))
            if is_path and not (resolved or from_root):
                self._outside.append(glob)
        else:
            # Only as far as the workspace, since to leave out a symlink spares its target.
            least = max((n + 1 for n, name in enumerate(start) if name == ".."), default=1)
            tries = (self._resolve(names, start[:n]) for n in range(least, len(start) + 1))
            elsewhere = glob.startswith(("/", "~")) or ".." in start
            resolved = next(filter(None, tries), None) if elsewhere and not from_root else None
        readings = {self._parse(reading) for reading in (anchored, resolved) if reading}
        (self._keep if keep else self._drop).extend(readings)

    def _resolve(self, names: list[str], start: list[str]) -> str | None:
        """The glob from the workspace's root, or `None` if its `start` lies outside."""
        try:
            path = self._ctx.path("/" if start == [""] else "/".join(start))
        except SupervisorError:
            return None
        inside = _escape_glob(str(path.relative_to(self._ctx.workspace)))
        return "/".join([inside, *names[len(start) :]])

    def _parse(self, glob: str) -> _Glob:
        glob = re.sub(r"\\(.)|\[\^?(.[^\]]*\])", self._for_fnmatch, glob)
        glob = re.sub(r"(?<![^/])(\*\*/)+", "**/", glob)  # each multiplies the work
        return tuple(name for name in glob.split("/") if name not in ("", "."))

    def _for_fnmatch(self, piece: re.Match[str]) -> str:
        """It knows neither a backslash nor `[^a]`."""
        if piece[1]:
            return f"[{piece[1]}]" if piece[1] in "*?[" else piece[1]
        return f"[!{piece[2]}" if piece[0].startswith("[^") else piece[0]

    def select(self, folder: Path, files: list[bytes]) -> list[bytes]:
        """Those of a folder's files that the globs admit, as paths from the workspace."""
        relative = bytes(folder.relative_to(self._ctx.workspace))
        if relative != b".":
            files = [relative + b"/" + name for name in files]
        if self._keep:
            files = list(filter(_GlobMatcher(self._keep).matches, files))
        if self._drop:
            files = list(itertools.filterfalse(_GlobMatcher(self._drop).matches, files))
        if files:
            self._admitted_any = True
        return files

    def as_ignore_file(self, folder: Path) -> str:
        """Rules that ignore much of what `select` leaves out of `folder`, and nothing else."""
        keep, drop = self._below(folder, self._keep or [()]), self._below(folder, self._drop)
        rules = []
        if () not in keep:
            rules += ["*", "!*/"]
            for path in sorted("/".join(map(_widen, glob)) for glob in keep):
                rules += [f"!/{path}", f"!/{path}/**"]
        exact = [glob for glob in drop if glob and glob == tuple(map(_widen, glob))]
        rules += [f"/{'/'.join(glob)}" for glob in exact]
        return "".join(f"{rule}\n" for rule in rules)

    def as_pathspecs(self, folder: Path) -> list[str]:
        """git's patterns for at least what `select` keeps of `folder`, and its submodules."""
        keep = self._below(folder, self._keep or [()])
        if () in keep or len(keep) > 10:  # git would try each on every file
            return []
        names = sorted({_widen(glob[-1]).lstrip("*") for glob in keep})
        return ["*/", *(f"*{name}{end}" for name in names for end in ("", "/*"))]

    def _below(self, folder: Path, globs: list[_Glob]) -> set[_Glob]:
        return reduce(_descend, folder.relative_to(self._ctx.workspace).parts, set(globs))

    def note_unmatched(self, part: PartBuilder) -> None:
        where = f"Globs start at {str(self._ctx.workspace)!r}"
        for glob in self._outside:
            part.note("clipped", f"The glob {glob!r} starts outside the workspace. {where}.")
        if (self._keep or self._drop) and not self._admitted_any and not part.broken:
            advice = f"{where}, and admit no ignored file: name such a file in paths."
            part.note("clipped", f"The globs admit no file, so nothing was searched. {advice}")


def _escape_glob(path: str) -> str:
    return re.sub(r"[*?\[\]{}\\]", r"\\\g<0>", path)


def _widen(name: str) -> str:
    """Puts "*" wherever two dialects of globs might disagree, such as on a class or a final dot."""
    wide = re.sub(r"(\[.*\]|\.$|[^\w.-])+", "*", name, flags=re.ASCII | re.DOTALL)
    return name if name == "**" else wide


def _descend(globs: set[_Glob], name: str) -> set[_Glob]:
    """What is left of the globs below the folder `name`. An empty one matches all that is there."""
    left = set()
    for glob in globs:
        while glob[:1] == ("**",):
            left.add(glob)
            glob = glob[1:]
        if not glob or fnmatch.fnmatchcase(name, glob[0]):
            left.add(glob[1:])
    return left


class _GlobMatcher:
    """Works out once for each folder which of its names match, so that a file costs one regex."""

    def __init__(self, globs: list[_Glob]) -> None:
        self._globs = set(globs)
        self._by_folder: dict[bytes, re.Pattern[str]] = {}

    def matches(self, path: bytes) -> bool:
        folder, _, name = path.rpartition(b"/")
        pattern = self._by_folder.get(folder) or self._compile(folder)
        return pattern.match(name.decode("utf-8", "surrogateescape")) is not None

    def _compile(self, folder: bytes) -> re.Pattern[str]:
        trio.from_thread.check_cancelled()
        globs = reduce(_descend, filter(None, os.fsdecode(folder).split("/")), self._globs)
        names = {glob[-1] if glob else "*" for glob in globs if set(glob[:-1]) <= {"**"}}
        pattern = re.compile("|".join(map(fnmatch.translate, sorted(names))) or "(?!)")
        self._by_folder[folder] = pattern
        return pattern


async def _select(job: _Job, folder: Path, files: list[bytes]) -> list[bytes]:
    return await trio.to_thread.run_sync(job.globs.select, folder, files)


class _Ripgrep:
    def __init__(self, job: _Job) -> None:
        self._job = job

    async def candidates(self, folder: Path, rules: _Rules) -> list[bytes] | None:
        """`None` if the ignore files leave nothing of the folder, whatever the globs."""
        job = self._job
        walk = ["rg", "--no-config", "--null", "--hidden", "--glob=!.git", "--no-ignore-messages"]
        walk += {"all": [], "own": ["--no-ignore-parent"], "none": ["--no-ignore"]}[rules]
        # In a repository this option would bring in the ignore files of the folders above it.
        if not _in_repository(folder):
            walk.append("--no-require-git")
        narrowed = walk
        if ignored := job.globs.as_ignore_file(folder):
            # Not by --glob, which would bring in ignored files.
            (job.scratch / "globs").write_text(ignored)
            narrowed = [*walk, f"--ignore-file={job.scratch / 'globs'}"]

        sample, is_large = await self._sample(folder, narrowed)
        if not sample and not is_large:
            if not ignored:
                return None
            unfiltered, is_cut_short = await self._sample(folder, walk)
            return [] if unfiltered or is_cut_short else None
        admitted = await _select(job, folder, sample)
        if not is_large:
            return admitted
        screened = await self._screen(folder, narrowed)
        if screened is not None and (admitted or screened):
            return screened
        # The whole list replaces a screen that failed, or tells whether the globs admit any file.
        listing = await _run(job.ctx, job.part, folder, *narrowed, "--files", limit=_LISTING_BYTES)
        admitted = await _select(job, folder, _names(job.part, listing))
        return admitted if screened is None else screened

    async def _sample(self, folder: Path, walk: list[str]) -> tuple[list[bytes], bool]:
        """The first files of a walk, and whether there may be more.

        Error messages count towards the same limit, so there may be more even if there are none.
        """
        step = PartBuilder()
        output = await _run(
            self._job.ctx, step, folder, *walk, "--files", limit=_SMALL_LISTING_BYTES
        )
        names = _names(step, output)
        size = step.result.stdout_bytes + step.result.stderr_bytes if step.result else 0
        if size <= _SMALL_LISTING_BYTES:
            _pass_on(step, self._job.part)
        return names, size > _SMALL_LISTING_BYTES

    async def _screen(self, folder: Path, walk: list[str]) -> list[bytes] | None:
        """The admitted files that match, or that need a closer look. `None` if it failed."""
        job = self._job
        # A NUL is there to end the reading of a binary file early.
        if job.needs_utf8:  # ripgrep obeys a byte order mark, and makes bad bytes U+FFFD
            encoding, doubtful = "utf-8", rf"[\x00\x{{fffd}}{job.other_accents}]"
        else:
            encoding, doubtful = "none", r"(?-u:\x00|\xFF\xFE|\xFE\xFF)"
            doubtful += r"|\x{feff}" if job.is_anchored else ""
        query = job.query if job.regex else _escape_regex(job.query)
        argv = [*walk, "--files-with-matches", "--text", "--crlf", f"--encoding={encoding}"]
        argv += [] if job.case_sensitive else ["--ignore-case"]
        argv += ["--no-mmap", "--regexp", doubtful, "--regexp", query, "./"]
        step = PartBuilder()
        # Not --max-filesize, which passes over a file in silence.
        output = await _run(
            job.ctx, step, folder, *argv, limit=_LISTING_BYTES, max_memory=2 * _MOST_SEARCHED_BYTES
        )
        names = [name.removeprefix(b"./") for name in _names(step, output)]
        if step.broken:
            if not (step.result and step.result.code == 2 and b"(os error" in step.result.stderr):
                return None
            _pass_on(step, job.part)  # it finished, but could not read some files
        return await _select(job, folder, names)

    async def check(self, part: PartBuilder, empty: Path) -> None:
        grep = partial(self._grep, folder=empty.parent, files=[os.fsencode(empty.name)])
        query, probe = self._job.query, PartBuilder()
        await grep(part, query=query)
        if ")" in query and not part.broken:
            # A newer ripgrep puts the pattern in brackets, which would balance "a)(b".
            await grep(probe, query=")(")
            if not probe.broken:
                await grep(part, query=f"){query}(")

    async def match(self, folder: Path, files: list[bytes]) -> _Found:
        step = PartBuilder()
        output = await self._grep(step, folder, files, self._job.query)
        found = await trio.to_thread.run_sync(self._parse, step, output)
        await trio.to_thread.run_sync(_settle, self._job, step, found, found.lines)
        return found

    async def _grep(self, part: PartBuilder, folder: Path, files: list[bytes], query: str) -> bytes:
        job = self._job
        argv = ["rg", "--no-config", "--json", "--text", "--crlf", "--encoding=none", "--no-mmap"]
        argv += ["--threads=1", f"--max-count={job.max_matches + 1}"]
        argv += [f"--context={job.context_lines}"]
        argv += [] if job.regex else ["--fixed-strings"]
        argv += [] if job.case_sensitive else ["--ignore-case"]
        names = [f"./{os.fsdecode(file)}" for file in files]  # or "-" would be the standard input
        return await _run(job.ctx, part, folder, *argv, "--regexp", query, "--", *names)

    def _parse(self, part: PartBuilder, output: bytes) -> _Found:
        found = _Found()
        for (line,) in part.split(output):
            try:
                self._add(json.loads(line), found)
            except (ValueError, LookupError, TypeError):
                part.note("failed", "rg printed a line that is not its JSON. Check what `rg` runs.")
        return found

    def _add(self, message: Any, found: _Found) -> None:
        def raw(data: Any) -> bytes:
            return str(data["text"]).encode() if "text" in data else base64.b64decode(data["bytes"])

        if message["type"] in ("match", "context"):
            data = message["data"]
            place = raw(data["path"]).removeprefix(b"./"), int(data["line_number"])
            found.lines[place] = raw(data["lines"]).removesuffix(b"\n")
            if message["type"] == "match":
                first = next(iter(data["submatches"]), {"start": 0, "end": 0})
                found.spans[place] = int(first["start"]), int(first["end"])


class _GitGrep:
    def __init__(self, job: _Job) -> None:
        self._job = job

    async def candidates(self, folder: Path, rules: _Rules) -> list[bytes] | None:
        """`None` if the ignore files leave nothing of the folder, whatever the globs."""
        listed = await self._files(folder, rules, narrow=True)
        if not listed:
            narrowed = self._job.globs.as_pathspecs(folder)
            return [] if narrowed and await self._files(folder, rules, narrow=False) else None
        kept: list[bytes] = []
        starts = iter(range(0, len(listed), _FILES_IN_A_SCREEN))

        async def work(index: Path) -> None:
            for start in starts:
                files = await _select(self._job, folder, listed[start : start + _FILES_IN_A_SCREEN])
                kept.extend(await self._narrow(files, index))

        # Only the grep itself uses every core, so the next files are prepared while it runs.
        async with trio.open_nursery() as nursery:
            for name in ("index-1", "index-2", "index-3"):
                nursery.start_soon(work, self._job.scratch / name)
        return kept

    async def _narrow(self, files: list[bytes], index: Path) -> list[bytes]:
        if len(files) <= _FILES_AT_ONCE:
            return files
        if (screened := await self._screen(files, index)) is not None:
            return screened
        # Asking first which files git can load would slow down every search.
        loadable, others = await trio.to_thread.run_sync(self._by_loadable, files)
        screened = await self._screen(loadable, index) if others and loadable else None
        return files if screened is None else screened + others

    def _by_loadable(self, files: list[bytes]) -> tuple[list[bytes], list[bytes]]:
        root = bytes(self._job.ctx.workspace) + b"/"
        loadable: list[bytes] = []
        others: list[bytes] = []
        for name in files:
            trio.from_thread.check_cancelled()
            path = root + name
            try:
                can = os.lstat(path).st_size < _MOST_SEARCHED_BYTES and os.access(path, os.R_OK)
            except OSError:
                can = False
            (loadable if can else others).append(name)
        return loadable, others

    async def _screen(self, files: list[bytes], index: Path) -> list[bytes] | None:
        """The files that match, or that need a closer look. `None` if it failed.

        They are put in a scratch index, since git grep compares each file with each path argument.
        """
        job, step = self._job, PartBuilder()
        variables = _lend(job, job.ctx.workspace) | {
            "GIT_INDEX_FILE": str(index),
            "GIT_ALLOC_LIMIT": str(_MOST_SEARCHED_BYTES),  # fail rather than load a huge file
            # Writing an index would run the hooks that are defined in the configuration.
            "GIT_CONFIG_GLOBAL": os.devnull,
            "GIT_CONFIG_NOSYSTEM": "1",
        }
        git = partial(_run, job.ctx, step, job.ctx.workspace, *_GIT, variables=variables)
        index.unlink(missing_ok=True)
        entry = b"100644 " + b"1" * 40 + b"\t"  # the hash is never looked up
        entries = entry + (b"\0" + entry).join(files) + b"\0"
        await git("update-index", "-z", "--index-info", input=entries)
        if step.broken or not step.result or step.result.stderr:
            return None
        argv = ["grep", "--files-with-matches", "--text", "-z", *self._screen_patterns()]
        argv += [] if job.case_sensitive else ["--ignore-case"]
        names = _names(step, await git(*argv, limit=_LISTING_BYTES))
        return None if step.broken or not step.result or step.result.stderr else names

    def _screen_patterns(self) -> list[str]:
        # No class matches a byte that is not UTF-8, so such a byte ends a run of characters early.
        job = self._job
        # Either code point also keeps the pattern from compiling in a git that reads only bytes.
        mark = r"\x{feff}" if job.is_anchored else r"\x{ffff}"
        if job.needs_utf8:
            doubtful = rf"\A(?:[\x01-\x7f]++|[^\x00-\x7f{mark}{job.other_accents}])*+(?!\z)"
        else:  # only a byte order mark matters
            doubtful = rf"\A(?![^\x00{mark}]|\z)"
        if not job.regex:
            return ["-P", "-e", doubtful, "-e", _escape_regex(job.query)]
        # git is faster if it may try the pattern on the whole file first. That could miss a line if
        # the pattern has a look-around, a negated class, a possessive repeat or an unusual escape.
        if re.search(r"\((?:\*|\?(?!:|i\)))|\[:?\^|[+*?}]\+|\\[^\WbdsSw]|\r", job.query):
            return ["-e", doubtful, *self._pattern()]
        return ["-P", "-e", doubtful, "-e", self._perl_pattern()]

    async def _files(self, folder: Path, rules: _Rules, narrow: bool) -> list[bytes]:
        job = self._job
        variables = (await _probe(job, folder))[1] if rules == "all" else _lend(job, folder)
        # With no index all files are "others", and a submodule is a name that ends in a slash.
        variables["GIT_INDEX_FILE"] = str(job.scratch / "no-index")
        argv = [*_GIT, "ls-files", "-z", "--others"]
        argv += [] if rules == "none" else ["--exclude-standard"]
        argv += ["--", *job.globs.as_pathspecs(folder)] if narrow else []
        listing = await _run(
            job.ctx, job.part, folder, *argv, limit=_LISTING_BYTES, variables=variables
        )
        files = _names(job.part, listing)
        for nested in [name for name in files if name.endswith(b"/")] if b"/\0" in listing else []:
            files.remove(nested)
            if nested != b"./":
                below = folder / os.fsdecode(nested)
                names = await self._files(below, "none" if rules == "none" else "all", narrow)
                files += [nested + name for name in names]
        return files

    async def check(self, part: PartBuilder, empty: Path) -> None:
        # As it was given, since the brackets that `_pattern` adds could balance it.
        await self._grep(part, empty.parent, [os.fsencode(empty.name)], "-Pe", self._job.query)

    async def match(self, folder: Path, files: list[bytes]) -> _Found:
        # One run cannot tell a match's start, its end and its context, so each has its own.
        job = self._job
        found = _Found()

        async def run(files: list[bytes], parse: _Parser, *how: str) -> None:
            step = PartBuilder()
            output = await self._grep(step, folder, files, *how, *self._pattern())
            places = await trio.to_thread.run_sync(list, parse(step, output, found))
            await trio.to_thread.run_sync(_settle, job, step, found, places)

        await run(files, self._add_starts, "--column")
        shown = await trio.to_thread.run_sync(heapq.nsmallest, job.max_matches, found.spans)
        if wanted := sorted({path for path, _ in shown}):
            await run(wanted, self._add_ends, "--no-column", "--only-matching")
            if job.context_lines:
                await run(wanted, self._add_context, "--no-column", f"-C{job.context_lines}")
        return found

    def _pattern(self) -> list[str]:
        query = self._job.query
        if not self._job.regex:
            if r"\E" in query:  # git would put it between PCRE's \Q and \E, and so end the quoting
                return ["-Ge", re.sub(r"[.*^$\\\[]", r"\\\g<0>", query)]
            return ["-Fe", query]
        # The parentheses keep git from first trying the whole file at once, where a look-around
        # would see the next line.
        return ["-P", "(", "-e", self._perl_pattern(), ")"]

    def _perl_pattern(self) -> str:
        query = self._job.query
        if not re.search(r"\r|\\r|\\x0[dD]", query):  # unless it is asked for, a CR is no match
            query = rf"(?:{query}\E)(?<!\r)"
        return f"(*ANYCRLF)(*UCP){query}"  # these let `$` match before a CR, and `\w` match "é"

    async def _grep(self, part: PartBuilder, folder: Path, files: list[bytes], *how: str) -> bytes:
        job = self._job
        argv = [*_GIT, "--literal-pathspecs", "grep", "--no-index", "--threads=1", "--text", "-zn"]
        argv += ["--no-color", "--no-textconv", "--no-full-name", "--no-recurse-submodules"]
        argv += [] if job.case_sensitive else ["--ignore-case"]
        argv += [*how, "--", *map(os.fsdecode, files)]
        return await _run(job.ctx, part, folder, *argv, variables={"GIT_DIR": os.devnull})

    def _add_starts(self, part: PartBuilder, output: bytes, found: _Found) -> Iterator[_Place]:
        for path, number, column, text in part.split(
            output, rb"([^\0]+)\0(\d{1,18})\0(\d{1,18})\0([^\n]*)\n"
        ):
            place = path, int(number)
            found.lines[place] = text
            found.spans[place] = int(column) - 1, int(column) - 1
            yield place

    def _add_ends(self, part: PartBuilder, output: bytes, found: _Found) -> Iterator[_Place]:
        for path, number, text in part.split(output, rb"([^\0]+)\0(\d{1,18})\0([^\n]*)\n"):
            place = path, int(number)
            span = found.spans.get(place)
            if span and span[0] == span[1]:
                found.spans[place] = span[0], span[0] + len(text)
            yield place

    def _add_context(self, part: PartBuilder, output: bytes, found: _Found) -> Iterator[_Place]:
        previous = None
        for path, number, text in part.split(output, rb"([^\0]+)\0(\d{1,18})\0([^\n]*)\n"):
            if previous not in (None, (path, int(number) - 1)):
                path = path.removeprefix(b"--\n")  # the line between two groups
            previous = path, int(number)
            found.lines.setdefault(previous, text)
            yield previous


_Engine = _Ripgrep | _GitGrep
_Parser = Callable[[PartBuilder, bytes, _Found], Iterator[_Place]]


def _settle(job: _Job, step: PartBuilder, found: _Found, read: Iterable[_Place]) -> None:
    """Notes what one run lost. An overflow after all that will be shown has lost nothing."""
    if step.state == "host_limited" and len(found.spans) > job.max_matches:
        path, number = max(heapq.nsmallest(job.max_matches, found.spans), default=(b"", 0))
        if any(place >= (path, number + job.context_lines) for place in read):
            return
    _pass_on(step, job.part)


def _pass_on(step: PartBuilder, part: PartBuilder) -> None:
    if detail := step.build(None).detail:
        part.note(step.state, detail)


def _escape_regex(text: str) -> str:
    """For both engines. `re.escape` also escapes a space, which ripgrep 13 refuses."""
    return re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", text)


def _in_repository(folder: Path) -> bool:
    return any(os.path.exists(level / ".git") for level in (folder, *folder.parents))


def _lend(job: _Job, folder: Path) -> dict[str, str]:
    """The variables that make `folder` the root of an empty repository."""
    lent = job.scratch / "lent.git"
    if not lent.exists():  # not by `git init`, which runs the user's reference-transaction hook
        (lent / "objects").mkdir(parents=True)
        (lent / "refs").mkdir()
        (lent / "HEAD").write_text("ref: refs/heads/main\n")
    return {"GIT_DIR": str(lent), "GIT_WORK_TREE": str(folder)}


async def _probe(job: _Job, folder: Path) -> tuple[bool, dict[str, str]]:
    """Whether git ignores the folder itself, and the variables under which git can list it."""
    variables: dict[str, str] = {}
    while True:
        top = os.path.exists(folder / ".git") or bool(variables and folder == job.ctx.workspace)
        probe = PartBuilder()
        # By its name, since "." would also fit a rule for its content, such as "folder/*".
        argv = (*_GIT, "check-ignore", "--no-index", "." if top else f"../{folder.name}")
        ignored = await _run(job.ctx, probe, folder, *argv, variables=variables)
        if not probe.broken:
            return bool(ignored) and not top, variables
        if variables or not _found_no_repository(probe):
            return False, _lend(job, folder)
        variables = _lend(job, job.ctx.workspace)


async def _listing(job: _Job, engine: _Engine, folder: Path) -> list[bytes]:
    """A folder that was asked for is searched although it, or all that it holds, is ignored."""
    named = folder != job.ctx.workspace
    tries: list[_Rules] = ["all"]
    if not os.path.exists(folder / ".git") and (named or _in_repository(folder)):
        ignored, _ = await _probe(job, folder)
        tries = ["own"] if ignored else ["all", "own"]
    if named:
        tries.append("none")
    for rules in tries:
        files = await engine.candidates(folder, rules)
        if files is not None or job.part.broken:
            return files or []
    return []


def _names(part: PartBuilder, listing: bytes) -> list[bytes]:
    *names, rest = listing.split(b"\0")  # many times faster than `part.split`
    if rest:
        part.note(part.state if part.broken else "failed", "A name that was cut short was dropped.")
    return list(filter(None, names))


async def _check_pattern(job: _Job, engine: _Engine) -> None:
    (job.scratch / "empty").touch()
    part = PartBuilder()
    await engine.check(part, job.scratch / "empty")
    if part.result and part.result.code in (2, 128):
        said = part.result.stderr.decode(errors="replace").strip()
        message = f"The pattern is not valid. Mend it, or set regex to false.\n{said[-1000:]}"
        raise SupervisorError("INVALID_ARGUMENT", message)


async def _candidates(job: _Job, engine: _Engine, roots: list[Path]) -> list[bytes]:
    """Sorted, and relative to the workspace."""
    files: list[bytes] = []
    for root in roots:
        if root.is_dir():
            files += await _listing(job, engine, root)
        else:
            job.named.add(bytes(root.relative_to(job.ctx.workspace)))
    files += await _select(job, job.ctx.workspace, list(job.named))
    job.globs.note_unmatched(job.part)
    return await trio.to_thread.run_sync(sorted, dict.fromkeys(files))


def _triage(job: _Job, files: list[bytes], copies: Path) -> tuple[list[bytes], list[bytes]]:
    """The text files to search in place, and those that had a mark and now have a UTF-8 copy."""
    plain, copied = [], []
    root = bytes(job.ctx.workspace) + b"/"
    for name in files:
        trio.from_thread.check_cancelled()
        relative = os.fsdecode(name)
        try:
            facts = os.lstat(root + name)
            if not stat.S_ISREG(facts.st_mode):
                continue
            with _open(root + name) as file:
                head = file.read(_SNIFFED_BYTES)
                encoding = _encoding(head)
                if encoding == "utf-8" and b"\0" in head:
                    if name in job.named:
                        job.part.note("clipped", f"{relative!r} is binary, and was not searched.")
                    continue
                if facts.st_size > _MOST_SEARCHED_BYTES:
                    job.part.note("clipped", f"{relative!r} is over 128 MiB, and was not searched.")
                    continue
                if job.needs_utf8:
                    _check_comparable(job, relative, partial(_chunks, file, encoding))
                if encoding == "utf-8":
                    plain.append(name)
                else:
                    (copies / relative).parent.mkdir(parents=True, exist_ok=True)
                    with (copies / relative).open("wb") as copy:
                        copy.writelines(_chunks(file, encoding))
                    copied.append(name)
        except FileNotFoundError:
            continue
        except OSError as error:
            job.part.note("failed", f"Cannot search {relative!r}: {error.strerror}.")
    return plain, copied


def _check_comparable(job: _Job, name: str, chunks: Callable[[], Iterator[bytes]]) -> None:
    """Records a file in which the engine could miss the query, since it compares UTF-8 bytes."""
    fold = str if job.case_sensitive else str.lower
    pieces = [fold(piece) for piece in job.accented]
    text, respelled = "", False
    try:
        for more in codecs.iterdecode(chunks(), "utf-8"):
            if pieces and not respelled:
                text = text[-4 * len(job.query) :] + fold(more)  # a match may span two chunks
                composed = _compose(text)
                respelled = any(composed.count(_compose(p)) > text.count(p) for p in pieces)
    except UnicodeDecodeError:
        if _may_hide_a_match(job, chunks()):
            job.not_utf8.append(name)
    if respelled:
        job.respelled.append(name)


def _may_hide_a_match(job: _Job, chunks: Iterator[bytes]) -> bool:
    """Whether a line that is not UTF-8 has all the ASCII words that a match needs."""
    unfinished = ""
    for text in itertools.chain(codecs.iterdecode(chunks, "utf-8", "replace"), ["\n"]):
        *lines, unfinished = (unfinished + text.lower()).split("\n")
        if len(unfinished) > _MIB:  # too long to hold in memory
            return True
        for line in lines:
            if "\ufffd" in line and any(
                all(word in line for word in words) for words in job.required_words
            ):
                return True
    return False


def _note_not_compared(job: _Job) -> None:
    def listed(names: list[str]) -> str:
        more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
        return ", ".join(map(repr, names[:_NAMES_SHOWN])) + more

    if job.not_utf8:
        job.part.note(
            "lossy",
            f"Bytes that are not UTF-8 could not be compared with the query, in "
            f"{listed(job.not_utf8)}. Plain ASCII text can be found in any such file.",
        )
    if job.respelled:
        other = _compose(job.query) if job.query != _compose(job.query) else _decompose(job.query)
        job.part.note(
            "lossy",
            f"Accents that are composed differently from the query's could not be compared with "
            f"it, in {listed(job.respelled)}. Search also for {other!a}.",
        )


async def _find(job: _Job, engine: _Engine, files: list[bytes]) -> _Found:
    """Goes through the files only until there is one match more than was asked for."""
    found = _Found()
    copies = job.scratch / "copies"
    for first in range(0, len(files), _FILES_AT_ONCE):
        batch = files[first : first + _FILES_AT_ONCE]
        plain, copied = await trio.to_thread.run_sync(_triage, job, batch, copies)
        for folder, names in ((job.ctx.workspace, plain), (copies, copied)):
            if names:
                more = await engine.match(folder, names)
                found.lines |= more.lines
                found.spans |= more.spans
        if copied:
            await trio.to_thread.run_sync(shutil.rmtree, copies)
        if len(found.spans) > job.max_matches:
            break
    _note_not_compared(job)
    return found


def _matches(job: _Job, found: _Found) -> list[Match]:
    part = job.part
    matches = []
    room = _MOST_TEXT_BYTES
    for path, number in part.clip(sorted(found.spans), job.max_matches, "max_matches"):
        start, end = found.spans[path, number]
        around = range(number - job.context_lines, number + job.context_lines + 1)
        numbers = [n for n in around if (path, n) in found.lines]
        lines = [found.lines[path, n].removesuffix(b"\r") for n in numbers]
        own = numbers.index(number)
        line = lines[own]
        start, end = min(start, len(line)), min(end, len(line))
        clipped = any(len(text) > _LINE_BYTES for text in lines)
        text_start = 0
        if end > _LINE_BYTES:
            text_start = max(0, start - _LINE_BYTES // 10)
            while text_start < start and line[text_start] & 0xC0 == 0x80:  # inside a character
                text_start += 1
            lines[own] = line[text_start:]
        if clipped:
            part.note("clipped", f"Of a line, at most {_LINE_BYTES} bytes are shown.")
            lines = [PartBuilder().clip_text(text, _LINE_BYTES, "a line") for text in lines]
        room -= len(path) + len(lines) + sum(map(len, lines))
        if room < 0:
            part.note("clipped", "The matches hold more than 2 MiB of text. Ask for less.")
            break
        (name, *texts), lossy = part.decode(path, *lines)
        before, text, after = texts[:own], texts[own], texts[own + 1 :]
        matches.append(
            Match(name, number, text, start, end, text_start, before, after, clipped, lossy)
        )
    return matches
