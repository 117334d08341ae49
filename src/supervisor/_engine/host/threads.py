"""The threads that this package starts in its host, and how a caller waits for them.

They are real threads even where gevent has replaced the standard library's with greenlets. Nothing
here takes a lock, because a finalizer or a signal handler can call in between any two lines.
"""

import contextlib
import functools
import importlib.util
import subprocess
import sys
from _queue import SimpleQueue  # `queue.SimpleQueue` is the same, unless gevent has replaced it
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import trio

T = TypeVar("T")

# What trio uses as it starts, and gevent removes or replaces.
_NEEDED_BY_TRIO = (("select", "epoll"), ("socket", "socket"), ("threading", "_CRLock"))


def is_patched() -> bool:
    """Whether gevent has replaced parts of the standard library."""
    monkey = sys.modules.get("gevent.monkey")
    return bool(monkey and monkey.is_anything_patched())


def original(module: str, name: str) -> Any:
    """A member of the standard library, as it was before gevent replaced or removed it."""
    if is_patched():
        return sys.modules["gevent.monkey"].get_original(module, name)
    return getattr(importlib.import_module(module), name)


def popen(argv: list[str], **options: Any) -> "subprocess.Popen[bytes]":
    """The standard `Popen`. That of gevent works only on the main thread."""
    module = _unpatched_subprocess() if is_patched() else subprocess
    process: subprocess.Popen[bytes] = module.Popen(argv, **options)
    return process


@functools.cache
def _unpatched_subprocess() -> Any:
    """A second copy of the module, since gevent also removes what the original class needs."""
    spec = subprocess.__spec__
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@contextlib.contextmanager
def originals_for_trio() -> Iterator[None]:
    """Undo gevent's patches while trio starts. No greenlet may be switched to meanwhile."""
    with contextlib.ExitStack() as undo:
        for module_name, name in _NEEDED_BY_TRIO if is_patched() else ():
            members = vars(importlib.import_module(module_name))
            if name not in members:
                undo.callback(members.pop, name, None)
            elif members[name] is not original(module_name, name):
                undo.callback(members.update, {name: members[name]})
            members[name] = original(module_name, name)
        yield


class _Local(original("_thread", "_local")):  # type: ignore[misc]
    is_ours = False  # whether `start_thread` started this thread

    def __init__(self) -> None:
        self.token = object()  # unlike a thread's id, it never passes to a later thread


this_thread = _Local()


def start_thread(function: Callable[[], object]) -> None:
    """Start a daemon thread, with this thread's rights. Raises `RuntimeError` if it cannot."""

    def run() -> None:
        this_thread.is_ours = True
        function()

    original("_thread", "start_new_thread")(run, ())


async def run_in_thread(function: Callable[[], T]) -> T:
    """Call a blocking function from trio. If this is cancelled, the function runs on alone."""
    if not this_thread.is_ours:
        return await trio.to_thread.run_sync(function, abandon_on_cancel=True)
    # Trio's worker would be a greenlet under gevent. Trio also blocks until the worker has started,
    # while a finalizer on the worker could be waiting for this thread.
    token, done = trio.lowlevel.current_trio_token(), trio.Event()
    values: list[T] = []
    errors: list[Exception] = []

    def run() -> None:
        try:
            values.append(function())
        except Exception as error:
            errors.append(error)
        with contextlib.suppress(trio.RunFinishedError):
            token.run_sync_soon(done.set)

    start_thread(run)
    await done.wait()
    if errors:
        raise errors[0]
    return values[0]


class Wakeup:
    """Blocks the thread that made it until another thread calls `set`."""

    def __init__(self) -> None:
        self._queue: SimpleQueue[None] = SimpleQueue()

    def set(self) -> None:
        self._queue.put(None)

    def wait(self) -> None:
        self._queue.get()


class _GreenletWakeup(Wakeup):
    """Blocks only the greenlet that made it."""

    def __init__(self, hub: Any) -> None:
        self._loop = hub.loop
        self._event = importlib.import_module("gevent.event").Event()

    def set(self) -> None:
        self._loop.run_callback_threadsafe(self._event.set)

    def wait(self) -> None:
        # Without an active watcher, gevent mistakes a wait for another thread for a deadlock.
        with self._loop.async_() as watcher:
            watcher.start(lambda: None)
            try:
                self._event.wait()
            finally:
                watcher.stop()


def cooperative_wakeup() -> Wakeup:
    """A `Wakeup` that lets other greenlets run, if gevent is in use."""
    if is_patched() and not this_thread.is_ours:
        gevent = sys.modules["gevent"]
        # A finalizer or a signal handler may be running in the hub, which cannot switch away.
        if gevent.getcurrent() is not (hub := gevent.get_hub()):
            return _GreenletWakeup(hub)
    return Wakeup()
