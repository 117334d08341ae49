"""The network that an owner's commands share under `network="shared"`."""

import _socket


class _Socket(_socket.socket):
    __del__ = _socket.socket.close  # which the base class would do too, but with a warning


class SharedNetwork:
    """The keeper of its first command makes the network. `c/namespaces.h` says how it is kept.

    It costs nothing until then. Any thread may use it.
    """

    def __init__(self) -> None:
        self._mailbox: dict[int, list[_Socket]] = {}  # `setdefault` decides a race for the key 0

    def mailbox(self) -> list[int]:
        """The descriptors to send to a keeper."""
        if not self._mailbox:
            ends = _socket.socketpair(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)
            self._mailbox.setdefault(0, [_Socket(fileno=end.detach()) for end in ends])
        return [end.fileno() for end in self._mailbox[0]]

    def close(self) -> None:
        """Once its owner starts no more commands. The network lasts until those in it end."""
        for end in self._mailbox.pop(0, ()):
            end.close()
