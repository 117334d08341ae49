"""Starts the server, tells the runtime of its tools, and passes each call on to it.

If the server ends, so does this worker, and the runtime deals with that as with any crash.
"""

import json
import os
import sys
from functools import partial
from typing import Any, NoReturn

import trio

from supervisor._common import checks, codes
from supervisor._common.channel import Channel
from supervisor._common.documents import Document
from supervisor._common.limits import RELAY_BACKLOG_BYTES
from supervisor._common.outcomes import ArgumentsRefused
from supervisor._common.values import encode_value
from supervisor._common.wrapping import SERVER_FOLDER
from supervisor._engine import Sandbox, Supervisor, open_supervisor
from supervisor._worker import faults, protocol
from supervisor._worker.canonical import encode_canonical
from supervisor._worker.link import paths_in_every_sandbox
from supervisor._worker.wrapping import plain
from supervisor._worker.wrapping.callers import Caller
from supervisor._worker.wrapping.process import Launch
from supervisor._worker.wrapping.server import WrappedServer
from supervisor._worker.wrapping.session import ServerEnded
from supervisor.errors import SupervisorError

_TOOLS_CHANGED = "notifications/tools/list_changed"
_LIST_SECONDS = 30
_LIST_PAUSE_SECONDS = 0.25


class WrappingWorker:
    _nursery: trio.Nursery
    _server: WrappedServer

    def __init__(self, channel: Channel, load: protocol.Load) -> None:
        assert load.wrap
        self._channel = channel
        self._load, self._wrap = load, load.wrap
        self._tools: dict[str, protocol.ToolInfo] = {}
        self._tools_changed = trio.Event()
        self._calls: dict[int, tuple[trio.CancelScope, Caller]] = {}

    def serve(self) -> None:
        trio.run(self._serve)

    async def _serve(self) -> None:
        async with open_supervisor() as runner, trio.open_nursery() as self._nursery:
            self._send(protocol.WantSettings(None, []))
            while (payload := await self._channel.receive()) is not None:
                self._handle(protocol.decode_for_worker(payload), runner)
            os._exit(0)

    def _send(self, message: protocol.ToRuntime) -> None:
        self._channel.send(protocol.encode(message))

    def _handle(self, message: protocol.ToWorker, runner: Supervisor) -> None:
        match message:
            case protocol.RunTool():
                relay = json.loads(message.relay) if message.relay else None
                caller = Caller(relay, partial(self._emit, message.id, bool(relay)))
                self._calls[message.id] = trio.CancelScope(), caller
                self._nursery.start_soon(self._answer, message)
            case protocol.Cancel() if call := self._calls.get(message.id):
                call[0].cancel()
            case protocol.ClientAnswer() if call := self._calls.get(message.call):
                call[1].take_answer(json.loads(message.message))
            case protocol.Configure():
                self._nursery.start_soon(self._start, runner, json.loads(message.values))
            case protocol.Ping():
                self._send(protocol.Pong())
            case protocol.Dispose():
                self._nursery.start_soon(self._dispose)

    # The server's life.

    async def _start(self, runner: Supervisor, settings: dict[str, Any]) -> None:
        try:
            launch = Launch(runner, self._argv(), self._options(settings))
            self._server = WrappedServer(self._nursery, launch, self._announce, _end_with_server)
            await self._server.start(self._wrap.revision)
            self._send(protocol.Ready(await self._list_tools()))
        except ServerEnded as error:
            _exit_saying(str(error))  # the runtime then quotes what the server printed
        except ValueError as error:
            self._send(protocol.LoadFailed(ascii(str(error))[1:-1], "package"))
        except SupervisorError as error:
            self._send(protocol.LoadFailed(error.message, faults.blame_for(error)))
        except Exception as error:
            self._send(faults.load_failure("starting its server", error, ""))
        else:
            await self._follow_tools()

    def _argv(self) -> list[str]:
        program, *arguments = self._wrap.command
        return [sys.executable if program in ("python", "python3") else program, *arguments]

    def _options(self, settings: dict[str, Any]) -> dict[str, Any]:
        load, wrap, workspace = self._load, self._wrap, os.fsdecode(self._load.workspace)
        env = {"SUPERVISOR_WORKSPACE": workspace}
        if load.has_environment:
            folders = [os.path.dirname(sys.executable), os.environ.get("PATH", os.defpath)]
            env |= {"VIRTUAL_ENV": sys.prefix, "PATH": ":".join(folders)}
        env |= {k: v if isinstance(v, str) else json.dumps(v) for k, v in settings.items()}
        copy = os.path.join(os.fsdecode(load.folder or b""), load.package, SERVER_FOLDER)
        options = {"cwd": copy if os.path.isdir(copy) else workspace, "env": env}
        if wrap.sandbox:
            own = paths_in_every_sandbox(load)
            read_only = [*wrap.read_only, *map(os.fsdecode, own.read_only)]
            hide = [*wrap.hide, *map(os.fsdecode, own.hide)]
            return options | {
                "sandbox": Sandbox(wrap.write, read_only, hide),
                "network": wrap.network,
            }
        return options | {"network": wrap.network}

    async def _list_tools(self) -> list[protocol.ToolInfo]:
        describe = partial(plain.describe, self._load.package, timeout=self._wrap.timeout)
        self._tools = {info.name: info for info in map(describe, await self._server.tools())}
        return [*self._tools.values(), describe({"name": protocol.ANY_NAME})]

    async def _follow_tools(self) -> None:
        while True:
            await self._tools_changed.wait()
            self._tools_changed = trio.Event()
            message = json.dumps({"method": _TOOLS_CHANGED, "params": {}}).encode()
            try:
                with trio.fail_after(_LIST_SECONDS):
                    self._send(protocol.Relayed(None, message, await self._list_tools()))
            except Exception as error:
                print(f"Cannot list the server's changed tools: {error!r}", file=sys.stderr)
                self._send(protocol.Relayed(None, message))
            await trio.sleep(_LIST_PAUSE_SECONDS)  # a server may say so at every listing

    async def _dispose(self) -> NoReturn:
        await self._server.aclose()
        os._exit(0)

    # What the server says.

    def _announce(self, message: Document) -> None:
        if message["method"] == _TOOLS_CHANGED:
            self._tools_changed.set()  # clients hear of it once the runtime has the new list
        else:
            self._relay(None, message)

    def _emit(self, call: int, is_relayed: bool, message: Document) -> None:
        params = message.get("params")
        if is_relayed:
            self._relay(call, message)
        elif message["method"] != "notifications/progress":
            print(f"log: {json.dumps(params)}", file=sys.stderr)
        elif params and not self._channel.backed_up:
            done, total = (_number(params.get(name)) for name in ("progress", "total"))
            text = str(params.get("message") or "")[:1000].encode(errors="replace").decode()
            self._send(protocol.ReportProgress(call, done, total, text or None))

    def _relay(self, call: int | None, message: Document) -> None:
        if "id" in message or self._channel.backlog < RELAY_BACKLOG_BYTES:
            self._send(protocol.Relayed(call, json.dumps(message).encode()))

    # Calls.

    async def _answer(self, call: protocol.RunTool) -> None:
        scope, caller = self._calls[call.id]
        value = fault = None
        try:
            with scope:
                await trio.lowlevel.checkpoint_if_cancelled()
                value = await (self._relayed if call.relay else self._plain)(call, caller)
        except ServerEnded as error:
            fault = protocol.Fault.of(SupervisorError(codes.WORKER_LOST, str(error)))
        except Exception as error:  # an answer of a shape that MCP does not allow, say
            fault = faults.call_fault(call.tool, error)
        caller.end()
        del self._calls[call.id]
        self._send(protocol.ToolAnswer(call.id, value, fault))

    async def _relayed(self, call: protocol.RunTool, caller: Caller) -> bytes:
        method, params = caller.relay["method"], caller.relay["params"]
        if method == "tools/call":
            name = call.tool.partition(".")[2]
            params = params | {"name": name, "arguments": json.loads(call.arguments)}
        return encode_value(call.tool, await self._server.request(method, params, caller))

    async def _plain(self, call: protocol.RunTool, caller: Caller) -> bytes:
        if (tool := self._tools.get(call.tool)) is None:
            hint = checks.suggest(call.tool, self._tools, "tools")
            raise ArgumentsRefused(codes.NOT_FOUND, f"There is no tool {call.tool!r}. {hint}")
        arguments = plain.arguments_of(call, tool)
        if call.step == "read":
            return encode_canonical(arguments)
        params = {"name": call.tool.partition(".")[2], "arguments": arguments}
        params["_meta"] = {"progressToken": call.id}
        answer = await self._server.request("tools/call", params, caller)
        return encode_value(call.tool, plain.value_of(call.tool, answer))


def _number(value: object) -> float | None:
    return float(value) if isinstance(value, int | float) and abs(value) < 1e300 else None


def _end_with_server(how: str) -> NoReturn:
    _exit_saying(f"The wrapped server {how}.")


def _exit_saying(message: str) -> NoReturn:
    print(message, file=sys.stderr, flush=True)
    os._exit(1)
