"""One epoll for every descriptor of an engine, so that any event loop needs to watch only one."""

import select
from collections.abc import Callable

from supervisor._engine.host.threads import original


class Poller:
    def __init__(self) -> None:
        self._epoll: select.epoll = original("select", "epoll")()
        self._handlers: dict[int, Callable[[], object]] = {}

    def fileno(self) -> int:
        return self._epoll.fileno()

    def add(self, fd: int, handler: Callable[[], object], events: int = select.EPOLLIN) -> None:
        self._epoll.register(fd, events)
        self._handlers[fd] = handler

    def remove(self, fd: int) -> None:
        """Call this before closing `fd`: epoll watches it for as long as any copy is open."""
        if self._handlers.pop(fd, None):
            self._epoll.unregister(fd)

    def run_ready(self) -> None:
        """Run each ready descriptor's handler once, so that a flood starves nothing."""
        handlers = self._handlers
        for fd, handler in [(fd, handlers[fd]) for fd, _ in self._epoll.poll(0)]:
            # An earlier handler may have closed it, and its number may be in use again.
            if handlers.get(fd) is handler:
                handler()

    def close(self) -> None:
        self._epoll.close()
