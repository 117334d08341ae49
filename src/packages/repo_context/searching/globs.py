"""The `globs` of a search.

They are matched here, in Python, so that they mean the same with either engine. To save work, an
engine is also given a looser form in its own dialect, which admits at least the same files.
"""

import fnmatch
import itertools
import os
import re
from collections.abc import Iterator
from functools import reduce
from pathlib import Path

import trio

from supervisor.errors import SupervisorError
from supervisor.sdk import Context, PartBuilder

_GLOB_CHARACTERS = 500

# A parsed glob has an fnmatch pattern, or "**", for each name in a path from the workspace.
_Glob = tuple[str, ...]


class Globs:
    """Decides which files a search admits.

    As in an ignore file, a glob with no slash matches at any depth, and one that matches a folder
    matches all that is in it.
    """

    def __init__(self, ctx: Context, globs: list[str]) -> None:
        self._ctx = ctx
        self._keep: list[_Glob] = []
        self._drop: list[_Glob] = []
        self._outside: list[str] = []
        self._admitted_any = False
        self._start = f"Globs start at {str(ctx.workspace)!r}"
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
        """Adds two readings of a glob: as it is written, and with its start resolved as a path."""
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
            # Resolve only as much as it takes to reach the workspace. Leaving out a symlink must
            # not leave out its target.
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
        """Rewrites a backslash escape or `[^a]`, neither of which fnmatch knows."""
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
        """An ignore file for ripgrep. It ignores only files that `select` would leave out."""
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
        """Pathspecs for git. They match all that `select` would keep, and every submodule."""
        keep = self._below(folder, self._keep or [()])
        if () in keep or len(keep) > 10:  # git would try each on every file
            return []
        names = sorted({_widen(glob[-1]).lstrip("*") for glob in keep})
        return ["*/", *(f"*{name}{end}" for name in names for end in ("", "/*"))]

    def _below(self, folder: Path, globs: list[_Glob]) -> set[_Glob]:
        return reduce(_descend, folder.relative_to(self._ctx.workspace).parts, set(globs))

    def note_outside(self, part: PartBuilder) -> None:
        for glob in self._outside:
            part.note("clipped", f"The glob {glob!r} starts outside the workspace. {self._start}.")

    def note_unmatched(self, part: PartBuilder) -> None:
        self.note_outside(part)
        if (self._keep or self._drop) and not self._admitted_any and not part.broken:
            advice = f"{self._start}, and admit no ignored file: name such a file in paths."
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
