"""Expands `~` in paths that no shell has read, such as those in an agent's configuration."""

import os


def expand_home(path: str | os.PathLike[str], base: str | os.PathLike[str] = "") -> str:
    """Expand a leading `~` or `~user`, unless the path exists under `base` just as it is."""
    text = os.fsdecode(path)
    if not text.startswith("~") or os.path.lexists(os.path.join(base, text)):
        return text
    return os.path.expanduser(text)
