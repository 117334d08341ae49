"""Checks the revisions and the paths that `compare` is given."""

import contextlib
import os
from collections.abc import Collection
from pathlib import Path

from supervisor.errors import SupervisorError
from supervisor.sdk import PartBuilder

from ._shared.spelling import NAMES_SHOWN, did_you_mean, fold_name
from .git import LISTING_BYTES, Git


async def resolve_commit(git: Git, part: PartBuilder, revision: str) -> str | None:
    # This takes two steps, since ":/text" would read the suffix "^{commit}" as more text.
    named = await git.object_id(part, revision)
    commit = named and await git.object_id(part, f"{named}^{{commit}}")
    if commit is None and not part.broken:
        message = f"{revision!r} names no commit. Give one branch, tag or hash, not a range."
        raise SupervisorError("NOT_FOUND", message)
    return commit


def path_in_repository(git: Git, path: str) -> str:
    """The path from the repository's root.

    Only history is read, so a symlink is followed only if it is on the way to the repository.
    """
    from_home = os.path.expanduser(path) != path and not os.path.lexists(git.root / path)
    given = Path(os.path.normpath(os.path.expanduser(path) if from_home else git.root / path))
    if given.is_relative_to(git.root):
        return str(given.relative_to(git.root))
    for start in (*reversed(given.parents[:-1]), given):
        with contextlib.suppress(SupervisorError, ValueError):
            return str(git.ctx.path(start).relative_to(git.root) / given.relative_to(start))
    git.ctx.path(given)  # raises its own error for a path outside the workspace
    raise SupervisorError("INVALID_ARGUMENT", f"{path!r} is not a path in {str(git.root)!r}.")


def literal_pathspec(path: str) -> str:
    return f":(literal){path}"


async def absent_paths(
    git: Git, commits: list[str], paths: list[str], others: Collection[str] = ()
) -> list[tuple[str, str]]:
    """Each path that is in no commit, nor in `others`, with advice. git would call it unchanged."""

    async def names(part: PartBuilder, *arguments: str) -> set[str]:
        found = set(others)
        for commit in commits:
            listing = ("ls-tree", "-t", "-z", "--name-only", commit, *arguments)
            found.update(
                os.fsdecode(await git.run(part, *listing, limit=LISTING_BYTES)).split("\0")
            )
        return found

    if not (paths := [path for path in paths if path != "."]):
        return []
    probe = PartBuilder()
    present = await names(probe, "--", *map(literal_pathspec, paths))
    absent = [path for path in paths if path not in present]
    if not absent or probe.broken:  # if the trees cannot be read, the comparison says so
        return []
    near: dict[str, list[str]] = {fold_name(path): [] for path in absent}
    for name in await names(probe, "-r"):
        near.get(fold_name(name), []).append(name)
    usual = f"Paths are literal, and start at {str(git.root)!r}."
    offers = {
        key: did_you_mean(sorted(found)[:NAMES_SHOWN]) for key, found in near.items() if found
    }
    return [(path, offers.get(fold_name(path), usual)) for path in absent]
