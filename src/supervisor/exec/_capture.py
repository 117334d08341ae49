"""The byte budget and the UTF-8 edge. No I/O."""

import codecs
from collections.abc import Callable

STDOUT, STDERR = 0, 1


class Capture:
    """Keeps the first `limit` bytes of two streams together, and counts the rest.

    With a `sink`, those bytes are handed to it instead.
    """

    def __init__(self, limit: int, sink: Callable[[int, bytes], None] | None = None) -> None:
        self._room = limit
        self._sink = sink
        self.kept = (bytearray(), bytearray())
        self.counts = [0, 0]
        self.overflowed = False

    def add(self, stream: int, chunk: bytes) -> None:
        self.counts[stream] += len(chunk)
        if len(chunk) > self._room:
            self.overflowed = True
            chunk = chunk[: self._room]
        self._room -= len(chunk)
        if self._sink is None:
            self.kept[stream].extend(chunk)
        elif chunk:
            self._sink(stream, chunk)


def decode_prefix(data: bytes | bytearray, *, whole: bool) -> tuple[str, bool]:
    """The longest valid prefix as text, and whether bytes that are not UTF-8 ended it.

    Unless `data` is the `whole` stream, a last character that is cut short is merely dropped.
    """
    try:
        return codecs.utf_8_decode(data, "strict", whole)[0], False
    except UnicodeDecodeError as error:
        return str(memoryview(data)[: error.start], "utf-8"), True
