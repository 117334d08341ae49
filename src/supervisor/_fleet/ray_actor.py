"""The actor that Ray puts on each node. It starts the agent there, and relays its stream.

The driver sends this module's code along, and it imports only the standard library at the top. So
it also runs on a node that has another release of this project, or none, and can say so.

The agent is a process of its own. It thus has none of Ray's threads, signal handlers or variables,
and when the actor is killed or frozen it can still end its work in good order.
"""

import contextlib
import os
import select
import socket
import subprocess
import sys
import threading
from pathlib import Path

# Ray sends a value of this size in the call itself, and not through its object store.
MOST_BYTES = 90 * 1024
_EXIT_SECONDS = 2


class NodeActor:
    def start(self, release: str, lease: float) -> str | None:
        """Returns what is wrong with this node's installation, if anything is."""
        try:
            from supervisor._common.launch import python_command
            from supervisor._version import VERSION
        except ImportError:
            return f"the head has exec-supervisor {release}, and {sys.executable} there has none"
        if release != VERSION:
            return f"the head has exec-supervisor {release}, and the node has {VERSION}"
        raylet = Path("/proc", os.environ.get("RAY_RAYLET_PID") or str(os.getppid()))
        # Ray asks the kernel to kill its workers first, and a child would inherit that.
        with contextlib.suppress(OSError):
            Path("/proc/self/oom_score_adj").write_text((raylet / "oom_score_adj").read_text())
        self._socket, theirs = socket.socketpair()
        with theirs:
            self._agent = subprocess.Popen(
                python_command("supervisor._node", os.getcwd(), [repr(lease)]),
                stdin=theirs.fileno(),
                env=_environment_of_node(raylet),
                start_new_session=True,
            )
        self._superseded = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)
        self._order = threading.Condition()
        self._delivered = self._answered = 0
        return None

    def exchange(self, number: int, data: bytes) -> bytes | None:
        """Give the agent these bytes, and return the next that it sends, or `None` at its end.

        So a request and its answer cost one call. It returns early once the next call has come.
        Two calls may be under way, in any order, and `number` puts them in theirs.
        """
        with self._order:
            self._order.wait_for(lambda: self._delivered == number)
        with contextlib.suppress(OSError):  # the agent has ended, which the read will show
            self._socket.sendall(data, socket.MSG_NOSIGNAL)
        with self._order:
            self._delivered += 1
            self._order.notify_all()
            if self._answered < number:
                os.eventfd_write(self._superseded, 1)
                self._order.wait_for(lambda: self._answered == number)
        try:
            return self._receive(number)
        finally:
            with self._order:
                self._answered += 1
                self._order.notify_all()

    def _receive(self, number: int) -> bytes | None:
        events = select.poll()
        events.register(self._socket, select.POLLIN)
        events.register(self._superseded, select.POLLIN)
        while self._delivered == number + 1:
            if self._socket.fileno() in dict(events.poll()):
                try:
                    return self._socket.recv(MOST_BYTES) or None
                except ConnectionError:
                    return None
            os.eventfd_read(self._superseded)
        return b""

    def finish(self) -> None:
        """End the stream, and give the agent a moment to exit before Ray ends the actor."""
        self._socket.shutdown(socket.SHUT_RDWR)
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._agent.wait(_EXIT_SECONDS)


def _environment_of_node(raylet: Path) -> dict[bytes, bytes]:
    """That in which `ray start` ran, without Ray's own variables, which may hold its token."""
    entries = (raylet / "environ").read_bytes().split(b"\0")
    variables = (entry.partition(b"=") for entry in entries if b"=" in entry)
    # What the raylet has and its workers lack, such as an LD_PRELOAD, was meant for it alone.
    return {
        name: value
        for name, _, value in variables
        if name in os.environb and not name.startswith(b"RAY_")
    }
