"""A worker: one version of one package, in a process of its own.

It spawns nothing itself. It can be killed at any instant, so it asks the runtime for each command.
"""

import itertools
import os
import socket
import sys
from pathlib import Path
from typing import Any, NoReturn

import trio

from supervisor._channel import Channel
from supervisor._version import VERSION
from supervisor.exec import ExecResult
from supervisor.exec._options import Spec, host_environment
from supervisor.exec._verdict import cleanup_error, conclude
from supervisor.sdk import _faults, _loader
from supervisor.sdk import _protocol as protocol
from supervisor.sdk._context import Context
from supervisor.sdk._values import encode_value


class _Pending:
    """A command that the runtime is running for us."""

    def __init__(self) -> None:
        self.arrived = trio.Event()
        self.end: protocol.CommandEnded | None = None


class Worker:
    def __init__(self, channel: Channel, load: protocol.Load) -> None:
        self._channel = channel
        self._load = load
        self._workspace = Path(os.fsdecode(load.workspace))
        self._package = _loader.Package({}, None, None)
        self._handlers: dict[int, tuple[trio.CancelScope, Context]] = {}
        self._commands: dict[int, _Pending] = {}
        self._command_ids = itertools.count()

    async def serve(self) -> None:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._start)
            while (payload := await self._channel.receive()) is not None:
                match protocol.decode_for_worker(payload):
                    case protocol.CommandEnded() as end:
                        pending = self._commands.pop(end.id)
                        pending.end = end
                        pending.arrived.set()
                    case protocol.Call() as call:
                        context = Context(self, call.id, call.tool, self._workspace, call.env)
                        # Recorded now: its cancellation may be the very next message.
                        self._handlers[call.id] = (trio.CancelScope(), context)
                        nursery.start_soon(self._answer, call)
                    case protocol.Cancel(id=call_id) if call_id in self._handlers:
                        scope, context = self._handlers[call_id]
                        context._close()
                        scope.cancel()
                    case protocol.Ping():
                        self._send(protocol.Pong())
                    case protocol.Dispose():
                        nursery.start_soon(self._dispose)
            _leave()

    def _send(self, message: protocol.ToRuntime) -> None:
        self._channel.send(protocol.encode(message))

    def _hook_context(self, hook: str) -> Context:
        name = f"{self._load.package}.{hook}"
        return Context(self, protocol.ACTIVATION, name, self._workspace, host_environment())

    async def _start(self) -> None:
        step = "loading it"
        context = self._hook_context("activate")
        try:
            self._package = _loader.load(self._load.package, self._load.source)
            ready = protocol.encode(protocol.Ready([t.info for t in self._package.tools.values()]))
            step = "activate"
            if self._package.activate:
                await self._package.activate(context)
        except BaseException as error:
            self._send(_faults.load_failure(step, error))
        else:
            self._channel.send(ready)
        context._close()

    async def _answer(self, call: protocol.Call) -> None:
        scope, context = self._handlers[call.id]
        value = None
        try:
            with scope:
                await trio.lowlevel.checkpoint_if_cancelled()
                tool = self._package.tools[call.tool]
                arguments = tool.signature.bind(call.arguments, call.texts)
                value = encode_value(call.tool, await tool.function(context, **arguments))
            self._send(protocol.Answer(call.id, value, None))
        except BaseException as error:  # SystemExit too: the other calls go on
            self._send(protocol.Answer(call.id, None, _faults.call_fault(call.tool, error)))
        context._close()
        del self._handlers[call.id]

    async def _dispose(self) -> NoReturn:
        context = self._hook_context("dispose")
        context._close()
        try:
            if self._package.dispose:
                await self._package.dispose(context)
        except BaseException as error:
            print(f"dispose raised {_faults.describe(error)}", file=sys.stderr)
        _leave()

    async def run_command(self, call: int, spec: Spec) -> ExecResult[Any]:
        await trio.lowlevel.checkpoint_if_cancelled()
        command_id = next(self._command_ids)
        self._send(protocol.RunCommand(command_id, call, spec))
        pending = self._commands[command_id] = _Pending()
        try:
            await pending.arrived.wait()
        except trio.Cancelled:
            self._send(protocol.StopCommand(command_id, call))
            with trio.CancelScope(shield=True):
                await pending.arrived.wait()
            outcome = pending.end and pending.end.outcome
            if outcome and (error := cleanup_error(spec, outcome)):
                raise error from None
            raise
        assert pending.end
        if pending.end.fault:
            raise pending.end.fault.error()
        assert pending.end.outcome
        return conclude(spec, pending.end.outcome)

    def report_progress(
        self, call: int, done: float | None, total: float | None, message: str | None
    ) -> None:
        if not self._channel.backed_up:
            self._send(protocol.Progress(call, done, total, message))


def _leave() -> NoReturn:
    """Exit at once: a thread that the package started must not hold the worker back."""
    os._exit(0)


async def _run(peer: socket.socket) -> None:
    channel = Channel(peer)
    channel.send(protocol.encode(protocol.Hello(os.getpid(), VERSION)))
    if (payload := await channel.receive()) is not None:
        load = protocol.decode_for_worker(payload)
        assert isinstance(load, protocol.Load)
        await Worker(channel, load).serve()


def main() -> None:
    """Entry point. The runtime's socket arrives as stdin, and is moved out of the package's way."""
    peer = socket.socket(fileno=os.dup(0))
    with open(os.devnull, "rb") as null:
        os.dup2(null.fileno(), 0)
    # A forked copy that finds its way back into the event loop must not speak for us.
    os.register_at_fork(after_in_child=peer.close)
    trio.run(_run, peer)
