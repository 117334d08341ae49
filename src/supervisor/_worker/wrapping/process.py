"""One process of a wrapped server, and the lines of JSON that go to it and come from it.

Unlike a package's commands, it is started by the worker, so that no message has to pass through the
runtime twice. It still cannot outlive its generation, since it descends from the worker's keeper.
"""

import contextlib
import fcntl
import json
import os
import re
import sys
import termios
from collections.abc import Callable
from typing import Any, NamedTuple

import trio

from supervisor._common import codes
from supervisor._common.documents import Document
from supervisor._common.limits import RESULT_BYTES, nests_too_deeply
from supervisor._engine import Supervisor
from supervisor.errors import SupervisorError

# A server that writes only ASCII takes up to three times the bytes for the same result.
_LINE_BYTES = 3 * RESULT_BYTES
_UNSENT_BYTES = 64 * 1024 * 1024
_READ_BYTES = 256 * 1024
_EXIT_SECONDS = 1.5  # after its stdin or its stdout has closed, and again after SIGTERM
# Servers put the id of an answer before or after its bulk.
_END_BYTES = 128
_ID = re.compile(
    rb'\A\s*\{(?:\s*"jsonrpc"\s*:\s*"2\.0"\s*,)?\s*"id"\s*:\s*(\d+)\s*,(?!\s*"method")'
    rb'|"id"\s*:\s*(\d+)\s*(?:,\s*"jsonrpc"\s*:\s*"2\.0"\s*)?\}\s*\Z'
)
_INTERNAL_ERROR = -32603
_ESCAPED_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_SURROGATE = re.compile("[\ud800-\udfff]")
_decode = json.JSONDecoder(parse_constant=lambda _: None).decode


class Launch(NamedTuple):
    runner: Supervisor
    argv: list[str]
    options: dict[str, Any]


class ServerProcess:
    def __init__(self, on_message: Callable[[Document], None]) -> None:
        self.ending = ""  # how it ended, once `run` has returned
        self.has_read_all = False  # that it had been sent by then
        self._on_message = on_message
        self._stdin: int | None = None
        self._unsent = bytearray()
        self._backed_up = trio.Event()
        self._reading = trio.CancelScope()

    async def run(
        self, launch: Launch, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED
    ) -> None:
        """Returns once it has ended or was closed, and all that it started is gone."""
        async with contextlib.AsyncExitStack() as stack:
            with contextlib.ExitStack() as theirs:
                its_stdin, self._stdin = os.pipe()
                theirs.callback(os.close, its_stdin)
                stack.callback(self._close_stdin)
                reader, its_stdout = os.pipe()
                theirs.callback(os.close, its_stdout)
                stdout = await stack.enter_async_context(trio.lowlevel.FdStream(reader))
                options: Document = {"stdin": its_stdin, "stdout": its_stdout, "stderr": "inherit"}
                starting = launch.runner.start(
                    launch.argv, **options | launch.options, grace=_EXIT_SECONDS
                )
                job = await stack.enter_async_context(starting)
            os.set_blocking(self._stdin, False)
            task_status.started()
            with self._reading:
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(self._keep_sending, self._stdin)
                    await self._read(stdout)
                    nursery.cancel_scope.cancel()
            unread = fcntl.ioctl(self._stdin, termios.FIONREAD, bytes(4))
            self.has_read_all = not any(unread)
            self._close_stdin()
            self.ending = "closed its stdout"
            with trio.move_on_after(_EXIT_SECONDS):
                end = await job.wait()
                self.ending = (
                    f"was killed by {end.signal}" if end.signal else f"exited with {end.code}"
                )

    def close(self) -> None:
        """As MCP asks: its stdin is closed, and it is signalled only if it stays."""
        self._reading.cancel()

    def _close_stdin(self) -> None:
        if self._stdin is not None:
            os.close(self._stdin)
            self._stdin = None

    def raise_if_backed_up(self) -> None:
        if len(self._unsent) > _UNSENT_BYTES:
            message = "The wrapped server is not reading its requests, so this one was not sent."
            raise SupervisorError(codes.BUSY, message)

    def send(self, message: Document) -> None:
        """It never waits, so that a cancelled sender cannot leave half a line."""
        if "method" not in message and len(self._unsent) > _UNSENT_BYTES:
            return  # or a server that asks without ever reading would fill our memory
        self._unsent += json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n"
        if not self._send_some():
            self._backed_up.set()

    def _send_some(self) -> bool:
        try:
            sent = len(self._unsent) if self._stdin is None else os.write(self._stdin, self._unsent)
        except BlockingIOError:
            return False
        except BrokenPipeError:  # its stdout will end too
            sent = len(self._unsent)
        del self._unsent[:sent]
        return not self._unsent

    async def _keep_sending(self, stdin: int) -> None:
        while True:
            await self._backed_up.wait()
            while not self._send_some():
                await trio.lowlevel.wait_writable(stdin)
            self._backed_up = trio.Event()

    async def _read(self, stdout: trio.lowlevel.FdStream) -> None:
        line, is_too_long = bytearray(), False
        while data := await stdout.receive_some(_READ_BYTES):
            *line_ends, rest = data.split(b"\n")
            for piece in line_ends:
                line += piece
                self._take(bytes(line), is_too_long)
                line, is_too_long = bytearray(), False
            line += rest
            if is_too_long := is_too_long or len(line) > _LINE_BYTES:
                del line[_END_BYTES:-_END_BYTES]

    def _take(self, line: bytes, is_too_long: bool) -> None:
        parsed, why = None, "cannot be read as JSON"
        if is_too_long:
            why = f"is over {_LINE_BYTES} bytes"
        elif nests_too_deeply(line):
            why = "is nested too deeply"
        else:
            with contextlib.suppress(ValueError):
                parsed = _as_strict_json(line.decode("utf-8-sig", "replace"))
        messages: list[Any] = parsed if isinstance(parsed, list) and parsed else [parsed]
        if all(isinstance(each, dict) and "jsonrpc" in each for each in messages):
            for message in messages:
                self._on_message(message)
        elif parsed is None and (found := _ID.search(line[:_END_BYTES] + line[-_END_BYTES:])):
            error = {"code": _INTERNAL_ERROR, "message": f"The server's answer {why}."}
            self._on_message({"id": int(found[1] or found[2]), "error": error})
        elif line.strip():  # a stray print, which belongs in the log
            print(line.decode(errors="replace"), file=sys.stderr)


def _as_strict_json(text: str) -> object:
    """NaN becomes null, and half a character, which JavaScript leaves of a cut text, U+FFFD."""
    if _ESCAPED_SURROGATE.search(text):
        text = _SURROGATE.sub("\ufffd", json.dumps(_decode(text), ensure_ascii=False))
    return _decode(text)
