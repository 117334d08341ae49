"""Looks around the workspace: what is in a folder, where a text occurs, what a file says."""

import base64
import codecs
import fnmatch
import heapq
import json
import os
import re
import shutil
import stat
import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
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
_SECONDS = 30

_GIT = ("git", "--no-pager", "-c", "core.fsmonitor=")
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
    target = _existing(ctx, path)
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
    out. `context_lines` fills each match's `before` and `after`.

    `matches` is {state, value, detail}. Only the state "complete" means that nothing is missing or
    replaced, so only then does an empty list show that there is no match; otherwise read `detail`.
    """
    _check_range("context_lines", context_lines, 0, 100)
    _check_range("max_matches", max_matches, 0, _MOST_RECORDS)
    if not query or "\n" in query or "\0" in query:
        raise SupervisorError("INVALID_ARGUMENT", "The query must be one line of text, not empty.")
    roots = [_existing(ctx, path) for path in paths or ["."]]
    if any(".git" in root.relative_to(ctx.workspace).parts for root in roots):
        raise SupervisorError("INVALID_ARGUMENT", ".git is not searched. Use read for its files.")
    wanted = _Globs(globs or [])
    has_ripgrep = shutil.which("rg", path=ctx.env.get("PATH", os.defpath))
    with tempfile.TemporaryDirectory(prefix="repo_context-") as scratch:
        job = _Job(ctx, Path(scratch), query, regex, case_sensitive, context_lines, max_matches)
        engine = _Ripgrep(job) if has_ripgrep else _GitGrep(job)
        if regex:
            await _check_pattern(job, engine)
        found = await _find(job, engine, await _candidates(job, engine, roots, wanted))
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
    file = _existing(ctx, path)
    try:
        return await trio.to_thread.run_sync(_excerpt, file, start_line, end_line, max_bytes)
    except OSError as error:
        message = f"Cannot read {path!r}: {error.strerror}."
        raise SupervisorError("INVALID_ARGUMENT", message) from None


def _check_range(name: str, value: int, least: int, most: int) -> None:
    if not least <= value <= most:
        message = f"{name} must be from {least} to {most}, not {value}."
        raise SupervisorError("INVALID_ARGUMENT", message)


def _existing(ctx: Context, path: str) -> Path:
    resolved = ctx.path(path)
    try:
        mode = resolved.stat().st_mode
    except OSError as error:
        message = f"Cannot find {path!r}: {error.strerror}. Paths start at {str(ctx.workspace)!r}."
        raise SupervisorError("NOT_FOUND", message) from None
    if not (stat.S_ISREG(mode) or stat.S_ISDIR(mode)):
        message = f"{path!r} is a pipe, a socket or a device. Name a regular file or a folder."
        raise SupervisorError("INVALID_ARGUMENT", message)
    return resolved


async def _run(
    ctx: Context,
    part: PartBuilder,
    folder: Path,
    *argv: str,
    limit: int = _HOST_BYTES,
    **variables: str,
) -> bytes:
    """For all the commands here, the exit code 1 with no complaint means "there is none"."""
    inherited = [n for n in ctx.env if n.startswith("GIT_") and n not in _KEPT_VARIABLES]
    env = dict.fromkeys(inherited) | _VARIABLES | variables
    output = await part.run(
        ctx, argv, ok_codes=(0, 1), cwd=folder, env=env, timeout=_SECONDS, max_bytes=limit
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


def _open(path: Path) -> BinaryIO:
    if not stat.S_ISREG(path.lstat().st_mode):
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


# search. An engine lists a folder by its ignore files, and matches lines in the files that it is
# given. All else is decided here, so both engines agree and no file is passed over in silence.


@dataclass(frozen=True)
class _Job:
    ctx: Context
    scratch: Path
    query: str
    regex: bool
    case_sensitive: bool
    context_lines: int
    max_matches: int
    part: PartBuilder = field(default_factory=PartBuilder)
    named: set[bytes] = field(default_factory=set)  # the files that were asked for by name


@dataclass
class _Found:
    lines: dict[_Place, bytes] = field(default_factory=dict)
    spans: dict[_Place, tuple[int, int]] = field(default_factory=dict)


class _Globs:
    """As in an ignore file, one with no slash matches at any depth, and a folder's its content."""

    def __init__(self, globs: list[str]) -> None:
        self._keep: list[list[str]] = []
        self._drop: list[list[str]] = []
        for glob in globs:
            self._add(self._drop if glob.startswith("!") else self._keep, glob.removeprefix("!"))

    def _add(self, patterns: list[list[str]], glob: str) -> None:
        if len(patterns) >= 1000 or not 0 < len(glob) <= _GLOB_CHARACTERS:
            message = f"Give up to 1000 globs, each of 1 to {_GLOB_CHARACTERS} characters."
            raise SupervisorError("INVALID_ARGUMENT", message)
        if braces := re.search(r"(?<!\\)\{([^{}]*)\}", glob):
            choices = braces[1].split(",")
            if len(choices) == 1:  # "*.{py}", or a name that has braces in it
                choices.append(rf"\{{{braces[1]}\}}")
            for choice in choices:
                self._add(patterns, glob[: braces.start()] + choice + glob[braces.end() :])
        else:
            anchored = glob if "/" in glob.rstrip("/") else f"**/{glob}"
            anchored += "*" if glob.endswith("/") else ""  # only a folder has something in it
            anchored = re.sub(r"\\(.)|\[\^?(.[^\]]*\])", self._for_fnmatch, anchored)
            anchored = re.sub(r"(?<![^/])(\*\*/)+", "**/", anchored)  # each multiplies the work
            patterns.append([name for name in anchored.split("/") if name not in ("", ".")])

    def _for_fnmatch(self, piece: re.Match[str]) -> str:
        """It knows neither a backslash nor `[^a]`."""
        if piece[1]:
            return f"[{piece[1]}]" if piece[1] in "*?[" else piece[1]
        return f"[!{piece[2]}" if piece[0].startswith("[^") else piece[0]

    def _fits(self, pattern: list[str], names: list[str]) -> bool:
        if not pattern or not names:
            return not pattern
        if pattern[0] == "**":
            return any(self._fits(pattern[1:], names[skip:]) for skip in range(len(names)))
        return fnmatch.fnmatchcase(names[0], pattern[0]) and self._fits(pattern[1:], names[1:])

    def admit(self, path: bytes) -> bool:
        names = os.fsdecode(path).split("/")
        kept = not self._keep or any(self._fits(pattern, names) for pattern in self._keep)
        return kept and not any(self._fits(pattern, names) for pattern in self._drop)


