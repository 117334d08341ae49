"""A blocking client. Every command line starts it, so it imports little, and never trio."""

import contextlib
import json
import os
import re
import socket
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from supervisor._common import locks
from supervisor._common.address import PROTOCOL, short_path
from supervisor._common.documents import error_from
from supervisor._common.frames import FrameReader, frame
from supervisor._common.location import Location
from supervisor._version import VERSION
from supervisor.errors import SupervisorError

if TYPE_CHECKING:
    from subprocess import Popen

# Longer than a runtime takes to leave. It goes on listening while it has a change to finish.
_PATIENCE_SECONDS = 90
_RETRY_SECONDS = 0.02
_SLOW_SECONDS = 0.4
_EXIT_SECONDS = 10

# Called with a progress report, or with None when neither that nor an answer comes promptly.
OnWait = Callable[[dict[str, Any] | None], None]


def decode(payload: bytes) -> dict[str, Any]:
    """An answer that is too deep to read costs its own request, not the connection."""
    try:
        return dict(json.loads(payload))
    except RecursionError:
        found = re.match(rb'\{"id": (\d+)', payload)
        assert found, "the runtime writes the id first"
        why = "The request was carried out, but its answer is nested too deeply. Flatten it."
        return {"id": int(found[1]), "error": {"code": "TOO_LARGE", "message": why}}


def environment() -> dict[str, str]:
    """As text that gives the same bytes in any locale. No command can be given a nameless entry."""
    return {
        name.decode("ascii", "surrogateescape"): value.decode("ascii", "surrogateescape")
        for name, value in os.environb.items()
        if name
    }


def not_sent() -> SupervisorError:
    message = "The runtime ended before it was asked, so nothing ran. Try again."
    return SupervisorError("UNAVAILABLE", message, outcome="not_sent")


class Client:
    def __init__(
        self, location: Location, peer: socket.socket, child: "Popen[bytes] | None" = None
    ) -> None:
        self.pid = 0
        self.serving = False
        self.workspace = ""
        self.stopped_jobs: list[str] = []  # by the exit that our leaving caused
        self._location = location
        self._socket = peer
        self._child = child
        self._frames = FrameReader()
        self._requests = 0

    def greet(self) -> bool:
        """False if the runtime was on its way out. Nothing has been asked of it by then."""
        try:
            greeting = self._receive(_PATIENCE_SECONDS)
        except TimeoutError:
            error = _unresponsive(self._location)
            if self._child:
                self._child.kill()  # it has no work yet, and `leave` would wait for it
            raise error from None
        except (ValueError, SupervisorError):
            greeting = {}
        if greeting is None:
            return False
        if "error" in greeting:
            raise error_from(greeting["error"])
        if greeting.get("protocol") != PROTOCOL:
            raise SupervisorError(
                "UNAVAILABLE",
                f"The runtime (pid {greeting.get('pid', 'unknown')}) is of release "
                f"{greeting.get('release', 'unknown')}, which this client, {VERSION}, cannot talk "
                "to. End it with SIGTERM and start it again, or use a client of its release.",
            )
        self.pid, self.serving = greeting["pid"], greeting["serving"]
        self.workspace = greeting["workspace"]
        return True

    def request(self, op: str, on_wait: OnWait | None = None, **params: Any) -> Any:
        """The runtime's answer, or raises its error."""
        self._requests += 1
        message = frame(json.dumps({"id": self._requests, "op": op, "params": params}).encode())
        self._socket.settimeout(None)
        try:
            self._socket.sendall(message, socket.MSG_NOSIGNAL)
        except ConnectionError:
            raise not_sent() from None
        patience = _SLOW_SECONDS if on_wait else None
        while True:
            try:
                answer = self._receive(patience)
            except TimeoutError:
                answer = {"progress": None}
            patience = None
            if answer is None:
                raise self.no_answer()
            if "error" in answer:
                raise error_from(answer["error"])
            if "result" in answer:
                return answer["result"]
            if on_wait:
                on_wait(answer["progress"])

    def no_answer(self) -> SupervisorError:
        return SupervisorError(
            "UNAVAILABLE",
            f"The runtime (pid {self.pid}) ended before it answered, so what became of the "
            "request is not known. See `supervisor history` before you repeat it.",
            outcome="unknown",
        )

    def _receive(self, timeout: float | None) -> dict[str, Any] | None:
        self._socket.settimeout(timeout)
        while (payload := self._frames.next()) is None:
            try:
                data = self._socket.recv(256 * 1024)
            except ConnectionError:
                return None
            if not data:
                return None
            self._frames.feed(data)
        return decode(payload)

    def lend_socket(self) -> socket.socket:
        """A copy, for a caller that speaks asynchronously. It must be closed before `leave`."""
        return self._socket.dup()

    def leave(self) -> None:
        """Returns once our calls' commands are gone, and the runtime too if it is ending."""
        with self._socket, contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)
            self._socket.settimeout(None if self.pid or self._child else 0)
            while data := self._socket.recv(64 * 1024):
                self._frames.feed(data)
        # An interruption may have torn what came before, and then there is nothing to tell.
        with contextlib.suppress(ValueError, TypeError, SupervisorError):
            while (payload := self._frames.next()) is not None:
                self.stopped_jobs += decode(payload).get("stopped_jobs", [])
        pid = self._child.pid if self._child else self.pid
        holder = locks.holder(self._location.lock)
        stays_up = holder and holder.pid == pid
        if self._child and stays_up:
            import threading

            # Or a host that lives on would keep a zombie, once the other clients have left.
            threading.Thread(target=self._child.wait, daemon=True).start()
        elif self._child:
            self._child.wait()
        elif pid and not stays_up:
            _wait_for_exit(pid)


