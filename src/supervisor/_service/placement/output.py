"""Sends what a node's workers print to the head, in whole lines where it can.

Workers are unbuffered, so one `print` arrives in pieces. If those were sent as they came, nodes
that print at the same moment, as they do at every start, would tear each other's lines.
"""

from collections import Counter
from collections.abc import Callable

import trio

from supervisor._service.placement import messages

_HOLD_SECONDS = 1
_LONGEST_HELD_BYTES = 16 * 1024


class NodeOutput:
    """`send` returns False if it had no room."""

    def __init__(self, send: Callable[[messages.Output], bool]) -> None:
        self._send_unless_backed_up = send
        self._held: dict[str, tuple[bytes, float]] = {}  # by package: a line so far, and since when
        self._dropped_bytes: Counter[str] = Counter()

    def write(self, package: str, chunk: bytes) -> None:
        now = trio.current_time()
        held, since = self._held.pop(package, (b"", now))
        lines, newline, rest = (held + chunk).rpartition(b"\n")
        if len(rest) > _LONGEST_HELD_BYTES:
            self._send(package, held + chunk)
            return
        if newline:
            self._send(package, lines + newline)
        if rest:
            self._held[package] = rest, now if newline else since

    def flush(self, older_than: float = 0) -> None:
        for package, (held, since) in list(self._held.items()):
            if trio.current_time() - since >= older_than:
                del self._held[package]
                self._send(package, held)

    async def keep_flushing(self) -> None:
        while True:
            await trio.sleep(_HOLD_SECONDS)
            self.flush(older_than=_HOLD_SECONDS)

    def _send(self, package: str, text: bytes) -> None:
        dropped = self._dropped_bytes.pop(package, 0)
        note = b"\n[%d bytes were dropped, because they could not be sent in time]\n" % dropped
        output = messages.Output(package, note + text if dropped else text)
        if not self._send_unless_backed_up(output):
            self._dropped_bytes[package] = dropped + len(text)
