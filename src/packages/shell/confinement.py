"""The package's settings, and the options of `exec` that they amount to.

Nothing is tried when the package starts. If that failed, recovery could roll back to a version that
knows nothing of the sandbox. So where a command cannot be confined, it is the call that fails.
"""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from supervisor.exec import Sandbox
from supervisor.sdk import Context, settings

from .repository import paths_of_git

# In a home folder.
_CREDENTIALS = [
    ".ssh",
    ".gnupg",
    ".netrc",
    ".git-credentials",
    ".config/git/credentials",
    ".config/gh",
    ".config/glab-cli",
    ".aws",
    ".azure",
    ".config/gcloud",
    ".kube",
    ".docker",
    ".terraform.d",
    ".vault-token",
    ".pgpass",
    ".npmrc",
    ".pypirc",
    ".cargo/credentials",
    ".cargo/credentials.toml",
    ".gem/credentials",
    ".local/share/uv/credentials",
    ".cache/huggingface/token",
    ".claude",
    ".claude.json",
    ".codex",
    ".gemini",
    ".local/share/keyrings",
    ".password-store",
    ".mozilla",
    ".config/google-chrome",
    ".config/chromium",
]
# Beside the package's own files, which the runtime removes when this generation ends.
_TEMP = Path(__file__).with_name("tmp")
_STATE = _TEMP.parents[3]  # it is STATE/unpacked/GENERATION/shell/tmp


@settings
@dataclass
class Settings:
    sandbox: bool = False
    write: list[str] = field(default_factory=list)
    read_only: list[str] = field(default_factory=list)
    hide: list[str] = field(default_factory=list)
    network: Literal["shared", "host"] = "shared"
    max_memory: int | None = None

    def __post_init__(self) -> None:
        if self.max_memory is not None and self.max_memory < 1:
            raise ValueError("max_memory is a number of bytes, and must be positive")


async def confining_options(ctx: Context) -> dict[str, Any]:
    chosen: Settings = ctx.settings
    options = {"max_memory": chosen.max_memory}
    if not chosen.sandbox:
        return options
    return options | {"sandbox": await _sandbox(ctx, chosen), "network": chosen.network}


async def _sandbox(ctx: Context, chosen: Settings) -> Sandbox:
    write, read_only, hide = (
        [ctx.workspace / os.path.expanduser(path) for path in paths]
        for paths in (chosen.write, chosen.read_only, chosen.hide)
    )
    git_folders, git_protected = await paths_of_git(ctx)
    # A client may have another HOME than the runtime, or none.
    homes = {os.path.expanduser("~"), ctx.env.get("HOME") or os.path.expanduser("~")}
    credentials = [Path(home, name) for home in sorted(homes) for name in _CREDENTIALS]
    # The user can lift one of the defaults by naming it.
    hide += [path for path in credentials if path not in [ctx.workspace, *write, *read_only]]
    lifted, defaults = set(git_protected) & set(write), [ctx.workspace, *git_folders]
    # A file that the sandbox names cannot be replaced, which is how git writes its configuration.
    needless = {path for path in lifted if _is_writable(path, defaults, hide + read_only)}
    write = [path for path in write if path not in needless] + defaults
    read_only += [p for p in git_protected if p not in lifted and _is_writable(p, write, hide)]
    _TEMP.mkdir(exist_ok=True)
    has_real_tmp = Path("/tmp") in write + read_only
    return Sandbox(write, read_only, hide, None if has_real_tmp else _TEMP)


def _is_writable(path: Path, write: list[Path], hide: list[Path]) -> bool:
    """Only such a path of git's is made read-only, since that would uncover one that is hidden.

    A command can set up a repository of its own, and so have git name any path.
    """
    writable, hidden = ({os.path.realpath(each) for each in paths} for paths in (write, hide))
    entry = Path(os.path.realpath(path.parent), path.name)
    for step in (entry, *entry.parents):
        if str(step) in hidden or step == _STATE:
            return False
        if str(step) in writable:
            return True
    return False
