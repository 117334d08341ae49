"""Our stdin and stdout, as the two streams that the SDK's server runs on.

The SDK's own transport reads in a thread, which SIGTERM cannot end, and passes each message
through two more tasks, which cost as much as the whole trip to a worker.
"""

import contextlib
import json
import os
import re
from collections.abc import AsyncIterator, Callable
from typing import Self

import anyio
import trio
from mcp import types
from mcp.shared.message import SessionMessage
from pydantic import ValidationError

from supervisor._escapes import escaped
from supervisor._limits import MESSAGE_BYTES, nests_too_deeply, too_deep
from supervisor.errors import SupervisorError

_READ_BYTES = 64 * 1024
# For a client that has closed our stdin and has stopped reading.
_FLUSH_SECONDS = 5

# A request that is too large to parse has its id near one end: clients put it before or after
# the `params`, and all its other members are plain.
_END_BYTES = 1024
_PLAIN = rb'\s*(?:-?\d+|"[^"\\]*")\s*'
_MEMBER = rb'\s*"\w+"\s*:%s' % _PLAIN
_ID_AT_START = re.compile(rb'\A\s*\{(?:%s,)*?\s*"id"\s*:(%s),' % (_MEMBER, _PLAIN))
_ID_AT_END = re.compile(rb',\s*"id"\s*:(%s)(?:,%s)*\}\s*\Z' % (_PLAIN, _MEMBER))


def complain(message: str) -> None:
    """On stderr, which the client may have closed."""
    line = f"supervisor: {escaped(message, one_line=True)}\n"
    with contextlib.suppress(OSError):
        os.write(2, line.encode(errors="backslashreplace"))


class _Stream:
    """`claim_stdio` closes the descriptors, so the SDK's closing has nothing to do."""

    async def aclose(self) -> None:
        pass

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        pass


class Outgoing(_Stream):
    """Sends each message whole, even if its sender is cancelled."""

    def __init__(self, fd: int, on_broken: Callable[[], None]) -> None:
        self._fd = fd
        self._on_broken = on_broken
        self._unsent = bytearray()
        self._backed_up = trio.Event()
        self._caught_up = trio.lowlevel.ParkingLot()

    async def send(self, item: SessionMessage, /) -> None:
        self.queue(item.message)
        await self.flush()

    def queue(self, message: types.JSONRPCMessage) -> None:
        line = message.model_dump_json(by_alias=True, exclude_unset=True)
        self._unsent += line.encode() + b"\n"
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


class Incoming(_Stream):
    def __init__(self, fd: int, outgoing: Outgoing, longest: int = MESSAGE_BYTES) -> None:
        self._fd = fd
        self._longest = longest
        self._outgoing = outgoing
        self._lines: list[bytearray] = []  # in reverse
        self._unended = bytearray()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> SessionMessage:
        try:
            return await self.receive()
        except anyio.EndOfStream:
            raise StopAsyncIteration from None

    async def receive(self) -> SessionMessage:
        while True:
            line = await self._next_line()
            if len(line) > self._longest:
                why = f"A message may hold {self._longest} bytes. Pass large data in a file."
                refusal = _too_large(line, SupervisorError("TOO_LARGE", why))
            else:
                try:
                    return SessionMessage(_parse(line))
                except ValidationError:
                    refusal = _refusal(line)
            # To wait for a client that does not read would be to miss the end of stdin.
            self._outgoing.queue(refusal)

    async def _next_line(self) -> bytearray:
        while not self._lines:
            data = await self._read()
            del self._unended[self._longest + 1 : -_END_BYTES]  # it will be refused all the same
            if not data and not self._unended:
                raise anyio.EndOfStream
            self._unended += data or b"\n"
            if not data or b"\n" in data:
                *lines, self._unended = self._unended.split(b"\n")
                self._lines = [line for line in reversed(lines) if line.strip()]
        return self._lines.pop()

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
    error = types.ErrorData(code=code, message=message)
    return types.JSONRPCError(jsonrpc="2.0", id=request_id, error=error)


@contextlib.asynccontextmanager
async def claim_stdio(on_broken: Callable[[], None]) -> AsyncIterator[tuple[Incoming, Outgoing]]:
    """Move the protocol to private descriptors for good, so that a stray print cannot reach it.

    `on_broken` is called when the client no longer reads.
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
        outgoing = Outgoing(writer, on_broken)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(outgoing.keep_sending)
            yield Incoming(reader, outgoing), outgoing
            with trio.move_on_after(_FLUSH_SECONDS):
                await outgoing.flush()
            nursery.cancel_scope.cancel()
