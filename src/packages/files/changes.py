"""The steps of one change to a file: read it, check its digest, rewrite it, and put it back."""

import hashlib
import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import trio

from supervisor.errors import SupervisorError
from supervisor.sdk import Context, NothingDone, Part

from ._shared.limits import MIB, check_range
from ._shared.spelling import did_you_mean, similar_paths
from .diffs import unified_diff
from .disk import read_original, replace_file
from .folders import Folder, locked_folder
from .text import Text, check_size


@dataclass(frozen=True)
class Change:
    """What was done. Pass `sha256` to the next write or edit of the file.

    `path` has its symlinks resolved. `replacements` counts an edit's matches. `diff` is whole if
    its state is "complete". `notes` tells of anything about the file that could not be kept.
    """

    path: str
    created: bool
    replacements: int
    sha256: str
    diff: Part[str]
    notes: list[str]


@dataclass(frozen=True)
class Request:
    path: Path  # from the workspace, with no symlink in it
    rewrite: Callable[[Text], tuple[str, int]]  # gives the new text, and the number of matches
    sha256: str | None
    max_diff_bytes: int
    may_create: bool


async def apply_request(ctx: Context, request: Request) -> Change:
    check_range("max_diff_bytes", request.max_diff_bytes, 1, 2 * MIB)
    if request.sha256 is not None and not re.fullmatch("[0-9a-fA-F]{64}", request.sha256):
        message = "sha256 must be the 64 hex digits that read gave. For a new file, leave it out."
        raise SupervisorError("INVALID_ARGUMENT", message)
    name = str(request.path)
    try:
        return await trio.to_thread.run_sync(change_file, ctx.workspace, request)
    except FileNotFoundError:
        hint = f"Paths start at {str(ctx.workspace)!r}. To create it, use write without sha256."
        missing = ctx.workspace / request.path
        if near := await trio.to_thread.run_sync(similar_paths, ctx, missing, os.path.isfile):
            hint = did_you_mean(near)
        raise SupervisorError("NOT_FOUND", f"Cannot find {name!r}. {hint}") from None
    except OSError as error:
        raise NothingDone(f"Cannot write {name!r}: {error.strerror}. Nothing changed.") from None


def change_file(workspace: Path, request: Request) -> Change:
    """It blocks, so call it through `trio.to_thread`."""
    may_create = request.may_create and request.sha256 is None
    with locked_folder(workspace, request.path.parent, create=may_create) as folder:
        return _change_in(folder, request, may_create)


def _change_in(folder: Folder, request: Request, may_create: bool) -> Change:
    original = read_original(folder, request.path)
    if original is None and not may_create:
        raise FileNotFoundError
    before = original.data if original else b""
    if request.sha256 is not None and request.sha256.lower() != _digest(before):
        # The present digest is not given away, or a caller could pass it without having read.
        message = f"{str(request.path)!r} has changed since it was read. Read it again."
        raise SupervisorError("CONFLICT", message)
    text = Text(before)
    raw, replacements = request.rewrite(text)
    after = text.encode(raw)
    check_size("The new file", len(after))
    # The diff comes first, so that nothing can fail once the file has changed.
    diff = unified_diff(
        request.path,
        text.as_utf8(text.raw) if original else None,
        text.as_utf8(raw),
        text.encoding,
        request.max_diff_bytes,
    )
    if original and after == before:
        notes = ["Nothing changed: the file has this text already, and keeps its own line ends."]
    else:
        notes = replace_file(folder, request.path, original, after)
    name = os.fsencode(request.path).decode(errors="replace")
    return Change(name, original is None, replacements, _digest(after), diff, notes)


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
