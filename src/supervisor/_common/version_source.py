"""Reads a version from what its author names: a file, a folder or a bundle."""

import os

from supervisor._common import bundle
from supervisor._common.limits import BUNDLE_BYTES, check_size
from supervisor._common.paths import expand_home
from supervisor._common.source import normalise, read_file


def read_version(path: str | os.PathLike[str]) -> tuple[bytes, list[str]]:
    """Returns the version, and the paths in its folder that were left out."""
    if not (isinstance(path, str | os.PathLike) and os.path.isdir(expand_home(path))):
        data = read_file(path, BUNDLE_BYTES, "a .py file or a folder")
        return contents_of(data).encode(), []
    from supervisor._common.folder import FolderReader

    reader = FolderReader(expand_home(path))
    return reader.read().encode(), reader.left_out


def contents_of(version: bytes) -> bundle.Contents:
    """Check what is offered as a version, and put it in the form in which it is stored."""
    if not bundle.is_bundle(version):
        return bundle.decode(normalise(version))
    check_size("The bundle", len(version), BUNDLE_BYTES, "Keep large data in the workspace.")
    return bundle.decode(version)
