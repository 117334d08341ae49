"""One client's connection: it reads requests, runs each in a task, and sends the answers."""

import contextlib
import json
import traceback
from functools import partial
from typing import Any

import trio

from supervisor._api import Done, Record, Request, calls, parse_request, relaying, runtime, wire
from supervisor._common import codes
from supervisor._common.channel import Channel, Work
from supervisor._common.documents import Document
from supervisor._common.limits import RELAY_BACKLOG_BYTES
from supervisor._engine import encode_environment
from supervisor._service import Caller, RuntimeService
from supervisor.errors import SupervisorError


class _OpenRequest:
    def __init__(self) -> None:
        self.scope = trio.CancelScope()
        self.ended = trio.Event()


class ClientSession:
    def __init__(self, service: RuntimeService, channel: Channel, *, serving: bool) -> None:
        self.channel = channel
        self._service = service
        # `serve` gives calls its own environment, and any other runtime that of their client.
        self._caller = Caller("cli", brings_environment=not serving)
        self._open: dict[object, _OpenRequest] = {}
        self._tasks: trio.Nursery | None = None
        self._is_dismissed = False

    def send(self, message: Document) -> None:
        self.channel.send(json.dumps(message).encode())

    def dismiss(self) -> None:
        """The runtime has shut down. Read no more, but answer what has been asked."""
        self._is_dismissed = True
        self.channel.stop_receiving()

    async def run(self) -> None:
        """Returns once the client has left or was dismissed, and all its requests have ended."""
        async with trio.open_nursery() as self._tasks:
            await self.channel.serve(self._tasks, self._next_request)
        await self._service.forget(self._caller)

    async def _next_request(self) -> Work | None:
        """`None` if the client has left, or has sent something that is no request."""
        with contextlib.suppress(SupervisorError, ValueError, TypeError, RecursionError):
            if (payload := await self.channel.receive()) is not None:
                message = dict(json.loads(payload.decode()))
                # Noted now, because its cancellation may be the very next message.
                opened = self._open[message.get("id")] = _OpenRequest()
                return partial(self._answer, message, opened)
        if self._tasks and not self._is_dismissed:
            self._tasks.cancel_scope.cancel()
        return None

    async def _answer(self, message: Document, opened: _OpenRequest) -> None:
        request_id = message.get("id")
        try:
            with opened.scope:
                request = parse_request(message.get("op"), message.get("params"))
                reply = await self._perform(request_id, request, opened)
                self.send({"id": request_id, "result": reply.to_json()})
        except SupervisorError as error:
            self._send_error(request_id, error)
        except Exception as error:  # a bug of ours costs one request, not every client's
            self._service.store.log("request_failed", traceback=traceback.format_exc())
            failure = SupervisorError(
                codes.UNAVAILABLE, f"The runtime failed unexpectedly: {error!r}"
            )
            self._send_error(request_id, failure)
        finally:
            self._open.pop(request_id, None)
            opened.ended.set()

    async def _perform(
        self, request_id: object, request: Request[Any], own: _OpenRequest
    ) -> Record:
        if isinstance(request, wire.IntroduceRequest):
            self._caller.via, self._caller.env = request.door, encode_environment(request.env)
            return Done()
        if isinstance(request, wire.CancelRequest):
            if (target := self._open.get(request.request)) and target is not own:
                target.scope.cancel()
                await target.ended.wait()
            return Done()
        # A tool's reports are advisory, but a watcher must not miss a change.
        may_drop = not isinstance(request, runtime.WatchRequest | relaying.ListenRequest)
        on_progress = partial(self._send_progress, request_id, may_drop)
        reply: Record = await self._service.handle(request, self._caller, on_progress)
        return reply

    def _send_progress(self, request_id: object, may_drop: bool, progress: calls.Progress) -> None:
        if progress.relayed:  # a request is never dropped, and a burst of notifications is not
            is_dropped = "id" not in progress.relayed and self.channel.backlog > RELAY_BACKLOG_BYTES
        else:
            is_dropped = may_drop and self.channel.backed_up
        if not is_dropped:
            self.send({"id": request_id, "progress": progress.to_json()})

    def _send_error(self, request_id: object, error: SupervisorError) -> None:
        try:
            self.send({"id": request_id, **wire.error_members(error)})
        except SupervisorError:  # its id alone is too large to repeat
            self.channel.stop_receiving()
