"""Makes the version that wraps an MCP server, from its command and its files."""

import os

from supervisor._common.bundle import INIT, Contents
from supervisor._common.folder import FolderReader
from supervisor._common.manifest import PYPROJECT, dependencies_in
from supervisor._common.paths import expand_home
from supervisor._common.wrapping import SERVER_FOLDER, Wrap


def wrapping_version(
    wrap: Wrap, source: str | None, requirements: list[str]
) -> tuple[bytes, list[str]]:
    """Returns the version, and the paths in `source` that were left out."""
    server, left_out = Contents({}), []
    if source is not None:
        path = expand_home(source)
        if os.path.isdir(path):
            reader = FolderReader(path)
            server, left_out = reader.read_all(), reader.left_out
        else:
            server = FolderReader(os.path.dirname(path) or ".").read_one(os.path.basename(path))
    # Those that the server declares itself: in its pyproject.toml, or in the header of its script.
    scripts = {os.path.normpath(word) for word in wrap.command if word.endswith(".py")}
    for name in sorted(server.files.keys() & {PYPROJECT, *scripts}):
        requirements = [*dependencies_in(name, server.files[name]), *requirements]
    files = {f"{SERVER_FOLDER}/{name}": data for name, data in server.files.items()}
    files |= {INIT: b"", PYPROJECT: wrap.to_toml(list(dict.fromkeys(requirements)))}
    executables = frozenset(f"{SERVER_FOLDER}/{name}" for name in server.executables)
    return Contents(files, executables).encode(), left_out
