"""The temporary folders in which contracts run."""

import contextlib
import os
import tempfile
from pathlib import Path

from supervisor._common.folder import remove_tree
from supervisor._common.location import Location


def make(location: Location) -> Path:
    # Prefer a place outside the workspace, since tools such as git search the parent folders.
    parents = _possible_parents()
    outside = [each for each in parents if not each.is_relative_to(location.workspace)]
    return Path(tempfile.mkdtemp(prefix=_prefix(location), dir=(outside or parents)[0]))


def remove_abandoned(location: Location) -> None:
    """Remove what a killed runtime left. Call it with the state lock, before any gate runs."""
    if not os.path.isdir(location.contracts):  # no gate has ever run
        return
    with contextlib.suppress(OSError):
        for parent in _possible_parents():
            for folder in parent.glob(f"{_prefix(location)}*"):
                if not folder.is_symlink() and folder.stat().st_uid == os.geteuid():
                    remove_tree(folder)


def _possible_parents() -> list[Path]:
    folders = dict.fromkeys(
        Path(each).resolve() for each in (tempfile.gettempdir(), "/tmp", "/var/tmp")
    )
    return [folder for folder in folders if os.access(folder, os.W_OK)]


def _prefix(location: Location) -> str:
    """It identifies the state folder, so that no runtime removes another's scratch folders."""
    status = os.stat(location.state)
    return f"gate-{status.st_dev:x}.{status.st_ino:x}-"
