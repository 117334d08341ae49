"""Writes a log from a thread, so that a reader or a disk that stalls holds up nothing else."""

import contextlib
import os
import select
import threading
from collections import deque
from collections.abc import Callable

_BACKLOG_BYTES = 256 * 1024
_CLOSE_SECONDS = 1


class LogWriter:
    """Hands entries to `write`, in order. `add` never waits for it.

    When more than `capacity` bytes are waiting, the oldest entries are dropped. In their place
    goes `describe_loss(entries, size)`, which is told how many they were and how many bytes.
    """

    def __init__(
        self,
        write: Callable[[bytes], None],
        describe_loss: Callable[[int, int], bytes],
        capacity: int = _BACKLOG_BYTES,
    ) -> None:
        self._write = write
        self._describe_loss = describe_loss
        self._capacity = capacity
        self._changed = threading.Condition()
        self._backlog: deque[bytes] = deque()
        self._backlog_bytes = 0
        self._lost_entries = self._lost_bytes = 0
        self._closing = False
        self._thread: threading.Thread | None = None

    def add(self, entry: bytes) -> None:
        with self._changed:
            self._backlog.append(entry)
            self._backlog_bytes += len(entry)
            while self._backlog_bytes > self._capacity and len(self._backlog) > 1:
                self._lost_entries += 1
                self._lost_bytes += len(self._take_oldest())
            self._changed.notify()
        self._start_thread()

    def close(self) -> None:
        """Blocks until all is written, but gives up once writing has stalled for a second."""
        with self._changed:
            self._closing = True
            self._changed.notify()
        if self._backlog:
            self._start_thread()
        waiting = None
        while self._thread and waiting != self._backlog_bytes:
            waiting = self._backlog_bytes
            self._thread.join(_CLOSE_SECONDS)

    def _start_thread(self) -> None:
        if self._thread is None:
            thread = threading.Thread(target=self._run, name="log writer", daemon=True)
            with contextlib.suppress(RuntimeError):  # out of threads; the next entry tries again
                thread.start()
                self._thread = thread

    def _take_oldest(self) -> bytes:
        entry = self._backlog.popleft()
        self._backlog_bytes -= len(entry)
        return entry

    def _run(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._backlog or self._closing)
                if not self._backlog:
                    return
                entry, loss = self._take_oldest(), (self._lost_entries, self._lost_bytes)
                self._lost_entries = self._lost_bytes = 0
            with contextlib.suppress(OSError):  # a log that fails must not stop its program
                self._write(self._describe_loss(*loss) + entry if any(loss) else entry)


def write_all(fd: int, data: bytes) -> None:
    """Blocks until all is written, even if another process has made `fd` non-blocking."""
    rest = memoryview(data)
    while rest:
        select.select([], [fd], [])
        with contextlib.suppress(BlockingIOError):
            rest = rest[os.write(fd, rest) :]
