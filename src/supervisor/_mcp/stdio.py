"""Our stdin and stdout, as the two streams that the SDK's server runs on.

The SDK's own transport reads in a thread, which SIGTERM cannot end, and passes each message
through two more tasks, which cost as much as the whole trip to a worker.
"""

import contextlib
import json
import os
import re
import sys
from collections import deque
from collections.abc import AsyncIterator, Callable
from functools import partial
from typing import Self

import anyio
import msgspec
import trio
from mcp import types
from mcp.shared.message import ServerMessageMetadata, SessionMessage
from pydantic import ValidationError

from supervisor._common import codes
from supervisor._common.escapes import escaped
from supervisor._common.limits import ARGUMENTS_BYTES, nests_too_deeply, too_deep
from supervisor._mcp import batches, sizes
from supervisor._mcp.streams import LentStream
from supervisor.errors import SupervisorError

_READ_BYTES = 64 * 1024
# A client that writes only ASCII takes up to three times the bytes for the same arguments.
_REQUEST_BYTES = 3 * ARGUMENTS_BYTES + 1024 * 1024
# For a client that has closed our stdin and has stopped reading.
_FLUSH_SECONDS = 5

# A request that is too large to parse has its id near one end: clients put it before or after
# the `params`, and all its other members are plain.
_END_BYTES = 1024
_PLAIN = rb'\s*(?:-?\d+|"[^"\\]*")\s*'
_MEMBER = rb'\s*"\w+"\s*:%s' % _PLAIN
_ID_AT_START = re.compile(rb'\A\s*\{(?:%s,)*?\s*"id"\s*:(%s),' % (_MEMBER, _PLAIN))
_ID_AT_END = re.compile(rb',\s*"id"\s*:(%s)(?:,%s)*\}\s*\Z' % (_PLAIN, _MEMBER))

_Answer = types.JSONRPCResponse | types.JSONRPCError


def complain(message: str) -> None:
    """One line on stderr, which a server first makes safe with `stderr_in_background`."""
    sys.stderr.write(f"supervisor: {escaped(message, one_line=True)}\n")


class Outgoing(LentStream):
    """Sends each message whole, even if its sender is cancelled, in a line of `longest` at most."""

    def __init__(
        self, fd: int, on_broken: Callable[[], None], longest: int = sizes.DEFAULT_MESSAGE_BYTES
    ) -> None:
        self._fd = fd
        self._on_broken = on_broken
        self._limit = longest - len(b"\n")
        self._batch_of: dict[types.RequestId | None, batches.Batch] = {}
        self._unsent = bytearray()
        self._backed_up = trio.Event()
        self._caught_up = trio.lowlevel.ParkingLot()

    async def send(self, item: SessionMessage, /) -> None:
        message = item.message
        if isinstance(message, _Answer) and message.id in self._batch_of:
            self._batch_of.pop(message.id).settle(message)
        else:
            self.queue(message)
        await self.flush()

    def queue(self, message: types.JSONRPCMessage) -> None:
        if line := sizes.encode_within(message, self._limit):
            self._queue_line(line)

    def open_batch(self, members: int) -> batches.Batch:
        most = self._limit // sizes.ENVELOPE_BYTES
        if members > most:
            why = f"A batch may hold {most} messages, so that all their answers fit in one."
            raise SupervisorError(codes.TOO_LARGE, why)
        return batches.Batch(members, self._limit, self._queue_line)

    def answer_in(
        self, batch: batches.Batch, request: types.JSONRPCRequest
    ) -> SessionMessage | None:
        """The request, for the SDK to handle. None if it was refused instead."""
        if request.id in self._batch_of:
            batch.settle(_error(request.id, types.INVALID_REQUEST, "That id is in use"))
            return None
        self._batch_of[request.id] = batch
        on_cancelled = partial(self._go_without, request.id)
        return SessionMessage(request, ServerMessageMetadata(on_request_unanswered=on_cancelled))

    async def _go_without(self, request_id: types.RequestId) -> None:
        if batch := self._batch_of.pop(request_id, None):
            batch.settle(None)

    def _queue_line(self, line: bytes) -> None:
        self._unsent += line
        self._unsent += b"\n"
        if not self._send_some():
            self._backed_up.set()

    async def flush(self) -> None:
        if self._unsent:
            await self._caught_up.park()

    async def keep_sending(self) -> None:
        """Sends what did not fit at once, which the task that gave it may no longer wait for."""
        while True:
            await self._backed_up.wait()
            while not self._send_some():
                await trio.lowlevel.wait_writable(self._fd)
            self._backed_up = trio.Event()
            self._caught_up.unpark_all()

    def _send_some(self) -> bool:
        try:
            del self._unsent[: os.write(self._fd, self._unsent)]
        except BlockingIOError:
            pass
        except OSError:
            self._unsent = bytearray()
            self._on_broken()
        return not self._unsent


