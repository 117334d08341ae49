"""One epoll for every descriptor of an engine, so that any event loop needs to watch only one."""

import select
from collections.abc import Callable

from supervisor._engine.host.resources import Resources
from supervisor._engine.host.threads import is_patched, original
from supervisor._engine.model.signals import suppress
from supervisor._keeper import linux


class Poller:
    """Whoever has the poller also opens and closes descriptors through its `resources`."""

    def __init__(self, resources: Resources) -> None:
        if not (hasattr(select, "epoll") or is_patched()):
            raise OSError("select.epoll has been removed, as eventlet does")
        self.resources = resources
        self._epoll: select.epoll = original("select", "epoll")()
        resources.epoll = self._epoll
        self._handlers: dict[int, Callable[[], object]] = {}
        self._always_writable = linux.event_fd(resources.open)
        self.add(self._always_writable, self._on_woken, 0)

    def fileno(self) -> int:
        return self._epoll.fileno()

    def add(self, fd: int, handler: Callable[[], object], events: int = select.EPOLLIN) -> None:
        self._epoll.register(fd, events)
        self._handlers[fd] = handler

    def remove(self, fd: int) -> None:
        """Call this before closing `fd`: epoll watches it for as long as any copy is open."""
        if self._handlers.pop(fd, None):
            self._epoll.unregister(fd)

    def wake(self) -> None:
        """Be ready until the next `run_ready`. Any thread may call this, even after the close.

        A write to an eventfd would not do, since by then its number may be another file's.
        """
        with suppress(OSError, ValueError):
            self._epoll.modify(self._always_writable, select.EPOLLOUT)

    def _on_woken(self) -> None:
        self._epoll.modify(self._always_writable, 0)

    def wait(self, seconds: float | None) -> None:
        """Block until a descriptor is ready. This changes nothing, so it may be interrupted."""
        self._epoll.poll(seconds, 1)

    def run_ready(self) -> None:
        """Run each ready descriptor's handler once, so that a flood starves nothing."""
        handlers = self._handlers
        for fd, handler in [(fd, handlers[fd]) for fd, _ in self._epoll.poll(0, len(handlers))]:
            # An earlier handler may have closed it, and its number may be in use again.
            if handlers.get(fd) is handler:
                handler()
