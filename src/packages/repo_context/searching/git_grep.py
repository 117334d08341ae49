"""The engine that is used if ripgrep is not installed."""

import heapq
import os
import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Final

import trio

from supervisor.sdk import PartBuilder

from .._shared.read_only import GIT
from ..commands import run_program, split_names
from .ignore_rules import IgnoreRules, as_empty_repository
from .listing import git_files
from .matches import Found, Place, note_losses
from .request import FILES_AT_ONCE, MOST_SEARCHED_BYTES, Search, escape_regex
from .scope import LISTING_BYTES

_FILES_IN_A_SCREEN = 12_500

_Parser = Callable[[PartBuilder, bytes, Found], Iterator[Place]]


class GitGrep:
    name: Final = "git grep"

    def __init__(self, search: Search) -> None:
        self._search = search

    async def candidates(self, folder: Path, rules: IgnoreRules) -> list[bytes] | None:
        """`None` if the ignore files leave nothing of the folder, whatever the globs."""
        listed = await git_files(self._search, folder, rules, narrow=True)
        if not listed:
            narrowed = self._search.globs.as_pathspecs(folder)
            has_any = narrowed and await git_files(self._search, folder, rules, narrow=False)
            return [] if has_any else None
        kept: list[bytes] = []
        starts = iter(range(0, len(listed), _FILES_IN_A_SCREEN))

        async def work(index: Path) -> None:
            for start in starts:
                files = await self._search.admitted(
                    folder, listed[start : start + _FILES_IN_A_SCREEN]
                )
                kept.extend(await self._narrow(files, index))

        # Only the grep itself uses every core, so the next files are prepared while it runs.
        async with trio.open_nursery() as nursery:
            for name in ("index-1", "index-2", "index-3"):
                nursery.start_soon(work, self._search.scratch / name)
        return kept

    async def _narrow(self, files: list[bytes], index: Path) -> list[bytes]:
        if len(files) <= FILES_AT_ONCE:
            return files
        if (screened := await self._screen(files, index)) is not None:
            return screened
        # A file that git cannot load fails the screen, so try again without such files. Checking
        # for them first would slow down every search.
        loadable, others = await trio.to_thread.run_sync(self._by_loadable, files)
        screened = await self._screen(loadable, index) if others and loadable else None
        return files if screened is None else screened + others

    def _by_loadable(self, files: list[bytes]) -> tuple[list[bytes], list[bytes]]:
        root = bytes(self._search.ctx.workspace) + b"/"
        loadable: list[bytes] = []
        others: list[bytes] = []
        for name in files:
            trio.from_thread.check_cancelled()
            path = root + name
            try:
                can = os.lstat(path).st_size < MOST_SEARCHED_BYTES and os.access(path, os.R_OK)
            except OSError:
                can = False
            (loadable if can else others).append(name)
        return loadable, others

    async def _screen(self, files: list[bytes], index: Path) -> list[bytes] | None:
        """The files that match, or that need a closer look. `None` if it failed.

        They are put in a scratch index, since git grep compares each file with each path argument.
        """
        search, step = self._search, PartBuilder()
        variables = as_empty_repository(search, search.ctx.workspace) | {
            "GIT_INDEX_FILE": str(index),
            "GIT_ALLOC_LIMIT": str(MOST_SEARCHED_BYTES),  # fail rather than load a huge file
            # Writing an index would run the hooks that are defined in the configuration.
            "GIT_CONFIG_GLOBAL": os.devnull,
            "GIT_CONFIG_NOSYSTEM": "1",
        }
        git = partial(
            run_program, search.ctx, step, search.ctx.workspace, *GIT, variables=variables
        )
        index.unlink(missing_ok=True)
        entry = b"100644 " + b"1" * 40 + b"\t"  # the hash is never looked up
        entries = entry + (b"\0" + entry).join(files) + b"\0"
        await git("update-index", "-z", "--index-info", input=entries)
        if step.broken or not step.result or step.result.stderr:
            return None
        argv = ["grep", "--files-with-matches", "--text", "-z", *self._screen_patterns()]
        argv += [] if search.case_sensitive else ["--ignore-case"]
        names = split_names(step, await git(*argv, limit=LISTING_BYTES))
        return None if step.broken or not step.result or step.result.stderr else names

    def _screen_patterns(self) -> list[str]:
        # No class matches a byte that is not UTF-8, so such a byte ends a run of characters early.
        search = self._search
        # Either code point also keeps the pattern from compiling in a git that reads only bytes.
        mark = r"\x{feff}" if search.is_anchored else r"\x{ffff}"
        if search.needs_utf8:
            doubtful = rf"\A(?:[\x01-\x7f]++|[^\x00-\x7f{mark}{search.other_accents}])*+(?!\z)"
        else:  # only a byte order mark matters
            doubtful = rf"\A(?![^\x00{mark}]|\z)"
        if not search.regex:
            return ["-P", "-e", doubtful, "-e", escape_regex(search.query)]
        # git is faster if it may try the pattern on the whole file first. That could miss a line if
        # the pattern has a look-around, a negated class, a possessive repeat or an unusual escape.
        if re.search(r"\((?:\*|\?(?!:|i\)))|\[:?\^|[+*?}]\+|\\[^\WbdsSw]|\r", search.query):
            return ["-e", doubtful, *self._pattern()]
        return ["-P", "-e", doubtful, "-e", self._perl_pattern()]

    async def check(self, part: PartBuilder, empty: Path) -> None:
        # Try the query as it was given, since the brackets that `_pattern` adds could balance it.
        await self._grep(part, empty.parent, [os.fsencode(empty.name)], "-Pe", self._search.query)

    async def match(self, folder: Path, files: list[bytes]) -> Found:
        # No single run of git grep gives a match's start, its end and its context, so it has three.
        search = self._search
        found = Found()

        async def run(files: list[bytes], parse: _Parser, *how: str) -> None:
            step = PartBuilder()
            output = await self._grep(step, folder, files, *how, *self._pattern())
            places = await trio.to_thread.run_sync(list, parse(step, output, found))
            await trio.to_thread.run_sync(note_losses, search, step, found, places)

        await run(files, self._add_starts, "--column")
        shown = await trio.to_thread.run_sync(heapq.nsmallest, search.max_matches, found.spans)
        if wanted := sorted({path for path, _ in shown}):
            await run(wanted, self._add_ends, "--no-column", "--only-matching")
            if search.context_lines:
                await run(wanted, self._add_context, "--no-column", f"-C{search.context_lines}")
        return found

    def _pattern(self) -> list[str]:
        query = self._search.query
        if not self._search.regex:
            if r"\E" in query:  # git would put it between PCRE's \Q and \E, and so end the quoting
                return ["-Ge", re.sub(r"[.*^$\\\[]", r"\\\g<0>", query)]
            return ["-Fe", query]
        # The parentheses keep git from first trying the whole file at once, where a look-around
        # would see the next line.
        return ["-P", "(", "-e", self._perl_pattern(), ")"]

    def _perl_pattern(self) -> str:
        query = self._search.query
        if not re.search(r"\r|\\r|\\x0[dD]", query):  # unless it is asked for, a CR is no match
            query = rf"(?:{query}\E)(?<!\r)"
        return f"(*ANYCRLF)(*UCP){query}"  # these let `$` match before a CR, and `\w` match "é"

    async def _grep(self, part: PartBuilder, folder: Path, files: list[bytes], *how: str) -> bytes:
        search = self._search
        argv = [*GIT, "--literal-pathspecs", "grep", "--no-index", "--threads=1", "--text", "-zn"]
        argv += ["--no-color", "--no-textconv", "--no-full-name", "--no-recurse-submodules"]
        argv += [] if search.case_sensitive else ["--ignore-case"]
        argv += [*how, "--", *map(os.fsdecode, files)]
        return await run_program(search.ctx, part, folder, *argv, variables={"GIT_DIR": os.devnull})

    def _add_starts(self, part: PartBuilder, output: bytes, found: Found) -> Iterator[Place]:
        for path, number, column, text in part.split(
            output, rb"([^\0]+)\0(\d{1,18})\0(\d{1,18})\0([^\n]*)\n"
        ):
            place = path, int(number)
            found.lines[place] = text
            found.spans[place] = int(column) - 1, int(column) - 1
            yield place

    def _add_ends(self, part: PartBuilder, output: bytes, found: Found) -> Iterator[Place]:
        for path, number, text in part.split(output, rb"([^\0]+)\0(\d{1,18})\0([^\n]*)\n"):
            place = path, int(number)
            span = found.spans.get(place)
            if span and span[0] == span[1]:
                found.spans[place] = span[0], span[0] + len(text)
            yield place

    def _add_context(self, part: PartBuilder, output: bytes, found: Found) -> Iterator[Place]:
        previous = None
        for path, number, text in part.split(output, rb"([^\0]+)\0(\d{1,18})\0([^\n]*)\n"):
            if previous not in (None, (path, int(number) - 1)):
                path = path.removeprefix(b"--\n")  # the line between two groups
            previous = path, int(number)
            found.lines.setdefault(previous, text)
            yield previous
