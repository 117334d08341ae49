"""Messages with attached descriptors, over a SOCK_SEQPACKET pair."""

import array
import errno
import marshal
import os
import socket
from collections.abc import Iterable, Sequence
from typing import Any

from . import linux

Message = tuple[Any, ...]

# A packet holds about 200 KiB, but arguments and environment may hold megabytes. A longer message
# travels in a memory file, which is the last descriptor of a packet that holds only this marker.
_PACKET_BYTES = 64 * 1024
_IN_FILE = b"\0"
_ANCILLARY_BYTES = socket.CMSG_SPACE(8 * array.array("i").itemsize)
_RECEIVE_FLAGS = int(socket.MSG_CMSG_CLOEXEC)
_SEND_FLAGS = int(socket.MSG_NOSIGNAL)


def pair() -> tuple[socket.socket, socket.socket]:
    return socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)


def send(peer: socket.socket, message: Message, fds: Sequence[int] = ()) -> None:
    """Send one message, whole or not at all. Never raises SIGPIPE."""
    data = marshal.dumps(message, 4)
    if len(data) <= _PACKET_BYTES:
        _send_packet(peer, data, fds)
        return
    with open(linux.memory_file(), "wb") as file:
        file.write(data)
        file.seek(0)
        _send_packet(peer, _IN_FILE, [*fds, file.fileno()])


def _send_packet(peer: socket.socket, data: bytes, fds: Sequence[int]) -> None:
    attached = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", fds))] if fds else []
    peer.sendmsg([data], attached, _SEND_FLAGS)


def receive(peer: socket.socket) -> tuple[Message, list[int]]:
    """The next message, which is empty at the end, and its descriptors.

    The kernel drops descriptors that exceed the receiver's limit, so callers must count them.
    """
    data, ancillary, flags, _ = peer.recvmsg(_PACKET_BYTES, _ANCILLARY_BYTES, _RECEIVE_FLAGS)
    fds = memoryview(ancillary[0][2]).cast("i").tolist() if ancillary else []
    if data == _IN_FILE:
        if flags & socket.MSG_CTRUNC:  # the file comes last, so it is among the dropped
            close_all(fds)
            raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))
        with open(fds.pop(), "rb") as file:
            data = file.read()
    return (marshal.loads(data) if data else ()), fds


def close_all(fds: Iterable[int]) -> None:
    for fd in fds:
        linux.close(fd)
