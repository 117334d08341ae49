"""The engine that is used if `rg` is installed."""

import base64
import json
import os
from functools import partial
from pathlib import Path
from typing import Any, Final

import trio

from supervisor.sdk import PartBuilder

from ..commands import copy_notes, run_program, split_names
from .ignore_rules import IgnoreRules
from .listing import ripgrep_files, ripgrep_walk
from .matches import Found, note_losses
from .request import MOST_SEARCHED_BYTES, Search, escape_regex
from .scope import LISTING_BYTES

_SMALL_LISTING_BYTES = 16 * 1024  # a list this long has about one batch of names


class Ripgrep:
    name: Final = "ripgrep"

    def __init__(self, search: Search) -> None:
        self._search = search

    async def candidates(self, folder: Path, rules: IgnoreRules) -> list[bytes] | None:
        """`None` if the ignore files leave nothing of the folder, whatever the globs."""
        search = self._search
        narrowed = walk = ripgrep_walk(folder, rules)
        if ignored := search.globs.as_ignore_file(folder):
            # --glob would bring in ignored files, so the globs go in an ignore file.
            (search.scratch / "globs").write_text(ignored)
            narrowed = [*walk, f"--ignore-file={search.scratch / 'globs'}"]

        sample, is_large = await self._sample(folder, narrowed)
        if not sample and not is_large:
            if not ignored:
                return None
            unfiltered, is_cut_short = await self._sample(folder, walk)
            return [] if unfiltered or is_cut_short else None
        admitted = await search.admitted(folder, sample)
        if not is_large:
            return admitted
        screened = await self._screen(folder, narrowed)
        if screened is not None and (admitted or screened):
            return screened
        # The whole list replaces a screen that failed, or tells whether the globs admit any file.
        admitted = await search.admitted(folder, await ripgrep_files(search, folder, narrowed))
        return admitted if screened is None else screened

    async def _sample(self, folder: Path, walk: list[str]) -> tuple[list[bytes], bool]:
        """The first files of a walk, and whether there may be more.

        Error messages count towards the same limit, so there may be more even if there are none.
        """
        step = PartBuilder()
        output = await run_program(
            self._search.ctx, step, folder, *walk, "--files", limit=_SMALL_LISTING_BYTES
        )
        names = split_names(step, output)
        size = step.result.stdout_bytes + step.result.stderr_bytes if step.result else 0
        if size <= _SMALL_LISTING_BYTES:
            copy_notes(step, self._search.part)
        return names, size > _SMALL_LISTING_BYTES

    async def _screen(self, folder: Path, walk: list[str]) -> list[bytes] | None:
        """The admitted files that match, or that need a closer look. `None` if it failed."""
        search = self._search
        # The pattern matches a NUL so that ripgrep stops reading a binary file early.
        if search.needs_utf8:  # ripgrep obeys a byte order mark, and makes bad bytes U+FFFD
            encoding, doubtful = "utf-8", rf"[\x00\x{{fffd}}{search.other_accents}]"
        else:
            encoding, doubtful = "none", r"(?-u:\x00|\xFF\xFE|\xFE\xFF)"
            doubtful += r"|\x{feff}" if search.is_anchored else ""
        query = search.query if search.regex else escape_regex(search.query)
        argv = [*walk, "--files-with-matches", "--text", "--crlf", f"--encoding={encoding}"]
        argv += [] if search.case_sensitive else ["--ignore-case"]
        argv += ["--no-mmap", "--regexp", doubtful, "--regexp", query, "./"]
        step = PartBuilder()
        # Memory is limited instead of using --max-filesize, which skips a file in silence.
        output = await run_program(
            search.ctx, step, folder, *argv, limit=LISTING_BYTES, max_memory=2 * MOST_SEARCHED_BYTES
        )
        names = [name.removeprefix(b"./") for name in split_names(step, output)]
        if step.broken:
            if not (step.result and step.result.code == 2 and b"(os error" in step.result.stderr):
                return None
            copy_notes(step, search.part)  # it finished, but could not read some files
        return await search.admitted(folder, names)

    async def check(self, part: PartBuilder, empty: Path) -> None:
        grep = partial(self._grep, folder=empty.parent, files=[os.fsencode(empty.name)])
        query, probe = self._search.query, PartBuilder()
        await grep(part, query=query)
        if ")" in query and not part.broken:
            # A newer ripgrep puts the pattern in brackets, which would balance "a)(b".
            await grep(probe, query=")(")
            if not probe.broken:
                await grep(part, query=f"){query}(")

    async def match(self, folder: Path, files: list[bytes]) -> Found:
        step = PartBuilder()
        output = await self._grep(step, folder, files, self._search.query)
        found = await trio.to_thread.run_sync(self._parse, step, output)
        await trio.to_thread.run_sync(note_losses, self._search, step, found, found.lines)
        return found

    async def _grep(self, part: PartBuilder, folder: Path, files: list[bytes], query: str) -> bytes:
        search = self._search
        argv = ["rg", "--no-config", "--json", "--text", "--crlf", "--encoding=none", "--no-mmap"]
        argv += ["--threads=1", f"--max-count={search.max_matches + 1}"]
        argv += [f"--context={search.context_lines}"]
        argv += [] if search.regex else ["--fixed-strings"]
        argv += [] if search.case_sensitive else ["--ignore-case"]
        names = [f"./{os.fsdecode(file)}" for file in files]  # a bare "-" would mean stdin
        return await run_program(search.ctx, part, folder, *argv, "--regexp", query, "--", *names)

    def _parse(self, part: PartBuilder, output: bytes) -> Found:
        found = Found()
        for (line,) in part.split(output):
            try:
                self._add(json.loads(line), found)
            except (ValueError, LookupError, TypeError):
                part.note("failed", "rg printed a line that is not its JSON. Check what `rg` runs.")
        return found

    def _add(self, message: Any, found: Found) -> None:
        def raw(data: Any) -> bytes:
            return str(data["text"]).encode() if "text" in data else base64.b64decode(data["bytes"])

        if message["type"] in ("match", "context"):
            data = message["data"]
            place = raw(data["path"]).removeprefix(b"./"), int(data["line_number"])
            found.lines[place] = raw(data["lines"]).removesuffix(b"\n")
            if message["type"] == "match":
                first = next(iter(data["submatches"]), {"start": 0, "end": 0})
                found.spans[place] = int(first["start"]), int(first["end"])
