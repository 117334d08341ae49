"""What a package's workers print, kept in a size-capped file."""

import contextlib
import os
from functools import partial

from supervisor._common.log_writer import LogWriter

# Each of the log and its one predecessor, `.1`.
LOG_BYTES = 1024 * 1024


def open_log(path: str) -> LogWriter:
    # As much may wait as the two files keep, so what is dropped would have been rotated out.
    return LogWriter(partial(append, path), _describe_loss, capacity=2 * LOG_BYTES)


def _describe_loss(_chunks: int, size: int) -> bytes:
    return b"\n[%d bytes were dropped, because the log could not be written in time]\n" % size


def append(path: str, data: bytes) -> None:
    """A log that cannot be written must not stop a package, so errors lose the text instead."""
    with contextlib.suppress(OSError):
        with contextlib.suppress(FileExistsError):
            os.mkdir(os.path.dirname(path), 0o700)  # but never a state folder that was deleted
        if os.path.exists(path) and os.path.getsize(path) + len(data) > LOG_BYTES:
            os.replace(path, f"{path}.1")
        with open(path, "ab") as log:
            log.write(data)
