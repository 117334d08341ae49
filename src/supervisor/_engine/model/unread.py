"""A job's unread output, addressed by its offset in the stream. No I/O."""

from supervisor._engine.model.capture import split_end, split_start

_LONGEST_CHARACTER = 4


class UnreadOutput:
    """When it is full, either the oldest bytes are dropped or the writer is to be held back."""

    def __init__(self, capacity: int, *, drops: bool) -> None:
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
        self._data += chunk
        if self._drops:
            self._forget_before(self.end - self.capacity)

    def stop_holding_back(self, extra: int) -> None:
        """Take so many more bytes, and past those drop the oldest."""
        if not self._drops:
            self.capacity, self._drops = self.capacity + extra, True

    def drop_split_character(self) -> None:
        """For a stream that was cut short, whose last character is then not invalid."""
        del self._data[len(self._data) - split_end(self._data) :]

    def read(self, cursor: int, limit: int, *, text: bool, complete: bool) -> tuple[bytes, int]:
        """Bytes from `cursor`, or from the oldest that remain, and where they start.

        As `text` they hold whole characters, but for the very end of a `complete` stream. Reading
        is repeatable, so a cancelled read loses nothing; only asking for later bytes frees these.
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
