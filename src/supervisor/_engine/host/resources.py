"""Records the descriptors and children of one engine, so that an exception cannot lose one.

On the main thread, Ctrl-C can strike after `os.pipe()` has returned and before its result has been
stored. No `try` can cover that gap. But Python runs signal handlers only between bytecodes, and
`results.extend(starmap(function, [arguments]))` calls a function of C and stores its result within
one bytecode. So everything is opened and closed in that way here, and the record is exact at every
instant. Whatever state the engine was left in, `close_all` then leaks nothing and closes nothing
twice.
"""

import _socket
import contextlib
import os
import select
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import chain, starmap
from typing import Any

from supervisor._keeper import linux


class Connection(_socket.socket):
    """A socket whose `resources` own the descriptors that it receives. gevent leaves it alone."""

    resources: "Resources"

    def recvmsg(self, *arguments: int) -> Any:
        return self.resources.open(super().recvmsg, *arguments)


_KIND = (_socket.AF_UNIX, _socket.SOCK_SEQPACKET, 0)
_as_connection = partial(Connection, *_KIND)

# A forked copy of the host that held one of these would keep a command from seeing its pipe end.
closed_in_forks: set[int] = set()


def _close_in_fork() -> None:
    while closed_in_forks:
        with contextlib.suppress(OSError):
            fd = closed_in_forks.pop()
            null = os.open(os.devnull, os.O_WRONLY)
            os.dup2(null, fd, inheritable=False)  # the copied writer will close this number
            linux.close(null)


os.register_at_fork(after_in_child=_close_in_fork)


class Resources:
    def __init__(self) -> None:
        self.children: list[int] = []  # the pids of wardens that have not been reaped
        # These objects close their own descriptors, and at most once.
        self.epoll: select.epoll | None = None
        self.connections: list[Connection] = []
        self._fds: dict[int, int] = {}  # each maps to itself, so that `pop` can feed `close`
        self._newest: list[Any] = []  # a result whose descriptors may not be in `_fds` yet

    def open(self, function: Callable[..., Any], *arguments: object) -> Any:
        """Call a function of C, and own the descriptors in its result."""
        self._newest.extend(starmap(function, (arguments,)))
        result = self._newest[0]
        for fd in _descriptors_in(result):
            self._fds[fd] = fd
        self._newest.clear()
        return result

    def close(self, *fds: int) -> None:
        closed_in_forks.difference_update(fds)
        list(map(linux.close, map(self._fds.pop, fds)))

    def socket_pair(self) -> tuple[int, int]:
        ends = map(_socket.socket.detach, chain.from_iterable(starmap(_socket.socketpair, [_KIND])))
        pair: tuple[int, int] = self.open(tuple, ends)
        return pair

    def connect(self, fd: int) -> Connection:
        """Turn one of our descriptors into a socket, which `disconnect` closes."""
        self.connections.extend(map(_as_connection, map(self._fds.pop, (fd,))))
        connection = self.connections[-1]
        connection.resources = self
        connection.setblocking(False)
        return connection

    def disconnect(self, connection: Connection) -> None:
        connection.close()
        self.connections.remove(connection)

    def descriptors(self) -> set[int]:
        """All but those of the `connections` and the epoll."""
        return {*self._fds, *(fd for result in self._newest for fd in _descriptors_in(result))}

    def close_all(self) -> None:
        """If this is interrupted, call it again."""
        self._fds.update({fd: fd for fd in self.descriptors()})
        self._newest.clear()
        self.close(*self._fds)
        while self.connections:
            self.disconnect(self.connections[-1])
        if self.epoll:
            self.epoll.close()


def _descriptors_in(result: int | Sequence[Any]) -> Iterable[int]:
    """The result is a descriptor, -1 for a failure, a pair of descriptors, or that of `recvmsg`."""
    if isinstance(result, int):
        return (result,) if result >= 0 else ()
    if len(result) == 2:
        return result
    ancillary = result[1]
    return memoryview(ancillary[0][2]).cast("i") if ancillary else ()
