"""The threads that this package starts in its host, and the ways in which a thread can block.

They are real threads even where gevent has replaced the standard library's with greenlets. Nothing
here is guarded by a lock, since a finalizer or a signal handler can call in between any two lines.
"""

import errno
import importlib
import sys
from collections.abc import Callable
from typing import Any

from supervisor._engine.model.signals import raise_if_from_handler, suppress


def is_patched() -> bool:
    """Whether gevent has replaced parts of the standard library."""
    monkey = sys.modules.get("gevent.monkey")
    return bool(monkey and monkey.is_anything_patched())


def original(module: str, name: str) -> Any:
    """A member of the standard library, as it was before gevent replaced or removed it."""
    if is_patched():
        return sys.modules["gevent.monkey"].get_original(module, name)
    return getattr(sys.modules.get(module) or importlib.import_module(module), name)


thread_id: Callable[[], int] = original("_thread", "get_ident")
_new_lock = original("_thread", "allocate_lock")


class Lifetime:
    """An object that only its thread refers to, so a weak reference tells when that ends."""


class _Local(original("_thread", "_local")):  # type: ignore[misc]
    is_ours = False  # whether `start_thread` started this thread

    def __init__(self) -> None:
        self.token = object()  # unlike a thread's id, it never passes to a later thread
        self.lifetime = Lifetime()


this_thread = _Local()


def start_thread(function: Callable[[], object]) -> None:
    """Start a daemon thread, with this thread's rights. Raises `OSError` if it cannot."""

    def run() -> None:
        this_thread.is_ours = True
        function()

    try:
        original("_thread", "start_new_thread")(run, ())
    except RuntimeError as error:
        raise_if_from_handler(error)
        raise OSError(errno.EAGAIN, str(error)) from None


def gevent_hub() -> Any:
    """The hub to which a blocking call must switch, or None if it blocks the whole thread."""
    if is_patched() and not this_thread.is_ours:
        gevent = sys.modules["gevent"]
        # A finalizer or a signal handler may be running in the hub, which cannot switch away.
        if gevent.getcurrent() is not (hub := gevent.get_hub()):
            return hub
    return None


class Wakeup:
    """Blocks a thread until any thread calls `set`, which ends the present or the next `wait`.

    A `SimpleQueue` would not do: on Python 3.11, its `get` can miss a short timeout and never end.
    """

    def __init__(self) -> None:
        self._unset = _new_lock()  # nobody owns it, and it guards nothing
        self._unset.acquire()

    def set(self) -> None:
        with suppress(RuntimeError):  # it is set already
            self._unset.release()

    def wait(self, seconds: float | None = None) -> None:
        self._unset.acquire(True, -1 if seconds is None else seconds)


class GreenletWakeup(Wakeup):
    """Blocks only the greenlet that made it."""

    def __init__(self, hub: Any) -> None:
        self._loop = hub.loop
        self._event = importlib.import_module("gevent.event").Event()

    def set(self) -> None:
        self._loop.run_callback_threadsafe(self._event.set)

    def wait(self, seconds: float | None = None) -> None:
        # Without an active watcher, gevent mistakes a wait for another thread for a deadlock.
        with self._loop.async_() as watcher:
            watcher.start(lambda: None)
            try:
                self._event.wait(seconds)
            finally:
                watcher.stop()
        self._event.clear()
