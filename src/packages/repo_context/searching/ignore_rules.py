"""Asks git what it ignores, even in a folder that is in no repository."""

import os
from pathlib import Path
from typing import Literal

from supervisor.sdk import PartBuilder

from .._shared.read_only import GIT
from ..commands import found_no_repository, run_program
from .scope import Scope

# Which ignore files count: all, only those in the folder and below it, or none.
IgnoreRules = Literal["all", "own", "none"]


def in_repository(folder: Path) -> bool:
    return any(os.path.exists(level / ".git") for level in (folder, *folder.parents))


def as_empty_repository(scope: Scope, folder: Path) -> dict[str, str]:
    """The variables that make `folder` the root of an empty repository."""
    git_dir = scope.scratch / "empty.git"
    if not git_dir.exists():  # `git init` would run the user's reference-transaction hook
        (git_dir / "objects").mkdir(parents=True)
        (git_dir / "refs").mkdir()
        (git_dir / "HEAD").write_text("ref: refs/heads/main\n")
    return {"GIT_DIR": str(git_dir), "GIT_WORK_TREE": str(folder)}


async def check_ignored(scope: Scope, folder: Path) -> tuple[bool, dict[str, str]]:
    """Whether git ignores the folder itself, and the variables under which git can list it."""
    variables: dict[str, str] = {}
    while True:
        top = os.path.exists(folder / ".git") or bool(variables and folder == scope.ctx.workspace)
        probe = PartBuilder()
        # Ask by name, since "." would also match a rule for its content, such as "folder/*".
        argv = (*GIT, "check-ignore", "--no-index", "." if top else f"../{folder.name}")
        ignored = await run_program(scope.ctx, probe, folder, *argv, variables=variables)
        if not probe.broken:
            return bool(ignored) and not top, variables
        if variables or not found_no_repository(probe):
            return False, as_empty_repository(scope, folder)
        variables = as_empty_repository(scope, scope.ctx.workspace)
