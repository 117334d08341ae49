"""Cuts a byte stream into messages, each behind a four-byte length. No I/O."""

from supervisor._common.limits import MESSAGE_BYTES, check_size

_HEADER_BYTES = 4


def frame(payload: bytes) -> bytes:
    check_size("A message", len(payload), MESSAGE_BYTES, "Pass large data in a file.")
    return len(payload).to_bytes(_HEADER_BYTES) + payload


class FrameReader:
    def __init__(self) -> None:
        self.buffer = bytearray()

    def feed(self, data: bytes) -> None:
        self.buffer += data

    @property
    def empty(self) -> bool:
        return not self.buffer

    def next(self) -> bytes | None:
        """The next whole message, if it has arrived. Raises `TOO_LARGE` before buffering one."""
        if (payload := self.peek()) is not None:
            self.drop(payload)
        return payload

    def peek(self) -> bytes | None:
        """As `next`, but the message stays until it is dropped."""
        if len(self.buffer) < _HEADER_BYTES:
            return None
        size = int.from_bytes(self.buffer[:_HEADER_BYTES])
        check_size("A message", size, MESSAGE_BYTES, "The stream is damaged.")
        end = _HEADER_BYTES + size
        if len(self.buffer) < end:
            return None
        return bytes(memoryview(self.buffer)[_HEADER_BYTES:end])

    def drop(self, payload: bytes) -> None:
        del self.buffer[: _HEADER_BYTES + len(payload)]