class Incoming(LentStream):
    def __init__(self, fd: int, outgoing: Outgoing, longest: int = _REQUEST_BYTES) -> None:
        self._fd = fd
        self._longest = longest
        self._outgoing = outgoing
        self._messages: deque[SessionMessage] = deque()
        self._unended = bytearray()
        self._is_too_long = False
        self._takes_batches = False

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> SessionMessage:
        try:
            return await self.receive()
        except anyio.EndOfStream:
            raise StopAsyncIteration from None

    async def receive(self) -> SessionMessage:
        while not self._messages:
            data = await self._read()
            if not data and not self._unended:
                raise anyio.EndOfStream
            *line_ends, rest = (data or b"\n").split(b"\n")
            for piece in line_ends:
                self._extend_line(piece)
                self._end_line()
            self._extend_line(rest)
        return self._messages.popleft()

    def _extend_line(self, piece: bytes) -> None:
        self._unended += piece
        if self._is_too_long or len(self._unended) > self._longest:
            self._is_too_long = True
            del self._unended[_END_BYTES:-_END_BYTES]  # only its id is still of use

    def _end_line(self) -> None:
        """A refusal is only queued: to wait for a client that does not read would be to miss the
        end of stdin.
        """
        line, self._unended = self._unended, bytearray()
        if self._is_too_long:
            self._is_too_long = False
            why = f"A message may hold {self._longest} bytes. Pass large data in a file."
            self._outgoing.queue(_too_large(line, SupervisorError(codes.TOO_LARGE, why)))
        elif self._takes_batches and (members := _batch_members(line)):
            self._accept_batch(members)
        elif line and not line.isspace():
            try:
                message = _parse(line)
            except ValidationError:
                self._outgoing.queue(_refusal(line))
                return
            # The SDK agrees to any revision that it knows, so the request settles which is spoken.
            if isinstance(message, types.JSONRPCRequest) and message.method == "initialize":
                revision = (message.params or {}).get("protocolVersion")
                self._takes_batches = revision == batches.REVISION
            self._messages.append(SessionMessage(message))

    def _accept_batch(self, members: list[msgspec.Raw]) -> None:
        try:
            batch = self._outgoing.open_batch(len(members))
        except SupervisorError as error:
            self._outgoing.queue(_error(None, types.INVALID_REQUEST, str(error)))
            return
        for member in map(bytearray, members):
            try:
                message = _parse(member)
            except ValidationError:
                batch.settle(_refusal(member))
                continue
            if not isinstance(message, types.JSONRPCRequest):
                self._messages.append(SessionMessage(message))
                batch.settle(None)
            elif request := self._outgoing.answer_in(batch, message):
                self._messages.append(request)

    async def _read(self) -> bytes:
        while True:
            try:
                await trio.lowlevel.wait_readable(self._fd)
            except PermissionError:  # a file, or /dev/null: always ready, and not for epoll
                await trio.lowlevel.checkpoint()
            try:
                return os.read(self._fd, _READ_BYTES)
            except BlockingIOError:
                continue
            except OSError:
                return b""


def _batch_members(line: bytearray) -> list[msgspec.Raw]:
    """Empty for a line that is no batch."""
    try:
        return msgspec.json.decode(line, type=list[msgspec.Raw])
    except (msgspec.DecodeError, RecursionError):
        return []


def _parse(line: bytearray) -> types.JSONRPCMessage:
    try:  # nearly all are requests, and the union would try each of its four members
        return types.JSONRPCRequest.model_validate_json(line, by_name=False)
    except ValidationError:
        return types.jsonrpc_message_adapter.validate_json(line, by_name=False)


def _refusal(line: bytearray) -> types.JSONRPCError:
    """Under the request's own id where that can be read, so that its sender does not wait on."""
    if nests_too_deeply(bytes(line)):
        return _too_large(line, too_deep("The request is"))
    try:
        parsed = json.loads(line.decode(errors="replace"))
    except (ValueError, RecursionError):
        return _error(None, types.PARSE_ERROR, "Parse error")
    found = parsed.get("id") if isinstance(parsed, dict) and "method" in parsed else None
    return _error(found, types.INVALID_REQUEST, "Invalid request")


def _too_large(line: bytearray, error: SupervisorError) -> types.JSONRPCError:
    found = None
    if match := _ID_AT_START.search(line[:_END_BYTES]) or _ID_AT_END.search(line[-_END_BYTES:]):
        with contextlib.suppress(ValueError):
            found = json.loads(match[1])
    return _error(found, types.INVALID_REQUEST, str(error))


def _error(found_id: object, code: int, message: str) -> types.JSONRPCError:
    request_id = None
    if type(found_id) is int or (isinstance(found_id, str) and found_id.isprintable()):
        request_id = found_id
    return sizes.error_response(request_id, code, message)


@contextlib.asynccontextmanager
async def claim_stdio(
    on_broken: Callable[[], None], longest: int
) -> AsyncIterator[tuple[Incoming, Outgoing]]:
    """Move the protocol to private descriptors for good, so that a stray print cannot reach it.

    `on_broken` is called when the client no longer reads. No line that is sent is over `longest`.
    """
    with contextlib.ExitStack() as restore:
        reader, writer = os.dup(0), os.dup(1)
        for fd in (reader, writer):
            restore.callback(os.close, fd)
            restore.callback(os.set_blocking, fd, os.get_blocking(fd))  # others may share it
            os.set_blocking(fd, False)
        with open(os.devnull, "rb") as null:
            os.dup2(null.fileno(), 0)
        os.dup2(2, 1)
        outgoing = Outgoing(writer, on_broken, longest)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(outgoing.keep_sending)
            yield Incoming(reader, outgoing), outgoing
            with trio.move_on_after(_FLUSH_SECONDS):
                await outgoing.flush()
            nursery.cancel_scope.cancel()
