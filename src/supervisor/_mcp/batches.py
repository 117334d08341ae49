"""Gathers the answers to a JSON-RPC batch, which go back together in one line. No I/O."""

from collections.abc import Callable

from mcp import types

from supervisor._mcp.sizes import ENVELOPE_BYTES, encode_within

# The one revision of MCP that has batches.
REVISION = "2025-03-26"


class Batch:
    """Calls `send` with the whole answer, of at most `limit` bytes, once all `members` are settled.

    An answer may use the room that is left, except what is needed for an error in the place of each
    answer that is still to come.
    """

    def __init__(self, members: int, limit: int, send: Callable[[bytes], None]) -> None:
        self._unsettled = members
        self._room = limit - len(b"[]")
        self._send = send
        self._answers: list[bytes] = []

    def settle(self, answer: types.JSONRPCMessage | None) -> None:
        """None is for a member that gets no answer: a notification, or a cancelled request."""
        share = self._room - (self._unsettled - 1) * ENVELOPE_BYTES
        if answer and (encoded := encode_within(answer, share)):
            self._answers.append(encoded)
            self._room -= len(encoded) + len(b",")
        self._unsettled -= 1
        if not self._unsettled and self._answers:
            self._send(b"[%s]" % b",".join(self._answers))
