"""Runs git, or ripgrep, so that it writes nothing, fetches nothing and runs no hook.

The user's git configuration still applies, because `safe.directory`, ignore rules and line endings
depend on it. Inherited `GIT_*` variables do not, since they could name another repository.
"""

import contextlib
import os
import tempfile
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from supervisor.sdk import Context, PartBuilder

from .limits import MIB

GIT = ("git", "--no-pager", "-c", "core.fsmonitor=", "-c", "core.hooksPath=/dev/null")
OUTPUT_BYTES = 8 * MIB  # the usual limit for one command

_TIMEOUT_SECONDS = 30
_MOST_PATH_BYTES = 4096
_KEPT_VARIABLES = ("GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM")
_VARIABLES = {
    "GIT_OPTIONAL_LOCKS": "0",
    "GIT_NO_LAZY_FETCH": "1",
    "GIT_ALLOW_PROTOCOL": "",  # stops a fetch in a git that is too old for GIT_NO_LAZY_FETCH
}


async def run_read_only(
    ctx: Context,
    part: PartBuilder,
    argv: Sequence[str],
    *,
    cwd: Path,
    variables: Mapping[str, str],
    ok_codes: Collection[int],
    max_bytes: int,
    is_failure: Callable[[str, int], bool],
    **options: Any,
) -> bytes:
    """Returns the command's stdout, and notes in `part` whatever went wrong.

    git only warns about what it could not read, so a good exit code does not show that the answer
    is whole. `is_failure` is given each line of stderr, with the exit code, and picks those out.
    """
    output = await part.run(
        ctx,
        argv,
        ok_codes=ok_codes,
        cwd=cwd,
        env={**trusted_environment(ctx), **_VARIABLES, **variables},
        timeout=_TIMEOUT_SECONDS,
        max_bytes=max_bytes,
        **options,
    )
    result = part.result
    if result and result.code is not None and result.code in ok_codes:
        for line in result.stderr[-MIB:].decode(errors="replace").splitlines():
            if is_failure(line, result.code):
                part.note("failed", f"{argv[0]} said: {line[:500]}")
    return output


def trusted_environment(ctx: Context) -> dict[str, str | None]:
    """The changes that keep the caller's variables from naming another repository or program."""
    inherited = [n for n in ctx.env if n.startswith("GIT_") and n not in _KEPT_VARIABLES]
    return {**dict.fromkeys(inherited), "PATH": trusted_path(ctx)}


def trusted_path(ctx: Context) -> str:
    """The caller's PATH, without folders such as `.venv/bin` that the workspace controls."""
    standard = os.defpath.split(":")  # kept, since the workspace may be "/"

    def is_trusted(folder: Path) -> bool:
        steps = (Path(os.path.realpath(step)) for step in (folder, *folder.parents))
        return folder.is_absolute() and not any(s.is_relative_to(ctx.workspace) for s in steps)

    folders = ctx.env.get("PATH", os.defpath).split(":")
    # An empty PATH would mean the current folder.
    return ":".join(f for f in folders if f in standard or is_trusted(Path(f))) or os.defpath


@contextlib.contextmanager
def scratch_folder(ctx: Context) -> Iterator[Path]:
    """A temporary folder. git will trust what is in it, so it is kept out of the workspace."""
    places = (Path(place).resolve() for place in (tempfile.gettempdir(), "/tmp", "/var/tmp"))
    outside = (p for p in places if os.access(p, os.W_OK) and not p.is_relative_to(ctx.workspace))
    with tempfile.TemporaryDirectory(prefix="starter-", dir=next(outside, None)) as folder:
        yield Path(folder)


def common_folder(part: PartBuilder, git_dir: Path) -> Path:
    """Where git finds the configuration of `git_dir`. A `commondir` file can move that anywhere.

    git writes that file only for a linked worktree, so `part` fails if it has any other.
    """
    pointer = git_dir / "commondir"
    if not os.path.lexists(pointer):
        return git_dir
    with contextlib.suppress(OSError, ValueError):
        with open(os.open(pointer, os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as file:
            target = os.fsdecode(file.read(_MOST_PATH_BYTES) or b"").rstrip("\r\n")
        if git_dir.parent.name == "worktrees" and git_dir.parents[1].samefile(git_dir / target):
            return git_dir.parents[1]
    part.note(
        "failed",
        f"{str(pointer)!r} sends git to another repository's configuration, which git itself "
        "never sets up. Remove that file before you run git here.",
    )
    return git_dir


def is_about_unlisted_folder(line: str) -> bool:
    return "could not open directory" in line


def is_about_configuration(line: str) -> bool:
    """git warns of configuration that it cannot read, as is usual under another user's HOME."""
    return "warning: unable to access" in line
