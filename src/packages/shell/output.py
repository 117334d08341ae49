"""Keeps the start and the end of a command's output, and counts what is missing between them."""

import codecs

from .redraws import RedrawFilter


class Output:
    """`missing` counts the bytes between `head` and `tail`, and `total` also counts redraws."""

    def __init__(self, head_bytes: int, tail_bytes: int) -> None:
        self._head_bytes, self._tail_bytes = head_bytes, tail_bytes
        self._redraws = RedrawFilter()
        self.head, self.tail = bytearray(), bytearray()
        self.missing = 0
        self.total = 0
        self.latest = b""  # for progress reports

    def add(self, data: bytes) -> None:
        self.total += len(data)
        self.latest = (self.latest + data[-200:])[-200:]
        self._keep(self._redraws.feed(data))

    def skip(self, count: int) -> None:
        """Account for bytes that were written and never seen here."""
        if count:
            self.flush()
            self.total += count
            self.missing += len(self.tail) + count
            self.tail.clear()

    def flush(self) -> None:
        """Keep the unfinished last line as it is."""
        self._keep(self._redraws.unsettled())
        self._redraws = RedrawFilter()

    def _keep(self, data: bytes) -> None:
        room = 0 if self.missing else self._head_bytes - len(self.head)
        self.head += data[:room]
        rest = memoryview(data)[room:]
        self.missing += max(len(self.tail) + len(rest) - self._tail_bytes, 0)
        if self._tail_bytes:
            self.tail += rest[-self._tail_bytes :]
            del self.tail[: -self._tail_bytes]


def whole_characters(head: bytes, tail: bytes) -> tuple[bytes, bytes]:
    """Drops the pieces of a character that the cut has split, which would count as invalid."""
    unfinished = codecs.getincrementaldecoder("utf-8")("ignore")
    unfinished.decode(head[-3:])
    start = next((i for i, byte in enumerate(tail[:3]) if byte & 0xC0 != 0x80), len(tail[:3]))
    return head[: len(head) - len(unfinished.getstate()[0])], tail[start:]
