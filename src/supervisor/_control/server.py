"""Accepts the clients of a runtime's socket, and decides when the runtime may end."""

import contextlib
import os
import socket
import struct

import trio

from supervisor._api import runtime, wire
from supervisor._common import codes
from supervisor._common.address import short_path
from supervisor._common.channel import Channel
from supervisor._common.limits import CLIENTS
from supervisor._control.session import ClientSession
from supervisor._service import RuntimeService
from supervisor._store import Store
from supervisor._version import VERSION
from supervisor.errors import SupervisorError

# For a client that has stopped reading, once there is nothing more to tell it.
_FLUSH_SECONDS = 5
_PEER_CREDENTIALS = struct.Struct("iII")


class SocketServer:
    """With `serving`, it stays up; without, it ends when its last client has left."""

    def __init__(self, service: RuntimeService, *, serving: bool) -> None:
        self._service = service
        self._serving = serving
        self._listener = _listen(service.store.blocking)
        self._accepting = trio.CancelScope()
        self._sessions: set[ClientSession] = set()
        self._ended = trio.Event()

    async def run(self, first_client: socket.socket | None) -> None:
        """Returns once the runtime has shut down and every client has had its answers."""
        async with trio.open_nursery() as nursery:
            if first_client:
                self._welcome(nursery, first_client)
            nursery.start_soon(self._accept, nursery)
            await self._service.wait_shut_down()
            self._ended.set()
            self._accepting.cancel()
            for session in self._sessions:
                session.dismiss()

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
        session = ClientSession(self._service, Channel(peer), serving=self._serving)
        if error := self._refusal(user=_PEER_CREDENTIALS.unpack(credentials)[1]):
            session.send(wire.error_members(error))
            session.channel.close()
            return
        self._sessions.add(session)
        greeting = {
            "protocol": wire.PROTOCOL,
            "release": VERSION,
            "pid": os.getpid(),
            "workspace": self._service.store.location.workspace,
            "serving": self._serving,
            "records_calls": True,
            "relays": True,
        }
        session.send(greeting)
        nursery.start_soon(self._serve_client, session)

    def _refusal(self, user: int) -> SupervisorError | None:
        if user != os.geteuid():
            return SupervisorError(codes.UNAVAILABLE, "This runtime serves only its own user.")
        if len(self._sessions) >= CLIENTS:
            return SupervisorError(
                codes.BUSY,
                f"The runtime (pid {os.getpid()}) has {CLIENTS} clients, which is the limit. "
                "Nothing ran; try again when some have left.",
            )
        return None

    async def _serve_client(self, session: ClientSession) -> None:
        service = self._service
        await session.run()
        changes = service.lifecycle.changes
        while not self._serving and len(self._sessions) == 1 and changes:
            # A gate can take an hour, and until it ends nobody could start another runtime. So the
            # last client counts as one until then, and others come and go as they like.
            await changes.wait_for_current()
        self._sessions.remove(session)
        if not self._serving and not self._sessions:
            # Whoever comes now finds no one listening, waits for the lock and starts afresh.
            self._accepting.cancel()
            is_the_cause = not service.lifecycle.closing
            service.begin_shutdown(runtime.DRAIN_SECONDS)
            await self._ended.wait()
            if is_the_cause and service.jobs_stopped_at_exit:
                session.send({"id": None, "stopped_jobs": service.jobs_stopped_at_exit})
        with trio.move_on_after(_FLUSH_SECONDS):
            await session.channel.flush()
        session.channel.close()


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
        raise SupervisorError(codes.STATE_WRITE_FAILED, message) from None
    listener.setblocking(False)
    return listener