class _Ripgrep:
    def __init__(self, job: _Job) -> None:
        self._job = job

    async def files(self, folder: Path, rules: _Rules) -> list[bytes]:
        job = self._job
        argv = ["rg", "--no-config", "--files", "--null", "--hidden", "--glob=!.git"]
        argv += {"all": [], "own": ["--no-ignore-parent"], "none": ["--no-ignore"]}[rules]
        # In a repository this option would bring in the ignore files of the folders above it.
        if not _in_repository(folder):
            argv.append("--no-require-git")
        listing = await _run(job.ctx, job.part, folder, *argv, limit=_LISTING_BYTES)
        return await trio.to_thread.run_sync(_names, job.part, listing)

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

    async def files(self, folder: Path, rules: _Rules) -> list[bytes]:
        job = self._job
        variables = (await _probe(job, folder))[1] if rules == "all" else await _lend(job, folder)
        # With no index all files are "others", and a submodule is a name that ends in a slash.
        variables["GIT_INDEX_FILE"] = str(job.scratch / "no-index")
        argv = [*_GIT, "ls-files", "-z", "--others"]
        argv += [] if rules == "none" else ["--exclude-standard"]
        listing = await _run(job.ctx, job.part, folder, *argv, limit=_LISTING_BYTES, **variables)
        files = await trio.to_thread.run_sync(_names, job.part, listing)
        for nested in [name for name in files if name.endswith(b"/")]:
            files.remove(nested)
            if nested != b"./":
                below = folder / os.fsdecode(nested)
                names = await self.files(below, "none" if rules == "none" else "all")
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
        if not re.search(r"\r|\\r|\\x0[dD]", query):  # unless it is asked for, a CR is no match
            query = rf"(?:{query}\E)(?<!\r)"
        # The prefixes let `$` match before a CR, and `\w` match "é". The parentheses keep git from
        # first trying the whole file at once, where a look-around would see the next line.
        return ["-P", "(", "-e", f"(*ANYCRLF)(*UCP){query}", ")"]

    async def _grep(self, part: PartBuilder, folder: Path, files: list[bytes], *how: str) -> bytes:
        job = self._job
        argv = [*_GIT, "--literal-pathspecs", "grep", "--no-index", "--threads=1", "--text", "-zn"]
        argv += ["--no-color", "--no-textconv", "--no-full-name", "--no-recurse-submodules"]
        argv += [] if job.case_sensitive else ["--ignore-case"]
        argv += [*how, "--", *map(os.fsdecode, files)]
        return await _run(job.ctx, part, folder, *argv, limit=_HOST_BYTES, GIT_DIR=os.devnull)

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
    if detail := step.build(None).detail:
        job.part.note(step.state, detail)


