"""Lends a driver, which runs under trio in a thread of its own, to callers outside trio."""

import atexit
import os
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import Any

import trio

from supervisor import _checks
from supervisor.errors import ExecError
from supervisor.exec._driver import MAX_JOBS, MAX_RUNNING, Driver
from supervisor.exec._errands import Errand, TaskErrand, under_way
from supervisor.exec._job import Job
from supervisor.exec._local_job import LocalJob
from supervisor.exec._options import Spec

Undo = Callable[[Any], Errand]


def _crashed() -> ExecError:
    message = "The supervisor's thread crashed, so its commands may run until this process exits."
    return ExecError("EXEC_CLEANUP", message, pids=[])


def _start_thread() -> trio.lowlevel.TrioToken:
    """The one trio thread of a process. It lasts as long as the process, and holds no process."""
    token: Future[trio.lowlevel.TrioToken] = Future()

    async def main() -> None:
        token.set_result(trio.lowlevel.current_trio_token())
        await trio.sleep_forever()

    def run() -> None:
        try:
            trio.run(main)
        except Exception as error:
            if token.done():
                raise
            token.set_exception(error)
        finally:
            for errand in list(under_way):
                errand.finish(_crashed())

    try:
        threading.Thread(target=run, name="supervisor", daemon=True).start()
        return token.result()
    except (OSError, RuntimeError, trio.TrioInternalError) as error:
        raise ExecError("EXEC_SPAWN", f"Cannot supervise commands: {error}.") from None


_lock = threading.Lock()
_token: trio.lowlevel.TrioToken | None = None
_shared: "Bridge | None" = None


def _forget_parent() -> None:
    """The thread did not survive the fork, and its commands remain the parent's."""
    global _lock, _token
    _lock, _token = threading.Lock(), None
    under_way.clear()


os.register_at_fork(after_in_child=_forget_parent)


def _in_thread(function: Callable[..., None], *arguments: Any) -> None:
    """Raises `ExecError` if there is no thread to call it."""
    global _token
    if _token is None:
        with _lock:
            _token = _token or _start_thread()
    try:
        _token.run_sync_soon(function, *arguments)
    except trio.RunFinishedError:
        raise _crashed() from None


class Bridge:
    """A supervisor's driver. A forked child gets a new one, without the parent's commands."""

    def __init__(self, limits: tuple[int, int | None, int] = (MAX_RUNNING, None, MAX_JOBS)) -> None:
        _checks.require_linux()
        self._limits = limits
        self._driver: Driver | None = None
        self._driver_pid = 0

    def send(self, errand: Errand) -> None:
        """Safe from any thread. Errands start in the order in which they were sent."""
        _in_thread(self._begin, errand)

    def cancel(self, errand: Errand, *, end_grace: bool = False) -> None:
        """With `end_grace`, an errand that is already cleaning up kills what it waits for."""
        _in_thread(self._cancel, errand, end_grace)

    def _cancel(self, errand: Errand, end_grace: bool) -> None:
        if errand.begun and not errand.done and self._driver:
            errand.cancel(self._driver, end_grace=end_grace)
        errand.cancelled = True
        if not errand.begun:  # its caller was interrupted before it had sent it
            self._begin(errand)

    def _begin(self, errand: Errand) -> None:
        errand.begun = True
        under_way.add(errand)
        try:
            if self._driver is None or self._driver_pid != os.getpid():
                self._driver, self._driver_pid = Driver(*self._limits), os.getpid()
            errand.begin(self._driver)
        except Exception as error:
            errand.finish(error)

    def wait_for(self, errand: Errand, undo: Undo | None = None) -> Any:
        """Block until it is done. Ctrl-C cancels it, and is raised once it has settled.

        A Ctrl-C during a clean-up ends the grace.
        If the errand succeeded all the same, `undo` gets its value, since nobody else will.
        """
        finished = threading.Lock()
        finished.acquire()
        errand.on_done = finished.release
        try:
            self.send(errand)
            finished.acquire()
        except BaseException:
            while not errand.done:
                try:
                    self.cancel(errand, end_grace=True)
                    finished.acquire()
                except ExecError:  # there is no thread to wait for
                    raise
                except BaseException:  # the clean-up is bounded, and the first is raised after it
                    continue
            errand.raise_if_unclean()
            if undo and errand.value:
                self.wait_for(undo(errand.value))
            raise
        return errand.result()


def opening() -> Errand:
    """It only makes the driver, so that opening says what is wrong with the machine."""
    return TaskErrand(lambda _driver: trio.lowlevel.checkpoint())


def closing() -> Errand:
    return TaskErrand(Driver.aclose)


def shared() -> Bridge:
    """The supervisor of the one-line `run`. It closes when the interpreter exits."""
    global _shared
    with _lock:
        if _shared is None:
            _shared = Bridge()
            atexit.register(_close_at_exit, _shared)
        return _shared


def _close_at_exit(bridge: Bridge) -> None:
    if bridge._driver_pid == os.getpid():
        bridge.wait_for(closing())


class BridgedJob:
    """A job on the bridge's thread. `wait_for` waits for an errand in the caller's own way."""

    _local: LocalJob

    def __init__(self, wait_for: Callable[[Errand, Undo | None], Awaitable[Any]]) -> None:
        self._wait_for = wait_for
        self._owner_pid = os.getpid()

    async def start(self, spec: Spec) -> Job[Any]:
        starting = TaskErrand(lambda driver: LocalJob.start(driver, spec))
        self._local = await self._wait_for(starting, _closing_job)
        return Job(self, spec, self._local.pid)

    async def ask(self, op: str, *arguments: Any) -> Any:
        if self._owner_pid != os.getpid():
            raise ExecError("EXEC_DISPOSED", "This job belongs to the process that started it.")
        return await self._wait_for(
            TaskErrand(lambda _: getattr(self._local, op)(*arguments)), None
        )

    async def close(self) -> None:
        if self._owner_pid == os.getpid():
            await self._wait_for(_closing_job(self._local), None)


def _closing_job(job: LocalJob) -> Errand:
    return TaskErrand(lambda _driver: job.close())
