"""Reaches the runtime of a state folder, or starts one. All of this blocks.

The state lock says whether a runtime exists, and its socket whether it is ready. If the lock is
held and nobody answers, a runtime is on its way in or out, so we wait. If the lock is free we start
one. Several clients may do that at once: one runtime wins the lock, and the others try again.
"""

import contextlib
import os
import socket
import time
from typing import TYPE_CHECKING

from supervisor._api import wire
from supervisor._common import codes, locks
from supervisor._common.address import short_path
from supervisor._common.documents import Document
from supervisor._common.frames import FrameReader
from supervisor._common.location import Location
from supervisor._version import VERSION
from supervisor.errors import SupervisorError

if TYPE_CHECKING:
    from subprocess import Popen

# Longer than a runtime takes to leave. It goes on listening while it has a change to finish.
_PATIENCE_SECONDS = 90
_RETRY_SECONDS = 0.02
_EXIT_SECONDS = 10


class NoRuntime(SupervisorError):
    """There is no runtime, and this client was told to start none."""


class RuntimeSocket:
    """A socket to a runtime, and what its greeting said. `child` is set if we started it."""

    def __init__(
        self, location: Location, peer: socket.socket, child: "Popen[bytes] | None" = None
    ) -> None:
        self.socket = peer
        self.pid = 0
        self.serving = False  # it is `supervisor serve`
        self.workspace = ""
        self.records_calls = self.relays = False  # a runtime of an earlier release does neither
        self._location = location
        self._child = child

    def read_greeting(self) -> bool:
        """False if the runtime was on its way out. Nothing has been asked of it by then."""
        try:
            greeting = self._receive()
        except TimeoutError:
            error = _unresponsive(self._location)
            if self._child:
                self._child.kill()  # it has no work yet, and `close` would wait for it
            raise error from None
        except (ValueError, SupervisorError):
            greeting = {}
        if greeting is None:
            return False
        if "error" in greeting:
            raise wire.error_from(greeting)
        if greeting.get("protocol") != wire.PROTOCOL:
            raise SupervisorError(
                codes.UNAVAILABLE,
                f"The runtime (pid {greeting.get('pid', 'unknown')}) is of release "
                f"{greeting.get('release', 'unknown')}, which this client, {VERSION}, cannot talk "
                "to. End it with SIGTERM and start it again, or use a client of its release.",
            )
        self.pid, self.serving = greeting["pid"], greeting["serving"]
        self.workspace = greeting["workspace"]
        self.records_calls = greeting.get("records_calls", False)
        self.relays = greeting.get("relays", False)
        return True

    def _receive(self) -> Document | None:
        frames = FrameReader()
        self.socket.settimeout(_PATIENCE_SECONDS)
        while (payload := frames.next()) is None:
            try:
                data = self.socket.recv(4096)
            except ConnectionError:
                return None
            if not data:
                return None
            frames.feed(data)
        return wire.decode_answer(payload)

    def close(self, *, wait: bool = True) -> None:
        """With `wait`, return once the runtime has hung up and, if it ends with us, has exited."""
        pid = self._child.pid if self._child else self.pid
        with self.socket, contextlib.suppress(OSError):
            self.socket.shutdown(socket.SHUT_WR)
            self.socket.setblocking(wait and pid != 0)
            while self.socket.recv(64 * 1024):
                pass
        holder = locks.holder(self._location.lock)
        is_exiting = wait and not (holder and holder.pid == pid)
        if self._child and is_exiting:
            self._child.wait()
        elif self._child:
            import threading

            # Or a host that lives on would keep a zombie, once the other clients have left.
            threading.Thread(target=self._child.wait, daemon=True).start()
        elif pid and is_exiting:
            _wait_for_exit(pid)


