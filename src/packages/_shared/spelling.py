"""Suggests the path that was meant, when one differs only in case or in the form of an accent."""

import contextlib
import os
import unicodedata
from collections.abc import Callable
from pathlib import Path

from supervisor.errors import SupervisorError
from supervisor.sdk import Context

NAMES_SHOWN = 5  # in one message


def fold_name(name: str) -> str:
    """Gives the same text for names that differ only in case, or in how accents are composed."""
    return unicodedata.normalize("NFD", name).casefold()


def similar_paths(ctx: Context, missing: Path, is_suitable: Callable[[Path], bool]) -> list[str]:
    """The other spellings of `missing` that are in the workspace. It blocks, so use a thread."""
    paths = [Path()]
    for wanted in map(fold_name, missing.relative_to(ctx.workspace).parts):
        folders, paths = paths, []
        for folder in folders:
            with contextlib.suppress(OSError, SupervisorError):
                names = os.listdir(ctx.path(folder))
                paths += [folder / name for name in names if fold_name(name) == wanted]
        paths = sorted(paths)[:NAMES_SHOWN]
    return [str(path) for path in paths if is_suitable(ctx.workspace / path)]


def did_you_mean(names: list[str]) -> str:
    # A name is also shown escaped, since two spellings of an accent look the same.
    shown = [repr(name) if name.isascii() else f"{name!r} ({name!a})" for name in names]
    return f"Did you mean {' or '.join(shown)}? Case and the form of an accent must match."
