"""Serves a runtime to the clients of its socket."""

import contextlib
import json
import os
import socket
import struct
import traceback
from collections.abc import Awaitable
from functools import partial
from typing import Any

import trio

from supervisor._common.address import PROTOCOL, short_path
from supervisor._common.channel import Channel, Work
from supervisor._common.documents import Document, error_document
from supervisor._common.limits import CLIENTS, ERROR_CHARACTERS, RESULT_BYTES, abridged
from supervisor._control.operations import Operations, unknown_request
from supervisor._control.peer import Peer
from supervisor._service import DRAIN_SECONDS, Core
from supervisor._store import Store
from supervisor._version import VERSION
from supervisor.errors import SupervisorError

# For a client that has stopped reading, once there is nothing more to tell it.
_FLUSH_SECONDS = 5
_PEER_CREDENTIALS = struct.Struct("iII")


class Server:
    """With `serving`, it stays up; without, it ends when its last client has left."""

    def __init__(self, core: Core, *, serving: bool) -> None:
        self._core = core
        self._serving = serving
        self._listener = _listen(core.services.store)
        self._accepting = trio.CancelScope()
        self._channels: set[Channel] = set()
        self._ended = trio.Event()

    async def run(self, first_client: socket.socket | None) -> None:
        """Returns once the runtime has shut down and every client has had its answers."""
        async with trio.open_nursery() as nursery:
            if first_client:
                self._welcome(nursery, first_client)
            nursery.start_soon(self._accept, nursery)
            await self._core.wait_shut_down()
            self._ended.set()
            self._accepting.cancel()
            for channel in self._channels:
                channel.stop_receiving()

    async def _accept(self, nursery: trio.Nursery) -> None:
        with self._listener, self._accepting:
            while True:
                await trio.lowlevel.wait_readable(self._listener)
                if self._accepting.cancel_called:
                    return
                try:
                    peer, _ = self._listener.accept()
                except OSError:
                    await trio.sleep(0.05)  # out of descriptors: the client waits in the backlog
                    continue
                self._welcome(nursery, peer)

    def _welcome(self, nursery: trio.Nursery, peer: socket.socket) -> None:
        credentials = peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _PEER_CREDENTIALS.size)
        channel = Channel(peer)
        if error := self._refusal(user=_PEER_CREDENTIALS.unpack(credentials)[1]):
            _send(channel, {"error": error_document(error)})
            channel.close()
            return
        self._channels.add(channel)
        greeting = {
            "protocol": PROTOCOL,
            "release": VERSION,
            "pid": os.getpid(),
            "workspace": self._core.services.location.workspace,
            "serving": self._serving,
        }
        _send(channel, greeting)
        nursery.start_soon(self._converse, channel)

    def _refusal(self, user: int) -> SupervisorError | None:
        if user != os.geteuid():
            return SupervisorError("UNAVAILABLE", "This runtime serves only its own user.")
        if len(self._channels) >= CLIENTS:
            return SupervisorError(
                "BUSY",
                f"The runtime (pid {os.getpid()}) has {CLIENTS} clients, which is the limit. "
                "Nothing ran; try again when some have left.",
            )
        return None

    async def _converse(self, channel: Channel) -> None:
        peer = Peer(serving=self._serving)

        async def next_request() -> Work | None:
            with contextlib.suppress(SupervisorError, ValueError, TypeError, RecursionError):
                if (payload := await channel.receive()) is not None:
                    request = dict(json.loads(payload))
                    # Recorded now: its cancellation may be the very next message.
                    peer.requests[request.get("id")] = trio.CancelScope()
                    return partial(self._answer, channel, peer, request)
            if not self._ended.is_set():
                requests.cancel_scope.cancel()
            return None

        async with trio.open_nursery() as requests:
            await channel.serve(requests, next_request)
        await peer.withdraw_offers(self._core.services)  # done by the time that we hang up
        mutations = self._core.services.mutations
        while not self._serving and len(self._channels) == 1 and mutations:
            # A gate can take an hour, and until it ends nobody could start another runtime. So the
            # last client counts as one until then, and others come and go as they like.
            await mutations.those_running_finished()
        self._channels.remove(channel)
        if not self._serving and not self._channels:
            # Whoever comes now finds no one listening, waits for the lock and starts afresh.
            self._accepting.cancel()
            is_the_cause = not self._core.services.closing
            self._core.begin_shutdown(DRAIN_SECONDS)
            await self._ended.wait()
            if is_the_cause and (jobs := self._core.services.jobs_stopped_at_exit):
                _send(channel, {"id": None, "stopped_jobs": jobs})
        with trio.move_on_after(_FLUSH_SECONDS):
            await channel.flush()
        channel.close()

    async def _answer(self, channel: Channel, peer: Peer, request: Document) -> None:
        request_id = request.get("id")

        def report(progress: Document, *, droppable: bool = True) -> None:
            if not (droppable and channel.backed_up):
                _send(channel, {"id": request_id, "progress": progress})

        try:
            with peer.requests[request_id]:
                result = await _perform(Operations(self._core, peer, report), request)
                _send(channel, {"id": request_id, "result": result})
        except SupervisorError as error:
            _send_error(channel, request_id, error)
        except Exception as error:  # a bug of ours costs one request, not every client's
            self._core.services.log("request_failed", traceback=traceback.format_exc())
            failure = SupervisorError("UNAVAILABLE", f"The runtime failed unexpectedly: {error!r}")
            _send_error(channel, request_id, failure)
        finally:
            peer.requests.pop(request_id, None)


async def _perform(operations: Operations, request: Any) -> Document:
    try:
        op, params = request["op"], request["params"]
        if op.startswith("_"):
            raise AttributeError(op)
        method = getattr(operations, op)
        work: Awaitable[Document] = method(**params)  # binds the arguments, and runs nothing
    except (AttributeError, KeyError, TypeError):
        raise unknown_request() from None
    return await work


def _send_error(channel: Channel, request_id: object, error: SupervisorError) -> None:
    error.message = abridged(error.message, 2 * ERROR_CHARACTERS)  # it may quote the request
    try:
        _send(channel, {"id": request_id, "error": _sendable(error)})
    except SupervisorError:  # its id alone is too large to repeat
        channel.stop_receiving()


def _sendable(error: SupervisorError) -> Document:
    """A failed command's output, once escaped, could outgrow a message."""
    document = error_document(error)
    result = document.get("result")
    if isinstance(result, dict) and _output_size(result) > RESULT_BYTES:
        del document["result"]
        document["result_left_out"] = True
    return document


def _output_size(result: Document) -> int:
    return sum(len(value) for value in result.values() if isinstance(value, str))


def _send(channel: Channel, message: Document) -> None:
    channel.send(json.dumps(message).encode())


def _listen(store: Store) -> socket.socket:
    path = store.location.socket
    listener = socket.socket(socket.AF_UNIX)
    try:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(path)  # a dead runtime's: we hold the lock
        with short_path(path) as address:
            listener.bind(address)
        os.chmod(path, 0o600)  # nobody can connect before `listen`
        store.note_held(path)
        listener.listen(socket.SOMAXCONN)
    except OSError as error:
        listener.close()
        message = f"Cannot make the socket {path}: {error.strerror}. Check the state folder."
        raise SupervisorError("STATE_WRITE_FAILED", message) from None
    listener.setblocking(False)
    return listener
