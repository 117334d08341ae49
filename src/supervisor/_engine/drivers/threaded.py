"""Runs a driver on a background thread, for blocking and asyncio callers.

A process has one trio thread, which all of its supervisors share. Each has its own `Driver` there.
A caller wraps its work in a `ThreadRequest`, sends that to the thread, and waits in its own way:
`wait_for` blocks, and `supervisor.exec.aio` awaits an asyncio event. An interrupted caller cancels
the request and then waits on, so that its processes are gone before the interruption is raised.
If the request succeeded all the same, an `Undo` reverses it, for instance by stopping a new job.

Three cases shape the code.

A finalizer or a signal handler can call in between any two lines, on the same thread. So nothing
here takes a lock. Shared state changes only by single operations such as `dict.setdefault`.

The garbage collector also runs finalizers on our own threads, which must not wait for themselves.
`can_wait` detects this. A new command then gets a temporary supervisor with a trio thread of its
own, a clean-up is begun but not waited for, and any other request is refused.

A forked child has a copy of these objects but none of the threads. So state is kept by process id,
and a child starts afresh and leaves its parent's commands alone.
"""

import atexit
import contextlib
import os
import sys
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

import trio

from supervisor._common import checks, codes
from supervisor._engine.drivers.driver import MAX_JOBS, MAX_RUNNING, Driver
from supervisor._engine.drivers.local_job import LocalJob
from supervisor._engine.drivers.requests import TaskRequest, ThreadRequest
from supervisor._engine.host.threads import Wakeup, cooperative_wakeup, this_thread
from supervisor._engine.job import Job
from supervisor._engine.model.options import Spec
from supervisor._engine.model.start_errors import cannot_start, owner_is_closing
from supervisor.errors import ExecError

# Elsewhere the import must succeed, so that opening can say what is wrong.
if TYPE_CHECKING or sys.platform == "linux":
    from supervisor._engine.drivers.trio_thread import TrioThread
    from supervisor._engine.host.launcher import Launcher, Launchers

Undo = Callable[[Any], ThreadRequest]

_MAX_FAILED_CANCELS = 10

# By process id, since a fork leaves the thread behind. `setdefault` decides a race.
_process_threads: "dict[int, TrioThread]" = {}
if sys.platform == "linux":
    os.register_at_fork(after_in_child=_process_threads.clear)


def _process_thread() -> "TrioThread":
    """The trio thread of this process. It is started on first use and never stopped."""
    pid = os.getpid()
    if pid not in _process_threads:
        new = TrioThread()
        if _process_threads.setdefault(pid, new) is not new:
            new.stop()
    return _process_threads[pid]


class _PerProcess:
    """The state of a `ThreadedDriver` in one process. Its methods run on `thread`."""

    def __init__(self, thread: "TrioThread", limits: tuple[int, int | None, int]) -> None:
        self.thread = thread
        self.launchers = Launchers()
        self.driver: Driver | None = None
        self._limits = limits

    def begin(self, request: ThreadRequest) -> None:
        request.begun = True
        try:
            self.driver = self.driver or Driver(*self._limits)
            request.begin(self.driver)
        except Exception as error:
            request.finish(error)

    def cancel(self, request: ThreadRequest, end_grace: bool) -> None:
        if request.begun and not request.done and self.driver:
            request.cancel(self.driver, end_grace=end_grace)
        request.cancelled = True
        if not request.begun:  # its caller was interrupted before it had sent it
            self.begin(request)


