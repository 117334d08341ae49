"""Lists the files that a search would look at, without opening them."""

import os
import stat
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import trio

from ..results import Files
from .ignore_rules import IgnoreRules
from .listing import git_files, has_ripgrep, list_roots, ripgrep_files, ripgrep_walk
from .scope import Scope


async def run_find(scope: Scope, roots: list[Path], max_files: int) -> Files:
    part = scope.part
    names = await list_roots(scope, partial(_admitted_files, scope), roots)
    scope.globs.note_outside(part)
    kept = await trio.to_thread.run_sync(part.clip, _regular(scope, names), max_files, "max_files")
    paths, _ = part.decode(*kept)
    return Files(part.build(paths))


async def _admitted_files(scope: Scope, folder: Path, rules: IgnoreRules) -> list[bytes] | None:
    if has_ripgrep(scope.ctx):
        files = await ripgrep_files(scope, folder, ripgrep_walk(folder, rules))
    else:
        files = await git_files(scope, folder, rules, narrow=False)
    return await scope.admitted(folder, files) if files else None


def _regular(scope: Scope, names: list[bytes]) -> Iterator[bytes]:
    """git lists symlinks and ripgrep does not, so they are dropped to make the two agree."""
    root = bytes(scope.ctx.workspace) + b"/"
    for name in names:
        try:
            if stat.S_ISREG(os.lstat(root + name).st_mode):
                yield name
        except FileNotFoundError:
            continue
        except OSError as error:
            scope.part.note("failed", f"Cannot look at {os.fsdecode(name)!r}: {error.strerror}.")
