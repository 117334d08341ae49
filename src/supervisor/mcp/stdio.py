"""Our stdin and stdout, as the SDK's transport wants them.

The SDK's own streams read in a thread, which cannot be cancelled and is slower.
"""

import contextlib
import os
import sys
from collections.abc import AsyncIterator, Callable, Iterator

import trio

from supervisor._limits import MESSAGE_BYTES


class Wire:
    """Lines in and text out. `on_broken` is called when the client can no longer be served."""

    def __init__(self, reader: int, writer: int, on_broken: Callable[[], None]) -> None:
        self._reader = trio.lowlevel.FdStream(reader)
        self._writer = trio.lowlevel.FdStream(writer)
        self._on_broken = on_broken
        self._lines: list[bytes] = []  # in reverse
        self._unended = bytearray()

    def __aiter__(self) -> AsyncIterator[str]:
        return self

    async def __anext__(self) -> str:
        while not self._lines:
            try:
                data = await self._reader.receive_some()
            except trio.BrokenResourceError:
                data = b""
            if len(self._unended) > MESSAGE_BYTES:
                print(f"supervisor: a line is over {MESSAGE_BYTES} bytes", file=sys.stderr)
                raise StopAsyncIteration
            if not data and not self._unended:
                raise StopAsyncIteration
            self._unended += data or b"\n"
            if not data or b"\n" in data:
                *lines, self._unended = self._unended.split(b"\n")
                self._lines = [bytes(line) for line in reversed(lines) if line.strip()]
        return self._lines.pop().decode(errors="replace")

    async def write(self, text: str) -> None:
        try:
            await self._writer.send_all(text.encode())
        except trio.BrokenResourceError:
            self._on_broken()

    async def flush(self) -> None:
        """`write` keeps nothing back."""

    def close(self) -> None:
        self._writer.close()
        self._reader.close()


@contextlib.contextmanager
def claim_stdio(on_broken: Callable[[], None]) -> Iterator[Wire]:
    """Move the protocol to private descriptors for good, so that a stray print cannot reach it."""
    wire = Wire(os.dup(0), os.dup(1), on_broken)
    with open(os.devnull, "rb") as null:
        os.dup2(null.fileno(), 0)
    os.dup2(2, 1)
    with contextlib.closing(wire):
        yield wire
