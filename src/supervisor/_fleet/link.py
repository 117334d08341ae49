"""The messages between the head and the agent on a node.

The head asks for *tasks*, such as a command or a call, and numbers them. `>` goes to the node:

    > BEGIN    the request
    > TELL     something for the task while it runs       < EVENT    the same, the other way
    > CANCEL                                              < VALUE or ERROR, when it is over
    < BEAT     the node's clock                           > GRANT    that clock again

Messages are pickled. Both ends run the same release, which the actor has checked, and Ray itself
already lets either end run code at the other.
"""

import contextlib
import enum
import pickle
import socket
from collections import deque
from typing import Any

import trio

from supervisor._common.channel import Channel
from supervisor._common.frames import frame

# A long message goes in pieces, so that a heartbeat never waits behind all of it.
_PIECE_BYTES = 32 * 1024
_MORE, _LAST, _URGENT = b"m", b"l", b"u"


class Kind(enum.IntEnum):
    BEGIN = enum.auto()
    TELL = enum.auto()
    CANCEL = enum.auto()
    EVENT = enum.auto()
    VALUE = enum.auto()
    ERROR = enum.auto()
    BEAT = enum.auto()
    GRANT = enum.auto()
    REFUSAL = enum.auto()  # in place of a first beat: why the node cannot be used


Message = tuple[int, int, Any]  # its kind, its task, and its content


def _encode(kind: Kind, task: int, content: object) -> bytes:
    return pickle.dumps((int(kind), task, content), pickle.HIGHEST_PROTOCOL)


def refusal(code: str, reason: str) -> bytes:
    """As it goes on the socket."""
    return frame(_URGENT + _encode(Kind.REFUSAL, 0, (code, reason)))


class Link:
    """One end of the stream. Sending never waits, and messages keep their order."""

    def __init__(self, peer: socket.socket) -> None:
        self.backlog = 0  # in bytes; whoever sends optional messages should look at it
        self.pieces_received = 0
        self._channel = Channel(peer)
        self._unsent: deque[bytes] = deque()
        self._begun: list[bytes] = []

    def send(self, kind: Kind, task: int, content: object = None) -> None:
        data = _encode(kind, task, content)
        if len(data) <= _PIECE_BYTES and not (self._unsent or self._channel.backed_up):
            self._channel.send(_LAST + data)
            return
        self._unsent.append(data)
        self.backlog += len(data)
        if len(self._unsent) == 1:
            trio.lowlevel.spawn_system_task(self._send_in_pieces)

    def send_urgent(self, kind: Kind, content: object) -> None:
        """It overtakes whatever waits."""
        self._channel.send(_URGENT + _encode(kind, 0, content))

    async def _send_in_pieces(self) -> None:
        while self._unsent:
            data = self._unsent[0]
            for at in range(0, len(data), _PIECE_BYTES):
                await self._channel.flush()
                end = at + _PIECE_BYTES
                self._channel.send((_LAST if end >= len(data) else _MORE) + data[at:end])
            self.backlog -= len(self._unsent.popleft())

    async def receive(self) -> Message | None:
        """`None` at the end of the stream."""
        while (piece := await self._channel.receive()) is not None:
            self.pieces_received += 1
            mark, data = piece[:1], piece[1:]
            if mark == _MORE:
                self._begun.append(data)
                continue
            if mark == _LAST and self._begun:
                data, self._begun = b"".join([*self._begun, data]), []
            message: Message = pickle.loads(data)
            return message
        return None

    def close(self) -> None:
        with contextlib.suppress(OSError):  # a forked child's copy would keep the stream open
            self._channel.socket.shutdown(socket.SHUT_RDWR)
        self._channel.close()


def beat_seconds(lease: float) -> float:
    """The time between a node's heartbeats."""
    return min(lease / 10, 0.5)
