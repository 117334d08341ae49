"""The server's stderr, which a client may close, or hold open and never read."""

import contextlib
import io
from collections.abc import Iterator
from functools import partial

from supervisor._common.log_writer import LogWriter, write_all


class _LogStream(io.StringIO):
    def __init__(self, log: LogWriter) -> None:
        super().__init__()
        self._log = log

    def write(self, text: str) -> int:
        self._log.add(text.encode(errors="backslashreplace"))
        return len(text)


def _describe_loss(_entries: int, size: int) -> bytes:
    return f"supervisor: {size} bytes were dropped, because stderr was not read\n".encode()


@contextlib.contextmanager
def stderr_in_background() -> Iterator[None]:
    """Within it, our own lines, the SDK's logging, warnings and stray prints never wait."""
    with contextlib.closing(LogWriter(partial(write_all, 2), _describe_loss)) as log:
        stream = _LogStream(log)
        with contextlib.redirect_stderr(stream), contextlib.redirect_stdout(stream):
            yield
