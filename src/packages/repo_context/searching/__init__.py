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
"""

import os
import shutil
from pathlib import Path

import trio

from supervisor.errors import SupervisorError
from supervisor.sdk import PartBuilder

from ..results import Matches
from .git_grep import GitGrep
from .globs import Globs
from .ignore_rules import IgnoreRules, check_ignored, in_repository
from .matches import Found, build_matches
from .request import FILES_AT_ONCE, Search
from .ripgrep import Ripgrep
from .triage import note_not_compared, triage_files

__all__ = ["Globs", "Search", "run_search"]

_Engine = Ripgrep | GitGrep


async def run_search(search: Search, roots: list[Path]) -> Matches:
    has_ripgrep = shutil.which("rg", path=search.ctx.env.get("PATH", os.defpath))
    engine = Ripgrep(search) if has_ripgrep else GitGrep(search)
    if search.regex:
        await _check_pattern(search, engine)
    found = await _find(search, engine, await _candidates(search, engine, roots))
    matches = await trio.to_thread.run_sync(build_matches, search, found)
    return Matches("ripgrep" if has_ripgrep else "git grep", search.part.build(matches))


async def _check_pattern(search: Search, engine: _Engine) -> None:
    (search.scratch / "empty").touch()
    part = PartBuilder()
    await engine.check(part, search.scratch / "empty")
    if part.result and part.result.code in (2, 128):
        said = part.result.stderr.decode(errors="replace").strip()
        message = f"The pattern is not valid. Mend it, or set regex to false.\n{said[-1000:]}"
        raise SupervisorError("INVALID_ARGUMENT", message)


async def _candidates(search: Search, engine: _Engine, roots: list[Path]) -> list[bytes]:
    """The files to open, sorted, as paths from the workspace."""
    files: list[bytes] = []
    for root in roots:
        if root.is_dir():
            files += await _candidates_in_folder(search, engine, root)
        else:
            search.named.add(bytes(root.relative_to(search.ctx.workspace)))
    files += await search.admitted(search.ctx.workspace, list(search.named))
    search.globs.note_unmatched(search.part)
    return await trio.to_thread.run_sync(sorted, dict.fromkeys(files))


async def _candidates_in_folder(search: Search, engine: _Engine, folder: Path) -> list[bytes]:
    """A folder that the caller names is searched even if it, or all that it holds, is ignored."""
    named = folder != search.ctx.workspace
    tries: list[IgnoreRules] = ["all"]
    if not os.path.exists(folder / ".git") and (named or in_repository(folder)):
        ignored, _ = await check_ignored(search, folder)
        tries = ["own"] if ignored else ["all", "own"]
    if named:
        tries.append("none")
    for rules in tries:
        files = await engine.candidates(folder, rules)
        if files is not None or search.part.broken:
            return files or []
    return []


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
