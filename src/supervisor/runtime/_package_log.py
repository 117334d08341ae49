"""What a package's workers print, kept in a size-capped file."""

import contextlib
import os

# Each of the log and its one predecessor, `.1`.
LOG_BYTES = 1024 * 1024


def append(path: str, data: bytes) -> None:
    """A log that cannot be written must not stop a package, so errors lose the text instead."""
    with contextlib.suppress(OSError):
        os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
        if os.path.exists(path) and os.path.getsize(path) + len(data) > LOG_BYTES:
            os.replace(path, f"{path}.1")
        with open(path, "ab") as log:
            log.write(data)
