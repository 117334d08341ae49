"""The head's end of the streams that a command shares with its caller. See `node_streams`."""

import contextlib
import errno
import math
import os
import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import trio

from supervisor._common import checks, codes
from supervisor._common.tasks import finish_uncancellable
from supervisor._engine import Spec, cannot_start
from supervisor._fleet.node_streams import BROKEN, NAMES, STDIN, Routes
from supervisor._fleet.session import RemoteTask
from supervisor._fleet.stream_threads import StreamReader, StreamThread, StreamWriter
from supervisor._result import ExecResult
from supervisor.errors import ExecError

# A reader gets this long for the last output, even of a command that is stopped or out of time.
_MIN_WAIT_SECONDS = 3
_LOOK_SECONDS = 0.25


def routes_of(options: Mapping[str, Any], shows_captured: bool) -> Routes | None:
    """`None` if no stream is relayed. It refuses what cannot be."""
    if options.get("pass_fds"):
        raise checks.invalid("pass_fds cannot be used, since a descriptor cannot reach a node.")
    if not shows_captured and options.keys().isdisjoint(NAMES):
        return None
    routes = Routes({}, {})
    files: dict[object, int] = {}
    for stream, name in enumerate(NAMES):
        kind = options[name].kind if name in options else "usual"
        if stream and kind == "fd" and options.get("daemons") == "keep":
            raise checks.invalid(
                f"With daemons='keep', {name} cannot be a file or a stream of this machine, since "
                "nothing would carry a daemon's output there. Use 'tee', or a Path on the node."
            )
        if kind in ("fd", "tee"):
            file = kind, options[name].identity
            routes.piped[stream] = files.setdefault(file, stream) if stream else STDIN
        elif stream and kind == "usual" and shows_captured:
            with contextlib.suppress(OSError):  # ours is closed
                status = os.fstat(stream)
                file = kind, (status.st_dev, status.st_ino)
                routes.shown[stream] = files.setdefault(file, stream)
    return routes if routes.piped or routes.shown else None


class HeadStreams:
    """Call `open`, begin the task with `hear` for its events, and always call `close`."""

    task: RemoteTask | None = None

    def __init__(self, routes: Routes, options: Mapping[str, Any]) -> None:
        self._routes = routes
        self._options = options
        self._threads: dict[int, StreamThread] = {}
        timeout = options.get("timeout", Spec._field_defaults["timeout"]) or math.inf
        self._out_of_time_at = time.monotonic() + timeout
        self._stalled: list[int] = []

    def open(self) -> None:
        fds = {route: route for route in self._routes.shown.values()}
        for route in self._routes.piped.values():
            redirect = self._options[NAMES[route]]
            if not redirect.is_unchanged():
                why = f"descriptor {redirect.fd} was closed while the command waited"
                raise ExecError(codes.EXEC_SPAWN, f"The command did not start: {why}.", errno=None)
            fds[route] = redirect.fd
        try:
            for route, fd in fds.items():
                kind = StreamReader if route == STDIN else StreamWriter
                self._threads[route] = kind(fd, partial(self._tell, route))
        except OSError as error:
            raise cannot_start(error) from None

    def _tell(self, route: int, content: object) -> None:
        if self.task and content is BROKEN and route in self._routes.shown:
            self.task.cancel()  # no write of its own would ever fail
        elif self.task:
            self.task.tell((route, content))

    def hear(self, event: tuple[int, Any]) -> None:
        self._threads[event[0]].hear(event[1])

    async def close(self, is_hurried: Callable[[], bool]) -> None:
        """Wait until the last output has been written, or the command's own time is up."""
        for thread in self._threads.values():
            thread.finish()
        soonest = time.monotonic() + _MIN_WAIT_SECONDS
        latest = max(soonest, self._out_of_time_at)
        try:
            await self._wait_until(lambda: soonest if is_hurried() else latest)
        except BaseException:
            await finish_uncancellable(lambda: self._wait_until(lambda: soonest))
            raise
        finally:
            for route, thread in self._threads.items():
                if not thread.ended.is_set():
                    thread.abandon()
                    self._stalled.append(route)

    async def _wait_until(self, deadline: Callable[[], float]) -> None:
        for route, thread in self._threads.items():
            own_limit = time.monotonic() + _MIN_WAIT_SECONDS if route == STDIN else math.inf
            while not thread.ended.is_set() and time.monotonic() < min(deadline(), own_limit):
                with trio.move_on_after(_LOOK_SECONDS):
                    await thread.ended.wait()

    def raise_if_data_was_lost(self, task: RemoteTask, is_closing: bool) -> None:
        """A command that has an error of its own keeps it, with this added."""
        if not (loss := self._loss(is_closing)):
            return
        if task.error:
            task.error.message += f" Also, {loss.message}"
            task.error.details |= {"stream": loss.details["stream"]}
            raise task.error
        result: ExecResult[Any] | None = task.value
        message = f"The command has ended, but {loss.message}"
        raise ExecError(loss.code, message, result, node=task.session.name, **loss.details)

    def _loss(self, is_closing: bool) -> ExecError | None:
        for route, thread in self._threads.items():
            name, error = NAMES[route], thread.error
            if route in self._stalled and route != STDIN:
                code = codes.EXEC_DISPOSED if is_closing else codes.EXEC_TIMEOUT
                what = f"the end of its {name} was dropped, since nothing read it in time."
                return ExecError(code, what, stream=name)
            # What "tee" cannot show is still captured, and a pipe's reader is free to leave.
            is_harmless = route in self._routes.piped and (
                self._options[name].kind == "tee" or isinstance(error, BrokenPipeError)
            )
            if error and not is_harmless:
                what = f"its {name} could not be passed on: {error.strerror}."
                number = errno.errorcode.get(error.errno or 0)
                return ExecError(codes.UNAVAILABLE, what, stream=name, errno=number)
        return None
