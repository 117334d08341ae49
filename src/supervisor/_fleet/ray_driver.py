"""The process that is Ray's driver. It lists the nodes, and relays a stream to an actor on each.

It is apart from the head because Ray takes its driver over: it installs a handler for SIGTERM, and
ends the process once its own head has been gone for a minute.

Its stdin is a socket to the head, on which each message is JSON:

    < {"members": [[id, name, cpus], ...]}      every second
    < {"error": [code, message]}                if it cannot join; it then exits
    > {"id": ..., "lease": ...}                 with a socket attached, to be relayed to that node
"""

import contextlib
import json
import os
import queue
import socket
import sys
import threading
import time
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from supervisor._common import codes
from supervisor._common.frames import frame
from supervisor._fleet import ray_actor
from supervisor._fleet.link import refusal
from supervisor._version import VERSION
from supervisor.errors import SupervisorError

_LIST_SECONDS = 1
# After an answer, the head often has more to send at once, which saves a call that only listens.
_LISTEN_AFTER_SECONDS = 0.002
_FINISH_SECONDS = 3
_PACKET_BYTES = 4096


class _Relay:
    """Carries bytes between a socket and an actor, until either end has gone."""

    def __init__(self, actor_class: Any, node_id: str, lease: float, head: socket.socket) -> None:
        self._head = head
        self._lease = lease
        self._actor = actor_class.options(
            scheduling_strategy=NodeAffinitySchedulingStrategy(node_id, soft=False)
        ).remote()
        self._exchanges: queue.SimpleQueue[Any] = queue.SimpleQueue()  # in their order
        self._room = threading.Semaphore(2)
        self._numbering = threading.Lock()
        self._number = 0
        self._has_started = False
        self.sender = threading.Thread(target=self._send, daemon=True)
        self.sender.start()
        threading.Thread(target=self._receive, daemon=True).start()

    def _exchange(self, data: bytes) -> None:
        with self._numbering:
            self._exchanges.put(self._actor.exchange.remote(self._number, data))
            self._number += 1

    def _send(self) -> None:
        """While it waits for room, messages collect in the socket, and then go in one call."""
        with contextlib.suppress(OSError, ray.exceptions.RayError):
            while self._room.acquire() and (data := self._head.recv(ray_actor.MOST_BYTES)):
                self._exchange(data)
        with contextlib.suppress(ray.exceptions.RayError):
            if self._has_started:
                ray.get(self._actor.finish.remote(), timeout=_FINISH_SECONDS)
        ray.kill(self._actor)
        self._head.close()

    def _receive(self) -> None:
        with contextlib.suppress(OSError, ray.exceptions.RayError):
            self._has_started = self._start()
            while self._has_started and (data := ray.get(self._next_exchange())) is not None:
                self._room.release()
                self._head.sendall(data, socket.MSG_NOSIGNAL)
        with contextlib.suppress(OSError):
            self._head.shutdown(socket.SHUT_RDWR)
        self._room.release()

    def _start(self) -> bool:
        try:
            code = codes.UNSUPPORTED_PLATFORM
            problem = ray.get(self._actor.start.remote(VERSION, self._lease))
        except ray.exceptions.RayError as error:
            code, problem = codes.UNAVAILABLE, f"Ray could not start its actor: {_brief(error)}"
        if problem:
            self._head.sendall(refusal(code, problem), socket.MSG_NOSIGNAL)
        return not problem

    def _next_exchange(self) -> Any:
        """The node can speak only while a call is under way."""
        with contextlib.suppress(queue.Empty):
            return self._exchanges.get(timeout=_LISTEN_AFTER_SECONDS)
        if self._room.acquire(blocking=False):  # if not, the sender has just begun one
            self._exchange(b"")
        return self._exchanges.get()


def _brief(error: BaseException) -> str:
    return " ".join(str(error).split())[:1000] or type(error).__name__


def _join(address: str, allow_unauthenticated: bool) -> None:
    """In token mode, in which the head starts us, Ray refuses a cluster that has no token."""
    try:
        ray.init(address=address, log_to_driver=False, logging_level="ERROR")
    except ray.exceptions.AuthenticationError as error:
        if allow_unauthenticated and os.environ["RAY_AUTH_MODE"] == "token":
            # Ray reads the mode once in a process.
            os.execve(sys.executable, sys.orig_argv, os.environ | {"RAY_AUTH_MODE": "disabled"})
        advice = "Set RAY_AUTH_TOKEN_PATH to a file with the cluster's token."
        if not (allow_unauthenticated or "InvalidAuthToken" in str(error)):
            advice += (
                " If it has none, anyone who can reach it can run commands on it: start it with "
                "RAY_AUTH_MODE=token, or accept that with --allow-unauthenticated "
                "(allow_unauthenticated=True)."
            )
        message = f"Token authentication with Ray at {address} failed. {advice}"
        raise SupervisorError(codes.INVALID_ARGUMENT, message) from None
    except Exception as error:
        is_mismatch = "version mismatch" in str(error).lower()
        code = codes.UNSUPPORTED_PLATFORM if is_mismatch else codes.UNAVAILABLE
        raise SupervisorError(code, f"Cannot join Ray at {address}: {_brief(error)}") from None


def _tell(head: socket.socket, **message: object) -> None:
    head.sendall(frame(json.dumps(message).encode()), socket.MSG_NOSIGNAL)


def _list_members(head: socket.socket) -> None:
    while True:
        with contextlib.suppress(Exception):  # the head notices the silence
            members = [
                (node["NodeID"], node["NodeName"], node["Resources"]["CPU"])
                for node in ray.nodes()
                if node["Alive"] and node["Resources"].get("CPU")
            ]
            _tell(head, members=members)
        time.sleep(_LIST_SECONDS)


def _serve(head: socket.socket) -> None:
    ray.cloudpickle.register_pickle_by_value(ray_actor)
    actor_class = ray.remote(
        num_cpus=0,
        max_restarts=0,
        max_task_retries=0,
        max_concurrency=3,  # two exchanges, and `finish`
        enable_task_events=False,
        # Ray makes its workers nicer, which a process with no rights could not undo.
        runtime_env={"env_vars": {"RAY_worker_niceness": "0"}},
    )(ray_actor.NodeActor)
    threading.Thread(target=_list_members, args=[head], daemon=True).start()
    relays: list[_Relay] = []
    while (packet := socket.recv_fds(head, _PACKET_BYTES, 1))[0]:
        request, stream = json.loads(packet[0]), socket.socket(fileno=packet[1][0])
        relays = [relay for relay in relays if relay.sender.is_alive()]
        relays.append(_Relay(actor_class, request["id"], request["lease"], stream))
    for relay in relays:
        relay.sender.join()


def main() -> None:
    address, allow_unauthenticated = sys.argv[1], sys.argv[2] == "True"
    head = socket.socket(fileno=os.dup(0))
    try:
        _join(address, allow_unauthenticated)
    except SupervisorError as error:
        _tell(head, error=(error.code, error.message))
        os._exit(1)
    _serve(head)
    ray.shutdown()
    os._exit(0)  # a thread may be waiting in Ray
