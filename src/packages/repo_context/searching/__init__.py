"""Searches in three steps. An *engine*, ripgrep or git grep, does the first and the last.

1. Find the *candidates*: the files of a folder that its ignore files and the caller's globs admit.
   In a large folder the engine also *screens* them, in one parallel run that keeps only the files
   that match or that it cannot judge, such as UTF-16. A screen may keep too many files, but never
   too few. If it fails, all are kept.
2. Open the candidates in order, a batch at a time (see `triage`). Python decides which are binary,
   too large or in another encoding. So both engines agree, and no file is skipped in silence.
3. Match the lines of that batch, and stop when there are enough (see `matches`).

Both engines have the same three methods: `check` tries the pattern, `candidates` does the first
step for one folder, and `match` does the third for one batch.

The tool `find` takes only the first step, with no screen (see `finding`).
"""

import shutil
from pathlib import Path

import trio

from supervisor.errors import SupervisorError
from supervisor.sdk import PartBuilder

from ..results import Matches
from .compact import as_text
from .finding import run_find
from .git_grep import GitGrep
from .globs import Globs
from .listing import has_ripgrep, list_roots
from .matches import Found, build_matches
from .request import FILES_AT_ONCE, Search
from .ripgrep import Ripgrep
from .scope import Scope
from .triage import note_not_compared, triage_files

__all__ = ["Globs", "Scope", "Search", "run_find", "run_search"]

_Engine = Ripgrep | GitGrep


async def run_search(search: Search, roots: list[Path], compact: bool) -> Matches:
    engine = Ripgrep(search) if has_ripgrep(search.ctx) else GitGrep(search)
    if search.regex:
        await _check_pattern(search, engine)
    candidates = await list_roots(search, engine.candidates, roots)
    search.globs.note_unmatched(search.part)
    found = await _find(search, engine, candidates)
    matches = await trio.to_thread.run_sync(build_matches, search, found)
    if compact:
        text = await trio.to_thread.run_sync(as_text, matches)
        return Matches(engine=engine.name, matches=search.part.build(None), text=text)
    return Matches(engine=engine.name, matches=search.part.build(matches))


async def _check_pattern(search: Search, engine: _Engine) -> None:
    (search.scratch / "empty").touch()
    part = PartBuilder()
    await engine.check(part, search.scratch / "empty")
    if part.result and part.result.code in (2, 128):
        said = part.result.stderr.decode(errors="replace").strip()
        message = f"The pattern is not valid. Mend it, or set regex to false.\n{said[-1000:]}"
        raise SupervisorError("INVALID_ARGUMENT", message)


async def _find(search: Search, engine: _Engine, files: list[bytes]) -> Found:
    """Goes through the files only until there is one match more than was asked for."""
    found = Found()
    copies = search.scratch / "copies"
    for first in range(0, len(files), FILES_AT_ONCE):
        batch = files[first : first + FILES_AT_ONCE]
        plain, copied = await trio.to_thread.run_sync(triage_files, search, batch, copies)
        for folder, names in ((search.ctx.workspace, plain), (copies, copied)):
            if names:
                more = await engine.match(folder, names)
                found.lines |= more.lines
                found.spans |= more.spans
        if copied:
            await trio.to_thread.run_sync(shutil.rmtree, copies)
        if len(found.spans) > search.max_matches:
            break
    note_not_compared(search)
    return found
