"""Reads the parts that describe a folder: its entries, its repository and its AGENTS.md files."""

import heapq
import os
import stat
from functools import partial
from pathlib import Path

from supervisor.errors import SupervisorError
from supervisor.sdk import Context, Part, PartBuilder

from ._shared.read_only import GIT, common_folder
from .commands import found_no_repository, run_program
from .files import read_excerpt
from .results import Entry, Instructions, Kind, Repository

_INSTRUCTIONS_BYTES = 100_000
_KINDS: dict[int, Kind] = {stat.S_IFREG: "file", stat.S_IFDIR: "directory", stat.S_IFLNK: "symlink"}


def read_entries(folder: Path, limit: int) -> Part[list[Entry]]:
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


async def read_repository(ctx: Context, folder: Path) -> Part[Repository]:
    part = PartBuilder()
    git = partial(run_program, ctx, part, folder, *GIT)
    top = await git("rev-parse", "--show-toplevel")
    if found_no_repository(part):
        return Part("complete")
    if git_dir := await git("rev-parse", "--absolute-git-dir"):
        common_folder(part, Path(os.fsdecode(git_dir.removesuffix(b"\n"))))
    ref = await git("symbolic-ref", "--quiet", "HEAD")
    head = await git("rev-parse", "--quiet", "--verify", "HEAD")
    if part.broken or not top:
        part.note("failed", "git did not describe the repository.")
        return part.build(None)
    relative = os.path.relpath(top.removesuffix(b"\n"), bytes(ctx.workspace))
    names = relative, ref.strip().removeprefix(b"refs/heads/"), head.strip()
    (root, branch, commit), lossy = part.decode(*names)
    return part.build(Repository(root, branch or None, commit or None, lossy))


def read_instructions(ctx: Context, folder: Path) -> Part[list[Instructions]]:
    part = PartBuilder()
    found = []
    relative = folder.relative_to(ctx.workspace)
    for level in (*reversed(relative.parents), relative):
        file = level / "AGENTS.md"
        try:
            content = read_excerpt(ctx.path(file), 1, None, _INSTRUCTIONS_BYTES).content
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
        # Text that is both clipped and lossy has the state "clipped", but the record shows both.
        lossy |= content.state == "lossy" or (clipped and "\ufffd" in text)
        found.append(Instructions(name, text, clipped, lossy))
    return part.build(found)
