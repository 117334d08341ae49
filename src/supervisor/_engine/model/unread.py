"""Buffers the output of a job until its reader takes it."""

import time
from collections.abc import Callable

from supervisor._engine.model.capture import split_end, split_start
from supervisor._engine.model.recoding import Recoder

_LONGEST_CHARACTER = 4


class UnreadOutput:
    """A bounded buffer whose bytes are addressed by their offset in the whole stream.

    When it is full, it drops the oldest bytes if `drops` is set. Otherwise it sets `holds_back`,
    which tells the caller to stop reading the job's pipe. With an `encoding`, it holds the output
    converted to UTF-8.
    """

    def __init__(self, capacity: int, *, drops: bool, encoding: str | None = None) -> None:
        self.closed_at: float | None = None  # when its pipe ended, by the monotonic clock
        self.on_add: Callable[[bytes], None] | None = None  # sees every byte, kept or not
        self._recoder = Recoder(encoding) if encoding else None
        self.capacity = max(capacity, _LONGEST_CHARACTER)
        self._drops = drops
        self._data = bytearray()
        self._start = 0

    @property
    def end(self) -> int:
        return self._start + len(self._data)

    @property
    def holds_back(self) -> bool:
        return not self._drops and len(self._data) >= self.capacity

    def add(self, chunk: bytes) -> None:
        self._append(self._recoder.recode(chunk) if self._recoder else chunk)
        if self._drops:
            self._forget_before(self.end - self.capacity)

    def close(self) -> None:
        if self.closed_at is None:
            self.closed_at = time.monotonic()
            self._append(self._recoder.finish() if self._recoder else b"")

    def _append(self, data: bytes) -> None:
        self._data += data
        if self.on_add:
            self.on_add(data)

    def stop_holding_back(self, extra: int) -> None:
        """Make room for `extra` more bytes, and after those drop the oldest."""
        if not self._drops:
            self.capacity, self._drops = self.capacity + extra, True

    def drop_split_character(self) -> None:
        """Drop a last character that a stop cut short, so that it does not count as invalid."""
        del self._data[len(self._data) - split_end(self._data) :]

    def read(self, cursor: int, limit: int, *, text: bool, complete: bool) -> tuple[bytes, int]:
        """Return the bytes from `cursor`, or from the oldest that remain, and their offset.

        With `text` they hold whole characters, except at the very end of a `complete` stream. Bytes
        are freed only when later ones are asked for, so a cancelled read can be repeated.
        """
        start = max(cursor, self._start)
        offset = start - self._start
        if text and (start > cursor or split_end(self._data[max(offset - 3, 0) : offset])):
            start += split_start(self._data[offset : offset + 3])
        if not self._drops and cursor > self._start:
            self._forget_before(start)
        offset = start - self._start
        data = bytes(self._data[offset : offset + max(limit, _LONGEST_CHARACTER)])
        if text and not (complete and start + len(data) == self.end):
            data = data[: len(data) - split_end(data)]
        return data, start

    def _forget_before(self, offset: int) -> None:
        if offset > self._start:
            del self._data[: offset - self._start]
            self._start = offset
