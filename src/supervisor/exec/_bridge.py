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
from supervisor.exec._driver import MAX_JOBS, Driver

Work = Callable[[Driver], Awaitable[Any]]


class Errand:
    """One piece of work on the bridge's thread. `on_done` is called from there, once."""

    def __init__(self, work: Work, on_done: Callable[[], None]) -> None:
        self.begun = False
        self.task: trio.lowlevel.Task | None = None
        self.done = False
        self.value: Any = None
        self.error: BaseException | None = None
        self._work = work
        self._on_done = on_done
        self._scope: trio.CancelScope | None = None
        self._cancelled = False

    async def run(self, driver: Driver) -> None:
        try:
            with trio.CancelScope() as self._scope:
                if self._cancelled:  # it starts all the same, since a close must still happen
                    self._scope.cancel()
                self.value = await self._work(driver)
        except Exception as error:
            self.error = error
        except BaseException:  # trio itself is ending, and nobody else would wake the caller
            self.error = _crashed()
            raise
        finally:
            self.finish()

    def finish(self) -> None:
        self.done = True
        self._on_done()

    def cancel(self) -> None:
        self._cancelled = True
        if self._scope:
            self._scope.cancel()

    def result(self) -> Any:
        if self.error:
            raise self.error
        return self.value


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

    def __init__(self, limits: tuple[int, int | None, int] = (64, None, MAX_JOBS)) -> None:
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
        if end_grace and errand.task and self._driver:
            self._driver.end_grace(errand.task)
        errand.cancel()
        if not errand.begun:  # its caller was interrupted before it had sent it
            self._begin(errand)

    def _begin(self, errand: Errand) -> None:
        errand.begun = True
        try:
            if self._driver is None or self._driver_pid != os.getpid():
                self._driver, self._driver_pid = Driver(*self._limits), os.getpid()
            errand.task = trio.lowlevel.spawn_system_task(errand.run, self._driver)
        except Exception as error:
            errand.error = error
            errand.finish()

    def wait_for(self, work: Work, undo: Callable[[Any], Work] | None = None) -> Any:
        """Block until the work is done. Ctrl-C cancels it, and is raised once it has settled.

        A Ctrl-C during a clean-up ends the grace.
        If the work succeeded all the same, `undo` gets its value, since nobody else will.
        """
        finished = threading.Lock()
        finished.acquire()
        errand = Errand(work, finished.release)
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
            if is_unclean(errand):
                errand.result()
            if undo and errand.value:
                self.wait_for(undo(errand.value))
            raise
        return errand.result()


async def nothing(_driver: Driver) -> None:
    """Work that only makes the driver, so that opening says what is wrong with the machine."""


def is_unclean(errand: Errand) -> bool:
    """A survivor must be heard of even by a caller who no longer wants the result."""
    return isinstance(errand.error, ExecError) and errand.error.code == "EXEC_CLEANUP"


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
        bridge.wait_for(Driver.aclose)


def job_work(owner_pid: int, job: Any, op: str, *arguments: Any) -> Work:
    if owner_pid != os.getpid():
        raise ExecError("EXEC_DISPOSED", "This job belongs to the process that started it.")
    return lambda _driver: getattr(job, op)(*arguments)