@contextlib.contextmanager
def connect(location: Location, *, may_start: bool = True) -> Iterator[Client]:
    """A client of the workspace's runtime. If there is none, it starts one."""
    with _connection(location, may_start=may_start) as client:
        if client is None:
            raise SupervisorError(
                "UNAVAILABLE",
                "The runtime was shut down, or was `serve`, so this client starts no other. Run "
                "`supervisor serve`, or restart the client.",
            )
        if client.workspace != location.workspace:
            raise SupervisorError(
                "CONFLICT",
                f"The runtime of {location.state} works on {client.workspace}, not on "
                f"{location.workspace}. Give each workspace a state folder of its own.",
            )
        yield client


def connect_if_running(location: Location) -> contextlib.AbstractContextManager[Client | None]:
    return _connection(location, may_start=False)


@contextlib.contextmanager
def _connection(location: Location, *, may_start: bool) -> Iterator[Client | None]:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while time.monotonic() < deadline:
        client, started = _dial(location), False
        if client is None:
            holder = locks.holder(location.lock)
            if holder and not holder.listens:
                raise holder.error()
            if holder is None and not may_start:
                yield None
                return
            if holder is None:
                client, started = _start_runtime(location), True
        if client:
            try:
                if _greet_started(client) if started else client.greet():
                    yield client
                    return
            finally:
                client.leave()
        time.sleep(_RETRY_SECONDS)  # the lock's holder is on its way in or out
    raise _unresponsive(location)


def _dial(location: Location) -> Client | None:
    peer = socket.socket(socket.AF_UNIX)
    try:
        with short_path(location.socket) as address:
            peer.connect(address)
    except OSError as error:
        peer.close()
        if isinstance(error, FileNotFoundError | NotADirectoryError | ConnectionError):
            return None
        message = f"Cannot reach {location.socket}: {error.strerror}. Only its own user can."
        raise SupervisorError("UNAVAILABLE", message) from None
    return Client(location, peer)


def refuse_if_served(location: Location) -> None:
    """A client's own runtime could take the lock just as a service manager restarts `serve`."""
    if os.path.exists(location.served_marker):
        raise SupervisorError(
            "UNAVAILABLE",
            "This workspace is run by `supervisor serve`, which is not running. Start it again, or "
            "run `supervisor shutdown` to let commands start a runtime of their own.",
        )


def _start_runtime(location: Location) -> Client:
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
        raise SupervisorError("UNAVAILABLE", f"Cannot start a runtime: {error}.") from None
    return Client(location, ours, child)


def _greet_started(client: Client) -> bool:
    try:
        if client.greet():
            return True
    except SupervisorError as error:
        if error.code == "STATE_LOCKED":
            return False  # another client's runtime won the race
        raise
    message = "The runtime died as it started. Run `supervisor serve` to see why."
    raise SupervisorError("UNAVAILABLE", message)


def _unresponsive(location: Location) -> SupervisorError:
    holder = locks.holder(location.lock)
    who = f"The runtime (pid {holder.pid})" if holder else "The runtime"
    message = f"{who} has not answered in {_PATIENCE_SECONDS} s. End it with SIGTERM, or SIGKILL."
    return SupervisorError("UNAVAILABLE", message)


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