def _in_repository(folder: Path) -> bool:
    return any(os.path.exists(level / ".git") for level in (folder, *folder.parents))


async def _lend(job: _Job, folder: Path) -> dict[str, str]:
    """The variables that make `folder` the root of an empty repository."""
    lent = job.scratch / "lent.git"
    if not lent.exists():  # if this fails, so does the command that needs it
        await _run(
            job.ctx, PartBuilder(), folder, *_GIT, "init", "--bare", "--template=", str(lent)
        )
    return {"GIT_DIR": str(lent), "GIT_WORK_TREE": str(folder)}


async def _probe(job: _Job, folder: Path) -> tuple[bool, dict[str, str]]:
    """Whether git ignores the folder itself, and the variables under which git can list it."""
    variables: dict[str, str] = {}
    while True:
        top = os.path.exists(folder / ".git") or bool(variables and folder == job.ctx.workspace)
        probe = PartBuilder()
        # By its name, since "." would also fit a rule for its content, such as "folder/*".
        argv = (*_GIT, "check-ignore", "--no-index", "." if top else f"../{folder.name}")
        ignored = await _run(job.ctx, probe, folder, *argv, limit=_HOST_BYTES, **variables)
        if not probe.broken:
            return bool(ignored) and not top, variables
        if variables or not _found_no_repository(probe):
            return False, await _lend(job, folder)
        variables = await _lend(job, job.ctx.workspace)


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
        files = await engine.files(folder, rules)
        if files or job.part.broken:
            return files
    return []


def _names(part: PartBuilder, listing: bytes) -> list[bytes]:
    return [name for (name,) in part.split(listing, rb"([^\0]+)\0")]


async def _check_pattern(job: _Job, engine: _Engine) -> None:
    (job.scratch / "empty").touch()
    part = PartBuilder()
    await engine.check(part, job.scratch / "empty")
    if part.result and part.result.code in (2, 128):
        said = part.result.stderr.decode(errors="replace").strip()
        message = f"The pattern is not valid. Mend it, or set regex to false.\n{said[-1000:]}"
        raise SupervisorError("INVALID_ARGUMENT", message)


async def _candidates(job: _Job, engine: _Engine, roots: list[Path], globs: _Globs) -> list[bytes]:
    """Sorted, and relative to the workspace."""
    files: set[bytes] = set()

    def add(prefix: bytes, names: list[bytes]) -> None:
        for name in names:
            trio.from_thread.check_cancelled()
            if globs.admit(prefix + name):
                files.add(prefix + name)

    for root in roots:
        relative = bytes(root.relative_to(job.ctx.workspace))
        if root.is_dir():
            prefix = b"" if relative == b"." else relative + b"/"
            await trio.to_thread.run_sync(add, prefix, await _listing(job, engine, root))
        else:
            job.named.add(relative)
            await trio.to_thread.run_sync(add, b"", [relative])
    return await trio.to_thread.run_sync(sorted, files)


def _triage(job: _Job, files: list[bytes], copies: Path) -> tuple[list[bytes], list[bytes]]:
    """The text files to search in place, and those that had a mark and now have a UTF-8 copy."""
    plain, copied = [], []
    for name in files:
        trio.from_thread.check_cancelled()
        relative = os.fsdecode(name)
        path = job.ctx.workspace / relative
        try:
            if not stat.S_ISREG(path.lstat().st_mode):
                continue
            with _open(path) as file:
                head = file.read(_SNIFFED_BYTES)
                encoding = _encoding(head)
                if encoding == "utf-8" and b"\0" in head:
                    if name in job.named:
                        job.part.note("clipped", f"{relative!r} is binary, and was not searched.")
                elif os.fstat(file.fileno()).st_size > _MOST_SEARCHED_BYTES:
                    job.part.note("clipped", f"{relative!r} is over 128 MiB, and was not searched.")
                elif encoding == "utf-8":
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
