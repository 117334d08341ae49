"""Expands `~` in paths that no shell has read, such as those in an agent's configuration."""

import os

from supervisor._common.checks import invalid


def expand_home(path: str | os.PathLike[str], base: str | os.PathLike[str] = "") -> str:
    """Expand a leading `~` or `~user`, unless the path exists under `base` just as it is."""
    text = os.fsdecode(path)
    if not text.startswith("~") or os.path.lexists(os.path.join(base, text)):
        return text
    return os.path.expanduser(text)


def absolute_folder(path: str | os.PathLike[str]) -> str:
    """For a request, since the runtime's current folder is not its caller's."""
    if not (isinstance(path, str | os.PathLike) and os.fspath(path)) or "\0" in str(path):
        raise invalid(f"Name a folder, not {path!r}.")
    return os.path.abspath(expand_home(path))