class ThreadedDriver:
    """The driver of one blocking or asyncio supervisor. Any thread may use it."""

    def __init__(self, limits: tuple[int, int | None, int] = (MAX_RUNNING, None, MAX_JOBS)) -> None:
        checks.require_linux()
        self._limits = limits
        self._per_process: dict[int, _PerProcess] = {}  # by process id
        self._closed_in: int | None = None  # a process id
        # The token of our own thread, if a finalizer opened this driver there. The driver then has
        # a trio thread to itself, so that one of our threads can safely wait for it.
        self._opened_by: object = None

    @contextlib.contextmanager
    def opening(self) -> Iterator[ThreadRequest]:
        """Spans the supervisor's life. Send the request that it yields, to check the machine."""
        self.check_open()
        request = TaskRequest(lambda _driver: trio.lowlevel.checkpoint())
        if not this_thread.is_ours:
            yield request
            return
        process = self._per_process[os.getpid()] = _PerProcess(TrioThread(), self._limits)
        self._opened_by = this_thread.token
        try:
            yield request
        finally:
            self._per_process.clear()
            self._opened_by = None
            process.thread.stop()

    def closing(self) -> ThreadRequest:
        """Refuse new commands from now on, and return the request that stops the others."""
        self._closed_in = os.getpid()
        if self.in_use:
            self._this_process().launchers.clear()
        return TaskRequest(Driver.aclose, is_clean_up=True)

    @property
    def in_use(self) -> bool:
        return os.getpid() in self._per_process

    def can_wait(self) -> bool:
        """Whether the calling thread can wait for the trio thread without a deadlock.

        It cannot if it is one of our own, or if Python is exiting and has stopped other threads.
        """
        if this_thread.is_ours:
            return self._opened_by is this_thread.token
        return not sys.is_finalizing()

    def check_open(self) -> None:
        if self._closed_in == os.getpid() or sys.is_finalizing():
            raise owner_is_closing()

    def launcher(self) -> "Launcher":
        """The launcher that gives a command the rights of the calling thread."""
        self.check_open()
        try:
            return self._this_process().launchers.for_this_thread()
        except (OSError, RuntimeError) as error:
            raise cannot_start(error) from None

    def _this_process(self) -> _PerProcess:
        pid = os.getpid()
        return self._per_process.get(pid) or self._per_process.setdefault(
            pid, _PerProcess(_process_thread(), self._limits)
        )

    def send(self, request: ThreadRequest) -> None:
        """Safe from any thread. Requests start in the order in which they were sent."""
        process = self._this_process()
        request.keep_in(process.thread.pending)
        process.thread.call_soon(partial(process.begin, request))

    def cancel(self, request: ThreadRequest, *, end_grace: bool = False) -> None:
        """With `end_grace`, a request that is already stopping processes kills them now."""
        if self.in_use:
            process = self._this_process()
            request.keep_in(process.thread.pending)
            process.thread.call_soon(partial(process.cancel, request, end_grace))

    def abandon(self, request: ThreadRequest, undo: Undo | None) -> None:
        """Cancel a request that nobody will wait for, and undo it if it succeeds all the same."""

        def undo_if_it_succeeded() -> None:
            if undo and request.value:
                self.send(undo(request.value))

        request.on_done = undo_if_it_succeeded
        if request.done:
            undo_if_it_succeeded()
        self.cancel(request)

    def send_without_waiting(self, request: ThreadRequest) -> None:
        """For a finalizer that cannot wait: begin a clean-up, and refuse anything else."""
        if request.is_clean_up and self.in_use:
            self.send(request)
        if not request.is_clean_up or request.has_result:
            done = "The job is being stopped" if request.is_clean_up else "Nothing was done"
            raise ExecError(
                codes.UNAVAILABLE,
                f"This finalizer runs where it cannot wait for the supervisor's thread. {done}. "
                "Use a job before it becomes garbage, or only leave its block.",
            )

    def wait_for(self, request: ThreadRequest, undo: Undo | None = None) -> Any:
        """Send a request, block until it is done, and return its value.

        Ctrl-C cancels it, and is raised once it is done. A Ctrl-C during a clean-up ends the grace.
        If the request succeeded all the same, `undo` gets its value, since nobody else will.
        """
        if not self.can_wait():
            return self.send_without_waiting(request)
        self._this_process()  # if its thread cannot start, there is nothing to cancel
        finished = cooperative_wakeup()
        request.on_done = finished.set
        try:
            self.send(request)
            finished.wait()
        except BaseException:
            self._cancel_and_wait(request, finished)
            request.raise_cleanup_error()
            if undo and request.value:
                self.wait_for(undo(request.value))
            raise
        return request.result()

    def _cancel_and_wait(self, request: ThreadRequest, finished: Wakeup) -> None:
        """Further interruptions are dropped, since a cancelled request ends in a bounded time.

        But if `cancel` itself fails many times in a row, its error is raised.
        """
        failed_cancels = 0
        while not request.done:
            try:
                failed_cancels += 1
                self.cancel(request, end_grace=True)
                failed_cancels = 0
                finished.wait()
            except BaseException:
                if failed_cancels >= _MAX_FAILED_CANCELS:
                    raise


_shared: list[ThreadedDriver] = []


def shared_driver() -> ThreadedDriver:
    """The driver behind the `run` functions. It closes when the interpreter exits."""
    if not _shared:
        _shared.append(ThreadedDriver())  # if two threads race, both use the first
        atexit.register(_close_at_exit, _shared[0])
    return _shared[0]


def _close_at_exit(driver: ThreadedDriver) -> None:
    if driver.in_use:
        driver.wait_for(driver.closing())


class ThreadedJob:
    """Links a `Job` to its `LocalJob` on the trio thread. `wait_for` waits in the caller's way."""

    _local: LocalJob

    def __init__(self, wait_for: Callable[[ThreadRequest, Undo | None], Awaitable[Any]]) -> None:
        self._wait_for = wait_for
        self._owner_pid = os.getpid()

    async def start(self, spec: Spec, launcher: "Launcher") -> Job[Any]:
        starting = TaskRequest(lambda driver: LocalJob.start(driver, spec, launcher))
        self._local = await self._wait_for(starting, _closing_job)
        return Job(self, spec, self._local.pid)

    async def ask(self, op: str, *arguments: Any) -> Any:
        if self._owner_pid != os.getpid():
            raise ExecError(codes.EXEC_DISPOSED, "This job belongs to the process that started it.")
        request = TaskRequest(
            lambda _driver: getattr(self._local, op)(*arguments),
            is_clean_up=op == "stop",
            has_result=True,
        )
        return await self._wait_for(request, None)

    async def close(self) -> None:
        if self._owner_pid == os.getpid():
            await self._wait_for(_closing_job(self._local), None)


def _closing_job(job: LocalJob) -> ThreadRequest:
    return TaskRequest(lambda _driver: job.close(), is_clean_up=True)
