"""A background thread that runs trio, for callers that do not."""

import weakref
from collections import deque
from collections.abc import Callable

import trio

from supervisor._common import codes
from supervisor._engine.drivers.requests import ThreadRequest
from supervisor._engine.host.threads import Wakeup, originals_for_trio, start_thread
from supervisor._engine.model.start_errors import cannot_supervise
from supervisor._keeper import linux
from supervisor.errors import ExecError


class TrioThread:
    """Starts the thread, or raises `ExecError`.

    Work arrives through a plain queue and an eventfd. Trio's own `run_sync_soon` takes a lock, and
    a signal handler that interrupted its holder and then waited for this thread would deadlock.
    """

    def __init__(self) -> None:
        # If the thread crashes, their callers must be woken.
        self.pending: set[ThreadRequest] = set()
        self._inbox: deque[Callable[[], None]] = deque()
        self._stopping = trio.CancelScope()
        self._started = self._ended = False
        self._start_error: BaseException | None = None
        self._ready = Wakeup()
        try:
            self._event_fd = linux.event_fd()
            # It must outlast the thread, since another thread may be about to write to it.
            close_event_fd = weakref.finalize(self, linux.close, self._event_fd)
            close_event_fd.atexit = False
            with originals_for_trio():
                start_thread(self._run)
                self._ready.wait()
        except (OSError, RuntimeError) as error:
            raise cannot_supervise(error) from None
        if self._start_error:
            close_event_fd()
            raise cannot_supervise(self._start_error.__cause__ or self._start_error)

    def call_soon(self, function: Callable[[], None]) -> None:
        """Call `function` on the thread, in order. If the thread has crashed, requests fail."""
        self._inbox.append(function)
        if self._ended:
            self._fail_requests()
        else:
            linux.notify(self._event_fd)

    def stop(self) -> None:
        """End the thread, after the calls that came before."""
        self.call_soon(self._stopping.cancel)

    def _run(self) -> None:
        try:
            trio.run(self._serve)
        except BaseException as error:
            if self._started:
                raise
            self._start_error = error
        finally:
            self._ended = True
            self._ready.set()
            self._fail_requests()

    async def _serve(self) -> None:
        await trio.lowlevel.checkpoint()  # trio's own tasks start, and may fail, meanwhile
        self._started = True
        self._ready.set()
        with self._stopping:
            while True:
                await trio.lowlevel.wait_readable(self._event_fd)
                linux.discard_pending(self._event_fd)
                for _ in range(len(self._inbox)):
                    self._inbox.popleft()()

    def _fail_requests(self) -> None:
        message = (
            "The supervisor's thread crashed, so its commands may run until this process exits."
        )
        for request in list(self.pending):
            request.finish(ExecError(codes.EXEC_CLEANUP, message, pids=[]))
