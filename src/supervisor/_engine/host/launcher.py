"""Gives a command the rights of the thread that asked for it, when another thread runs the engine.

Linux keeps capabilities, no_new_privs, seccomp filters and Landlock rules for each thread, and a
child inherits them from the thread that starts it. For blocking and asyncio callers the engine runs
on a background thread. If that thread started the warden, a caller who had given up a right would
get it back in every command.

A *launcher* prevents this. It is a helper thread that the caller starts, so it inherits exactly the
caller's rights. The engine starts the warden on the launcher's thread, and keepers and commands
inherit from that warden. Callers with equal rights share one launcher, and so one pool of keepers.

Most rights can be read from /proc and compared. Landlock rules cannot. The only sign of one is that
a thread which has it cannot inspect a process which lacks it. So before a caller reuses a launcher,
it tries to inspect a process that the launcher started, and takes another launcher if that fails.
"""

import os
import shutil
import subprocess
import sys
from _queue import SimpleQueue
from collections.abc import Callable
from typing import Any, Protocol, TypeVar

from supervisor._engine.host.rights import can_inspect, thread_rights
from supervisor._engine.host.threads import Wakeup, popen, start_thread

T = TypeVar("T")

# Threads with different rights cannot share a warden. A supervisor keeps at most this many in use.
MAX_WARDENS = 16

_LauncherCall = tuple[Callable[[], Any], "SimpleQueue[tuple[Any, Exception | None]]"]


class LaunchedWarden(Protocol):
    """What a launcher needs to know of a warden that it started."""

    alive: bool

    def has_no_more_access(self) -> bool: ...


class Launcher:
    """A thread with the rights of its creator. It ends when nothing refers to this object."""

    def __init__(self) -> None:
        self.warden: LaunchedWarden | None = None  # the last that it started
        requests: SimpleQueue[_LauncherCall | None] = SimpleQueue()
        self._requests = requests
        ready = Wakeup()
        start_thread(lambda: _serve(requests, ready))
        ready.wait()

    def __del__(self) -> None:
        self._requests.put(None)

    def call(self, function: Callable[[], T]) -> T:
        """Run `function`, which must be quick, on the launcher's thread."""
        answer: SimpleQueue[tuple[T, Exception | None]] = SimpleQueue()
        self._requests.put((function, answer))
        value, error = answer.get()
        if error:
            raise error
        return value

    def has_no_more_access(self) -> bool:
        """Whether every Landlock rule of the calling thread also binds the launcher."""
        if self.warden and self.warden.alive:
            return self.warden.has_no_more_access()
        child = self.call(_start_idle_child)
        try:
            return can_inspect(child.pid) or not self.call(lambda: can_inspect(child.pid))
        finally:
            self.call(child.kill)  # a Landlock rule may forbid this thread to signal it
            self.call(child.communicate)


def _serve(requests: "SimpleQueue[_LauncherCall | None]", ready: Wakeup) -> None:
    ready.set()
    while request := requests.get():
        function, answer = request
        try:
            answer.put((function(), None))
        except Exception as error:
            answer.put((None, error))
        del request, function, answer  # they may refer to the launcher


def _start_idle_child() -> "subprocess.Popen[bytes]":
    argv = [interpreter(), "-I", "-S", "-c", "open(0).read()"]
    null = subprocess.DEVNULL
    return popen(argv, stdin=subprocess.PIPE, stdout=null, stderr=null, start_new_session=True)


class Launchers:
    """The launchers of one supervisor. Any thread may use it, and it takes no lock."""

    def __init__(self) -> None:
        # The key is the rights and a number. Threads that differ only in their Landlock rules seem
        # to have equal rights, so the number tells their launchers apart.
        self._launchers: dict[tuple[object, int], Launcher] = {}

    def for_this_thread(self) -> Launcher:
        """A launcher that has no right which the calling thread lacks. It may be a new one."""
        rights = thread_rights()
        for number in range(MAX_WARDENS):
            launcher = self._launchers.get((rights, number))
            if launcher is None:
                new = Launcher()
                launcher = self._launchers.setdefault((rights, number), new)
                for oldest in list(self._launchers)[:-MAX_WARDENS]:
                    self._launchers.pop(oldest, None)
                if launcher is new:
                    return launcher
            if launcher.has_no_more_access():
                return launcher
        self.clear()  # every number is taken by a launcher with too much access
        return Launcher()

    def clear(self) -> None:
        self._launchers.clear()


def interpreter() -> str:
    """The Python that runs a warden: ours, or the system's if we may no longer execute ours.

    Any Python from 3.11 on will do.
    """
    if sys.executable and os.access(sys.executable, os.X_OK, effective_ids=True):
        return sys.executable
    return shutil.which("python3", path=os.defpath) or sys.executable