def dial(location: Location, *, may_start: bool) -> RuntimeSocket:
    """A socket to the workspace's runtime, which has greeted us."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while time.monotonic() < deadline:
        runtime, started = _connect(location), False
        if runtime is None:
            holder = locks.holder(location.lock)
            if holder and not holder.listens:
                raise holder.error()
            if holder is None and not may_start:
                raise NoRuntime(
                    codes.UNAVAILABLE,
                    "The runtime was shut down, or was `serve`, so this client starts no other. "
                    "Run `supervisor serve`, or restart the client.",
                )
            if holder is None:
                runtime, started = _start_runtime(location), True
        if runtime:
            with contextlib.ExitStack() as undo:
                undo.callback(runtime.close)
                if _greet_started(runtime) if started else runtime.read_greeting():
                    undo.pop_all()
                    return runtime
        time.sleep(_RETRY_SECONDS)
    raise _unresponsive(location)


def _connect(location: Location) -> RuntimeSocket | None:
    peer = socket.socket(socket.AF_UNIX)
    try:
        with short_path(location.socket) as address:
            peer.connect(address)
    except OSError as error:
        peer.close()
        if isinstance(error, FileNotFoundError | NotADirectoryError | ConnectionError):
            return None
        message = f"Cannot reach {location.socket}: {error.strerror}. Only its own user can."
        raise SupervisorError(codes.UNAVAILABLE, message) from None
    return RuntimeSocket(location, peer)


def refuse_if_served(location: Location) -> None:
    """A client's own runtime could take the lock just as a service manager restarts `serve`."""
    if os.path.exists(location.served_marker):
        raise SupervisorError(
            codes.UNAVAILABLE,
            "This workspace is run by `supervisor serve`, which is not running. Start it again, or "
            "run `supervisor shutdown` to let commands start a runtime of their own.",
        )


def remove_served_marker(location: Location) -> None:
    """A runtime that is told to shut down does this itself, unless it is told too late."""
    if locks.holder(location.lock):
        return
    try:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(location.served_marker)
    except OSError as error:
        message = (
            f"Cannot remove {location.served_marker}: {error.strerror}. Check the state folder."
        )
        raise SupervisorError(codes.STATE_WRITE_FAILED, message) from None


def _start_runtime(location: Location) -> RuntimeSocket:
    import subprocess

    from supervisor._common.launch import python_command

    refuse_if_served(location)
    arguments = [location.workspace, location.state]
    # It is born with us as its first client, so it cannot linger if we die before we connect.
    ours, theirs = socket.socketpair()
    try:
        with theirs:
            child = subprocess.Popen(
                python_command("supervisor._control.daemon", location.workspace, arguments),
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd="/",
                start_new_session=True,
            )
    except OSError as error:
        ours.close()
        raise SupervisorError(codes.UNAVAILABLE, f"Cannot start a runtime: {error}.") from None
    return RuntimeSocket(location, ours, child)


def _greet_started(runtime: RuntimeSocket) -> bool:
    try:
        if runtime.read_greeting():
            return True
    except SupervisorError as error:
        if error.code == codes.STATE_LOCKED:
            return False  # another client's runtime won the race
        raise
    message = "The runtime died as it started. Run `supervisor serve` to see why."
    raise SupervisorError(codes.UNAVAILABLE, message)


def _unresponsive(location: Location) -> SupervisorError:
    holder = locks.holder(location.lock)
    who = f"The runtime (pid {holder.pid})" if holder else "The runtime"
    message = f"{who} has not answered in {_PATIENCE_SECONDS} s. End it with SIGTERM, or SIGKILL."
    return SupervisorError(codes.UNAVAILABLE, message)


def _wait_for_exit(pid: int) -> None:
    """It has hung up and let go of the lock, so only its last moments remain."""
    deadline = time.monotonic() + _EXIT_SECONDS
    with contextlib.suppress(OSError):
        while time.monotonic() < deadline:
            with open(f"/proc/{pid}/stat", "rb") as stat:
                is_zombie = stat.read().rpartition(b") ")[2].startswith(b"Z")
            if is_zombie and len(os.listdir(f"/proc/{pid}/task")) <= 1:  # Z hides live threads
                return
            time.sleep(0.002)
