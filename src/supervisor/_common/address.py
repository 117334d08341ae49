"""Works around the length limit on the address of a Unix socket."""

import contextlib
import os
from collections.abc import Iterator


@contextlib.contextmanager
def short_path(path: str) -> Iterator[str]:
    """Another name for `path` that fits the 107 bytes of a Unix socket's address."""
    folder, name = os.path.split(path)
    fd = os.open(folder, os.O_PATH)
    try:
        yield f"/proc/self/fd/{fd}/{name}"
    finally:
        os.close(fd)
